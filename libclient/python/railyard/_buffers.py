"""Python's buffers as librail's addresses."""

import ctypes
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer as _Exporter


class Span(NamedTuple):
    """Dense memory, which stays where it is for as long as `owner` lives."""

    address: int
    nbytes: int
    owner: object


Buffer: TypeAlias = "_Exporter | Span"
NOTHING = Span(0, 0, None)


def span_of(buffer: "Buffer", name: str, *, may_copy: bool = False) -> Span:
    """`may_copy` is for an input, which need not be writable or dense."""
    if isinstance(buffer, Span):
        return buffer
    view = memoryview(buffer)
    if not view.nbytes:
        return NOTHING
    kind: Any = ctypes.c_char * view.nbytes
    if view.c_contiguous and not view.readonly:
        owner = kind.from_buffer(view)
    elif may_copy:
        owner = kind.from_buffer_copy(view.tobytes())
    else:
        raise ValueError(f"{name} must be writable and contiguous")
    return Span(ctypes.addressof(owner), view.nbytes, owner)
