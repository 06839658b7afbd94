"""Launches of a compiled graph: running its compute nodes, and the futures of its results."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _core
from .communicator import Ranks

ALL = -1
_REASON_BYTES = 400


@dataclass(frozen=True, eq=False)
class Node:
    """A node of a graph, for `after` and for a launch's futures."""

    name: str
    graph: _core.Graph = field(repr=False)
    numbers: tuple[int, ...] = field(repr=False)  # librail's: one for each type in a tree
    output: object = field(default=None, repr=False)

    def numbers_in(self, graph: _core.Graph) -> tuple[int, ...]:
        if graph is not self.graph:
            raise ValueError(f"the node {self.name!r} belongs to another graph")
        return self.numbers


@dataclass
class Record:
    """What one launch has come to. Its futures share it."""

    ranks: Ranks
    graph: _core.Graph
    results: dict[int, object] = field(default_factory=dict)
    error: BaseException | None = None
    has_succeeded: bool = False

    def fail(self, number: int, error: BaseException) -> None:
        self.error = self.error or error
        reason = f"{type(error).__name__}: {error}".removesuffix(": ").replace("\0", "?")
        with contextlib.suppress(_core.Error):
            self.graph.fail(number, reason.encode(errors="replace")[:_REASON_BYTES])

    def compute(self, nodes: Sequence[tuple[int, Callable[[], object]]]) -> None:
        """Stops at a failure, which the futures then report."""
        for number, function in nodes:
            try:
                while not self.graph.wait(number, True, None):
                    pass
            except _core.Error:
                return
            try:
                self.results[number] = function()
            except BaseException as error:
                self.fail(number, error)
                return
            with contextlib.suppress(_core.Error):
                self.graph.end_node(number)

    def wait(self, number: int, deadline: float | None) -> bool:
        while not self.has_succeeded:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            try:
                if self.ranks.call(self.graph.wait, number, False, left):
                    self.has_succeeded |= number == ALL
                    break
            except RuntimeError:
                # The failure may be that of a later launch.
                if not self.has_succeeded:
                    if self.error:
                        raise self.error from self.error.__cause__
                    raise
            if left == 0:
                return self.has_succeeded
        return True


class Future:
    """The end of a launch. `future[node]` is that of one node in it."""

    def __init__(self, owner: object, record: Record, node: Node | None = None) -> None:
        self._owner = owner  # keeps the graph open
        self._record = record
        self._node = node
        self._numbers = node.numbers_in(record.graph) if node else (ALL,)

    def __getitem__(self, node: Node) -> "Future":
        return Future(self._owner, self._record, node)

    def wait(self, timeout: float | None = None) -> bool:
        """False if the seconds ran out. Neither that nor Ctrl-C harms the launch.

        A failure raises: a callback's own exception on its rank, and its text on the others.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        return all(self._record.wait(number, deadline) for number in self._numbers)

    def done(self) -> bool:
        """Whether it has succeeded or failed."""
        try:
            return self.wait(0)
        except BaseException as error:
            if error is self._record.error or isinstance(error, RuntimeError):
                return True
            raise

    def result(self, timeout: float | None = None) -> Any:
        """Waits. A compute node gives what its function returned, and others their output."""
        if not self.wait(timeout):
            raise TimeoutError(f"the graph was still running after {timeout} s")
        return self._record.results.get(self._numbers[0], self._node and self._node.output)


class Worker:
    """The thread that runs a graph's compute nodes in the background. It starts on first use."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="railyard-graph", daemon=True)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # or it would keep the graph's callbacks alive

    def submit(self, job: Callable[[], None]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._jobs.put(job)

    def stop(self) -> None:
        self._jobs.put(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
