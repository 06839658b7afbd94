#!/usr/bin/env python3
"""Time two daemons over shaped veth rails: what a second rail adds, and what losing one costs."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from commands import BenchError, print_rows
from hosts import PATIENCE_S, Hosts, Process, isolate, running

FAILOVER_CALLS, CALLS_BEFORE_FAILURE = 60, 20


class Cluster(Hosts):
    """Two nodes. Rail N is a cable wireN, with 10.7.N.1 and 10.7.N.2 at its ends."""

    def __init__(self, stack: ExitStack, build: Path, rates_mbit: Sequence[int]) -> None:
        super().__init__(stack, build, 2)
        ends = [[f"10.7.{rail}.{node}" for rail in range(len(rates_mbit))] for node in (1, 2)]
        for rail, rate in enumerate(rates_mbit):
            self.lay_cable(f"wire{rail}", {0: ends[0][rail], 1: ends[1][rail]})
            for node in range(2):
                self.shape(node, f"wire{rail}", f"rate {rate}mbit burst 72k latency 50ms")
        for node in range(2):
            self.start_daemon(node, ends[node])

    def broadcast(self, size: str, *flags: str) -> list[Process]:
        """Starts a checked broadcast from one node to the other, and returns its ranks."""
        railctl = self.build / "tools" / "railctl"
        command = ["bench", "broadcast", "-b", size, "-e", size, "-T", str(PATIENCE_S), *flags]
        return [
            self.stack.enter_context(
                running(
                    self.on(rank, railctl, *command),
                    RANK=str(rank),
                    WORLD_SIZE="2",
                    RAIL_DIR=str(self.run_dir(rank)),
                    RAIL_ROOT="10.7.0.1",
                )
            )
            for rank in range(2)
        ]

    def take_down(self, rail: int) -> None:
        self.configure(0, f"ip link set wire{rail} down")

    def black_hole(self, rail: int) -> None:
        """Frames for a station that does not exist vanish, and the sender is told nothing."""
        for node in range(2):
            station = f"10.7.{rail}.{2 - node} lladdr 02:00:00:00:00:01"
            self.configure(node, f"ip neighbour replace {station} dev wire{rail}")


def finish(ranks: Sequence[Process]) -> str:
    outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        raise BenchError(f"railctl bench failed:\n{outputs[0]}")
    return outputs[0]


def result_rows(lines: Iterator[str]) -> Iterator[list[str]]:
    return (line.split() for line in lines if line.strip()[:1].isdigit())


def throughput_mbit(build: Path, rates_mbit: Sequence[int]) -> float:
    with ExitStack() as stack:
        output = finish(Cluster(stack, build, rates_mbit).broadcast("8M", "-n", "4", "-a", "3"))
    size, _count, _type, _op, _root, time_us, *_ = next(result_rows(iter(output.splitlines())))
    return 8 * int(size) / float(time_us)


def failover_s(build: Path, rate_mbit: int, failure: str, rail: int) -> float:
    """The longest time between two results, less the usual time on the one rail that is left."""
    with ExitStack() as stack:
        cluster = Cluster(stack, build, [rate_mbit] * 2)
        ranks = cluster.broadcast("256K", "-n", "1", "-w", "0", "-N", str(FAILOVER_CALLS))
        times = []
        for _ in result_rows(ranks[0].stdout or iter(())):
            times.append(time.monotonic())
            if len(times) == CALLS_BEFORE_FAILURE:
                (cluster.take_down if failure == "link down" else cluster.black_hole)(rail)
                if ranks[0].poll() is not None:
                    raise BenchError("the job ended before its rail failed; lower --rate")
        finish(ranks)
    gaps = [later - earlier for earlier, later in pairwise(times[CALLS_BEFORE_FAILURE - 1 :])]
    return max(gaps) - statistics.median(gaps)


def measure(build: Path, rate: int, rounds: int) -> list[dict[str, object]]:
    layouts = [(rate,), (3 * rate,), (rate, rate), (rate, 3 * rate)]
    samples = [[throughput_mbit(build, rates) for rates in layouts] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    one, fast, equal, unequal = medians
    rows: list[dict[str, object]] = [
        {"name": " + ".join(map(str, rates)) + " Mbit/s", "value": median, "unit": "Mbit/s"}
        for rates, median in zip(layouts, medians, strict=True)
    ]

    def goal(name: str, value: float, unit: str, text: str, met: bool) -> None:
        rows.append({"name": name, "value": value, "unit": unit, "goal": text, "met": met})

    goal("two equal rails over one", equal / one, "x", "at least 1.8", equal >= 1.8 * one)
    share = 100 * unequal / (one + fast)
    goal("rails of 1:3, of their sum", share, "%", "at least 85", share >= 85)
    for failure in ("link down", "black hole"):
        worst = max(failover_s(build, rate, failure, turn % 2) for turn in range(2 * rounds))
        goal(f"failover, {failure}, worst", worst, "s", "under 1", worst < 1)
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rate", type=int, default=200, help="of the slower rail, in Mbit/s [%(default)s]")
    add("--rounds", type=int, default=3, help="[%(default)s]")
    add("--json", action="store_true", help="print JSON")
    add("--build", type=Path, default=Path(__file__).parent.parent / "build", help="[build]")
    arguments = parser.parse_args()
    if arguments.rate < 1 or arguments.rounds < 1:
        parser.error("--rate and --rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    isolate()
    try:
        rows = measure(arguments.build.resolve(), arguments.rate, arguments.rounds)
    except BenchError as error:
        sys.exit(f"rails: {error}")
    print_rows(rows, arguments.json)


if __name__ == "__main__":
    main()
