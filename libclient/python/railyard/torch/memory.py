"""Tensors in memory that the daemon and the node's other ranks can map, so nothing is staged."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch

from .. import _client, _core
from .._buffers import NOTHING, Span
from . import cuda
from .errors import translate

Device = torch.device | str | int | None


def zeros(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """As torch.zeros, in zero-copy memory. The default device is the CPU."""
    tensor = empty(*size, dtype=dtype, device=device)
    # The host's memory comes zeroed, and a pool's may have been used before.
    return (tensor.zero_() if cuda.device_of(tensor) else tensor).requires_grad_(requires_grad)


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """As torch.empty, in zero-copy memory. The default device is the CPU."""
    shape: Any = size[0] if len(size) == 1 else size
    model = torch.empty(shape, dtype=dtype, device="meta")
    if device is None or torch.device(device).type == "cpu":
        return _allocate(model, requires_grad)
    gpu = _gpu(device)
    with cuda.allocating_from(_shared_pool(gpu), gpu):
        return cuda.empty(model.shape, model.dtype, gpu).requires_grad_(requires_grad)


def empty_like(
    tensor: torch.Tensor, *, dtype: torch.dtype | None = None, requires_grad: bool = False
) -> torch.Tensor:
    """A contiguous tensor of the same shape and dtype, on the same GPU if any, and zero-copy."""
    gpu = tensor.device if tensor.is_cuda else None
    return empty(tensor.shape, dtype=dtype or tensor.dtype, device=gpu, requires_grad=requires_grad)


def mem_pool(device: Device = None) -> "torch.cuda.MemPool":
    """A new zero-copy pool for torch.cuda.use_mem_pool(), by default on the current GPU."""
    gpu = _gpu("cuda" if device is None else device)
    try:
        # torch would report any failure of the pool's as a lack of memory, so find the cause here.
        _client.serving_pool().allocate(1, gpu.index)
    except _core.Error as failure:
        raise translate(failure) from None
    return cuda.new_pool(_allocator(), gpu)


def _gpu(device: torch.device | str | int) -> torch.device:
    named = torch.device(device)
    if named.type != "cuda":
        raise ValueError(f"zero-copy memory on a device needs a CUDA device, not {named}")
    return cuda.resolve(named)


@functools.cache
def _allocator() -> Any:
    """Kept, because a pool does not keep its allocator alive."""
    return cuda.new_allocator()


@functools.cache
def _shared_pool(gpu: torch.device) -> "torch.cuda.MemPool":
    return mem_pool(gpu)


def span_of(tensor: torch.Tensor, name: str) -> Span:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    is_dense = tensor.layout == torch.strided and tensor.is_contiguous()
    if not is_dense or not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{name} must be a contiguous tensor on the CPU or a GPU")
    if not tensor.nbytes:
        return NOTHING
    return Span(tensor.data_ptr(), tensor.nbytes, tensor.untyped_storage())


def _allocate(model: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    tensor = torch.empty(model.shape if not model.nbytes else 0, dtype=model.dtype, device="cpu")
    if model.nbytes:
        try:
            memory = _client.attached().allocate(model.nbytes)
        except _core.Error as failure:
            raise translate(failure) from None
        # The storage holds the buffer, and the buffer the memory.
        buffer: Any = (ctypes.c_char * model.nbytes).from_address(memory.address())
        buffer.memory = memory
        storage = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
        tensor.set_(storage, 0, model.shape, model.stride())
    return tensor.requires_grad_(requires_grad)
