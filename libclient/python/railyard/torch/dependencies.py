"""Calls that the library starts once earlier ones have ended."""

import contextlib
from collections.abc import Iterable, Iterator

import torch.distributed as dist

from .. import _core
from .._trees import leaves
from .call import awaited
from .work import unwrap


def _requests_of(given: object) -> list[_core.Request]:
    work = unwrap(given)
    if work is None:
        raise TypeError(
            'after() takes the Works that the backend "rail" returns for CPU tensors, and this '
            f"{type(given).__name__} is not one; wait() for it instead"
        )
    call = work._call
    if work.was_waited_for:
        return []
    # Even if it happens to be settled, or ranks would differ in whether they refuse.
    if call.writes_late and not call.error:
        raise ValueError(
            f"{call.name} gets its result through a copy that only wait() makes, as lists and "
            "tensors that are not contiguous do; wait() for it instead"
        )
    return call.requests


@contextlib.contextmanager
def after(*works: dist.Work | Iterable[dist.Work | None] | None) -> Iterator[None]:
    """This thread's calls within the block start once `works` have ended. None is skipped."""
    if dist.distributed_c10d._world.pg_coalesce_state:
        raise ValueError("torch posts coalesced calls at the end, so put after() around coalescing")
    given = leaves([list(each) if isinstance(each, Iterable) else each for each in works])
    requests = [request for work in given for request in _requests_of(work)]
    token = awaited.set((*awaited.get(), *requests))
    try:
        yield
    finally:
        awaited.reset(token)
