#!/usr/bin/env python3
"""Time a job on three nodes of a shaped quad, with and without the fourth node as its relay."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from commands import BenchError, print_rows
from hosts import PATIENCE_S, Hosts, Process, isolate, running

# As the NVLinks of four GPUs in a DGX-1, in units.
LINKS = {(0, 1): 1, (0, 2): 1, (1, 3): 1, (0, 3): 2, (1, 2): 2, (2, 3): 2}
MEMBERS, IDLE = (0, 1, 2), 3
GROUPS = ("allreduce", "broadcast", "reduce", "send", "neighbour")


def address(node: int, other: int) -> str:
    """Of `node`, on its link to `other`."""
    return f"10.{min(node, other)}.{max(node, other)}.{node + 1}"


class Quad(Hosts):
    """Four nodes with only point-to-point links. None but the idle one ever relays."""

    def __init__(self, stack: ExitStack, arguments: argparse.Namespace, relays: bool) -> None:
        super().__init__(stack, arguments.build.resolve(), 4)
        self.railctl = self.build / "tools" / "railctl"
        self.size, self.calls = arguments.size, arguments.calls
        self.jobs = 0
        sections = []
        for (one, other), units in LINKS.items():
            wire, rate = f"wire{one}{other}", f"{units * arguments.unit}mbit"
            ends = {one: address(one, other), other: address(other, one)}
            self.lay_cable(wire, ends)
            for node in ends:
                self.shape(node, wire, f"rate {rate} burst 72k latency 50ms")
            named = ", ".join(f"n{node} {end}" for node, end in ends.items())
            sections.append(f"[link {wire}]\nends = {named}\nrate = {rate}\n")
        topology = self.folder / "quad.conf"
        topology.write_text("\n".join(sections))
        for node in range(4):
            relay = "yes" if relays and node == IDLE else "no"
            self.start_daemon(node, [], f"node.topology={topology}", f"link.relay={relay}")

    def start(self, operation: str, nodes: Sequence[int], *flags: str) -> list[Process]:
        """Starts a checked benchmark with a rank on each of the nodes."""
        command = ["bench", operation, "-b", self.size, "-e", self.size, "-n", str(self.calls)]
        command += ["-a", "3", "-T", str(PATIENCE_S), "--json", *flags]
        self.jobs += 1
        return [
            self.stack.enter_context(
                running(
                    self.on(node, self.railctl, *command),
                    RANK=str(rank),
                    WORLD_SIZE=str(len(nodes)),
                    RAIL_DIR=str(self.run_dir(node)),
                    RAIL_ROOT=address(nodes[0], node if rank else nodes[1]),
                    RAIL_JOB=f"job-{self.jobs}",
                )
            )
            for rank, node in enumerate(nodes)
        ]

    def rate_mbit(self, operation: str, nodes: Sequence[int]) -> float:
        """Over the calls in place and out of place, by the slowest rank's clock."""
        ranks = self.start(operation, nodes)
        outputs = [rank.communicate()[0] for rank in ranks]
        if any(rank.returncode for rank in ranks):
            raise BenchError(f"railctl bench {operation} failed:\n{outputs[0]}")
        (result,) = json.loads(outputs[0])["results"]
        forms = [result[form] for form in ("out_of_place", "in_place") if result[form]]
        return float(8 * result["size"] / statistics.mean(form["time_us"] for form in forms))

    def relayed(self, counter: str) -> int:
        command = [str(self.railctl), "status", "--json", "--dir", str(self.run_dir(IDLE))]
        return int(json.loads(subprocess.check_output(command))["relaying"][counter])

    def neighbour_mbit(self, beside_relaying: bool) -> float:
        """A job of the idle node's own, over a link that the relayed job fills too."""
        if not beside_relaying:
            return self.rate_mbit("allreduce", (IDLE, 2))
        before, deadline = self.relayed("forwarded_bytes"), time.monotonic() + PATIENCE_S
        ranks = self.start("allreduce", MEMBERS, "-n", "1000000")
        while self.relayed("forwarded_bytes") == before:
            if time.monotonic() > deadline:
                raise BenchError("the idle node relays nothing")
            time.sleep(0.05)
        rate = self.rate_mbit("allreduce", (IDLE, 2))
        if any(rank.poll() is not None for rank in ranks):
            raise BenchError("the relayed job failed beside the relay's own")
        for rank in ranks:
            rank.terminate()
        for rank in ranks:
            rank.wait()
        return rate


def sides_of(plain: Quad, helped: Quad) -> dict[tuple[str, str], Callable[[], float]]:
    return {
        ("allreduce", "alone"): lambda: plain.rate_mbit("allreduce", MEMBERS),
        # What the fourth rank adds makes no difference to the traffic.
        ("allreduce", "fourth member"): lambda: plain.rate_mbit("allreduce", (*MEMBERS, IDLE)),
        ("allreduce", "relay"): lambda: helped.rate_mbit("allreduce", MEMBERS),
        ("broadcast", "alone"): lambda: plain.rate_mbit("broadcast", MEMBERS),
        ("broadcast", "relay"): lambda: helped.rate_mbit("broadcast", MEMBERS),
        ("reduce", "alone"): lambda: plain.rate_mbit("reduce", MEMBERS),
        ("reduce", "relay"): lambda: helped.rate_mbit("reduce", MEMBERS),
        ("send", "alone"): lambda: plain.rate_mbit("pingpong", (0, 2)),
        ("send", "relay"): lambda: helped.rate_mbit("pingpong", (0, 2)),
        ("neighbour", "alone"): lambda: helped.neighbour_mbit(beside_relaying=False),
        ("neighbour", "while relaying"): lambda: helped.neighbour_mbit(beside_relaying=True),
    }


def measure(stack: ExitStack, arguments: argparse.Namespace) -> list[dict[str, object]]:
    helped = Quad(stack, arguments, relays=True)
    sides = sides_of(Quad(stack, arguments, relays=False), helped)
    samples: dict[tuple[str, str], list[float]] = {
        side: [] for side in sides if side[0] in (arguments.only or GROUPS)
    }
    for number in range(arguments.rounds):
        # Alternating the order keeps drift from favouring any side.
        for side in reversed(samples) if number % 2 else samples:
            samples[side].append(sides[side]())
    rates = {side: statistics.median(values) for side, values in samples.items()}
    rows: list[dict[str, object]] = [
        {"name": ", ".join(side), "value": rate, "unit": "Mbit/s", "samples": samples[side]}
        for side, rate in rates.items()
    ]

    def goal(other: str, text: str, is_met: Callable[[float], bool]) -> None:
        ratio = rates["allreduce", "relay"] / rates["allreduce", other]
        name = f"allreduce, relay over {other}"
        rows.append({"name": name, "value": ratio, "unit": "x", "goal": text, "met": is_met(ratio)})

    if ("allreduce", "relay") in rates:
        goal("alone", "at least 1.5", lambda ratio: ratio >= 1.5)
        goal("fourth member", "above 1", lambda ratio: ratio > 1)
    for counter in ("forwarded", "reduced"):
        megabytes = helped.relayed(f"{counter}_bytes") / 1e6
        rows.append({"name": f"{counter} by the relay", "value": megabytes, "unit": "MB"})
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--unit", type=int, default=100, help="of the thin links, in Mbit/s [%(default)s]")
    add("--size", default="8M", help="of each operation [%(default)s]")
    add("--calls", type=int, default=1, help="timed, of each form in a round [%(default)s]")
    add("--rounds", type=int, default=3, help="[%(default)s]")
    add("--only", action="append", choices=GROUPS, help="may be repeated [all]")
    add("--json", action="store_true", help="print JSON")
    add("--build", type=Path, default=Path(__file__).parent.parent / "build", help="[build]")
    arguments = parser.parse_args()
    if min(arguments.unit, arguments.calls, arguments.rounds) < 1:
        parser.error("--unit, --calls and --rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    isolate()
    try:
        with ExitStack() as stack:
            rows = measure(stack, arguments)
    except BenchError as error:
        sys.exit(f"relays: {error}")
    print_rows(rows, arguments.json)


if __name__ == "__main__":
    main()
