"""How the backend orders calls on GPU tensors, with the stand-in driver in torch.cuda's place."""

import contextlib
import os
import signal
from datetime import timedelta
from unittest import mock

import fake_cuda
import pytest
import stand_in
import test_operations as operations
import torch
import torch.distributed as dist
from fake_cuda import state
from harness import PATIENCE_S, Job, World, job_store, preload, wait_until
from torch.multiprocessing.reductions import StorageWeakRef
from values import LAYOUTS, check, total, values

import railyard
from railyard.torch import TORCH_RELEASE, after

preload("torch.distributed.tensor")  # or each rank's first comparison would import it
pytestmark = [pytest.mark.every_torch, stand_in.needs_stand_in]

COUNT = 20_000


def install(rank, size):
    fake_cuda.install()


@pytest.fixture(scope="module")
def own_world():
    with World() as ranks:
        yield ranks


@pytest.fixture
def job(own_world):
    own_world.run(install)
    return own_world


def settle():
    state.current.synchronize()


@contextlib.contextmanager
def as_if_checks_ran_on_the_stream():
    compare, clone = torch.testing.assert_close, torch.Tensor.clone

    def settle_and_compare(*arguments, **named):
        settle()
        compare(*arguments, **named)

    def clone_and_keep(tensor):
        state.allocator.append(clone(tensor))
        return state.allocator[-1]

    state.allocator = []
    with (
        mock.patch("torch.testing.assert_close", settle_and_compare),
        mock.patch("torch.Tensor.clone", clone_and_keep),
    ):
        yield
    state.allocator = None


def every_operation(rank, size):
    def blocking(*call):
        operations.blocking(*call)
        settle()

    def waited_for(*call):
        operations.waited_for(*call)
        settle()

    layouts = list(LAYOUTS.values())
    with as_if_checks_ran_on_the_stream():
        for index, case in enumerate(operations.CASES):
            case(rank, size, blocking, layouts[(rank + index) % 4], 5)
            case(rank, size, waited_for, layouts[(rank + index + 1) % 4], 3000)
        for async_ops in (False, True):
            operations.coalescing_manager(rank, size, torch.device("cpu"), async_ops)


def test_every_operation_in_every_layout(job):
    job.run(every_operation)


def host_never_waits(rank, size, async_op):
    """The input is made on the current stream, and the result read there, behind a hold."""
    tensor, seen = torch.zeros(COUNT), []
    release = state.current.hold()
    state.current.run(lambda: tensor.copy_(values(rank, COUNT)))
    work = dist.all_reduce(tensor, async_op=async_op)
    if async_op:
        assert work.wait() and not work.is_completed()
        future = work.get_future().then(lambda done: done.value()[0].clone())
    state.current.run(lambda: seen.append(tensor.clone()))
    release()
    settle()
    check(seen, [total(size, COUNT)])
    if async_op:
        wait_until(work.is_completed, "the work to say that it is complete")
        check(future.wait(), total(size, COUNT))


@pytest.mark.parametrize("async_op", [False, True])
def test_calls_are_ordered_on_the_current_stream_and_the_host_goes_on(job, async_op):
    job.run(host_never_waits, async_op)


def overlap(rank, size):
    tensor, store = values(rank, COUNT), job_store()
    if rank:
        store.wait(["overlapped"], timedelta(seconds=PATIENCE_S))
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        settle()
        with pytest.raises(railyard.Error, match="still pending"):
            work.wait(timedelta(milliseconds=10))
        assert not state.current.query()
        store.set("overlapped", "")
    work.wait(timedelta(seconds=PATIENCE_S))
    check(tensor, total(size, COUNT))


def test_an_asynchronous_call_holds_the_current_stream_only_once_it_is_waited_for(job):
    job.run(overlap)


def lifetimes(rank, size):
    def gather_from_a_temporary():
        block = values(rank, COUNT)
        work = dist.all_gather_single(whole, block, async_op=True)
        return work, StorageWeakRef(block.untyped_storage()), block.data_ptr()

    whole = torch.zeros(size * COUNT)
    release = state.current.hold()
    work, storage, address = gather_from_a_temporary()
    assert not storage.expired()
    release()
    # Nobody follows the side stream, so the allocator must be told of it.
    wait_until(work.is_completed, "the work")
    assert any(t.data_ptr() == address and s is not state.current for t, s in state.kept_for)
    state.kept_for.clear()
    assert storage.expired()

    # After wait() the current stream's order guards it, and FSDP counts on having it back.
    state.allocator = []
    release = state.current.hold()
    work, storage, _ = gather_from_a_temporary()
    work.wait()
    release()
    settle()
    state.allocator = None
    assert storage.expired()
    check(whole, torch.cat([values(other, COUNT) for other in range(size)]))


def test_tensors_are_kept_until_a_stream_guards_them(job):
    job.run(lifetimes)


def messages(rank, size):
    """Every rank receives first, so these complete only on streams of their own, or as a group."""
    sent, received, peer = values(rank, COUNT), torch.zeros(2, COUNT), rank ^ 2
    for work in [dist.irecv(received[0], peer), dist.isend(sent, peer)]:
        work.wait()
    batch = [dist.P2POp(dist.irecv, received[1], peer), dist.P2POp(dist.isend, sent, peer)]
    works = dist.batch_isend_irecv(batch)
    assert len(works) == 1 or TORCH_RELEASE < (2, 16)
    for work in works:
        work.wait()
    settle()
    check(received, values(peer, COUNT).expand(2, COUNT))
    if rank < 2:
        dist.send(sent, peer, tag=1)
    else:
        assert dist.recv(received[0], tag=1) == peer
    settle()


def test_messages_advance_independently(job):
    job.run(messages)


def barrier(rank, size):
    tensor, reached = torch.zeros(1), []
    dist.all_reduce(tensor)
    release = state.current.hold()
    state.current.run(lambda: reached.append(True))
    work = dist.barrier(async_op=True)
    assert not work.is_completed()
    release()
    work.wait()
    assert reached


def test_a_barrier_makes_the_host_wait_for_the_stream(job):
    job.run(barrier)


def graph(rank, size):
    tensor = torch.zeros(COUNT)

    def step():
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()

    replay = state.current.capture(step)
    for factor in (1, 2):
        tensor.copy_(factor * values(rank, COUNT))
        replay()
        settle()
        check(tensor, factor * size * total(size, COUNT))


def test_a_captured_call_replays(job):
    job.run(graph)


def refusals(rank, size):
    whole, block = torch.zeros(size), torch.zeros(1)
    with (
        mock.patch("railyard.torch.cuda.device_of", side_effect=[fake_cuda.DEVICE, None]),
        pytest.raises(ValueError, match="one device, not cuda:0 and cpu"),
    ):
        dist.all_gather_single(whole, block)
    with dist._coalescing_manager(device=torch.device("cpu")):
        early = dist.broadcast(block, 0, async_op=True)
        with pytest.raises(railyard.Error, match="after coalescing ends"):
            early.wait()
    early.wait()
    with pytest.raises(TypeError, match="for CPU tensors"), after(early):
        pass
    with mock.patch("railyard.torch.cuda.device_of", return_value=None):
        on_host = dist.all_reduce(whole, async_op=True)
    with after(on_host), pytest.raises(ValueError, match="runs on a CUDA stream"):
        dist.all_reduce(block)
    on_host.wait()
    settle()


def test_refusals(job):
    job.run(refusals)


def death(rank, size):
    fake_cuda.install()
    tensor, store = values(rank, COUNT), job_store()
    if rank:
        store.wait(["queued"], timedelta(seconds=PATIENCE_S))
        os.kill(os.getpid(), signal.SIGKILL)
    work = dist.all_reduce(tensor, async_op=True)
    work.wait()
    store.set("queued", "")
    settle()
    with pytest.raises(railyard.Error, match="rank 1"):
        work.wait(timedelta(seconds=PATIENCE_S))
    assert work.is_completed()
    with pytest.raises(railyard.Error, match="rank 1"):
        dist.all_reduce(tensor)


def test_a_death_releases_the_stream_and_fails_the_next_call():
    with Job(ranks=2) as ranks:
        ranks.run(death, exit_codes={1: -signal.SIGKILL})
