"""torch's dtypes and reductions in librail's terms."""

import functools
from typing import Any, NamedTuple

import torch
from torch.distributed import ReduceOp

from .. import _core


class Element(NamedTuple):
    """How one element of a dtype travels: as `width` elements of librail's `type`."""

    dtype: torch.dtype  # what tensors are converted to first; nearly always their own
    type: int
    width: int = 1
    op: int = 0
    scalar: torch.Tensor | None = None


_TYPES = {
    torch.int8: _core.I8,
    torch.uint8: _core.U8,
    torch.int32: _core.I32,
    torch.uint32: _core.U32,
    torch.int64: _core.I64,
    torch.uint64: _core.U64,
    torch.float16: _core.F16,
    torch.float32: _core.F32,
    torch.float64: _core.F64,
    torch.bfloat16: _core.BF16,
    torch.float8_e4m3fn: _core.F8E4M3,
    torch.float8_e5m2: _core.F8E5M2,
}
_REDUCED_AS = {
    torch.int16: torch.int32,
    torch.uint16: torch.uint32,
    torch.float8_e4m3fnuz: torch.float32,
    torch.float8_e5m2fnuz: torch.float32,
}
_OPS = {
    "SUM": _core.SUM,
    "AVG": _core.AVG,
    "PREMUL_SUM": _core.PREMUL_SUM,
    "PRODUCT": _core.PROD,
    "MIN": _core.MIN,
    "MAX": _core.MAX,
    "BAND": _core.AND,
    "BOR": _core.OR,
    "BXOR": _core.XOR,
}
_COMPLEX_OPS = {name: _OPS[name] for name in ("SUM", "AVG", "PREMUL_SUM")}
_FLOAT_OPS = {name: op for name, op in _OPS.items() if name not in ("BAND", "BOR", "BXOR")}
# A sum of bytes would wrap at 256 ranks, and leave values that are neither true nor false.
_BOOL_OPS = {
    **dict.fromkeys(("SUM", "MAX", "BOR"), _core.MAX),
    **dict.fromkeys(("PRODUCT", "MIN", "BAND"), _core.MIN),
    "BXOR": _core.XOR,
}
_NAMES = {getattr(ReduceOp.RedOpType, name).value: name for name in _OPS}


@functools.cache
def for_moving(dtype: torch.dtype) -> Element:
    """Types that librail knows keep their identity, so that it can tell ranks that differ."""
    part = dtype.to_real() if dtype.is_complex else dtype
    if part in _TYPES:
        return Element(dtype, _TYPES[part], dtype.itemsize // part.itemsize)
    return Element(dtype, _core.U8, dtype.itemsize)


@functools.cache
def _for_reducing(dtype: torch.dtype, number: int) -> Element:
    name = _NAMES.get(number, str(number))
    wide = _REDUCED_AS.get(dtype, dtype)
    if dtype == torch.bool:
        ops = _BOOL_OPS
    elif (wide.to_real() if wide.is_complex else wide) not in _TYPES:
        raise ValueError(f"tensors of {dtype} cannot be reduced; convert them first")
    else:
        ops = _COMPLEX_OPS if dtype.is_complex else _FLOAT_OPS if dtype.is_floating_point else _OPS
    if name not in ops:
        raise ValueError(f"ReduceOp.{name} does not apply to {dtype}; use one of {', '.join(ops)}")
    return for_moving(wide)._replace(op=ops[name])


def for_reducing(dtype: torch.dtype, options: Any) -> Element:
    reduction = ReduceOp(ReduceOp.SUM) if options is None else options.reduceOp
    element = _for_reducing(dtype, reduction.op.value)
    if element.op != _core.PREMUL_SUM:
        return element
    part = element.dtype.to_real() if dtype.is_complex else element.dtype
    factor = reduction.factor
    if isinstance(factor, torch.Tensor) and factor.is_cuda and part.is_floating_point:
        # It is read when the stream gets there, so the host need not wait for its value.
        return element._replace(scalar=factor.detach().reshape(1).to(part))
    factor = torch.as_tensor(factor, dtype=torch.float64, device="cpu").detach()
    scalar = factor.reshape(1).to(part)
    if not part.is_floating_point and scalar.item() != factor.item():
        raise ValueError(f"the factor of PREMUL_SUM is {factor.item()}, which {dtype} cannot hold")
    return element._replace(scalar=scalar)
