"""Ranks and memory for programs that use graphs, one-sided calls or exchanges without torch."""

import ctypes
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Protocol, TypeAlias, TypeVar

from . import _client, _core
from ._buffers import Buffer, span_of
from ._trees import Operand, Tree, grouped, leaves, operand_of

DEFAULT_TIMEOUT_S = 600.0
LEAST_SWEEP = 4

_Result = TypeVar("_Result")


class LibraryError(RuntimeError):
    """A failure that librail reported. `errno` is its code in rail.h, made positive."""

    errno: int

    def __init__(self, message: str, errno: int = 0) -> None:
        super().__init__(message)
        self.errno = errno


class Ranks(Protocol):
    """What a domain, an exchange or a graph is opened on."""

    communicator: _core.Communicator
    rank: int
    size: int

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls into the extension, and raises its failures as this kind of program expects."""


def _call(function: Callable[..., _Result], *arguments: Any) -> _Result:
    try:
        return function(*arguments)
    except _core.Error as failure:
        errno, message = failure.args
        raise LibraryError(message, errno) from None


def create_id() -> bytes:
    """One rank calls it, and hands the result to the others by any means."""
    return _call(lambda: _client.attached().create_id())


def allocate(nbytes: int) -> memoryview:
    """Zeroed memory that can be a window. It is freed with its last view."""
    memory = _call(lambda: _client.attached().allocate(nbytes))
    buffer: Any = (ctypes.c_char * nbytes).from_address(memory.address())
    buffer.memory = memory
    return memoryview(buffer).cast("B")


class Request:
    """An operation that has been posted. Any threads may wait for it, any number of times."""

    def __init__(self, request: _core.Request) -> None:
        self._request = request

    def wait(self, timeout: float | None = None) -> bool:
        """False if the seconds ran out, which fails nothing. Raises the operation's failure."""
        return _call(self._request.wait, timeout)

    def done(self) -> bool:
        """Whether it has ended, well or not."""
        try:
            return self.wait(0)
        except LibraryError:
            return True


After: TypeAlias = Request | Iterable[Request | None] | None


def _awaited(after: After) -> tuple[_core.Request, ...]:
    requests = []
    for each in after if isinstance(after, Iterable) else [after]:
        if isinstance(each, Request):
            requests.append(each._request)
        elif each is not None:
            raise TypeError(
                f"after takes what isend, irecv and iall_reduce return, not {type(each).__name__}"
            )
    return tuple(requests)


class Communicator:
    """A group of ranks. Closing it closes its domains, exchanges and graphs."""

    def __init__(self, communicator: _core.Communicator) -> None:
        """Use `join` or `from_environment`."""
        self.communicator = communicator
        self.rank, self.size = communicator.position()
        # Callers may drop a request, and the extension would abort one that is pending.
        self._pending: set[Request] = set()
        self._sweep_at = LEAST_SWEEP

    @classmethod
    def join(
        cls, id: bytes, rank: int, size: int, *, name: str = "", timeout: float = DEFAULT_TIMEOUT_S
    ) -> "Communicator":
        """`timeout` is the seconds that the join may take, and a wait go without progress."""
        client = _call(_client.attached)
        return cls(_call(client.join, id, rank, size, _client.shorten(name), timeout))

    @classmethod
    def from_environment(cls, *, name: str = "", timeout: float | None = None) -> "Communicator":
        """Joins the ranks that railctl run, torchrun, Slurm or mpirun started."""
        client = _call(_client.attached)
        joined: Future[_core.Communicator] = Future()

        # librail cannot interrupt this join, so the caller waits where Ctrl-C reaches it.
        def join() -> None:
            try:
                joined.set_result(client.join_environment(_client.shorten(name), timeout))
            except Exception as failure:
                joined.set_exception(failure)

        threading.Thread(target=join, name="railyard-join", daemon=True).start()
        return cls(_call(joined.result))

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return _call(function, *arguments)

    def all_reduce(self, buffers: "Tree[Buffer]", op: str = "sum") -> None:
        """In place. Nested lists and dicts go as one operation for each element type."""
        operands = [operand_of(leaf, "each buffer", op) for leaf in leaves(buffers)]
        for alike in grouped(operands, lambda operand: operand.type):
            packed = b"".join(ctypes.string_at(*it.span[:2]) for it in alike if it.length)
            address, _, owner = span_of(packed, "the buffers", may_copy=True)
            count, (_, _, type, reduction, *_) = (sum(it.length for it in alike), alike[0])
            step = (_core.ALLREDUCE, address, address, count, type, reduction, 0, 0, 0, None)
            _call(_call(self.communicator.post, owner, True, None, *step).wait, None)
            for operand in alike:
                ctypes.memmove(operand.span.address, address, operand.span.nbytes)
                address += operand.span.nbytes

    def isend(self, data: Buffer, peer: int, *, tag: int = 0, after: After = None) -> Request:
        """Starts once the requests in `after` have ended, and does not read `data` before."""
        return self._post(_core.SEND, operand_of(data, "the data", None), after, peer, tag)

    def irecv(self, data: Buffer, peer: int, *, tag: int = 0, after: After = None) -> Request:
        if peer < 0:
            raise ValueError(f"peer {peer} is not a rank")
        return self._post(_core.RECV, operand_of(data, "the data", None), after, peer, tag)

    def iall_reduce(self, data: Buffer, op: str = "sum", *, after: After = None) -> Request:
        """In place, on one buffer: packing several would read them before `after` has ended."""
        return self._post(_core.ALLREDUCE, operand_of(data, "the data", op), after)

    def _post(self, kind: int, data: Operand, after: After, peer: int = 0, tag: int = 0) -> Request:
        if not 0 <= tag < 1 << 64:
            raise ValueError(f"tag {tag} is not an unsigned number of 64 bits")
        self._sweep()
        address, _, owner = data.span
        step = (kind, address, address, data.length, data.type, data.op, peer, tag, 0, None)
        request = Request(_call(self.communicator.post, owner, False, None, *step, _awaited(after)))
        self._pending.add(request)
        return request

    def _sweep(self) -> None:
        """Lets go of the buffers of requests that ended unobserved, in amortised constant time."""
        if len(self._pending) >= self._sweep_at:
            self._pending.difference_update([it for it in self._pending.copy() if it.done()])
            self._sweep_at = max(2 * len(self._pending), LEAST_SWEEP)

    def abort(self) -> None:
        """Fails it on every rank, which ends their waits."""
        self.communicator.abort()

    def close(self) -> None:
        """Requests that are still pending fail."""
        self.communicator.close()
        self._sweep_at = 0
        self._sweep()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind:
            self.abort()
        self.close()
