"""Calls on tensors that wait on earlier Works."""

import errno
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import railyard
from railyard.torch import after
from railyard.torch.group import group_of

pytestmark = pytest.mark.every_torch


def chain(rank, size):
    replicas = dist.new_group()
    for x in (torch.zeros(2), torch.zeros(100_000), railyard.zeros(2)):
        echoed = torch.zeros_like(x)
        arrived = dist.irecv(x, rank ^ 3, tag=1)
        with after(arrived):
            summed = dist.all_reduce(x, group=replicas, async_op=True)
        with after([arrived, None], summed):
            sent = dist.isend(x, rank ^ 1)
        assert not summed.is_completed()
        dist.barrier()
        dist.send(torch.full_like(x, rank + 1), rank ^ 3, tag=1)
        dist.recv(echoed, rank ^ 1)
        assert echoed.eq(10).all() and sent.wait()
        with after(arrived, sent):
            dist.all_reduce(x)
        assert x.eq(10 * size).all()
    dist.destroy_process_group(replicas)


def test_a_chain_runs_on_what_arrives(world):
    world.run(chain)


def refusals(rank, size):
    x, strided = torch.zeros(size), torch.ones(4)[::2]
    work = dist.all_reduce(x, async_op=True)
    for early in (
        lambda: dist.all_reduce(strided),
        lambda: dist.all_reduce(x.to_sparse()),
        lambda: dist.reduce_scatter(torch.zeros(1), list(x.split(1))),
        lambda: dist.all_gather_single(x, x[rank ^ 1 :][:1]),
    ):
        with after(work), pytest.raises(ValueError, match="too early within after"):
            early()
    with pytest.raises(ValueError, match="around coalescing"), dist._coalescing_manager():
        after(work).__enter__()
    dist.distributed_c10d._world.pg_coalesce_state.clear()  # torch leaves it after an exception
    with pytest.raises(TypeError, match="Tensor is not one"), after([x]):
        pass
    copied = dist.all_reduce(strided, async_op=True)
    with pytest.raises(ValueError, match="only wait"), after(copied):
        pass
    copied.wait()
    with after(copied):
        dist.all_reduce(strided)
    assert strided.eq(size * size).all()


def test_copies_that_would_miss_the_data_are_refused(world):
    world.run(refusals)


def timeout(rank, size):
    stages, replicas = dist.new_group(), dist.new_group()
    dist.barrier()
    group_of(stages).set_timeout(timedelta(seconds=0.05))
    x = torch.zeros(1)
    lost = dist.irecv(x, 1, group=stages) if rank == 0 else None
    with pytest.raises(railyard.Error, match="rank 1") as failure, after(lost):
        dist.all_reduce(x, group=replicas)
    assert failure.value.errno == errno.ETIMEDOUT
    dist.barrier()
    for group in (stages, replicas):
        dist.destroy_process_group(group)


def test_an_awaited_message_times_out_and_fails_the_waiting_group(world):
    world.run(timeout)
