"""Dispatch, combine and puts on tensors, against plain torch, across two daemons."""

import errno
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness import wait_until

import railyard
from railyard.torch import Domain, ExpertBuffer

pytestmark = pytest.mark.every_torch

EXPERTS, TOP_K, HIDDEN = 8, 3, 256
TOKENS = 5, 0, 9, 1
SHAPE = {"num_experts": EXPERTS, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": max(TOKENS)}
MANUAL = Path(__file__).parents[2] / "docs/pytorch.md"


def batch(rank, seed=0):
    """Small integers and powers of two, so that every sum is exact in bf16."""
    random = torch.Generator().manual_seed(10 * seed + rank)
    x = torch.randint(-2, 3, (TOKENS[rank], HIDDEN), generator=random).bfloat16()
    choices = torch.rand(TOKENS[rank], EXPERTS, generator=random).argsort(1)[:, :TOP_K]
    choices[::3, 1] = -1
    return x, choices, 2.0 ** torch.randint(-1, 2, choices.shape, generator=random)


def expected_rows(rank, size, inputs):
    """For each local expert, the rows that it gets."""
    local = EXPERTS // size
    return [
        torch.cat([x[(batch(source)[1] == expert).any(1)] for source, x in enumerate(inputs)])
        for expert in range(rank * local, (rank + 1) * local)
    ]


def run_experts(rank, rows, handle):
    """Expert e multiplies by e + 1."""
    local = len(handle.counts)
    factors = torch.arange(local).repeat_interleave(handle.offsets.diff()) + rank * local + 1
    return rows * factors[:, None]


def expected_sums(x, choices, weights):
    return (x.float() * (weights * (choices + 1)).sum(1, keepdim=True)).bfloat16()


def there_and_back(rank, size, gate, alignment):
    _, choices, weights = batch(rank)
    handle = None
    with ExpertBuffer(**SHAPE, gate=gate, expert_alignment=alignment, chunk_tokens=4) as buffer:
        for seed in range(2):
            inputs = [batch(source, seed)[0] for source in range(size)]
            routing = (
                {"handle": handle} if handle else {"topk_idx": choices, "topk_weights": weights}
            )
            rows, counts, handle = buffer.dispatch(inputs[rank], **routing)
            expected = expected_rows(rank, size, inputs)
            assert counts.tolist() == [len(part) for part in expected]
            for first, part in zip(handle.offsets, expected, strict=False):
                assert first % alignment == 0 and torch.equal(rows[first : first + len(part)], part)
            for row, (source, token) in zip(rows, handle.origins.tolist(), strict=True):
                assert torch.equal(row, inputs[source][token]) if source >= 0 else not row.any()
            sums = buffer.combine(run_experts(rank, rows, handle), handle)
            assert torch.equal(sums, expected_sums(inputs[rank], choices, weights))


@pytest.mark.parametrize(("gate", "alignment"), [("counting", 1), ("flag", 4)])
def test_dispatch_and_combine_fresh_and_cached(world, gate, alignment):
    world.run(there_and_back, gate, alignment)


def in_fp8(rank, size):
    x, choices, weights = batch(rank)
    expected = torch.cat(expected_rows(rank, size, [batch(source)[0] for source in range(size)]))
    halves = (x * 2).to(torch.float8_e4m3fn), torch.full((len(x), HIDDEN // 128), 0.5)
    with ExpertBuffer(**SHAPE) as buffer:
        cast, _, handle = buffer.dispatch(x, choices.int(), weights, use_fp8=True)
        for rows, scales in (cast, buffer.dispatch(halves, handle=handle)[0]):
            values = rows.float() * scales.repeat_interleave(128, 1)
            assert rows.dtype == torch.float8_e4m3fn and torch.equal(values.bfloat16(), expected)


def test_fp8_with_scales(world):
    world.run(in_fp8)


def backward(rank, size, weighted):
    x, choices, weights = batch(rank)
    slope = batch(rank, 1)[0].sign() * (torch.arange(HIDDEN) < 8)
    ours = x.clone().requires_grad_(), weights.clone().requires_grad_()
    plain = x.clone().requires_grad_(), weights.clone().requires_grad_()
    with ExpertBuffer(**SHAPE) as buffer:
        rows, _, handle = buffer.dispatch(ours[0], choices, ours[1])
        y = run_experts(rank, rows, handle)
        y = y if weighted else (y * handle.weights[:, None]).bfloat16()
        (buffer.combine(y, handle, weighted=weighted) * slope).sum().backward()
    (expected_sums(plain[0], choices, plain[1]) * slope).sum().backward()
    assert torch.equal(ours[0].grad, plain[0].grad) and torch.equal(ours[1].grad, plain[1].grad)


@pytest.mark.parametrize("weighted", [True, False])
def test_gradients_reach_tokens_and_weights(world, weighted):
    world.run(backward, weighted)


def misuse(rank, size):
    x, choices, weights = batch(0)
    with ExpertBuffer(**SHAPE) as buffer:
        with pytest.raises(ValueError, match=r"torch.bfloat16 and shape \[5, 256\]"):
            buffer.dispatch(x.float(), choices, weights)
        with pytest.raises(ValueError, match=r"either topk_idx .* or a handle"):
            buffer.dispatch(x)
        with pytest.raises(ValueError, match="no gradient"):
            buffer.dispatch(x.clone().requires_grad_(), choices, use_fp8=True)
        with pytest.raises(railyard.Error, match="rank 2") as caught:
            buffer.dispatch(x, choices + EXPERTS * (rank == 2), weights)
        assert caught.value.errno == errno.EINVAL
        rows, _, handle = buffer.dispatch(x.t().contiguous().t(), choices)
        assert torch.equal(buffer.combine(rows, handle), x * (choices >= 0).sum(1, keepdim=True))


def test_refusals_leave_the_buffer_usable(world):
    world.run(misuse)


def interrupt_a_subgroup(rank, size):
    group = dist.new_group([1, 2])
    if rank not in (1, 2):
        with pytest.raises(ValueError, match="has this rank"):
            Domain(group)
        return
    domain = Domain(group, signals=1, barriers=1)
    if rank == 1:
        with pytest.raises(KeyboardInterrupt):
            domain.barrier()
            domain.wait_signal(0, 1)
    else:
        with pytest.raises(railyard.Error, match="rank 0 is global rank 1"):
            domain.barrier()
            domain.wait_signal(0, 1)
    dist.destroy_process_group(group)
    with pytest.raises(railyard.Error, match="destroyed"):
        domain.flush()


def test_ctrl_c_ends_a_wait_and_the_group_may_go_first(world):
    job = world.job

    def is_waiting():
        entries = job.cluster.status(0)["communicators"]
        return any("signal 0" in (entry["stall"] or "") for entry in entries)

    def interrupt():
        wait_until(is_waiting, "rank 1 waits for its signal")
        os.kill(job.pids[1], signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(interrupt)
        world.run(interrupt_a_subgroup)


def follow_the_manual(rank, size, heading):
    section = MANUAL.read_text().split(f"## {heading}\n")[1]
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], {"torch": torch, "dist": dist})


@pytest.mark.parametrize("heading", ["Dispatch and combine", "One-sided calls"])
def test_the_manuals_examples(world, heading):
    world.run(follow_the_manual, heading)
