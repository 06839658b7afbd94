"""Nested lists, tuples and dicts of buffers, and buffers as typed operands."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from . import _core
from ._buffers import Span, span_of

_Leaf = TypeVar("_Leaf")
Tree: TypeAlias = "_Leaf | Sequence[Any] | Mapping[Any, Any]"

_OPS = {
    "sum": _core.SUM,
    "prod": _core.PROD,
    "max": _core.MAX,
    "min": _core.MIN,
    "avg": _core.AVG,
    "and": _core.AND,
    "or": _core.OR,
    "xor": _core.XOR,
}
_TYPES = {
    (letter, size): type
    for letters, types in {
        "bilqn": {1: _core.I8, 4: _core.I32, 8: _core.I64},
        "BILQN": {1: _core.U8, 4: _core.U32, 8: _core.U64},
        "efd": {2: _core.F16, 4: _core.F32, 8: _core.F64},
    }.items()
    for letter in letters
    for size, type in types.items()
}
_NATIVE = "@=" + ("<" if sys.byteorder == "little" else ">!")


class Operand(NamedTuple):
    """A buffer in librail's terms. Each of its own elements is `width` of librail's."""

    span: Span
    length: int
    type: int
    op: int = 0
    width: int = 1
    scalar: Span | None = None
    device: Hashable = None


def leaves(tree: Any) -> Iterator[Any]:
    """Skips None. Keys that are strings or integers go sorted, since ranks may insert otherwise."""
    if isinstance(tree, Mapping):
        keys = list(tree)
        if all(isinstance(key, str | int) for key in keys):
            keys.sort(key=lambda key: (isinstance(key, str), key))
        for key in keys:
            yield from leaves(tree[key])
    elif isinstance(tree, list | tuple) and not isinstance(tree, Span):
        for branch in tree:
            yield from leaves(branch)
    elif tree is not None:
        yield tree


def grouped(items: Iterable[_Leaf], key: Callable[[_Leaf], Hashable]) -> list[list[_Leaf]]:
    groups: dict[Hashable, list[_Leaf]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def operand_of(buffer: Any, name: str, op: str | None) -> Operand:
    """Without `op` it is only moved, so a format that librail lacks goes as bytes."""
    view = memoryview(buffer)
    span = span_of(view, name)
    type = _TYPES.get((view.format.lstrip(_NATIVE), view.itemsize))
    if op is not None and op not in _OPS:
        raise ValueError(f"{op!r} is not a reduction; use one of {', '.join(_OPS)}")
    if type is not None:
        return Operand(span, view.nbytes // view.itemsize, type, _OPS[op or "sum"])
    if op is not None:
        raise ValueError(f"{name} has the format {view.format!r}, which cannot be reduced")
    return Operand(span, view.nbytes, _core.U8, width=view.itemsize)
