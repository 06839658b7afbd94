"""Compiled graphs on tensors, nested all-reduces, and the pipeline example."""

import errno
import runpy
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness import preload
from torch import nn
from values import check, total, values

import railyard
import railyard.torch

preload("torch.distributed.tensor")  # or each rank's first comparison would import it

PIPELINE = Path(__file__).parents[2] / "examples" / "pipeline.py"


def pipeline_and_reference(rank, size):
    example = runpy.run_path(str(PIPELINE))
    for overlap in (True, False):
        whole = nn.Sequential(*map(example["make_stage"], range(size)))
        pipeline = example["Pipeline"](example["make_stage"](rank), overlap)
        for step in range(2):
            inputs, targets = example["make_batch"](step)
            loss = nn.functional.mse_loss(whole(inputs), targets)
            loss.backward()
            assert pipeline.step(inputs, targets) == pytest.approx(loss.item(), rel=1e-5)
        for ours, theirs in zip(pipeline.stage.parameters(), whole[rank].parameters(), strict=True):
            assert theirs.grad.abs().max() > 1e-5
            assert torch.allclose(ours.grad, theirs.grad, rtol=1e-3, atol=1e-7)
        pipeline.graph.close()


def test_the_pipeline_example_agrees_with_one_process(world):
    world.run(pipeline_and_reference)


def tree_of(make, backwards):
    """Ranks need not insert their keys in one order."""
    items = [
        ("weights", [make(12, torch.float32).view(3, 4), (make(5, torch.float32), None)]),
        ("bias", {"b": make(7, torch.float32), "empty": torch.zeros(0)}),
        ("steps", make(3, torch.int64)),
    ]
    return dict(reversed(items) if backwards else items)


def check_tree(tree, size):
    check(tree["weights"][0].flatten(), total(size, 12))
    check(tree["weights"][1][0], total(size, 5))
    check(tree["bias"]["b"], total(size, 7))
    check(tree["steps"], total(size, 3, torch.int64))


def trees(rank, size):
    def mine():
        return tree_of(lambda count, dtype: values(rank, count, dtype), rank % 2)

    railyard.torch.all_reduce(tree := mine())
    check_tree(tree, size)
    railyard.torch.all_reduce(tree := mine(), async_op=True).wait()
    check_tree(tree, size)
    with railyard.torch.Graph() as graph:
        summed = graph.all_reduce(tree := mine(), dist.ReduceOp.SUM)
        checked = graph.compute(check_tree, tree, size, after=summed)
        assert graph.compile().schedule(rank).count("all-reduce") == 2
        launch = graph.launch()
        assert launch[summed].result() is tree
        assert launch[checked].result() is None
        launch.wait()
    with pytest.raises(TypeError, match="not int"):
        railyard.torch.all_reduce([torch.zeros(1), 3])


def test_nested_tensors_reduce_together(world):
    world.run(trees)


def collectives(rank, size):
    odd = dist.new_group([1, 3])
    ranks, counts = torch.arange(size), list(range(size))
    mine, gathered, uneven = (torch.tensor([rank]), ranks * 0, ranks.new_zeros(sum(counts)))
    rooted, dealt, shard, largest, swapped = (ranks * 0, mine * 0, mine * 0, mine * 1, ranks * 0)
    pair = torch.tensor([1j * rank])
    with railyard.torch.Graph() as graph:
        graph.all_gather(gathered, mine)
        graph.all_gather(uneven, mine.repeat(rank), counts)
        got = graph.gather(rooted if rank == 2 else None, mine, 2)
        graph.scatter(dealt, rooted if rank == 2 else None, 2, after=got)
        graph.reduce_scatter(shard, ranks)
        graph.reduce(largest, 0, "max")
        graph.all_to_all(swapped, 10 * rank + ranks)
        graph.barrier()
        if rank % 2:
            graph.all_reduce(pair, group=odd)
        with pytest.raises(ValueError, match="has 1 elements, but its blocks come to 4"):
            graph.all_gather(mine, mine)
        graph.compile().run()
    assert gathered.tolist() == counts and uneven.tolist() == [1, 2, 2, 3, 3, 3]
    assert (dealt.item(), shard.item(), largest.item()) == (rank, size * rank, rank or size - 1)
    assert swapped.tolist() == [10 * other + rank for other in counts]
    assert pair.item() == (4j if rank % 2 else 1j * rank)

    with railyard.torch.Graph() as graph:
        graph.all_reduce(torch.zeros(3 if rank == 3 else 2), name="grads")
        with pytest.raises(railyard.Error, match='"grads" on rank 3: count is 2 on') as refusal:
            graph.compile()
    assert refusal.value.errno == errno.EBADMSG
    if rank % 2:
        dist.destroy_process_group(odd)


def test_every_collective_and_a_second_group(world):
    world.run(collectives)
