"""The backend on real CUDA tensors. Without a GPU these skip."""

import copy
from datetime import timedelta

import pytest
import test_operations as operations
import torch
import torch.distributed as dist
from harness import PATIENCE_S, Job, init_group
from values import LAYOUTS, check, total, values

import railyard

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")

COUNT = 1 << 20
BUSY_CYCLES = 200_000_000


def start(rank, size):
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    init_group(device_id=device)


@pytest.fixture(scope="module", params=["expandable_segments:False", "expandable_segments:True"])
def job(request):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": request.param}
    with Job(ranks=4, nodes=2, initialize=False, environment=environment) as ranks:
        ranks.run(start)
        yield ranks


def every_operation(rank, size):
    layouts = list(LAYOUTS.values())
    with torch.device("cuda"):
        for index, case in enumerate(operations.CASES):
            for run, rows in ((operations.blocking, 5), (operations.waited_for, 30_000)):
                case(rank, size, run, layouts[(rank + index) % 4], rows)
        operations.coalescing_manager(rank, size, torch.device("cuda"), True)
        operations.functional_collectives(rank, size)
    operations.objects(rank, size)
    dist.barrier()


def order_and_lifetimes(rank, size):
    """Inputs are made behind a slow kernel and dropped at once, and their memory is asked for."""
    own, whole = values(rank, COUNT).cuda(), torch.zeros(size * COUNT, device="cuda")
    torch.cuda._sleep(BUSY_CYCLES)
    future = dist.all_gather_single(whole, own + 1, async_op=True).get_future()
    litter = [torch.full_like(own, -1) for _ in range(8)]
    doubled = future.then(lambda done: done.value()[0] * 2).wait()
    check(doubled.cpu(), 2 * torch.cat([values(other, COUNT) + 1 for other in range(size)]))
    assert all(each.max() == -1 for each in litter)

    factor = torch.tensor([rank + 1.0], device="cuda")
    work = dist.all_reduce(own, dist._make_nccl_premul_sum(factor), async_op=True)
    work.wait(timedelta(seconds=PATIENCE_S))
    assert work.is_completed()
    check(own.cpu(), sum((other + 1) * values(other, COUNT) for other in range(size)))


def graph(rank, size):
    tensor, captured = torch.zeros(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    dist.all_reduce(tensor)
    with torch.cuda.graph(captured):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
    for factor in (1, 2):
        tensor.copy_(factor * values(rank, COUNT))
        captured.replay()
        check(tensor.cpu(), factor * size * total(size, COUNT))


def zero_copy(rank, size):
    pool = railyard.mem_pool()
    with torch.cuda.use_mem_pool(pool):
        pooled = values(rank, COUNT).cuda()
    zeros = railyard.zeros(COUNT, device="cuda")
    assert zeros.is_cuda and not zeros.any() and pool.snapshot()
    for tensor in (pooled, zeros.copy_(pooled)):
        dist.all_reduce(tensor)
        check(tensor.cpu(), total(size, COUNT))


def ddp(rank, size):
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Linear(512, 8)).cuda()
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    for _ in range(3):
        batches = torch.randn(size, 16, 64).cuda()
        model(batches[rank]).square().mean().backward()
        alone(batches).square().mean().backward()
    for shared, own in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(shared.grad, own.grad, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", [every_operation, order_and_lifetimes, graph, zero_copy, ddp])
def test_on_a_gpu(job, case):
    job.run(case)
