"""A call as torch's Work."""

import copy
import errno
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from . import completion
from .call import Call
from .errors import Error
from .group import seconds

_polled: "ContextVar[list[Work] | None]" = ContextVar("polled", default=None)


def _outcome(trigger: "torch.futures.Future[list[torch.Tensor] | Exception]") -> list[torch.Tensor]:
    value = trigger.value()
    if isinstance(value, Exception):
        raise copy.copy(value)
    return value


def limit_of(timeout: timedelta | float | None) -> float | None:
    return seconds(timeout) if isinstance(timeout, timedelta) else timeout or None


def await_call(call: Call, timeout: float | None) -> None:
    try:
        if not call.wait(timeout):
            raise Error(
                f"{call.name} timed out after {timeout:g} s, and is still pending; "
                '"railctl status" shows what it is waiting for',
                errno.ETIMEDOUT,
            )
    except BaseException:
        call.is_owed = False  # or destroying the group would wait for it again
        raise


class Work(dist.Work):
    # C++ takes an exception from set_exception() for a result. Only a callback that raises can
    # truly fail a future, so callers get the one that follows from `_trigger`.
    _future: Any = None
    _trigger: Any = None
    was_waited_for = False  # and succeeded

    def __init__(self, call: Call) -> None:
        super().__init__()
        self._call = call

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        call = self._call
        if not call.settled:
            await_call(call, limit_of(timeout))
        if self._future is not None:
            self._complete_future()
        call.raise_error()
        if self._future is not None:
            self._future.wait()  # another thread may be completing it just now
        self.was_waited_for = True
        return True

    def get_future(self) -> "torch.futures.Future[Any]":
        call = self._call
        with call.group.lock:
            is_first = self._future is None
            if is_first:
                self._trigger = torch.futures.Future()
                self._future = self._trigger.then(_outcome)
        if is_first and call.settled:
            self._complete_future()
        elif is_first:
            task = completion.Task(call, self._complete_future)
            completion.submit((id(call.group), call.lane), task)
        future: torch.futures.Future[Any] = self._future
        return future

    def _complete_future(self) -> None:
        call = self._call
        with call.group.lock:
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            trigger.set_result(call.error or call.result)

    def is_completed(self) -> bool:
        if (polled := _polled.get()) is not None:
            polled.append(self)
            return False
        return self._call.wait(0)

    def is_success(self) -> bool:
        return self._call.error is None

    def exception(self) -> Any:
        return self._call.error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._call.result

    def source_rank(self) -> int:
        self.wait()
        return self._call.requests[0].source()

    def _source_rank(self) -> int:
        return self.source_rank()


def unwrap(work: object) -> Work | None:
    """C++ hands a Work to the program in an opaque holder, so see which one a poll reaches."""
    if not isinstance(work, dist.Work):
        return None
    if isinstance(work, Work):
        return work
    polled: list[Work] = []
    token = _polled.set(polled)
    try:
        work.is_completed()
    finally:
        _polled.reset(token)
    return polled[0] if len(polled) == 1 else None
