"""Compiled graphs on buffers. railyard/graph.h states the rules of order and matching."""

import functools
import weakref
from array import array
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, Generic, TypeAlias, TypeVar

from . import _client, _core
from ._buffers import NOTHING, Buffer
from ._trees import Operand, Tree, grouped, leaves, operand_of
from .communicator import Communicator, Ranks
from .launch import ALL, Future, Node, Record, Worker

_Data = TypeVar("_Data")
_Self = TypeVar("_Self", bound="BaseGraph[Any]")
After: TypeAlias = Node | Iterable[Node | None] | None

_UNUSED = Operand(NOTHING, 0, _core.U8)


class _Kind(IntEnum):
    """As rail_node_kind."""

    BARRIER = 0
    ALLREDUCE = 1
    REDUCE = 2
    BROADCAST = 3
    ALLGATHER = 4
    ALLGATHERV = 5
    REDUCE_SCATTER = 6
    ALLTOALL = 7
    ALLTOALLV = 8
    GATHER = 9
    SCATTER = 10
    SEND = 11
    RECV = 12
    HOST = 64
    STREAM = 65


def _listed(after: After) -> list[Node | None]:
    return [after] if after is None or isinstance(after, Node) else list(after)


def _close(graph: _core.Graph, worker: Worker) -> None:
    graph.close()
    worker.stop()


class BaseGraph(Generic[_Data]):
    """Each call that adds a node takes the nodes that it comes `after`, and a `name`.

    Communication also takes the `group` to run on, by default the graph's. Peers and roots are
    ranks in that group. Buffers are contiguous, and the graph keeps them.
    """

    def __init__(self, ranks: Ranks, name: str, overlap: bool) -> None:
        self._ranks = ranks
        self._core = ranks.call(ranks.communicator.open_graph, _client.shorten(name), overlap)
        self._computes: list[tuple[int, Callable[[], object]]] = []
        self._latest: Record | None = None
        self._worker = Worker()
        self._closer = weakref.finalize(self, _close, self._core, self._worker)

    def _operand(self, data: _Data, name: str, op: Any) -> Operand:
        raise NotImplementedError

    def _ranks_of(self, group: Any) -> Ranks:
        raise NotImplementedError

    def _settle(self) -> None:
        """Waits for work that this thread has queued on the buffers."""

    def _on(self, group: Any) -> Ranks:
        return self._ranks if group is None else self._ranks_of(group)

    def _numbers(self, after: After) -> list[int]:
        nodes = _listed(after)
        if not all(node is None or isinstance(node, Node) for node in nodes):
            raise TypeError("`after` takes the nodes that adding to this graph returned")
        return [number for node in nodes if node for number in node.numbers_in(self._core)]

    def _add(
        self,
        kind: _Kind,
        after: After,
        name: str,
        group: Any = None,
        *,
        send: Operand = _UNUSED,
        recv: Operand = _UNUSED,
        count: int = 0,
        peer: int = 0,
        tag: int = 0,
        counts: Sequence[int] = (),
        pieces: Sequence[Operand] = (),
        stream: int = 0,
        output: object = None,
    ) -> Node:
        model = pieces[0] if pieces else recv if send is _UNUSED else send
        if send is not _UNUSED and recv is not _UNUSED and send.type != recv.type:
            raise ValueError("the input and the output must have one element type")
        if not 0 <= tag < 1 << 64:
            raise ValueError(f"the tag is {tag}; use 0 to 2**64 - 1")
        number = self._ranks.call(
            self._core.add,
            [operand.span.owner for operand in (send, recv, *pieces)],
            self._on(group).communicator,
            _client.shorten(name),
            array("i", self._numbers(after)).tobytes(),
            kind,
            send.span.address,
            recv.span.address,
            count,
            model.type,
            model.op,
            peer,
            tag,
            model.scalar.address if model.scalar else 0,
            array("Q", counts).tobytes(),
            array("Q", [n for each in pieces for n in (each.span.address, each.length)]).tobytes(),
            stream,
        )
        return Node(name, self._core, (number,), output)

    def compute(
        self,
        function: Callable[..., object],
        /,
        *arguments: Any,
        after: After = None,
        name: str | None = None,
        stream: int | None = None,
    ) -> Node:
        """Calls `function(*arguments)` in each launch. A rank's calls keep the order added.

        With the handle of a CUDA `stream`, the node ends with the work that it queues there.
        """
        call = functools.partial(function, *arguments)
        name = getattr(function, "__name__", "") if name is None else name
        kind = _Kind.HOST if stream is None else _Kind.STREAM
        node = self._add(kind, after, name, stream=stream or 0)
        self._computes.append((node.numbers[0], call))
        return node

    def send(
        self,
        data: _Data,
        peer: int,
        *,
        tag: int = 0,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        it = self._operand(data, "the data", None)
        return self._add(
            _Kind.SEND, after, name, group, send=it, count=it.length, peer=peer, tag=tag
        )

    def recv(
        self,
        data: _Data,
        peer: int,
        *,
        tag: int = 0,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        it = self._operand(data, "the data", None)
        add = functools.partial(self._add, _Kind.RECV, after, name, group, output=data)
        return add(recv=it, count=it.length, peer=peer, tag=tag)

    def all_reduce(
        self,
        data: "Tree[_Data]",
        op: Any = "sum",
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        """In place. Nested lists and dicts go as one operation for each element type."""
        operands = [self._operand(leaf, "each buffer", op) for leaf in leaves(data)]
        add = functools.partial(
            self._add, _Kind.ALLREDUCE, _listed(after), name, group, output=data
        )
        nodes = [
            add(pieces=alike)
            if len(alike) > 1
            else add(send=alike[0], recv=alike[0], count=alike[0].length)
            for alike in grouped(operands or [_UNUSED], lambda it: (it.type, it.op, it.device))
        ]
        return Node(name, self._core, tuple(node.numbers[0] for node in nodes), data)

    def reduce(
        self,
        data: _Data,
        root: int,
        op: Any = "sum",
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        """In place on the root."""
        it = self._operand(data, "the data", op)
        add = functools.partial(self._add, _Kind.REDUCE, after, name, group, output=data)
        return add(send=it, recv=it, count=it.length, peer=root)

    def broadcast(
        self, data: _Data, root: int, *, after: After = None, name: str = "", group: Any = None
    ) -> Node:
        it = self._operand(data, "the data", None)
        add = functools.partial(self._add, _Kind.BROADCAST, after, name, group, output=data)
        return add(send=it, recv=it, count=it.length, peer=root)

    def _blocks(
        self, whole: _Data | None, block: _Data, group: Any, op: Any, root: int | None = None
    ) -> tuple[Operand, Operand]:
        """A buffer with a block for each rank, which only a root needs, and one block."""
        ranks, one = self._on(group), self._operand(block, "a rank's block", op)
        if root not in (None, ranks.rank):
            return _UNUSED, one
        every = _UNUSED if whole is None else self._operand(whole, "the buffer of blocks", op)
        _check_length(every, ranks.size * one.length)
        return every, one

    def all_gather(
        self,
        output: _Data,
        input: _Data,
        counts: Sequence[int] | None = None,
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        """`counts` has each rank's number of elements, if they differ."""
        if counts is None:
            recv, send = self._blocks(output, input, group, None)
            add = functools.partial(self._add, _Kind.ALLGATHER, after, name, group, output=output)
            return add(send=send, recv=recv, count=send.length)
        ranks = self._on(group)
        recv, received = self._counted(output, counts, ranks)
        send = self._operand(input, "the input", None)
        _check_length(send, received[ranks.rank])
        add = functools.partial(self._add, _Kind.ALLGATHERV, after, name, group, output=output)
        return add(send=send, recv=recv, counts=received * 2)

    def reduce_scatter(
        self,
        output: _Data,
        input: _Data,
        op: Any = "sum",
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        send, recv = self._blocks(input, output, group, op)
        add = functools.partial(self._add, _Kind.REDUCE_SCATTER, after, name, group, output=output)
        return add(send=send, recv=recv, count=recv.length)

    def gather(
        self,
        output: _Data | None,
        input: _Data,
        root: int,
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        recv, send = self._blocks(output, input, group, None, root)
        add = functools.partial(self._add, _Kind.GATHER, after, name, group, output=output)
        return add(send=send, recv=recv, count=send.length, peer=root)

    def scatter(
        self,
        output: _Data,
        input: _Data | None,
        root: int,
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        send, recv = self._blocks(input, output, group, None, root)
        add = functools.partial(self._add, _Kind.SCATTER, after, name, group, output=output)
        return add(send=send, recv=recv, count=recv.length, peer=root)

    def _counted(
        self, data: _Data, counts: Sequence[int] | None, ranks: Ranks
    ) -> tuple[Operand, list[int]]:
        it = self._operand(data, "the buffer of blocks", None)
        counts = [it.length // it.width // ranks.size] * ranks.size if counts is None else counts
        if len(counts) != ranks.size or min(counts) < 0:
            raise ValueError(f"give a count of zero or more for each of the {ranks.size} ranks")
        _check_length(it, sum(counts) * it.width)
        return it, [count * it.width for count in counts]

    def all_to_all(
        self,
        output: _Data,
        input: _Data,
        output_counts: Sequence[int] | None = None,
        input_counts: Sequence[int] | None = None,
        *,
        after: After = None,
        name: str = "",
        group: Any = None,
    ) -> Node:
        """The counts are each rank's number of elements. Without them the blocks are equal."""
        recv, received = self._counted(output, output_counts, self._on(group))
        send, sent = self._counted(input, input_counts, self._on(group))
        add = functools.partial(self._add, _Kind.ALLTOALLV, after, name, group, output=output)
        return add(send=send, recv=recv, counts=received + sent)

    def barrier(self, *, after: After = None, name: str = "", group: Any = None) -> Node:
        return self._add(_Kind.BARRIER, after, name, group)

    def depend(self, node: Node, on: After) -> None:
        """As `after`, for a node that has been added already."""
        for earlier in self._numbers(on):
            for number in self._numbers(node):
                self._ranks.call(self._core.depend, number, earlier)

    def compile(self: _Self) -> _Self:
        """Collective. Raises on every rank if a node has no match, or nodes form a cycle."""
        self._ranks.call(self._core.compile)
        return self

    def schedule(self, rank: int | None = None) -> str:
        """As text, of one rank or of all."""
        return self._ranks.call(self._core.print, False, ALL if rank is None else rank)

    def graphviz(self, rank: int | None = None) -> str:
        return self._ranks.call(self._core.print, True, ALL if rank is None else rank)

    def _begin(self) -> Record:
        self._settle()
        self._ranks.call(self._core.launch)
        if self._latest:
            self._latest.has_succeeded = True
        self._latest = Record(self._ranks, self._core)
        return self._latest

    def launch(self) -> Future:
        """Returns at once, and a thread of the graph's calls the functions. One at a time."""
        record = self._begin()
        if self._computes:
            self._worker.submit(functools.partial(record.compute, self._computes))
        return Future(self, record)

    def run(self) -> Future:
        """A whole launch, with the functions called on this thread. Ctrl-C fails the graph."""
        record = self._begin()
        try:
            record.compute(self._computes)
            record.wait(ALL, None)
        except BaseException as error:
            record.fail(ALL, error)
            raise
        return Future(self, record)

    def abort(self, reason: str = "it was aborted") -> None:
        """Fails it on every rank, which ends their waits."""
        self._ranks.call(self._core.fail, ALL, reason.encode(errors="replace"))

    def close(self) -> None:
        """Fails a launch that is under way, and waits for a function that is running."""
        self._closer()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _check_length(operand: Operand, expected: int) -> None:
    if operand.length != expected:
        have, need = operand.length // operand.width, expected // operand.width
        raise ValueError(f"a buffer has {have} elements, but its blocks come to {need}")


class Graph(BaseGraph[Buffer]):
    """A buffer's format gives its element type. `op` is "sum", "prod", "max", "min", "avg", ..."""

    def __init__(self, communicator: Communicator, *, name: str = "", overlap: bool = True) -> None:
        super().__init__(communicator, name, overlap)

    def _operand(self, data: Buffer, name: str, op: Any) -> Operand:
        return operand_of(data, name, op)

    def _ranks_of(self, group: Any) -> Ranks:
        if not isinstance(group, Communicator):
            raise TypeError(f"the group must be a Communicator, not {type(group).__name__}")
        return group
