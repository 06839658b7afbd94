"""Calls on CUDA tensors, ordered as ProcessGroupNCCL orders them.

A synchronous call goes on the current stream. Any other goes on a side stream that first waits for
the current one, and its Work makes the waiter's stream follow. The host waits for none of it.
"""

import errno
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import cuda
from .call import Call
from .errors import Error
from .group import Group, seconds
from .work import await_call, limit_of

# Tags may be serial numbers, and torch has few streams to give.
TAG_STREAMS = 4


class Flight(Call):
    """Calls that have been queued together. It ends when librail's part of them has."""

    stream: cuda.Stream | None = None  # once launched
    is_captured = False
    _end: cuda.Event | None = None

    def __init__(self, group: Group, name: str, device: torch.device) -> None:
        super().__init__(group, name, [])
        self.gpu = device
        # What the caching allocator must not hand out while a side stream may be using it.
        self._kept: list[Tensor] = []

    def launch(self, calls: Sequence[Call], stream: cuda.Stream, timeout: float | None) -> None:
        group, steps = self.group, [step for call in calls for step in call.steps]
        is_aside = stream != cuda.current_stream(self.gpu)
        group.sweep()
        with cuda.using(stream):
            self.is_captured = cuda.is_capturing()
            request = group.call(
                group.communicator.queue,
                stream.cuda_stream,
                not self.is_captured,
                timeout,
                [arguments for _, arguments in steps],
            )
            self.stream, group.gpu = stream, self.gpu
            group.has_captured |= self.is_captured
            group.collectives_started += sum(call.lane is None for call in calls)
            self.is_owed = any(call.is_owed for call in calls)
            if is_aside:
                self._kept = [tensor for tensors, _ in steps for tensor in tensors]
                self._kept += [tensor for call in calls for tensor in call.copied_to]
                self._end = cuda.Event()
            if request:
                self.requests.append(request)
                (group.collectives if self.lane is None else group.messages)[self] = None
            failures = [failure for call in calls if (failure := call.finish())]
            if self._end:
                self._end.record(stream)
        if self.is_captured:
            self.wait(0)
        if failures:
            raise failures[0]

    def _settle(self, error: Error | None) -> None:
        """The stream may have copies left, and nobody has followed it."""
        kept, self._kept = self._kept, []
        for tensor in kept:
            cuda.keep_for(tensor, self.launched_on())
        super()._settle(error)

    def launched_on(self) -> cuda.Stream:
        if self.stream is None:
            raise Error(f"{self.name} has not started; wait after coalescing ends", errno.EINVAL)
        return self.stream

    def end(self) -> cuda.Event:
        """A synchronous call's is rarely wanted, and so is recorded late."""
        if self._end is None:
            stream, self._end = self.launched_on(), cuda.Event()
            self._end.record(stream)
        return self._end

    def order_current_stream(self) -> None:
        current = cuda.current_stream(self.gpu)
        if current != self.launched_on():
            current.wait_event(self.end())
            self._kept = []


class StreamWork(dist.Work):
    _future: "torch.futures.Future[Any] | None" = None

    def __init__(self, flight: Flight, result: list[Tensor], *, blocks_host: bool = False) -> None:
        super().__init__()
        self._flight = flight
        self._result = result
        self._blocks_host = blocks_host

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        """Only a timeout, or a barrier, makes the host wait too."""
        flight = self._flight
        limit = limit_of(timeout)
        flight.order_current_stream()
        if (limit or self._blocks_host) and not flight.is_captured:
            await_call(flight, limit)
            flight.raise_error()
            flight.end().synchronize()
        elif flight.wait(0):
            flight.raise_error()
        return True

    def synchronize(self) -> None:
        self._flight.order_current_stream()

    def block_current_stream(self) -> None:
        self._flight.order_current_stream()

    def get_future(self) -> "torch.futures.Future[Any]":
        if self._future is None:
            with cuda.using(self._flight.launched_on()):
                self._future = cuda.future_of(self._result, self._flight.gpu)
        return self._future

    def is_completed(self) -> bool:
        flight = self._flight
        if flight.stream is None or flight.is_captured or not flight.wait(0):
            return False
        return flight.error is not None or bool(flight.end().query())

    def is_success(self) -> bool:
        return self._flight.error is None

    def exception(self) -> Any:
        return self._flight.error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def source_rank(self) -> int:
        flight = self._flight
        if flight.launched_on() and flight.is_captured:
            raise Error("a captured receive has no source to report; name one", errno.EINVAL)
        await_call(flight, None)
        flight.raise_error()
        return flight.requests[0].source()

    def _source_rank(self) -> int:
        return self.source_rank()


def _side_stream(group: Group, device: torch.device, lane: object) -> cuda.Stream:
    """It follows the current stream. Messages have their own, by direction, peer and tag."""
    key = device, (*lane[:2], lane[2] % TAG_STREAMS) if isinstance(lane, tuple) else None
    with group.lock:
        if key not in group.side_streams:
            group.side_streams[key] = cuda.new_stream(device)
    stream = group.side_streams[key]
    stream.wait_stream(cuda.current_stream(device))
    return stream


class Batch:
    """The calls between the start and the end of coalescing, which librail gets as one group."""

    def __init__(self, group: Group, device: torch.device) -> None:
        self.flight = Flight(group, "a coalesced operation", device)
        self.calls: list[Call] = []

    def hold(self, call: Call) -> StreamWork:
        flight = self.flight
        if call.device != flight.gpu:
            raise ValueError(f"coalesced tensors are on {flight.gpu} and {call.device}; use one")
        self._stream = _side_stream(flight.group, flight.gpu, None)
        self.calls.append(call)
        return StreamWork(flight, call.result)

    def launch(self) -> StreamWork:
        flight = self.flight
        if any(call.lane is not None for call in self.calls):
            flight.lane = object()
        flight.launch(self.calls, self._stream, None)
        work = StreamWork(flight, [tensor for call in self.calls for tensor in call.result])
        work.get_future()
        return work


def start(call: Call, device: torch.device, options: Any) -> StreamWork:
    group = call.group
    if group.coalesced is not None:
        group.batch = group.batch or Batch(group, device)
        return group.batch.hold(call)
    flight = Flight(group, call.name, device)
    flight.lane = call.lane
    is_async = options is None or options.asyncOp
    stream = _side_stream(group, device, call.lane) if is_async else cuda.current_stream(device)
    flight.launch([call], stream, None if options is None else seconds(options.timeout))
    is_barrier = call.name == "barrier"
    work = StreamWork(flight, call.result, blocks_host=is_barrier)
    if is_async:
        work.get_future()  # now, or it would also wait for later calls on that stream
    return work
