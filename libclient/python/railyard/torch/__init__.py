"""The torch.distributed backend.

`factory` joins a `group` and wraps it as a `backend` or a `process_group`. Both take their methods
from `operations`, which builds a `call` for each and hands it to torch as a `work`.
`streams` orders the calls on GPU tensors, and reaches torch.cuda through `cuda` alone.
`dependencies`, `graph`, `moe` and `rma` add what torch has no interface for.
"""

import importlib
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from .dependencies import after
    from .graph import Graph, all_reduce
    from .moe import ExpertBuffer, Handle
    from .rma import Domain

__all__ = ["Domain", "ExpertBuffer", "Graph", "Handle", "after", "all_reduce"]

# A release candidate or a nightly build counts as its release.
TORCH_RELEASE = tuple(int(number) for number in torch.__version__.split(".")[:2])

_HOMES = {"Domain": "rma", "ExpertBuffer": "moe", "Handle": "moe"}
_HOMES |= {"Graph": "graph", "all_reduce": "graph", "after": "dependencies"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
