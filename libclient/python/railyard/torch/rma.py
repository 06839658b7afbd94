"""One-sided calls on tensors."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from .._buffers import Span
from ..rma import BaseDomain, Window
from . import cuda
from .group import group_of
from .memory import span_of


class Domain(BaseDomain[Tensor]):
    """Collective. Windows are tensors of `railyard.zeros()`. The counts are of each context.

    The host posts the transfers, so a post first waits for the current stream of each GPU that has
    had a window. Work that is queued after a wait has returned sees the data.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        *,
        contexts: int = 1,
        signals: int = 0,
        counters: int = 0,
        barriers: int = 0,
        ring_entries: int = 1024,
    ) -> None:
        super().__init__(group_of(group), contexts, signals, counters, barriers, ring_entries)
        self._gpus: set[torch.device] = set()

    def window(self, memory: Tensor | None) -> Window:
        gpu = cuda.device_of(memory) if isinstance(memory, Tensor) else None
        if gpu is not None:
            self._gpus.add(gpu)
            cuda.current_stream(gpu).synchronize()
        return super().window(memory)

    def _post(self, method: Callable[..., int], *numbers: int) -> None:
        for gpu in self._gpus:
            cuda.current_stream(gpu).synchronize()
        super()._post(method, *numbers)

    def _span_of(self, memory: Tensor, name: str) -> Span:
        return span_of(memory, name)
