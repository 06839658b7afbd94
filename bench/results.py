"""A run's record, which is what the JSON holds. Figures and verdicts follow from its rounds."""

import json
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TypedDict

from commands import BenchError, core_count
from rounds import Tournament
from rows import ROWS, Figure, Row
from sides import Contest

FORMAT = 2


class Cell(TypedDict, total=False):
    """What a cell lacks, such as a rival or a goal, is left out."""

    bytes: int
    railyard_rounds_us: list[float]
    before_rounds_us: list[float]
    peer: str
    peer_variant: str
    peer_rounds_us: list[float]
    variants_rounds_us: dict[str, list[float]]
    # The rest is derived.
    railyard_us: float
    before_us: float
    peer_us: float
    ratio: float
    figure: float
    goal: float
    met: bool


class Record(TypedDict):
    format: int
    hardware: dict[str, str]
    cores: int
    railyard: str
    settings: list[str]
    peers: dict[str, str]
    notes: list[str]
    rows: dict[str, list[Cell]]


def describe_hardware() -> dict[str, str]:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpu, re.M)
    caches = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": str(core_count()),
        "vectors": " ".join(re.findall(r"\b(?:avx2|avx512f|sve)\b", cpu.partition("\n\n")[0])),
        "last_cache": caches[-1].read_text().strip() if caches else "",
        "memory": f"{memory / (1 << 30):.0f} GiB",
        "machine": "virtual" if " hypervisor" in cpu else "physical",
        "kernel": platform.release(),
    }


def make_cell(row: Row, contest: Contest, tournament: Tournament) -> Cell:
    """Of the rival's variants that ran in every round, the fastest counts."""
    samples = tournament.samples
    cell = Cell(bytes=contest.railyard.trial.size, railyard_rounds_us=samples[contest.railyard])
    if contest.before and contest.before in tournament.entrants:
        cell["before_rounds_us"] = samples[contest.before]
    if contest.rivals:
        variants = {name: samples[probe] for name, probe in contest.rivals.items()}
        best = min(tournament.finalists(contest.rivals), key=lambda name: median(variants[name]))
        cell["peer"], cell["peer_variant"] = row.rival_name, best
        cell["peer_rounds_us"], cell["variants_rounds_us"] = variants[best], variants
    return cell


def paired_cost(cell: Cell, others_us: list[float]) -> float:
    """Times taken in one process, a moment apart, are compared round by round."""
    rounds_us = cell["railyard_rounds_us"]
    if len(rounds_us) != len(others_us):  # merged from runs at different sizes
        return median(rounds_us) / median(others_us)
    return median(ours / theirs for ours, theirs in zip(rounds_us, others_us, strict=True))


def figure_of(kind: Figure, cell: Cell, cells: Sequence[Cell]) -> float | None:
    if kind == Figure.TIME:
        return cell["railyard_us"]
    if kind == Figure.JUMP:
        near = (other for other in cells if cell["bytes"] / 2 <= other["bytes"] < cell["bytes"])
        return max((paired_cost(cell, other["railyard_rounds_us"]) for other in near), default=None)
    if "peer_us" not in cell:
        return None
    if kind in (Figure.GAIN, Figure.SHARE):
        return cell["ratio"]
    if kind == Figure.EXCESS:
        pairs = zip(cell["railyard_rounds_us"], cell["peer_rounds_us"], strict=True)
        return median(ours - theirs for ours, theirs in pairs)
    cost = paired_cost(cell, cell["peer_rounds_us"])
    return 1 - cost if kind == Figure.HIDDEN else cost


def rows_of(record: Record) -> dict[Row, list[Cell]]:
    return {row: record["rows"][row.name] for row in ROWS if row.name in record["rows"]}


def judge(record: Record) -> None:
    for row, cells in rows_of(record).items():
        cells.sort(key=lambda cell: cell["bytes"])
        kind = row.section.figure
        for cell in cells:
            cell["railyard_us"] = median(cell["railyard_rounds_us"])
            if "before_rounds_us" in cell:
                cell["before_us"] = median(cell["before_rounds_us"])
            if "peer_rounds_us" in cell:
                cell["peer_us"] = median(cell["peer_rounds_us"])
                if cell["railyard_us"] > 0:
                    cell["ratio"] = cell["peer_us"] / cell["railyard_us"]
            figure, goal = figure_of(kind, cell, cells), row.goal(cell["bytes"])
            cell.pop("goal", None)
            cell.pop("met", None)
            if figure is not None:
                cell["figure"] = figure
                if goal is not None:
                    cell["goal"] = goal
                    cell["met"] = figure >= goal if kind.is_better_high else figure <= goal


def merge_cell(cell: Cell, other: Cell) -> None:
    """Each run contributes the rounds of the variant that was best in it."""
    cell["railyard_rounds_us"] += other["railyard_rounds_us"]
    if "before_rounds_us" in other:
        cell.setdefault("before_rounds_us", []).extend(other["before_rounds_us"])
    if "peer" in other:
        cell["peer"] = other["peer"]
        names = {*cell.get("peer_variant", "").split(", "), other["peer_variant"]} - {""}
        cell["peer_variant"] = ", ".join(sorted(names))
        cell.setdefault("peer_rounds_us", []).extend(other["peer_rounds_us"])
        for name, rounds in other["variants_rounds_us"].items():
            cell.setdefault("variants_rounds_us", {}).setdefault(name, []).extend(rounds)


def merge(record: Record, other: Record) -> None:
    if record["hardware"] != other["hardware"] or record["settings"] != other["settings"]:
        raise BenchError("it was measured on other hardware or with other settings than the first")
    versions = [*record["railyard"].split(", "), *other["railyard"].split(", ")]
    record["railyard"] = ", ".join(dict.fromkeys(versions))
    record["peers"] |= other["peers"]
    record["notes"] = list(dict.fromkeys(record["notes"] + other["notes"]))
    for name, others in other["rows"].items():
        cells = {cell["bytes"]: cell for cell in record["rows"].get(name, [])}
        for cell in others:
            if cell["bytes"] in cells:
                merge_cell(cells[cell["bytes"]], cell)
            else:
                cells[cell["bytes"]] = cell
        record["rows"][name] = list(cells.values())


def load(paths: Sequence[Path]) -> Record:
    """Rounds of the same row and size are pooled."""
    records: list[Record] = []
    for path in paths:
        try:
            record = json.loads(path.read_text())
            if record["format"] != FORMAT or not record.keys() >= Record.__required_keys__:
                raise ValueError(f"it is not of format {FORMAT}")
            if unknown := record["rows"].keys() - {row.name for row in ROWS}:
                raise BenchError(f"it has rows that are unknown here: {', '.join(sorted(unknown))}")
            records.append(record)
            if len(records) > 1:
                merge(records[0], record)
            judge(records[0])
        except (OSError, BenchError) as error:
            raise BenchError(f"cannot use {path}: {error}") from error
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise BenchError(f"{path} is not what --json or --out wrote: {error!r}") from error
    return records[0]
