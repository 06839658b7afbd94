"""A process group's communicator, what is pending on it, and how it ends."""

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as dist

from .. import _core
from . import completion, cuda, rendezvous
from .errors import translate

if TYPE_CHECKING:
    from .call import Call
    from .streams import Batch

# For work that nobody may want any more, once its group or its process is ending.
GRACE_S = 1.0
LEAST_SWEEP = 4

_Result = TypeVar("_Result")

_open: "weakref.WeakSet[Group]" = weakref.WeakSet()


def seconds(timeout: timedelta) -> float | None:
    """To torch, a timeout that is not positive is none."""
    value = timeout.total_seconds()
    return value if value > 0 else None


def name_of(description: str, group_name: str) -> str:
    """For errors and status. torch's own name for a group is a serial number or a hash."""
    return description if description not in ("", "undefined") else f"group-{group_name[:8]}"


class Group:
    def __init__(
        self, communicator: _core.Communicator, rank: int, size: int, global_ranks: Sequence[int]
    ) -> None:
        self.communicator = communicator
        self.rank = rank
        self.size = size
        self.global_ranks = global_ranks
        self.lock = threading.RLock()
        # Ordered sets of the calls that have not been settled. Nobody need ever wait for them.
        self.collectives: dict[Call, None] = {}
        self.messages: dict[Call, None] = {}
        self.collectives_started = 0
        self._sweep_at = LEAST_SWEEP
        self.coalesced: list[Call] | None = None  # those started since coalescing began
        self.batch: Batch | None = None  # and those on a GPU, which wait for its end
        self.gpu: torch.device | None = None  # of the latest call that had one
        self.side_streams: dict[object, cuda.Stream] = {}
        self.has_captured = False
        _open.add(self)

    @classmethod
    def join(
        cls,
        store: dist.Store,
        rank: int,
        size: int,
        name: str,
        timeout: timedelta,
        global_ranks: Sequence[int],
    ) -> "Group":
        try:
            limit = seconds(timeout) or float("inf")
            communicator = rendezvous.join(store, rank, size, name, limit)
        except _core.Error as failure:
            raise translate(failure, global_ranks) from None
        return cls(communicator, rank, size, global_ranks)

    def shrink(self, excluded: list[int], timeout: timedelta, *, abort: bool) -> "Group":
        """Needs no store, which may have gone with rank 0."""
        try:
            communicator = self.communicator.shrink(excluded, abort, seconds(timeout))
        except _core.Error as failure:
            raise translate(failure, self.global_ranks) from None
        staying = sorted(set(range(self.size)).difference(excluded))
        global_ranks = [self.global_ranks[rank] for rank in staying] if self.global_ranks else []
        return Group(communicator, staying.index(self.rank), len(staying), global_ranks)

    def set_timeout(self, timeout: timedelta) -> None:
        try:
            self.communicator.set_timeout(seconds(timeout))
        except _core.Error as failure:
            raise translate(failure) from None

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return function(*arguments)
        except _core.Error as failure:
            raise translate(failure, self.global_ranks) from None

    def sweep(self) -> None:
        """Lets go of the tensors of calls that ended unobserved, in amortised constant time."""
        pending = len(self.collectives) + len(self.messages)
        if pending >= self._sweep_at:
            for call in list(self.collectives):
                if not call.wait(0):
                    break
            for call in list(self.messages):
                call.wait(0)
            pending = len(self.collectives) + len(self.messages)
            self._sweep_at = 2 * pending
        self._sweep_at = max(min(self._sweep_at, 2 * pending + 2), LEAST_SWEEP)

    def abort(self) -> None:
        self.communicator.abort()
        self._leave()

    def shutdown(self) -> None:
        """Finishes what other ranks may need of this one, unless the program is failing."""
        try:
            if sys.exc_info()[0] is None:
                for call in [*self.collectives, *self.messages]:
                    if call.is_owed:
                        call.wait(None)
                if self.has_captured and self.gpu:
                    cuda.synchronize(self.gpu)  # replays have no calls to wait for
            self._linger(time.monotonic() + GRACE_S)
        finally:
            self._leave()

    def _linger(self, deadline: float) -> None:
        for call in [*self.collectives, *self.messages]:
            call.wait(max(deadline - time.monotonic(), 0))

    def _leave(self) -> None:
        _open.discard(self)
        self.communicator.close()
        self._linger(0)


def group_of(process_group: dist.ProcessGroup | None) -> Group:
    """None is the default group."""
    if process_group is None:
        process_group = dist.distributed_c10d._get_default_group()
    group = None
    with contextlib.suppress(AttributeError, RuntimeError):
        group = getattr(process_group._get_backend(torch.device("cpu")), "_group", None)
    if not isinstance(group, Group):
        raise ValueError('this needs a process group that has this rank, and the backend "rail"')
    return group


@atexit.register
def _end_pending_work() -> None:
    """A thread that runs inside torch as the interpreter ends aborts it, so none may wake."""
    deadline = time.monotonic() + GRACE_S
    for group in list(_open):
        with contextlib.suppress(KeyboardInterrupt):
            group._linger(deadline)
    completion.settle()
    _core.abandon_waits()


os.register_at_fork(after_in_child=_open.clear)
