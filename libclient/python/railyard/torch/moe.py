"""Mixture-of-experts dispatch and combine on tensors. In bf16 each is the other's backward pass."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, overload

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._buffers import Span
from ..moe import SCALE_GROUP, Exchange, Format, Gate, Routing
from . import cuda
from .group import group_of
from .memory import Device, span_of

_ALIGNMENT = 16


def _input(tensor: Tensor) -> Span:
    dense = tensor.detach().resolve_neg().contiguous()
    return span_of(dense.clone() if dense.data_ptr() % _ALIGNMENT else dense, "an input")


def _output(tensor: Tensor) -> Span:
    return span_of(tensor, "an output")


class _Place:
    """Where a buffer's tensors are: on a GPU, or with None on the CPU."""

    def __init__(self, gpu: torch.device | None) -> None:
        self.gpu = gpu
        self._anywhere = self.new(torch.uint8, _ALIGNMENT)

    def new(self, dtype: torch.dtype, *shape: int) -> Tensor:
        if self.gpu is None:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return cuda.empty(shape, dtype, self.gpu)

    def stream(self) -> int:
        return 0 if self.gpu is None else cuda.current_stream(self.gpu).cuda_stream

    def addressed(self, rows: Span) -> Span:
        """On a GPU librail cannot know that there are no rows, and wants their address."""
        return rows if rows.nbytes else _output(self._anywhere)

    def require(self, tensor: Tensor, name: str, dtype: torch.dtype, *shape: int) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if (cuda.device_of(tensor), tensor.dtype, tensor.shape) != (self.gpu, dtype, shape):
            raise ValueError(
                f"{name} must be a {self.gpu or 'CPU'} tensor of {dtype} and shape {list(shape)}, "
                f"not a {tensor.device} tensor of {tensor.dtype} and shape {list(tensor.shape)}"
            )


class _Path(NamedTuple):
    """A routing and its exchange. It holds none of their results, so that a graph can keep it."""

    exchange: Exchange
    routing: Routing
    place: _Place
    is_padded: bool

    def new_rows(self, dtype: torch.dtype, *shape: int) -> Tensor:
        rows = self.place.new(dtype, self.routing.rows, *shape)
        return rows.zero_() if self.is_padded else rows

    def dispatch(
        self, tokens: Tensor, scales: Tensor | None = None, format: Format = "bf16"
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rows, and their scales, weights and origins."""
        hidden, is_fp8 = self.exchange.hidden, format != "bf16"
        rows = self.new_rows(torch.float8_e4m3fn if is_fp8 else torch.bfloat16, hidden)
        row_scales = self.new_rows(torch.float32, hidden // SCALE_GROUP if is_fp8 else 0)
        weights = self.new_rows(torch.float32)
        origins = self.place.new(torch.int32, self.routing.rows, 2).fill_(-1)
        self.exchange.dispatch(
            self.routing,
            _input(tokens),
            self.place.addressed(_output(rows)),
            format=format,
            token_scales=None if scales is None else _input(scales),
            row_scales=self.place.addressed(_output(row_scales)) if is_fp8 else None,
            row_weights=_output(weights),
            row_origins=_output(origins),
            stream=self.place.stream(),
        )
        return rows, row_scales, weights, origins

    def combine(
        self, rows: Tensor, weighted: bool, values: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The tokens, and each choice's row's value."""
        count, exchange, place = self.routing.tokens, self.exchange, self.place
        tokens = place.new(torch.bfloat16, count, exchange.hidden)
        choices = None if values is None else place.new(torch.float32, count, exchange.top_k)
        exchange.combine(
            self.routing,
            place.addressed(_input(rows)),
            _output(tokens),
            weighted=weighted,
            row_values=None if values is None else _input(values),
            choice_values=None if choices is None else _output(choices),
            stream=place.stream(),
        )
        return tokens, choices


class _Dispatch(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, path: _Path, tokens: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.path = path
        rows, _, row_weights, origins = path.dispatch(tokens)
        ctx.mark_non_differentiable(origins, *([] if ctx.needs_input_grad[2] else [row_weights]))
        return rows, row_weights, origins

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, rows: Tensor, row_weights: Tensor, _: Tensor) -> Any:
        tokens, weights = ctx.path.combine(rows, False, row_weights)
        return None, tokens, weights if ctx.needs_input_grad[2] else None


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, path: _Path, rows: Tensor, row_weights: Tensor | None) -> Tensor:
        ctx.path = path
        ctx.save_for_backward(rows if ctx.needs_input_grad[2] else None, row_weights)
        return path.combine(rows, row_weights is not None)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, tokens: Tensor) -> Any:
        rows, row_weights = ctx.saved_tensors
        spread = ctx.path.dispatch(tokens)[0]
        if row_weights is None:
            return None, spread, None
        wide = spread.float()
        products = None if rows is None else (wide * rows).sum(1)
        return None, (wide * row_weights[:, None]).bfloat16(), products


@dataclass(frozen=True, eq=False)
class Handle:
    """A dispatch's routing, for its combine and for cached dispatches."""

    counts: Tensor  # int64 [local experts]: each one's rows
    offsets: Tensor  # int64 [local experts + 1]: each one's first row, and then the number of rows
    weights: Tensor  # float32 [rows]: the weight of the choice that made each row
    origins: Tensor  # int32 [rows, 2]: its rank and token; -1 for padding
    _path: _Path


class ExpertBuffer:
    """Dispatch and combine for a process group whose backend is "rail".

    Making it is collective, as are its calls and their backward passes. Each rank has
    `num_experts / ranks` experts, in rank order. With a CUDA `device`, tensors are on it and calls
    are work on its current stream.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        *,
        num_experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        gate: Gate = "counting",
        expert_alignment: int = 1,
        chunk_tokens: int = 128,
        device: Device = None,
    ) -> None:
        named = torch.device("cpu" if device is None else device)
        if named.type not in ("cpu", "cuda"):
            raise ValueError(f"device must be the CPU or a CUDA device, not {named}")
        gpu = cuda.resolve(named) if named.type == "cuda" else None
        self._place = _Place(gpu)
        self._exchange = Exchange(
            group_of(group),
            experts=num_experts,
            top_k=top_k,
            hidden=hidden,
            max_tokens=max_tokens,
            gate=gate,
            expert_alignment=expert_alignment,
            chunk_tokens=chunk_tokens,
            device=None if gpu is None else gpu.index,
        )
        self.num_local_experts = self._exchange.local_experts

    @overload
    def dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        *,
        handle: Handle | None = None,
        capacity: int | None = None,
        use_fp8: Literal[False] = False,
    ) -> tuple[Tensor, Tensor, Handle]: ...

    @overload
    def dispatch(
        self,
        x: tuple[Tensor, Tensor],
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        *,
        handle: Handle | None = None,
        capacity: int | None = None,
        use_fp8: bool = False,
    ) -> tuple[tuple[Tensor, Tensor], Tensor, Handle]: ...

    @overload
    def dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        *,
        handle: Handle | None = None,
        capacity: int | None = None,
        use_fp8: Literal[True],
    ) -> tuple[tuple[Tensor, Tensor], Tensor, Handle]: ...

    def dispatch(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        *,
        handle: Handle | None = None,
        capacity: int | None = None,
        use_fp8: bool = False,
    ) -> tuple[Tensor | tuple[Tensor, Tensor], Tensor, Handle]:
        """Returns the rows, grouped by local expert; each expert's count; and the handle.

        `x` is bf16 [tokens, hidden], or a pair of e4m3 and its scales, [tokens, hidden / 128].
        Rows are such a pair if `x` is, or with `use_fp8`, and then carry no gradient. In
        `topk_idx`, -1 chooses nobody. A `handle` in place of the choices reuses its routing.

        With a `capacity` there are just so many rows, and those that nobody sent are zero. A GPU
        needs one to be captured in a graph: without, the host waits to learn their number.
        """
        tokens, scales = x if isinstance(x, tuple) else (x, None)
        format: Format = "fp8" if scales is not None else "bf16_to_fp8" if use_fp8 else "bf16"
        is_tracked = any(getattr(given, "requires_grad", False) for given in (tokens, topk_weights))
        if format != "bf16" and is_tracked and torch.is_grad_enabled():
            raise ValueError("fp8 carries no gradient; detach the inputs, or use no_grad()")
        if topk_idx is not None and handle is None:
            self._check_tokens(tokens, scales, len(topk_idx))
            topk_weights = None if topk_weights is None else topk_weights.float()
            path, counts, offsets = self._route(topk_idx, topk_weights, capacity)
        elif handle is not None and topk_idx is None and topk_weights is None and not capacity:
            path, counts, offsets = self._path_of(handle), handle.counts, handle.offsets
            self._check_tokens(tokens, scales, path.routing.tokens)
        else:
            raise ValueError("dispatch takes either topk_idx and topk_weights, or a handle")
        result: Tensor | tuple[Tensor, Tensor]
        if format == "bf16":
            apply: Any = _Dispatch.apply
            result, weights, origins = apply(path, tokens, topk_weights)
        else:
            rows, row_scales, weights, origins = path.dispatch(tokens, scales, format)
            result = rows, row_scales
        if handle is None:
            handle = Handle(counts, offsets, weights, origins, path)
        return result, handle.counts, handle

    def combine(self, x: Tensor, handle: Handle, *, weighted: bool = True) -> Tensor:
        """Sums each token's bf16 rows, times their `topk_weights` if `weighted`."""
        path = self._path_of(handle)
        self._place.require(x, "x", torch.bfloat16, path.routing.rows, self._exchange.hidden)
        apply: Any = _Combine.apply
        tokens: Tensor = apply(path, x, handle.weights if weighted else None)
        return tokens

    def check(self) -> None:
        """Raises what a GPU has found wrong so far, such as too little `capacity`."""
        self._exchange.check()

    def _path_of(self, handle: Handle) -> _Path:
        if handle._path.exchange is not self._exchange:
            raise ValueError("the handle is another buffer's")
        return handle._path

    def _check_tokens(self, tokens: Tensor, scales: Tensor | None, count: int) -> None:
        hidden = self._exchange.hidden
        if scales is None:
            self._place.require(tokens, "x", torch.bfloat16, count, hidden)
        else:
            self._place.require(tokens, "x[0]", torch.float8_e4m3fn, count, hidden)
            self._place.require(scales, "x[1]", torch.float32, count, hidden // SCALE_GROUP)

    def _route(
        self, experts: Tensor, weights: Tensor | None, capacity: int | None
    ) -> tuple[_Path, Tensor, Tensor]:
        """Returns the counts and offsets too."""
        if capacity is not None and capacity < 1:
            raise ValueError(f"capacity is {capacity}, and must be at least 1")
        shape = len(experts), self._exchange.top_k
        experts = experts.long() if experts.dtype == torch.int32 else experts
        self._place.require(experts, "topk_idx", torch.int64, *shape)
        if weights is not None:
            self._place.require(weights, "topk_weights", torch.float32, *shape)
        choices = _input(experts), None if weights is None else _input(weights)
        if self._place.gpu is None:
            routing = self._exchange.route(*choices, capacity=capacity)
            counts = torch.tensor(routing.counts, dtype=torch.int64, device="cpu")
            offsets = torch.tensor(routing.offsets, dtype=torch.int64, device="cpu")
            routing._rows = capacity or routing.rows
            is_padded = sum(routing.counts) < routing.rows
        else:
            routing, counts, offsets, is_padded = self._route_on_gpu(*choices, capacity)
        return _Path(self._exchange, routing, self._place, is_padded), counts, offsets

    def _route_on_gpu(
        self, experts: Span, weights: Span | None, capacity: int | None
    ) -> tuple[Routing, Tensor, Tensor, bool]:
        if capacity is None and cuda.is_capturing():
            raise ValueError("a graph cannot wait for the number of rows; give dispatch a capacity")
        counts = self._place.new(torch.int32, self.num_local_experts).zero_()
        offsets = self._place.new(torch.int32, self.num_local_experts + 1).zero_()
        routing = self._exchange.route(
            experts,
            weights,
            capacity=capacity,
            counts=_output(counts),
            offsets=_output(offsets),
            stream=self._place.stream(),
        )
        counts, offsets = counts.long(), offsets.long()
        if capacity is not None:
            return routing, counts, offsets, True
        used, routing._rows = torch.stack([counts.sum(), offsets[-1]]).tolist()
        self.check()
        return routing, counts, offsets, used < routing.rows

    def close(self) -> None:
        """Ranks need not call it at the same time. Destroying the group closes it too."""
        self._exchange.close()

    def __enter__(self) -> "ExpertBuffer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
