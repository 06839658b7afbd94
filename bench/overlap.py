#!/usr/bin/env python3
"""Time a graph on a shaped link, with overlap and without. Compute lasts as long as transfer."""

import argparse
import json
import os
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

from commands import BenchError
from hosts import PATIENCE_S, Hosts, isolate, running

GOAL = 1.7
VARIANTS = ("transfer alone", "compute alone", "no overlap", "overlap")


def measure(arguments: argparse.Namespace) -> list[list[float]]:
    """For each round, the seconds of each variant."""
    build, addresses = arguments.build.resolve(), {0: "10.7.0.1", 1: "10.7.0.2"}
    sizes = map(str, (arguments.buckets, arguments.kib * 1024, arguments.rounds))
    command = [build / "bench" / "overlap", *sizes, arguments.compute]
    with ExitStack() as stack:
        hosts = Hosts(stack, build, 2)
        hosts.lay_cable("wire", addresses)
        for host, address in addresses.items():
            # A larger bucket would fill during compute, and speed up the transfer after it.
            hosts.shape(host, "wire", f"rate {arguments.rate}mbit burst 32k latency 50ms")
            hosts.start_daemon(host, [address])
        job = {"WORLD_SIZE": "2", "RAIL_ROOT": addresses[0], "RAIL_TIMEOUT": str(PATIENCE_S)}
        ranks = [
            stack.enter_context(
                running(
                    hosts.on(rank, *command),
                    RANK=str(rank),
                    RAIL_DIR=str(hosts.run_dir(rank)),
                    **job,
                )
            )
            for rank in addresses
        ]
        outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        raise BenchError("the job failed")
    return [[float(word) for word in line.split()] for line in outputs[0].splitlines()]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rate", type=int, default=200, help="of the link, in Mbit/s [%(default)s]")
    add("--buckets", type=int, default=16, help="each is computed, then summed [%(default)s]")
    add("--kib", type=int, default=1024, help="in a bucket [%(default)s]")
    add(
        "--compute",
        choices=("arithmetic", "sleep"),
        default="arithmetic",
        help="sleep leaves the CPUs to the daemons, as work on an accelerator does [%(default)s]",
    )
    add("--rounds", type=int, default=5, help="[%(default)s]")
    add("--json", action="store_true", help="print JSON")
    add("--build", type=Path, default=Path(__file__).parent.parent / "build", help="[build]")
    arguments = parser.parse_args()
    if min(arguments.rate, arguments.buckets, arguments.kib, arguments.rounds) < 1:
        parser.error("--rate, --buckets, --kib and --rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    isolate()
    try:
        rounds = measure(arguments)
    except BenchError as error:
        sys.exit(f"overlap: {error}")
    seconds = dict(zip(VARIANTS, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    gains = [without / overlapped for *_, without, overlapped in rounds]
    gain, load = statistics.median(gains), os.getloadavg()[0]
    if arguments.json:
        figures = {
            "compute": arguments.compute,
            "load": load,
            "seconds": seconds,
            "gain": gain,
            "gains": gains,
        }
        print(json.dumps(figures | {"goal": GOAL, "met": gain >= GOAL}, indent=2))
        return
    for name, median in seconds.items():
        print(f"{name:<20}{median:>7.3f} s")
    verdict = f"at least {GOAL}: {'met' if gain >= GOAL else 'MISSED'}"
    print(f"{'overlap over none':<20}{gain:>7.2f} x  {verdict}")
    print(f"rounds gave {min(gains):.2f} to {max(gains):.2f} x; compute was {arguments.compute}")
    print(f"load average {load:.1f} on {len(os.sched_getaffinity(0))} CPUs")


if __name__ == "__main__":
    main()
