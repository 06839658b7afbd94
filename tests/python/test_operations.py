"""Every torch.distributed operation, blocking and not, on four ranks over two daemons."""

import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from harness import PATIENCE_S, preload
from values import LAYOUTS, check, check_view, total, values

preload("torch.distributed._functional_collectives")
pytestmark = pytest.mark.every_torch


def all_reduce(rank, size, run, place, rows):
    tensor = place(values(rank, (rows, 3)))
    run(dist.all_reduce, tensor)
    check_view(tensor, total(size, (rows, 3)))


def reduce(rank, size, run, place, rows):
    tensor = place(values(rank, (rows, 3)))
    run(dist.reduce, tensor, 2)
    check_view(tensor, total(size, (rows, 3)) if rank == 2 else values(rank, (rows, 3)))


def broadcast(rank, size, run, place, rows):
    tensor = place(values(rank, (rows, 3)))
    run(dist.broadcast, tensor, 3)
    check_view(tensor, values(3, (rows, 3)))


def all_gather(rank, size, run, place, rows):
    for step in (0, 1):
        shapes = [(rows + step * other, 3) for other in range(size)]
        outputs = [place(torch.zeros(shape)) for shape in shapes]
        run(dist.all_gather, outputs, place(values(rank, shapes[rank])))
        for other, output in enumerate(outputs):
            check_view(output, values(other, shapes[other]))


def all_gather_single(rank, size, run, place, rows):
    expected = torch.cat([values(other, (rows, 3)) for other in range(size)])
    output = place(torch.zeros(size * rows, 3))
    run(dist.all_gather_single, output, place(values(rank, (rows, 3))))
    check_view(output, expected)
    for block in (rank, 1):  # in place, and overlapping another rank's block
        own = output[block * rows : (block + 1) * rows].copy_(values(rank, (rows, 3)))
        run(dist.all_gather_single, output, own)
        check_view(output, expected)


def reduce_scatter(rank, size, run, place, rows):
    for step in (0, 1):
        shapes = [(rows + step * other, 3) for other in range(size)]
        output = place(torch.zeros(shapes[rank]))
        blocks = [place(values(rank, shapes[other]) + other) for other in range(size)]
        run(dist.reduce_scatter, output, blocks)
        check_view(output, total(size, shapes[rank]) + size * rank)


def reduce_scatter_single(rank, size, run, place, rows):
    expected = total(size, (size * rows, 3))[rank * rows : (rank + 1) * rows]
    output, whole = place(torch.zeros(rows, 3)), place(values(rank, (size * rows, 3)))
    run(dist.reduce_scatter_single, output, whole)
    check_view(output, expected)
    check(whole, values(rank, (size * rows, 3)))
    for block in (rank, 1):
        output = whole.copy_(values(rank, whole.shape))[block * rows : (block + 1) * rows]
        run(dist.reduce_scatter_single, output, whole)
        check(output, expected)


def gather(rank, size, run, place, rows):
    outputs = [place(torch.zeros(rows, 3)) for _ in range(size)] if rank == 1 else None
    run(dist.gather, place(values(rank, (rows, 3))), outputs, 1)
    for other, output in enumerate(outputs or []):
        check_view(output, values(other, (rows, 3)))


def gather_single(rank, size, run, place, rows):
    output = place(torch.zeros(size * rows, 3)) if rank == 1 else None
    run(dist.gather_single, place(values(rank, (rows, 3))), output, 1)
    if rank == 1:
        check_view(output, torch.cat([values(other, (rows, 3)) for other in range(size)]))


def scatter(rank, size, run, place, rows):
    blocks = [place(values(other, (rows, 3))) for other in range(size)] if rank == 2 else None
    output = place(torch.zeros(rows, 3))
    run(dist.scatter, output, blocks, 2)
    check_view(output, values(rank, (rows, 3)))


def block_between(source, target, rows):
    """Some are empty, and what a pair sends each way differs in size."""
    return values(source, ((2 * source + target) % 3 * rows, 3)) + 10 * target


def all_to_all(rank, size, run, place, rows):
    expected = [block_between(other, rank, rows) for other in range(size)]
    outputs = [place(torch.zeros_like(block)) for block in expected]
    run(dist.all_to_all, outputs, [place(block_between(rank, o, rows)) for o in range(size)])
    for output, block in zip(outputs, expected, strict=True):
        check_view(output, block)


def all_to_all_single(rank, size, run, place, rows):
    sent = [block_between(rank, other, rows) for other in range(size)]
    expected = [block_between(other, rank, rows) for other in range(size)]
    output = place(torch.zeros_like(torch.cat(expected)))
    splits = [len(block) for block in expected], [len(block) for block in sent]
    run(dist.all_to_all_single, output, place(torch.cat(sent)), *splits)
    check_view(output, torch.cat(expected))

    both = place(values(rank, (size * rows, 3)))
    spelt_out = [[rows] * size] * 2 if rank == 0 else []
    run(dist.all_to_all_single, both, both, *spelt_out)
    mine = slice(rank * rows, (rank + 1) * rows)
    check_view(both, torch.cat([values(other, both.shape)[mine] for other in range(size)]))


def coalesced_forms(rank, size, run, place, rows):
    shapes = [(rows, 3), (2, 5), (rows + 1, 1)]
    tensors = [place(values(rank, shape)) for shape in shapes]
    outputs = [[place(torch.zeros(shape)) for shape in shapes] for _ in range(size)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        run(dist.all_gather_coalesced, outputs, tensors)
        run(dist.all_reduce_coalesced, tensors)
    for index, shape in enumerate(shapes):
        check_view(tensors[index], total(size, shape))
        for other in range(size):
            check_view(outputs[other][index], values(other, shape))


def send_and_receive(rank, size, run, place, rows):
    before, after = (rank - 1) % size, (rank + 1) % size
    received = [place(torch.zeros(rows, 3)) for _ in range(2)]
    operations = [
        dist.P2POp(dist.isend, place(values(rank, (rows, 3))), after, tag=5),
        dist.P2POp(dist.isend, place(-values(rank, (rows, 3))), after, tag=6),
        dist.P2POp(dist.irecv, received[0], before, tag=6),
        dist.P2POp(dist.irecv, received[1], before, tag=5),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    check_view(received[0], -values(before, (rows, 3)))
    check_view(received[1], values(before, (rows, 3)))


def blocking(operation, *arguments):
    operation(*arguments)


def waited_for(operation, *arguments):
    operation(*arguments, async_op=True).wait()


def in_every_form(rank, size, case):
    layouts = list(LAYOUTS.values())
    for run in (blocking, waited_for):
        for shift in range(len(layouts)):  # ranks differ in layout
            for rows in (0, 5, 30_000):
                case(rank, size, run, layouts[(rank + shift) % len(layouts)], rows)


CASES = [
    all_reduce,
    reduce,
    broadcast,
    all_gather,
    all_gather_single,
    reduce_scatter,
    reduce_scatter_single,
    gather,
    scatter,
    all_to_all,
    all_to_all_single,
    coalesced_forms,
    send_and_receive,
]
_has_gather_single = pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="torch lacks it")


@pytest.mark.parametrize("case", [*CASES, pytest.param(gather_single, marks=_has_gather_single)])
def test_operation(world, case):
    world.run(in_every_form, case)


def coalescing_manager(rank, size, device, async_ops):
    def coalesce(*calls):
        with dist._coalescing_manager(device=device, async_ops=async_ops) as manager:
            for function, *arguments in calls:
                function(*arguments)
        manager.wait()

    sums = [values(rank, 5), values(rank, 3, torch.int64), values(rank, (4, 2)).t()]
    coalesce(*((dist.all_reduce, tensor) for tensor in sums))
    check(sums, [total(size, 5), total(size, 3, torch.int64), total(size, (4, 2)).t()])

    wholes = [torch.zeros(size * count) for count in (2, 7)]
    coalesce(*((dist.all_gather_single, w, values(rank, len(w) // size)) for w in wholes))
    check(wholes, [torch.cat([values(r, count) for r in range(size)]) for count in (2, 7)])

    shards = [torch.zeros(count) for count in (2, 7)]
    coalesce(*((dist.reduce_scatter_single, s, values(rank, size * len(s))) for s in shards))
    check(shards, [total(size, size * count).chunk(size)[rank] for count in (2, 7)])

    if device:
        received = torch.zeros(3, 20_000).t()
        sent = values(rank, received.shape)
        coalesce((dist.isend, sent, rank ^ 2), (dist.irecv, received, rank ^ 2))
        check(received, values(rank ^ 2, received.shape))


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
@pytest.mark.parametrize("async_ops", [False, True])
def test_coalescing_manager(world, device, async_ops):
    world.run(coalescing_manager, device, async_ops)


def objects(rank, size):
    def made_by(rank):
        return {"rank": rank, "text": "é" * 5000 * rank}

    everyone = [made_by(other) for other in range(size)]
    gathered, one = [None] * size, [None]
    dist.all_gather_object(gathered, made_by(rank))
    assert gathered == everyone
    gathered = [None] * size if rank == 1 else None
    dist.gather_object(made_by(rank), gathered, dst=1)
    assert gathered == (everyone if rank == 1 else None)
    dist.scatter_object_list(one, everyone if rank == 2 else None, src=2)
    assert one == [made_by(rank)]
    dist.broadcast_object_list(one, src=3)
    assert one == [made_by(3)]
    if rank < 2:
        dist.send_object_list([made_by(rank)], rank + 2, use_batch=rank == 1)
    else:
        assert dist.recv_object_list(one, rank - 2, use_batch=rank == 3) == rank - 2
        assert one == [made_by(rank - 2)]


def test_objects(world):
    world.run(objects)


def any_source(rank, size):
    for count in (1, 100_000):
        tensor, sources = values(rank, count), []
        if rank:
            dist.send(tensor, 0, tag=count)
            continue
        for _ in range(size - 1):
            sources.append(dist.recv(tensor, tag=count))
            check(tensor, values(sources[-1], count))
        assert sorted(sources) == list(range(1, size)), sources


def test_receive_from_any_source(world):
    world.run(any_source)


def functional_collectives(rank, size):
    group, own, summed = dist.group.WORLD, values(rank, (8, 3)), total(size, (8, 3))
    everyone = [values(other, (8, 3)) for other in range(size)]
    check(functional.all_reduce(own, "avg", group) + 0, summed / size)
    check(functional.broadcast(own, 2, group) + 0, everyone[2])
    check(functional.all_gather_single(own, 1, group) + 0, torch.cat(everyone, 1))
    check(functional.reduce_scatter_single(own, "sum", 0, group) + 0, summed.chunk(size)[rank])
    exchanged = functional.all_to_all_single(own, None, None, group)
    check(exchanged + 0, torch.cat([each.chunk(size)[rank] for each in everyone]))
    both = functional.all_reduce_coalesced([own, own[0]], "sum", group)
    check([each + 0 for each in both], [summed, summed[0]])
    (whole,) = functional.all_gather_single_coalesced([own], group)
    check(whole + 0, torch.cat(everyone))
    (shard,) = functional.reduce_scatter_single_coalesced([own], "sum", [0], group)
    check(shard + 0, summed.chunk(size)[rank])

    ops, whole, shard = torch.ops._c10d_functional, torch.zeros(8 * size, 3), torch.zeros(2, 3)
    ops.wait_tensor(ops.all_gather_into_tensor_out(own, size, group.group_name, out=whole))
    check(whole, torch.cat(everyone))
    ops.wait_tensor(ops.reduce_scatter_tensor_out(own, "sum", size, group.group_name, out=shard))
    check(shard, summed.chunk(size)[rank])

    pending = functional.all_reduce(own, "sum", group)
    dist.all_reduce(pending)
    check(pending + 0, summed * size)


def test_functional_collectives(world):
    world.run(functional_collectives)


def direct_calls(rank, size):
    group, tensor = dist.group.WORLD, values(rank, 6)
    group.allreduce([tensor]).wait()
    check(tensor, total(size, 6))
    group.allreduce(tensor.fill_(rank), dist.ReduceOp.MAX).wait()
    check(tensor, torch.full((6,), size - 1.0))
    group.broadcast(tensor.fill_(rank), 2).wait()
    check(tensor, torch.full((6,), 2.0))
    outputs = [torch.zeros(6) for _ in range(size)]
    group.allgather(outputs, values(rank, 6)).wait()
    check(outputs, [values(other, 6) for other in range(size)])
    whole = torch.zeros(6 * size)
    group._allgather_base(whole, values(rank, 6)).wait()
    check(whole, torch.cat(outputs))
    limit = timedelta(seconds=PATIENCE_S)
    group.reduce(tensor.fill_(rank), 1, dist.ReduceOp.MAX, limit).wait()
    check(tensor, torch.full((6,), size - 1.0 if rank == 1 else float(rank)))
    group.scatter(tensor, outputs if rank == 2 else [], 2, timeout=limit).wait(30.0)
    check(tensor, values(rank, 6))
    group.gather(outputs if rank == 3 else [], -tensor, 3).wait()
    check(outputs[1], values(1, 6) * (-1 if rank == 3 else 1))
    group.reduce_scatter(tensor, [values(rank, 6)] * size).wait()
    check(tensor, total(size, 6))
    group.alltoall_base(whole, torch.full_like(whole, rank), [], [], limit).wait()
    check(whole, torch.arange(float(size)).repeat_interleave(6))
    group.barrier().wait()
    group.barrier(timeout=limit).wait()


def test_methods_of_a_group(world):
    world.run(direct_calls)


def refusals(rank, size):
    """Only one rank errs, so a refusal that posted anything would show in the last all-reduce."""
    small, large = torch.zeros(3), torch.zeros(13)
    freed = torch.zeros(5000)[4000:]
    freed.untyped_storage().resize_(0)
    cases = [
        ("has been freed", dist.all_reduce, freed),
        ("13 elements", dist.all_gather_single, large, small),
        ("13 elements", dist.reduce_scatter_single, small, large),
        ("one dtype", dist.all_gather_single, torch.zeros(12, dtype=torch.int32), small),
        ("2 tensors for 4 ranks|world size|size", dist.all_gather, [small, small], small),
        ("rank 0 has 13 elements", dist.all_gather, [large] * size, small),
        ("rank 3 has 13 elements", dist.gather, small, [small] * 3 + [large], 0),
        ("rank 3 has 13 elements", dist.scatter, small, [small] * 3 + [large], 0),
        ("13 rows cannot be split evenly", dist.all_to_all_single, large, large),
        (
            "cannot be split into",
            dist.all_to_all_single,
            large,
            large,
            [14, -1, 0, 0],
            [13, 0, 0, 0],
        ),
        ("BAND does not apply", dist.all_reduce, small, dist.ReduceOp.BAND),
        ("AVG does not apply", dist.all_reduce, small.bool(), dist.ReduceOp.AVG),
        ("peer 9 is not a rank", dist.group.WORLD.send, [small], 9, 0),
        ("one tensor", dist.group.WORLD.allreduce, [small, small]),
        ("dense|Sparse", dist.broadcast, small.to_sparse(), 0),
    ]
    for words, function, *arguments in cases if rank == 0 else []:
        with pytest.raises((ValueError, RuntimeError), match=words):
            function(*arguments)
    tensor = values(rank, 3)
    dist.all_reduce(tensor)
    check(tensor, total(size, 3))


def test_bad_arguments_are_refused_and_post_nothing(world):
    world.run(refusals)
