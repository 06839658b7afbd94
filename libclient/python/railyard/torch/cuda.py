"""All that the backend asks of torch.cuda, so that tests can put a stand-in driver in its place."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core

Stream = torch.cuda.Stream
Event = torch.cuda.Event


def is_started() -> bool:
    return bool(torch.cuda.is_initialized())


def is_available() -> bool:
    return torch.cuda.is_available()


def device_of(tensor: Tensor) -> torch.device | None:
    """None for the CPU."""
    return None if tensor.is_cpu else tensor.device


def resolve(device: torch.device) -> torch.device:
    """Gives a device its index."""
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def current_stream(device: torch.device) -> Stream:
    return torch.cuda.current_stream(device)


def new_stream(device: torch.device) -> Stream:
    """torch deals streams out of small pools, and programs mostly draw on the other one."""
    return Stream(device, priority=-1)


def using(stream: Stream) -> contextlib.AbstractContextManager[Any]:
    """Makes the stream and its device the current ones."""
    return torch.cuda.stream(stream)


def is_capturing() -> bool:
    """Of the current stream."""
    return torch.cuda.is_current_stream_capturing()


def keep_for(tensor: Tensor, stream: Stream) -> None:
    """Once freed, the tensor's memory is not reused before the stream's work so far is done."""
    if tensor.is_cuda:
        tensor.record_stream(stream)


def future_of(result: list[Tensor], device: torch.device) -> "torch.futures.Future[Any]":
    """Complete already. Its waiters' and callbacks' streams will follow the current one."""
    future: torch.futures.Future[Any] = torch.futures.Future(devices=[device])
    future.set_result(result)
    return future


def synchronize(device: torch.device) -> None:
    torch.cuda.synchronize(device)


def new_allocator() -> Any:
    return torch.cuda.memory.CUDAPluggableAllocator(
        _core.__file__, "railyard_pool_allocate", "railyard_pool_free"
    )


def new_pool(allocator: Any, device: torch.device) -> "torch.cuda.MemPool":
    with torch.cuda.device(device):
        return torch.cuda.MemPool(allocator.allocator())


def allocating_from(pool: Any, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.use_mem_pool(pool, device)
