"""The sum of sparse tensors, which DDP needs for embeddings with sparse gradients."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .call import Call, refuse_early_read
from .elements import for_moving, for_reducing
from .group import Group

# Ranks exchange their entry count, their sparse and total dimensions, and their shape.
MOST_DIMENSIONS = 13


def _entry_counts(group: Group, tensor: Tensor) -> list[int]:
    """Blocks until every rank has arrived: what follows cannot be posted without the counts."""
    if tensor.dim() > MOST_DIMENSIONS:
        raise ValueError(f"a sparse tensor may have {MOST_DIMENSIONS} dimensions at most")
    own = [tensor._nnz(), tensor.sparse_dim(), tensor.dim(), *tensor.shape]
    table = torch.zeros(group.size, 3 + MOST_DIMENSIONS, dtype=torch.int64, device="cpu")
    table[group.rank, : len(own)] = torch.tensor(own, device="cpu")
    call = Call(group, "all_reduce", [])
    call.add(_core.ALLGATHER, table[group.rank], table, table.size(1), for_moving(torch.int64))
    call.run(None)
    rows = table.tolist()
    for rank, row in enumerate(rows):
        if row[1:] != rows[0][1:]:
            first, other = (
                f"{r[3 : 3 + r[2]]} with {r[1]} sparse dimensions" for r in (rows[0], row)
            )
            raise ValueError(f"the sparse tensor is {first} on rank 0, and {other} on rank {rank}")
    return [row[0] for row in rows]


def _gather_rows(call: Call, rows: Tensor, counts: list[int]) -> Tensor:
    element = for_moving(rows.dtype)
    gathered = rows.new_empty((sum(counts), *rows.shape[1:]))
    width = rows.shape[1:].numel()
    sizes = [count * width for count in counts]
    call.add(_core.ALLGATHERV, call.read(rows, element), gathered, element=element, counts=sizes)
    return gathered


def all_reduce(group: Group, tensor: Tensor, options: Any) -> Call:
    if for_reducing(tensor.dtype, options).op != _core.SUM or not tensor.is_cpu:
        raise ValueError("sparse tensors can be reduced only on the CPU, with ReduceOp.SUM")
    refuse_early_read("all_reduce", "a sparse tensor")
    own = tensor.detach().coalesce()
    counts = _entry_counts(group, own)
    call = Call(group, "all_reduce", [tensor])
    indices = _gather_rows(call, own.indices().t(), counts)
    values = _gather_rows(call, own.values(), counts)

    def add_up() -> None:
        # Or the tensor would be left with parts that only inference mode may change.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            total = torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=False)
            tensor.copy_(total.coalesce())

    call.afterwards(add_up)
    return call
