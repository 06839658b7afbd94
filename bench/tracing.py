#!/usr/bin/env python3
"""Measures what `railctl trace` costs: one run of the timing loop, traced every other round."""

import argparse
import json
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

JOB = "traced-loop"
LAPS_PER_ROUND = 40  # far more than a round uses; the job is ended when the rounds are over
CASES = [
    "allreduce:8",
    "allreduce:4096",
    "allreduce:65536",
    "allreduce:4194304",
    "pingpong:8",
]


def next_whole_lap(laps: IO[bytes]) -> float:
    """Microseconds per call in the first lap that begins from now on."""
    while select.select([laps], [], [], 0)[0] and laps.readline():
        pass
    laps.readline()
    fields = laps.readline().split()
    if len(fields) != 2:
        sys.exit("the timing loop ended early")
    return float(fields[1])


def traced_lap(railctl: Path, daemon: Path, laps: IO[bytes]) -> tuple[float, int, int]:
    """The lap's time, and how many operations were recorded and dropped."""
    command = [
        str(railctl),
        "trace",
        f"--dir={daemon}",
        "--format=none",
        "--max-size=4G",
    ]
    with subprocess.Popen(
        [*command, "--json", JOB],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as tracer:
        assert tracer.stderr
        said = tracer.stderr.readline()
        if "tracing job" not in said:
            sys.exit(f"the trace did not begin: {said}")
        try:
            time_us = next_whole_lap(laps)
        finally:
            tracer.send_signal(signal.SIGINT)
        summary = json.loads(tracer.communicate()[0])
    return time_us, summary["operations"], summary["dropped"]["operations"]


def measure(options: argparse.Namespace, case: str) -> str:
    railctl = options.build / "tools/railctl"
    work, _, size = case.partition(":")
    ranks = 2 if work == "pingpong" else options.ranks
    command = [railctl, "run", f"--ranks={ranks}", f"--nodes={options.nodes}", "--"]
    command += ["stdbuf", "-oL", options.build / "bench/loop-railyard", work, "library"]
    command += [str(options.seconds), *[size] * (LAPS_PER_ROUND * options.rounds)]
    plain, costs, recorded, dropped = [], [], 0, 0
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            command,
            env=os.environ | {"TMPDIR": scratch, "RAIL_JOB": JOB},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        ) as job,
    ):
        assert job.stdout and job.stderr
        try:
            if not job.stdout.readline():
                sys.exit(f"the timing loop failed: {job.stderr.read().decode()}")
            daemon = next(Path(scratch).glob("*/n0"))
            plain.append(next_whole_lap(job.stdout))
            for _ in range(options.rounds):
                time_us, taken, lost = traced_lap(railctl, daemon, job.stdout)
                plain.append(next_whole_lap(job.stdout))
                # Against the laps on both sides, so that drift cancels.
                costs.append(100 * (time_us / statistics.mean(plain[-2:]) - 1))
                recorded += taken
                dropped += lost
        finally:
            job.terminate()
    low, middle, high = statistics.quantiles(costs, n=4)
    return (
        f"| {work} | {size} | {statistics.median(plain):.3f} | {middle:+.1f}% "
        f"| {low:+.1f}% to {high:+.1f}% | {100 * dropped / max(recorded + dropped, 1):.1f}% |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="allreduce|pingpong:BYTES")
    parser.add_argument("--build", type=Path, default=Path("build"), help="[build]")
    parser.add_argument("--ranks", type=int, default=2, help="[2]")
    parser.add_argument("--nodes", type=int, default=1, help="private daemons [1]")
    parser.add_argument("--rounds", type=int, default=15, help="[15]")
    parser.add_argument("--seconds", type=float, default=0.1, help="of one lap [0.1]")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds takes 2 or more")
    print("| Operation | Bytes | Untraced, us | Cost, median | Quartiles | Dropped |")
    print("|---|---|---|---|---|---|")
    for case in options.cases:
        print(measure(options, case), flush=True)


if __name__ == "__main__":
    main()
