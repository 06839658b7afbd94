#!/usr/bin/env python3
"""Time Railyard against its rivals, in interleaved rounds, and print each figure beside its goal.

Single figures on a shared machine move by up to 2x, so only ratios of medians count.
"""

import argparse
import json
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from charts import draw
from commands import BenchError, busy_cpus, output_of
from mpis import SOURCES, Mpi, mpi_under, system_mpi
from report import UNITS, as_markdown, as_text
from results import FORMAT, Record, describe_hardware, judge, load, make_cell
from rounds import Tournament
from rows import GLOO, MPICH, OPEN_MPI, ROWS, Row
from sides import Setup

EXAMPLES = """examples:
  ./dev bench --out results                  everything: tables, JSON and plots
  ./dev bench --rows allreduce-2r --sizes 8,1M --peers openmpi5
  ./dev bench --rows 'ping*rail' --peers none --before ../old/build
  ./dev bench --load a.json b.json --markdown
"""
LISTEN_S, MOST_BUSY_CPUS = 0.2, 0.5


def parse_sizes(text: str) -> list[int]:
    sizes = set()
    for word in text.split(","):
        match = re.fullmatch(r"(\d+)([KMG]?)(?:I?B)?", word.upper())
        size = int(match[1]) * UNITS[match[2]] if match else 0
        if not 0 < size <= 2 * UNITS["G"] or size % 4:
            raise argparse.ArgumentTypeError(
                f"{word!r} is not a multiple of 4 up to 2G, such as 8 or 64K"
            )
        sizes.add(size)
    return sorted(sizes)


def parse_rows(text: str) -> list[Row]:
    """The many sweeps for cliffs are chosen only by a word that says so."""
    chosen = set()
    for word in text.split(","):
        names = {row.name for row in ROWS if word == "all" or fnmatch(row.name, f"*{word}*")}
        if word != "all" and not word.startswith("cliff"):
            names = {name for name in names if not name.startswith("cliff")}
        if not word or not names:
            raise argparse.ArgumentTypeError(f"{word!r} is in no row's name; --help lists them")
        chosen |= names
    return [row for row in ROWS if row.name in chosen]


def row_list() -> str:
    lines = ["rows:"]
    for row in ROWS:
        remarks = ["needs root"] * bool(row.work.link_mbit) + ["on request"] * (not row.is_default)
        lines.append(f"  {row.name:<32}{', '.join(remarks)}".rstrip())
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"{EXAMPLES}\n{row_list()}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument_group("what to measure").add_argument
    add("--rows", type=parse_rows, help="parts of row names, as in 4r,torch,'all*rail'; or all")
    add("--sizes", type=parse_sizes, help="of the larger buffer, as in 8,4K,1M [each row's own]")
    add("--rounds", type=int, default=5, help="[%(default)s]")
    add(
        "--seconds",
        type=float,
        default=0.1,
        help="scales the time that each size gets in a run [%(default)s]",
    )
    add("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="for the daemons")
    add = parser.add_argument_group("contenders").add_argument
    add("--build", type=Path, default=SOURCES.parent / "build", help="[build]")
    add("--before", type=Path, metavar="BUILD", help="another build of Railyard, to time as well")
    add("--mpi", type=Path, action="append", default=[], metavar="PREFIX", help="one more MPI")
    add("--peers", help="parts of variants' names, as in openmpi5,mpich,gloo-bound; or none [all]")
    add("--python", type=Path, default=sys.executable, help="one with torch and railyard [this]")
    add("--list-peers", action="store_true", help="only print the peers that the rows need")
    output = parser.add_argument_group("output")
    add = output.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON, with every round's figures")
    add("--markdown", action="store_true", help="print the tables in Markdown")
    add = output.add_argument
    add("--out", type=Path, metavar="DIR", help="also write JSON, Markdown and plots there")
    add("--load", type=Path, nargs="+", metavar="JSON", help="merge and show these; time nothing")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.seconds <= 10:
        parser.error("--rounds is at least 1, and --seconds is above 0 and at most 10")
    if arguments.load and (arguments.rows or arguments.sizes or arguments.before):
        parser.error("--load measures nothing, so it takes no --rows, --sizes or --before")
    if arguments.out and arguments.out.exists() and not arguments.out.is_dir():
        parser.error(f"--out takes a folder, and {arguments.out} is a file")
    if arguments.before and arguments.before.resolve() == arguments.build.resolve():
        parser.error("--before names the build that is being timed; give it another")
    arguments.rows = arguments.rows or [row for row in ROWS if row.is_default]
    return arguments


def needed_peers(arguments: argparse.Namespace) -> list[str]:
    """PyTorch's rows need torch even when Gloo is left out."""
    rows = [] if arguments.load else arguments.rows
    peers = dict.fromkeys(peer for row in rows for peer in row.peers)
    return [peer for peer in peers if peer == GLOO or arguments.peers != "none"]


def find_mpis(arguments: argparse.Namespace, build: Path, families: list[str]) -> list[Mpi]:
    if OPEN_MPI not in families:
        return []
    found = [system_mpi(build), *(mpi_under(prefix.resolve(), build) for prefix in arguments.mpi)]
    # Of two with the same version, the one named last is used.
    mpis = list({str(mpi): mpi for mpi in found if mpi and mpi.family in families}.values())
    if not mpis:
        raise BenchError(f"{build} was built without Open MPI; use ./dev bench, or --mpi PREFIX")
    return sorted(mpis, key=lambda mpi: mpi.family == MPICH)


def gloo_version(python: Path) -> str:
    """Without importing torch, which takes seconds."""
    script = "import importlib.metadata as m, numpy, railyard; print(m.version('torch'))"
    version = output_of(python, "-c", script)
    if not version:
        raise BenchError(f"{python} lacks numpy, railyard or torch; ./dev bench installs them")
    return f"Gloo in PyTorch {version}"


def railyard_version(build: Path) -> str:
    version = output_of(build / "tools" / "railctl", "--version")
    if not version or not (build / "daemon" / "raild").exists():
        raise BenchError(f"{build} has no tools/railctl or daemon/raild; build them first")
    commit = output_of("git", "-C", build, "describe", "--always", "--dirty")
    return f"Railyard {version.split()[-1]}" + (f" ({commit})" if commit else "")


def can_shape_links() -> bool:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    return bool(shutil.which("tc") and output_of("unshare", "--net", "echo", "made"))


def notes_on_other_work() -> list[str]:
    """It takes the cores that waiting ranks yield, so the sides do not suffer alike."""
    counters = Path("/proc/stat")
    earlier = counters.read_text()
    time.sleep(LISTEN_S)
    if busy_cpus(earlier, counters.read_text(), os.sched_getaffinity(0)) < MOST_BUSY_CPUS:
        return []
    return ["Other programs were using the CPUs at the start, so these figures are unreliable."]


def sizes_of(row: Row, chosen: list[int] | None) -> Sequence[int]:
    return chosen if chosen and row.work.operation != "join" else row.section.sizes


def measure(arguments: argparse.Namespace) -> tuple[Record, bool]:
    """Also says whether a run failed."""
    build, needed = arguments.build.resolve(), needed_peers(arguments)
    before = arguments.before.resolve() if arguments.before else None
    version = railyard_version(build)
    notes = [f"Before is {railyard_version(before)}."] if before else []
    rows: list[Row] = arguments.rows
    if any(row.work.link_mbit for row in rows) and not can_shape_links():
        names = ", ".join(row.name for row in rows if row.work.link_mbit)
        notes.append(f"Skipped, since a shaped link needs root and iproute2: {names}.")
        rows = [row for row in rows if not row.work.link_mbit]

    mpis = find_mpis(arguments, build, needed)
    wanted = arguments.peers.split(",") if arguments.peers else None
    settings = tuple(arguments.set)
    setup = Setup(build, before, arguments.python, arguments.seconds, settings, mpis, wanted)
    contests = {
        row: [setup.contest(row, size) for size in sizes_of(row, arguments.sizes)] for row in rows
    }
    variants = {name for each in contests.values() for name in each[0].rivals}
    for part in wanted or []:
        if part != "none" and not any(part in name for name in variants):
            raise BenchError(f"--peers: these rows have no {part!r}; try openmpi, mpich or gloo")
    peers = {str(mpi): str(mpi) for mpi in mpis if any(n.startswith(mpi.name) for n in variants)}
    if GLOO in needed:
        peers[GLOO] = gloo_version(arguments.python)
    notes += notes_on_other_work()
    print(f"Peers: {', '.join(peers.values()) or 'none'}.", *notes, sep="\n", file=sys.stderr)

    tournament = Tournament((each for row in rows for each in contests[row]), arguments.rounds)
    tournament.play()
    hardware = describe_hardware()
    record = Record(
        format=FORMAT,
        hardware=hardware,
        cores=int(hardware["cores"]),
        railyard=version,
        settings=list(settings),
        peers=peers,
        notes=notes + tournament.notes,
        rows={},
    )
    for row in rows:
        for contest in filter(tournament.is_decided, contests[row]):
            record["rows"].setdefault(row.name, []).append(make_cell(row, contest, tournament))
    judge(record)
    return record, tournament.has_failed


def as_json(record: Record) -> str:
    return json.dumps(record, indent=2) + "\n"


def main() -> None:
    arguments = parse_arguments()
    if arguments.list_peers:
        sys.stdout.writelines(f"{peer}\n" for peer in needed_peers(arguments))
        return
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    record, has_failed = (load(arguments.load), False) if arguments.load else measure(arguments)
    render = as_json if arguments.json else as_markdown if arguments.markdown else as_text
    print(render(record), end="", flush=True)
    if arguments.out:
        files = {"results.json": as_json(record), "results.md": as_markdown(record)}
        for name, text in (files | draw(record)).items():
            (arguments.out / name).write_text(text)
        print(f"The JSON, Markdown and plots are in {arguments.out}.", file=sys.stderr)
    if has_failed:
        raise BenchError("runs failed, as shown above, and their figures are left out")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is ended
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"compare.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
