"""Railyard for PyTorch: installing it adds the backend "rail" to torch.distributed.

A program needs this module only for tensors in zero-copy memory, and to catch `Error` by name.
Graphs, one-sided calls and exchanges are here for buffers, and in `railyard.torch` for tensors.
"""

import importlib
from typing import TYPE_CHECKING

from ._autoload import register
from ._core import VERSION as __version__

if TYPE_CHECKING:
    from .communicator import Communicator, LibraryError, Request, allocate, create_id
    from .graph import Graph
    from .launch import Future, Node
    from .moe import Exchange, Routing
    from .rma import Domain, Mark, Place, Team, Window
    from .torch.errors import Error
    from .torch.memory import empty, empty_like, mem_pool, zeros

__all__ = [
    "Communicator",
    "Domain",
    "Error",
    "Exchange",
    "Future",
    "Graph",
    "LibraryError",
    "Mark",
    "Node",
    "Place",
    "Request",
    "Routing",
    "Team",
    "Window",
    "__version__",
    "allocate",
    "create_id",
    "empty",
    "empty_like",
    "mem_pool",
    "register",
    "zeros",
]

# `import torch` imports this package, so this package cannot import torch until it is used.
_HOMES = {
    **dict.fromkeys(("Communicator", "LibraryError", "Request"), "communicator"),
    **dict.fromkeys(("allocate", "create_id"), "communicator"),
    **dict.fromkeys(("Exchange", "Routing"), "moe"),
    **dict.fromkeys(("Domain", "Mark", "Place", "Team", "Window"), "rma"),
    **dict.fromkeys(("empty", "empty_like", "mem_pool", "zeros"), "torch.memory"),
    **dict.fromkeys(("Future", "Node"), "launch"),
    "Graph": "graph",
    "Error": "torch.errors",
}


def __getattr__(name: str) -> object:
    if name == "torch":
        return importlib.import_module(".torch", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
