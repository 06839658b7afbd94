"""Threads that complete futures, so that nobody has to wait for them.

A thread serves one lane at a time: operations that end in order, such as a group's collectives. It
waits for each as any caller would, and so does the node-local work, and then runs the future's
callbacks. Those may post more and block on it, as DDP's PowerSGD hook does, so what a task posts
goes to a lane of its own. If they block on anything else, another thread takes the lane over.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .call import Call

IDLE_EXIT_S = 2.0
TAKE_OVER_S = 0.1
SETTLE_PATIENCE_S = 5.0
SETTLE_POLL_S = 0.002


class Task(NamedTuple):
    call: "Call"
    complete: Callable[[], None]


class _Server(threading.Thread):
    def __init__(self, pool: "_Pool") -> None:
        super().__init__(name="rail-futures", daemon=True)
        self.pool = pool
        self.wake = threading.Condition(pool.lock)
        self.lane: Hashable = None
        self.tasks: deque[Task] = deque()  # the first is under way
        self.callbacks: object = None  # while a task's are running, a token for them

    def run(self) -> None:
        while self._await_task():
            self.tasks[0].call.wait(None)
            self.callbacks = object()
            self.tasks[0].complete()
            with self.pool.lock:
                self.callbacks = None
                self.tasks.popleft()
                if not self.tasks:
                    self.pool.idle.append(self.pool.busy.pop(self.lane))

    def _await_task(self) -> bool:
        with self.pool.lock:
            self.wake.wait_for(lambda: self.tasks, IDLE_EXIT_S)
            if not self.tasks:
                self.pool.idle.remove(self)
            return bool(self.tasks)


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.busy: dict[Hashable, _Server] = {}
        self.idle: list[_Server] = []
        self.overseer: threading.Thread | None = None

    def submit(self, lane: Hashable, task: Task) -> None:
        with self.lock:
            if lane in self.busy and task.call.order < self.busy[lane].tasks[-1].call.order:
                lane = object()  # its future was asked for late, and must not wait for later work
            if lane not in self.busy:
                server = self.idle.pop() if self.idle else _Server(self)
                if server.ident is None:
                    server.start()
                server.lane, self.busy[lane] = lane, server
            self.busy[lane].tasks.append(task)
            self.busy[lane].wake.notify()
            if not self.overseer:
                self.overseer = threading.Thread(
                    target=self._oversee, name="rail-overseer", daemon=True
                )
                self.overseer.start()

    def _oversee(self) -> None:
        seen: set[object] = set()
        while True:
            time.sleep(TAKE_OVER_S)
            with self.lock:
                if not self.busy and not self.idle:
                    self.overseer = None
                    return
                running = [server for server in self.busy.values() if server.callbacks]
                for server in running:
                    if server.callbacks in seen and len(server.tasks) > 1:
                        self._take_over(server)
                seen = {server.callbacks for server in running}

    def _take_over(self, server: _Server) -> None:
        lane, server.lane = server.lane, object()
        self.busy[server.lane] = self.busy.pop(lane)
        for task in reversed([server.tasks.pop() for _ in range(len(server.tasks) - 1)]):
            self.submit(lane, task)

    def has_ended_calls(self) -> bool:
        with self.lock:
            return any(server.tasks[0].call.settled for server in self.busy.values())


_pool = _Pool()


def submit(key: Hashable, task: Task) -> None:
    _pool.submit((key, getattr(threading.current_thread(), "callbacks", None)), task)


def settle() -> None:
    """Lets the callbacks of what has ended finish. Later futures get threads of their own."""
    deadline = time.monotonic() + SETTLE_PATIENCE_S
    while _pool.has_ended_calls() and time.monotonic() < deadline:
        time.sleep(SETTLE_POLL_S)
    _forget()


def _forget() -> None:
    global _pool
    _pool = _Pool()


os.register_at_fork(after_in_child=_forget)
