"""What all of the benchmark's scripts share."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

Command = tuple[str, ...]


class BenchError(Exception):
    """A run that gave no figures."""


def core_count() -> int:
    siblings = (
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        for cpu in os.sched_getaffinity(0)
    )
    return len({path.read_text() if path.exists() else path for path in siblings})


def busy_cpus(earlier: str, later: str, cpus: set[int]) -> float:
    """How many of these CPUs worked between two readings of /proc/stat."""

    def ticks(text: str, cpu: int) -> tuple[int, int]:
        line = re.search(rf"^cpu{cpu} (.*)", text, re.M)
        counts = [int(word) for word in line[1].split()[:8]] if line else []
        return sum(counts), sum(counts[3:5])  # in all; idle or waiting for a disk

    busy = 0.0
    for cpu in cpus:
        (total, idle), (later_total, later_idle) = ticks(earlier, cpu), ticks(later, cpu)
        if later_total > total:
            busy += 1 - (later_idle - idle) / (later_total - total)
    return busy


def output_of(*command: str | Path) -> str:
    """Empty if the command fails."""
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def print_rows(rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    """Each has a name, a value and a unit, and may have a goal and whether that is met."""
    if as_json:
        print(json.dumps({"load": os.getloadavg()[0], "rows": rows}, indent=2))
        return
    width = max((len(str(row["name"])) for row in rows), default=0) + 2
    for row in rows:
        verdict = f"{row['goal']}: {'met' if row['met'] else 'MISSED'}" if "goal" in row else ""
        print(f"{row['name']:<{width}}{row['value']:>9.2f} {row['unit']:<7}{verdict}".rstrip())
    print(f"load average {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} CPUs")
