"""Mixture-of-experts dispatch and combine on buffers. The arrays are those of moe.h."""

import array
import weakref
from typing import Literal

from ._buffers import NOTHING, Buffer, Span, span_of
from .communicator import Ranks

SCALE_GROUP = 128
NO_EXPERT = -1

Gate = Literal["counting", "flag"]
Format = Literal["bf16", "fp8", "bf16_to_fp8"]

_ON_GPU = 1
_GATES = ("counting", "flag")
_FORMATS = ("bf16", "fp8", "bf16_to_fp8")


def _number_of(name: str, choice: str, choices: tuple[str, ...]) -> int:
    if choice not in choices:
        raise ValueError(f"{name} is one of {', '.join(choices)}, not {choice!r}")
    return choices.index(choice)


def _check_width(buffer: Buffer, name: str, width: int) -> None:
    """Plain bytes may hold anything. Other numbers would be misread, as float64 weights would."""
    found = 1 if isinstance(buffer, Span) else memoryview(buffer).itemsize
    if found not in (1, width):
        raise ValueError(f"{name} has numbers of {found} bytes; convert them to {width} bytes each")


def _input(buffer: "Buffer | None", name: str, count: int, width: int) -> Span:
    return _sized(buffer, name, count, width, may_copy=True)


def _sized(
    buffer: "Buffer | None", name: str, count: int, width: int, *, may_copy: bool = False
) -> Span:
    if buffer is None:
        return NOTHING
    _check_width(buffer, name, width)
    span = span_of(buffer, name, may_copy=may_copy)
    if span.nbytes < count * width:
        raise ValueError(f"{name} has {span.nbytes} bytes, and needs {count * width}")
    return span


class Routing:
    """Who goes where. It serves any number of dispatches and combines."""

    def __init__(self, exchange: "Exchange", tokens: int) -> None:
        spare = exchange._spare_routings
        self._core = exchange._core
        self._address: int = spare.pop() if spare else exchange._call(self._core.create_routing)
        weakref.finalize(self, spare.append, self._address)
        self.tokens = tokens
        # Of each local expert: how many rows it gets, and its first; then the rows of all. On a GPU
        # they go only to the arrays that `route` was given.
        self.counts = array.array("I", [0]) * exchange.local_experts
        self.offsets = array.array("I", [0]) * (exchange.local_experts + 1)
        self._rows = 0

    @property
    def rows(self) -> int:
        """That this rank receives, padding included. On a GPU, the most that it may."""
        return self._rows


class Exchange:
    """Collective, as are its calls, which one thread makes at a time.

    They release the GIL, and Ctrl-C in one aborts the communicator. With a `device`, the ordinal of
    a GPU, each array is a `Span` of memory there and a call only queues work on `stream`, a CUDA
    stream's handle. The caller keeps the arrays alive until that has run.
    """

    def __init__(
        self,
        communicator: Ranks,
        *,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        gate: Gate = "counting",
        expert_alignment: int = 1,
        chunk_tokens: int = 128,
        device: int | None = None,
    ) -> None:
        shape = experts, top_k, hidden, max_tokens
        tuning = _number_of("gate", gate, _GATES), expert_alignment, chunk_tokens
        self._call = communicator.call
        place = (0, 0) if device is None else (_ON_GPU, device)
        self._core = self._call(communicator.communicator.open_exchange, *shape, *tuning, *place)
        self.device = device
        self._spare_routings: list[int] = []
        self.experts, self.top_k, self.hidden, self.max_tokens = shape
        self.local_experts = experts // communicator.size
        self.max_rows: int = self._call(self._core.max_rows)

    def route(
        self,
        experts: Buffer,
        weights: "Buffer | None" = None,
        *,
        capacity: int | None = None,
        counts: Span | None = None,
        offsets: Span | None = None,
        stream: int = 0,
    ) -> Routing:
        """`experts` is int64 and `weights` float32, each [tokens][top_k]."""
        is_here = self.device is None
        if is_here and (counts or offsets):
            raise ValueError("counts and offsets are for a GPU; read the routing's")
        _check_width(experts, "experts", 8)
        choices = span_of(experts, "experts", may_copy=True)
        tokens, rest = divmod(choices.nbytes, 8 * self.top_k)
        if rest:
            raise ValueError(f"experts needs {self.top_k} numbers of 8 bytes for each token")
        routing = Routing(self, tokens)
        spans = (
            choices,
            _input(weights, "weights", tokens * self.top_k, 4),
            _sized(routing.counts if is_here else counts, "counts", len(routing.counts), 4),
            _sized(routing.offsets if is_here else offsets, "offsets", len(routing.offsets), 4),
        )
        addresses = (span.address for span in spans)
        self._call(self._core.route, routing._address, tokens, capacity or 0, *addresses, stream)
        routing._rows = routing.offsets[-1] if is_here else capacity or self.max_rows
        return routing

    def dispatch(
        self,
        routing: Routing,
        tokens: Buffer,
        rows: Buffer,
        *,
        format: Format = "bf16",
        token_scales: "Buffer | None" = None,
        row_scales: "Buffer | None" = None,
        row_weights: "Buffer | None" = None,
        row_origins: "Buffer | None" = None,
        stream: int = 0,
    ) -> None:
        """Fills `rows`, grouped by local expert, and those of the row arrays that are given."""
        number = _number_of("format", format, _FORMATS)
        scales = self.hidden // SCALE_GROUP
        spans = (
            _input(tokens, "tokens", routing.tokens * self.hidden, 1 if format == "fp8" else 2),
            _input(token_scales, "token_scales", routing.tokens * scales, 4),
            _sized(rows, "rows", routing.rows * self.hidden, 2 if format == "bf16" else 1),
            _sized(row_scales, "row_scales", routing.rows * scales, 4),
            _sized(row_weights, "row_weights", routing.rows, 4),
            _sized(row_origins, "row_origins", routing.rows * 2, 4),
        )
        addresses = (span.address for span in spans)
        self._call(self._core.dispatch, self._own(routing), number, *addresses, stream)

    def combine(
        self,
        routing: Routing,
        rows: Buffer,
        tokens: Buffer,
        *,
        weighted: bool = True,
        row_values: "Buffer | None" = None,
        choice_values: "Buffer | None" = None,
        stream: int = 0,
    ) -> None:
        """Fills `tokens` with the sums of their rows, both bf16."""
        spans = (
            _input(rows, "rows", routing.rows * self.hidden, 2),
            _sized(tokens, "tokens", routing.tokens * self.hidden, 2),
            _input(row_values, "row_values", routing.rows, 4),
            _sized(choice_values, "choice_values", routing.tokens * self.top_k, 4),
        )
        addresses = (span.address for span in spans)
        self._call(self._core.combine, self._own(routing), not weighted, *addresses, stream)

    def check(self) -> None:
        """Raises what the kernels that have run so far found wrong. It waits for none."""
        self._call(self._core.check)

    def _own(self, routing: Routing) -> int:
        if routing._core is not self._core:
            raise ValueError("the routing is another exchange's")
        return routing._address

    def close(self) -> None:
        """Ranks need not call it at the same time."""
        self._core.close()

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
