"""What is measured, and the goals: each row is one kind of work, at several sizes, with a rival."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

KIB, MIB = 1 << 10, 1 << 20
OPEN_MPI, MPICH, BEST_MPI, GLOO = "Open MPI", "MPICH", "the best MPI", "Gloo"
MEMORY_BUS, RAW_TCP = "memory alone", "TCP alone"
PEERS = {BEST_MPI: [OPEN_MPI, MPICH], OPEN_MPI: [OPEN_MPI], GLOO: [GLOO]}

SIZES = (8, 4 * KIB, 64 * KIB, MIB, 64 * MIB)
MEMORIES = {"rail": "rail_mem_alloc", "malloc": "malloc"}
OPERATIONS = {
    "allreduce": "All-reduce",
    "allgather": "All-gather",
    "reducescatter": "Reduce-scatter",
    "broadcast": "Broadcast",
    "alltoall": "All-to-all",
    "pingpong": "Ping-pong",
    "reduce": "Reduce",
    "gather": "Gather",
    "scatter": "Scatter",
}


class Figure(Enum):
    """What a goal is set on."""

    GAIN = "the time of {} over Railyard's"
    SHARE = "Railyard's rate as a share of that of {}"
    COST = "the time over that of {}"
    EXCESS = "the time less that of {}"
    HIDDEN = "the share of the transfer that is hidden, and Railyard's time is the rest"
    TIME = "the time"
    JUMP = "the largest jump in time from a size at least half as large"

    @property
    def is_better_high(self) -> bool:
        return self in (Figure.GAIN, Figure.SHARE, Figure.HIDDEN)


@dataclass(frozen=True)
class Work:
    operation: str
    ranks: int = 2
    nodes: int = 1
    memory: str = "rail"
    element: str = "f32"
    face: str = "native"
    idle: int = 0  # communicators beside the one in use
    jobs: int = 1
    link_mbit: int = 0  # loopback if zero
    is_realtime: bool = False

    @property
    def shape(self) -> str:
        return f"{self.ranks}r" if self.nodes == 1 else "tcp"

    @property
    def place(self) -> str:
        return f"{self.ranks} ranks" if self.nodes == 1 else "two nodes"


Goal = Callable[[int], float | None]


@dataclass(frozen=True)
class Section:
    """Rows that make one table."""

    name: str
    title: str
    figure: Figure
    sizes: tuple[int, ...] = SIZES
    pace: float = 0.5  # times --seconds
    batch: str = ""  # rows of a batch share their launches, and so their rivals' figures


@dataclass(frozen=True)
class Row:
    section: Section
    name: str
    title: str
    work: Work
    rival_name: str
    goal: Goal
    own_rival: Work | None = None  # where Railyard is compared with itself
    is_default: bool = True

    @property
    def peers(self) -> list[str]:
        return PEERS.get(self.rival_name, [])


def always(goal: float | None) -> Goal:
    return lambda _: goal


def by_size(*goals: float) -> Goal:
    return dict(zip(SIZES, goals, strict=True)).get


def against_mpi(section: Section, work: Work, goal: Goal) -> Row:
    name = f"{work.operation}-{work.shape}-{work.memory}"
    title = f"{OPERATIONS[work.operation]}, {work.place}, {MEMORIES[work.memory]}"
    return Row(section, name, title, work, BEST_MPI if work.nodes == 1 else OPEN_MPI, goal)


def mpi_rows() -> Iterator[Row]:
    section = Section("allreduce", "All-reduce on one node", Figure.GAIN)
    for ranks, memory, goal in [
        (2, "rail", by_size(1.3, 1.1, 1.7, 1.5, 4)),
        (2, "malloc", by_size(1.3, 1.1, 1.7, 1.4, 1.4)),
        (4, "rail", by_size(1.5, 3, 3, 1.5, 4)),
        (4, "malloc", always(None)),
    ]:
        yield against_mpi(section, Work("allreduce", ranks, 1, memory), goal)

    section = Section("tcp", "Two nodes over loopback TCP", Figure.GAIN)
    for operation, goal in [
        ("allreduce", by_size(0.7, 1, 1.2, 1.2, 1.3)),
        ("pingpong", by_size(0.65, 0.65, 1, 0.9, 0.9)),
    ]:
        for memory in MEMORIES:
            yield against_mpi(section, Work(operation, 2, 2, memory), goal)

    section = Section("operations", "Other operations on one node", Figure.GAIN)
    goals: dict[str, Goal] = {"rail": lambda size: 1.5 if size >= MIB else 1, "malloc": always(1)}
    for operation in ("allgather", "reducescatter", "broadcast", "alltoall", "pingpong"):
        for ranks in (2,) if operation == "pingpong" else (2, 4):
            for memory, goal in goals.items():
                row = against_mpi(section, Work(operation, ranks, 1, memory), goal)
                yield replace(row, is_default=ranks == 2)


def own_rows() -> Iterator[Row]:
    section = Section("nccl", "The NCCL API beside the native one", Figure.EXCESS, SIZES[:2])
    for operation in ("allreduce", "pingpong"):
        native, title = Work(operation), f"{OPERATIONS[operation]}, 2 ranks"
        work = replace(native, face="nccl")
        yield Row(section, f"nccl-{operation}", title, work, "the native API", always(0.05), native)

    section = Section("narrow", "16-bit all-reduce beside float32", Figure.COST)
    for element, name in {"bf16": "bf16", "f16": "fp16"}.items():
        for memory, words in MEMORIES.items():
            wide, title = Work("allreduce", memory=memory), f"{name}, 2 ranks, {words}"
            work = replace(wide, element=element)
            yield Row(section, f"{name}-{memory}", title, work, "float32", always(1.3), wide)


def torch_rows() -> Iterator[Row]:
    sizes = (*SIZES[:-1], 25 * MIB, 64 * MIB)  # 25 MiB is the size of DDP's buckets
    section = Section("torch", "PyTorch's all_reduce", Figure.GAIN, sizes, 1, "torch")
    for title, nodes, memory, goals in [
        ("One node", 1, "plain", {8: 10, 64 * KIB: 5, MIB: 3, 25 * MIB: 2.5}),
        ("One node, railyard.empty", 1, "empty", {}),
        ("Two nodes", 2, "plain", {}),
    ]:
        work = Work("torch", 2, nodes, memory)
        yield Row(section, f"torch-{work.shape}-{memory}", title, work, GLOO, goals.get)

    title = "A DDP step, by size of gradients"
    section = Section("ddp", title, Figure.GAIN, (MIB, 16 * MIB, 64 * MIB), 1, "torch")
    work = Work("ddp", memory="plain")
    yield Row(section, "ddp-2r-plain", "Four square layers, one sample", work, GLOO, always(1.5))


def machine_rows() -> Iterator[Row]:
    title = "All-reduce beside the memory's bandwidth"
    section = Section("bandwidth", title, Figure.SHARE, (64 * MIB, 256 * MIB), batch="bandwidth")
    for ranks in (2, 4):
        work, title = Work("allreduce", ranks), f"{ranks} ranks, rail_mem_alloc"
        row = Row(section, f"bandwidth-{ranks}", title, work, MEMORY_BUS, always(0.8))
        yield replace(row, is_default=ranks == 2)

    title = "Four jobs at once on one node, per all-reduce of any job"
    section = Section("jobs", title, Figure.GAIN, (4 * KIB, 64 * KIB, MIB, 8 * MIB), pace=1.5)
    for memory, words in MEMORIES.items():
        work = Work("allreduce", memory=memory, jobs=4)
        yield Row(section, f"jobs-{memory}", f"2 ranks each, {words}", work, BEST_MPI, always(2))

    section = Section("join", "Joining between warm daemons", Figure.TIME, (8,))
    for nodes, place in {1: "One node", 2: "Two nodes"}.items():
        yield Row(section, f"join-{nodes}n", place, Work("join", 2, nodes), "", always(2000))

    title = "All-reduce beside 1,000 idle communicators"
    section = Section("idle", title, Figure.COST, (8, 64 * KIB, MIB), batch="idle")
    for nodes, place in {1: "One node", 2: "Two nodes"}.items():
        alone = Work("allreduce", 2, nodes)
        work = replace(alone, idle=1000)
        # The goal is no cost at all; a tenth is what equal runs differ by.
        yield Row(section, f"idle-{nodes}n", place, work, "a lone one", always(1.1), alone)


def link_rows() -> Iterator[Row]:
    title = "All-reduce beside the TCP goodput of a 2 Gbit/s link"
    section = Section("goodput", title, Figure.SHARE, (32 * MIB,), pace=5)
    for memory, words in MEMORIES.items():
        work, title = Work("allreduce", 4, 2, memory, link_mbit=2000), f"2 x 2 ranks, {words}"
        yield Row(section, f"goodput-{memory}", title, work, RAW_TCP, always(0.95))

    for mbit, rate, size in [(200, "200 Mbit/s", 4 * MIB), (2000, "2 Gbit/s", 32 * MIB)]:
        title = f"A transfer at {rate} behind arithmetic of equal length"
        section = Section(f"overlap-{mbit}", title, Figure.HIDDEN, (size,))
        for priority in ("ordinary", "realtime"):
            work = Work("exposed", 2, 2, link_mbit=mbit, is_realtime=priority == "realtime")
            name, alone = f"overlap-{mbit}m-{priority}", replace(work, operation="transfer")
            title = f"Daemons at {'real-time' if work.is_realtime else priority} priority"
            yield Row(section, name, title, work, "transfer alone", always(0.9), alone)


def cliff_rows() -> Iterator[Row]:
    """Between powers of two lies a size whose halves have an odd count."""
    powers = [1 << shift for shift in range(3, 25)]
    odd = [power * 3 // 2 + 8 for power in powers[2:-1]]
    sizes = tuple(sorted(powers + odd))
    for nodes, place in {1: "one node", 2: "two nodes"}.items():
        title = f"Cliffs on {place}"
        section = Section(f"cliff-{nodes}n", title, Figure.JUMP, sizes, 0.03, batch="cliff")
        for operation, name in OPERATIONS.items():
            for memory, words in MEMORIES.items():
                work, title = Work(operation, 2, nodes, memory), f"{name}, {words}"
                key = f"cliff-{nodes}n-{operation}-{memory}"
                yield Row(section, key, title, work, "", always(2.5))


ROWS = [*mpi_rows(), *own_rows(), *torch_rows(), *machine_rows(), *link_rows(), *cliff_rows()]
