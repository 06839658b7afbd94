"""The backend of torch 2.13 to 2.15, where Python can only stand in for a whole ProcessGroup."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._autoload import BACKEND_NAME
from . import TORCH_RELEASE
from .group import Group
from .operations import Operations

_OPTION_NAMES = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}


def _nested(tensors: Any, depth: int) -> Any:
    """Puts a tensor, or a list of them, in as many lists as the long form has."""
    if isinstance(tensors, Tensor):
        return [tensors] if depth else tensors
    return [tensors] if depth == 2 and tensors and isinstance(tensors[0], Tensor) else tensors


def _with_short_forms(method: Any, kind: type, depths: tuple[int, ...], *names: str) -> Any:
    """ProcessGroup's methods also take bare tensors, and some options as arguments of their own."""

    def either_form(self: Any, *arguments: Any, **named: Any) -> Any:
        if "opts" in named or (arguments and isinstance(arguments[-1], kind)):
            return method(self, *arguments, **named)
        options = kind()
        named.update(zip((*names, "timeout"), arguments[len(depths) :], strict=False))
        for name, value in named.items():
            if value is not None:
                setattr(options, _OPTION_NAMES[name], value)
        return method(self, *map(_nested, arguments, depths), options)

    return either_form


def _all_gather_out(input: Tensor, group_size: int, group: Any, *, out: Tensor) -> Tensor:
    """The functional collective whose C++ kernel calls a method that Python cannot override."""
    if not isinstance(group, dist.ProcessGroup):
        group = c10d._resolve_process_group(group)
    c10d._register_work(out, group.all_gather_single(out, input.contiguous()))
    return out


_kernels = torch.library.Library("_c10d_functional", "IMPL")
_kernels.impl("all_gather_into_tensor_out", _all_gather_out, "CPU")
_kernels.impl("all_gather_into_tensor_out", _all_gather_out, "CUDA")


class _Placeholder(c10d.Backend):
    """torch's hooks look for a group's default backend, though no operation will reach it."""

    def getBackendName(self) -> str:
        return BACKEND_NAME


class ProcessGroup(Operations, dist.ProcessGroup):
    supports_splitting = False

    def __init__(self, group: Group, store: dist.Store, name: str) -> None:
        dist.ProcessGroup.__init__(self, group.rank, group.size)
        self._group = group
        self._store = store
        self._name = name
        self._description = ""
        if TORCH_RELEASE >= (2, 14):
            kind = dist.ProcessGroup.BackendType.CUSTOM
            self._register_backend(torch.device("cpu"), kind, _Placeholder(group.rank, group.size))
            self._set_default_backend(kind)

    # torch keeps these in a group's C++ backends, and this group has none.

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> Any:
        if device.type not in ("cpu", "cuda"):
            raise RuntimeError(f"No backend type associated with device type {device.type}")
        return self

    def _start_coalescing(self, device: torch.device) -> None:
        self.start_coalescing()

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        return self.end_coalescing()

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        self.barrier_within(timeout)

    # Overriding a method hides its other forms and names.

    allreduce = _with_short_forms(Operations.allreduce, c10d.AllreduceOptions, (1,), "op")
    reduce = _with_short_forms(Operations.reduce, c10d.ReduceOptions, (1,), "root", "op")
    broadcast = _with_short_forms(Operations.broadcast, c10d.BroadcastOptions, (1,), "root")
    allgather = _with_short_forms(Operations.allgather, c10d.AllgatherOptions, (2, 1))
    gather = _with_short_forms(Operations.gather, c10d.GatherOptions, (2, 1), "root")
    scatter = _with_short_forms(Operations.scatter, c10d.ScatterOptions, (1, 2), "root")
    reduce_scatter = _with_short_forms(
        Operations.reduce_scatter, c10d.ReduceScatterOptions, (1, 2), "op"
    )
    barrier = _with_short_forms(Operations.barrier, c10d.BarrierOptions, ())
    alltoall_base = _with_short_forms(Operations.all_to_all_single, c10d.AllToAllOptions, (0,) * 4)
    _allgather_base: Any = Operations.all_gather_single
    _reduce_scatter_base: Any = Operations.reduce_scatter_single
    allgather_into_tensor_coalesced: Any = Operations.all_gather_single_coalesced
    reduce_scatter_tensor_coalesced: Any = Operations.reduce_scatter_single_coalesced
