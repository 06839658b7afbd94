#!/usr/bin/env python3
"""Time Railyard and Open MPI with one loop, in interleaved rounds, and print the ratios.

Single figures on a shared machine move by up to 2x, so only ratios of medians count.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TypedDict

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
RUN_TIMEOUT_S = 300

# Open MPI allocates scratch buffers in each call; these keep malloc from returning them to the
# kernel in between. Both libraries run with them.
MALLOC_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}

# The ways to run Open MPI. The fastest at each size is the one compared.
ONE_NODE_TRANSPORTS = {
    "cma": {"btl": "self,vader", "btl_vader_single_copy_mechanism": "cma"},
    "no cma": {"btl": "self,vader", "btl_vader_single_copy_mechanism": "none", "smsc": "^cma"},
}
TWO_NODE_TRANSPORTS = {"tcp": {"btl": "tcp,self", "btl_tcp_if_include": "lo"}}
BINDINGS = {
    "bound": ["--map-by", "core", "--bind-to", "core:overload-allowed"],
    "unbound": ["--bind-to", "none"],  # tried only with more ranks than cores
}

Command = tuple[str, ...]
Samples = dict[int, list[float]]  # for each size in bytes, microseconds in each round


class BenchError(Exception):
    """A run that gave no figures."""


@dataclass(frozen=True)
class Row:
    operation: str
    ranks: int
    nodes: int
    memory: str

    @property
    def name(self) -> str:
        shape = f"{self.ranks}r" if self.nodes == 1 else "tcp"
        return f"{self.operation}-{shape}-{self.memory}"

    @property
    def title(self) -> str:
        where = "one node" if self.nodes == 1 else f"{self.nodes} nodes over loopback TCP"
        memory = "rail_mem_alloc" if self.memory == "rail" else "malloc"
        return f"{self.operation}, {self.ranks} ranks, {where}, {memory}"


ROWS = [
    Row(operation, ranks, nodes, memory)
    for operation, ranks, nodes in [
        ("allreduce", 2, 1),
        ("allreduce", 4, 1),
        ("allreduce", 2, 2),
        ("pingpong", 2, 2),
    ]
    for memory in ("rail", "malloc")
]


class Cell(TypedDict):
    bytes: int
    railyard_us: float
    mpi_us: float
    mpi_variant: str
    ratio: float
    railyard_rounds_us: list[float]
    mpi_rounds_us: list[float]


def core_count() -> int:
    siblings = (
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        for cpu in os.sched_getaffinity(0)
    )
    return len({path.read_text() if path.exists() else path for path in siblings})


@dataclass(frozen=True)
class Setup:
    build: Path
    sizes: list[int]
    seconds: float

    def loop(self, library: str, operation: str, memory: str) -> Command:
        program = self.build / "bench" / f"loop-{library}"
        return (str(program), operation, memory, str(self.seconds), *map(str, self.sizes))

    def railyard_command(self, row: Row) -> Command:
        railctl = str(self.build / "tools" / "railctl")
        memory = "library" if row.memory == "rail" else "malloc"
        launch = (railctl, "run", "-n", str(row.ranks), "--nodes", str(row.nodes), "--")
        return launch + self.loop("railyard", row.operation, memory)

    def mpi_commands(self, row: Row) -> dict[str, Command]:
        """The same for both kinds of memory, so such rows share their runs."""
        crowded = row.ranks > core_count()
        common = {
            "pml": "ob1",
            "oob_tcp_if_include": "lo",
            "mpi_yield_when_idle": str(int(crowded)),
        }
        transports = ONE_NODE_TRANSPORTS if row.nodes == 1 else TWO_NODE_TRANSPORTS
        commands = {}
        for transport, binding in product(transports, BINDINGS if crowded else ["bound"]):
            launch = ["mpirun", "--allow-run-as-root", "-n", str(row.ranks), "--oversubscribe"]
            launch += BINDINGS[binding]
            for key, value in (common | transports[transport]).items():
                launch += ["--mca", key, value]
            loop = self.loop("mpi", row.operation, "malloc")
            commands[f"{transport}, {binding}"] = (*launch, *loop)
        return commands


def run(command: Command, sizes: list[int]) -> dict[int, float]:
    with subprocess.Popen(
        command,
        env=os.environ | MALLOC_SETTINGS,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=RUN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.terminate()  # which lets the launcher end its ranks
            output, errors = "", f"it was still running after {RUN_TIMEOUT_S} s"
    times = {int(size): float(us) for size, us in re.findall(r"^(\d+) ([\d.]+)$", output, re.M)}
    if process.returncode != 0 or list(times) != sizes:
        raise BenchError(f"this run failed: {shlex.join(command)}\n{output}{errors}")
    return times


def collect(setup: Setup, rows: list[Row], rounds: int) -> dict[Command, Samples]:
    labels: dict[Command, str] = {}
    for row in rows:
        labels[setup.railyard_command(row)] = f"{row.name}: Railyard"
        for variant, command in setup.mpi_commands(row).items():
            labels.setdefault(command, f"{row.name}: Open MPI, {variant}")
    samples: dict[Command, Samples] = {c: {size: [] for size in setup.sizes} for c in labels}
    live = sys.stderr.isatty()
    start = time.monotonic()
    for number in range(1, rounds + 1):
        # Alternating the order keeps drift from favouring either side.
        for command in labels if number % 2 else reversed(labels):
            if live:
                print(f"\r\033[Kround {number}/{rounds} {labels[command]}", end="", file=sys.stderr)
            for size, time_us in run(command, setup.sizes).items():
                samples[command][size].append(time_us)
        clear = "\r\033[K" if live else ""
        elapsed = time.monotonic() - start
        print(f"{clear}round {number}/{rounds} done at {elapsed:.0f} s", file=sys.stderr)
    return samples


def compare(setup: Setup, row: Row, size: int, samples: dict[Command, Samples]) -> Cell:
    ours = samples[setup.railyard_command(row)][size]
    theirs = {name: samples[command][size] for name, command in setup.mpi_commands(row).items()}
    best = min(theirs, key=lambda name: statistics.median(theirs[name]))
    railyard_us, mpi_us = statistics.median(ours), statistics.median(theirs[best])
    return Cell(
        bytes=size,
        railyard_us=railyard_us,
        mpi_us=mpi_us,
        mpi_variant=best,
        ratio=mpi_us / railyard_us,
        railyard_rounds_us=ours,
        mpi_rounds_us=theirs[best],
    )


def size_text(size: int) -> str:
    unit = max((unit for unit in UNITS if size % UNITS[unit] == 0), key=lambda unit: UNITS[unit])
    return f"{size // UNITS[unit]} {unit}{'iB' if unit else 'B'}"


def time_text(time_us: float) -> str:
    return f"{time_us:,.{2 if time_us < 10 else 1 if time_us < 100 else 0}f}"


def print_table(results: dict[Row, list[Cell]], mpi_version: str, rounds: int) -> None:
    print(f"\nRailyard against {mpi_version}, on {core_count()} cores.")
    print(f"Microseconds per call (one way for pingpong), as medians; rounds: {rounds}.")
    print("A ratio is Open MPI's time over Railyard's: above 1, Railyard is faster.")
    for row, cells in results.items():
        print(f"\n{row.title}")
        for label, texts in {
            "": [size_text(cell["bytes"]) for cell in cells],
            "Railyard": [time_text(cell["railyard_us"]) for cell in cells],
            "Open MPI": [time_text(cell["mpi_us"]) for cell in cells],
            "ratio": [f"{cell['ratio']:.2f}" for cell in cells],
        }.items():
            print(f"  {label:<10}" + "".join(f"{text:>12}" for text in texts))


def parse_sizes(text: str) -> list[int]:
    sizes = set()
    for word in text.split(","):
        match = re.fullmatch(r"(\d+)([KMG]?)(?:I?B)?", word.upper())
        size = int(match[1]) * UNITS[match[2]] if match else 0
        if size == 0 or size % 4:
            raise argparse.ArgumentTypeError(f"{word!r} is not a multiple of 4 such as 8 or 64K")
        sizes.add(size)
    return sorted(sizes)


def parse_rows(text: str) -> list[Row]:
    words = text.split(",")
    for word in words:
        if not any(word in row.name for row in ROWS):
            names = ", ".join(row.name for row in ROWS)
            raise argparse.ArgumentTypeError(f"{word!r} is in no row's name: {names}")
    return [row for row in ROWS if any(word in row.name for word in words)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", type=parse_rows, default=ROWS, help="parts of row names, as in 2r,pingpong [all]")
    add("--sizes", type=parse_sizes, default="8,4K,64K,1M,64M", help="[%(default)s]")
    add("--rounds", type=int, default=5, help="[%(default)s]")
    add("--seconds", type=float, default=0.1, help="for one size in one run [%(default)s]")
    add("--json", action="store_true", help="print JSON, with every round's figures")
    add("--build", type=Path, default=Path(__file__).parent.parent / "build", help="[build]")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.seconds <= 10:
        parser.error("--rounds is at least 1, and --seconds is above 0 and at most 10")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    setup = Setup(arguments.build.resolve(), arguments.sizes, arguments.seconds)
    if not shutil.which("mpirun") or not (setup.build / "bench" / "loop-mpi").exists():
        raise BenchError(f"{setup.build} was not built with Open MPI; ./dev bench installs it")
    banner = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False)
    mpi_version = banner.stdout.partition("\n")[0].replace("mpirun (Open MPI)", "Open MPI")

    samples = collect(setup, arguments.rows, arguments.rounds)
    results = {
        row: [compare(setup, row, size, samples) for size in setup.sizes] for row in arguments.rows
    }
    if arguments.json:
        rows = {row.name: cells for row, cells in results.items()}
        print(json.dumps({"peer": mpi_version, "cores": core_count(), "rows": rows}, indent=2))
    else:
        print_table(results, mpi_version, arguments.rounds)


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"compare.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
