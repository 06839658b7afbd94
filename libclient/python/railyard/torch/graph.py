"""Compiled graphs on tensors, and the all-reduce of nested lists and dicts of them."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp

from .._trees import Operand, Tree, grouped, leaves
from ..communicator import Ranks
from ..graph import After, BaseGraph
from ..launch import Node
from . import cuda
from .call import Call
from .elements import Element, for_moving, for_reducing
from .group import group_of
from .memory import span_of
from .operations import _add_all_reduce, _start

_OPS = {"prod": "PRODUCT", "and": "BAND", "or": "BOR", "xor": "BXOR"}
_OPS |= {name: name.upper() for name in ("sum", "max", "min", "avg")}


def _reduced(dtype: torch.dtype, op: Any) -> Element:
    if isinstance(op, str):
        if op not in _OPS:
            raise ValueError(f"{op!r} is not a reduction; use a ReduceOp or {', '.join(_OPS)}")
        op = getattr(ReduceOp, _OPS[op])
    return for_reducing(
        dtype, SimpleNamespace(reduceOp=op if type(op) is ReduceOp else ReduceOp(op))
    )


def _finish_streams(devices: set[torch.device]) -> None:
    for device in devices:
        cuda.current_stream(device).synchronize()


class Graph(BaseGraph[Tensor]):
    """Groups are process groups. A tensor is bound by its memory, so write to it in place."""

    def __init__(
        self, group: dist.ProcessGroup | None = None, *, name: str = "", overlap: bool = True
    ) -> None:
        super().__init__(group_of(group), name, overlap)
        self._devices: set[torch.device] = set()
        self._storages: list[tuple[torch.UntypedStorage, int]] = []

    def _operand(self, data: Tensor, name: str, op: Any) -> Operand:
        span = span_of(data, name)
        element = for_moving(data.dtype) if op is None else _reduced(data.dtype, op)
        if element.dtype != data.dtype:
            raise ValueError(f"a graph cannot reduce {data.dtype}; convert it to {element.dtype}")
        if data.is_conj() or data.is_neg():
            raise ValueError(f"{name} is a lazy view; call resolve_conj() and resolve_neg()")
        if data.nbytes and not data.untyped_storage().nbytes():
            raise ValueError(f"the storage of {name} has been freed")
        if device := cuda.device_of(data):
            self._devices.add(device)
        self._storages.append((data.untyped_storage(), data.untyped_storage().data_ptr()))
        scalar = None if element.scalar is None else span_of(element.scalar.cpu(), "the factor")
        length = data.numel() * element.width
        return Operand(span, length, element.type, element.op, element.width, scalar, device)

    def _ranks_of(self, group: Any) -> Ranks:
        return group_of(group)

    def _settle(self) -> None:
        if any(storage.data_ptr() != address for storage, address in self._storages):
            raise ValueError("a tensor of the graph has been resized or freed; build another graph")
        _finish_streams(self._devices)

    def compute(
        self,
        function: Callable[..., object],
        /,
        *arguments: Any,
        after: After = None,
        name: str | None = None,
        stream: Any = None,
    ) -> Node:
        """It ends with the GPU work that it queues on its torch.cuda.Stream, or the current one."""
        call, devices = functools.partial(function, *arguments), self._devices

        def run() -> object:
            if stream is not None:
                with cuda.using(stream):
                    return call()
            result = call()
            _finish_streams(devices)
            return result

        name = getattr(function, "__name__", "") if name is None else name
        handle = None if stream is None else stream.cuda_stream
        return super().compute(run, after=after, name=name, stream=handle)


def all_reduce(
    tensors: "Tree[Tensor]",
    op: Any = ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """As torch.distributed's, on nested lists and dicts: one operation for each dtype."""
    flat = list(leaves(tensors))
    for leaf in flat:
        if not isinstance(leaf, Tensor):
            raise TypeError(f"each leaf must be a tensor, not {type(leaf).__name__}")
    call = Call(group_of(group), "all_reduce", flat)
    for alike in grouped(flat, lambda tensor: tensor.dtype):
        element = _reduced(alike[0].dtype, op)
        _add_all_reduce(call, call.write_all(alike, element, read=True), element)
    options = dist.AllreduceOptions()
    options.asyncOp = async_op
    work = _start(call, options)
    if async_op:
        return work
    work.wait()
    return None
