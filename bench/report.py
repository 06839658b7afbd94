"""A record as tables: for a terminal, and in Markdown."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from results import Cell, Record, rows_of
from rows import Figure, Row, Section

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
Table = list[list[str]]
Rows = dict[Row, list[Cell]]


def size_text(size: int) -> str:
    unit = max((unit for unit in UNITS if size % UNITS[unit] == 0), key=lambda unit: UNITS[unit])
    return f"{size // UNITS[unit]:,} {unit}{'iB' if unit else 'B'}"


def time_text(time_us: float) -> str:
    return f"{time_us:,.{2 if time_us < 10 else 1 if time_us < 100 else 0}f}"


def figure_text(kind: Figure, figure: float) -> str:
    if kind in (Figure.SHARE, Figure.HIDDEN):
        return f"{figure:.1%}"
    if kind == Figure.EXCESS:
        return f"{figure * 1000:+,.0f} ns"
    return f"{time_text(figure)} us" if kind == Figure.TIME else f"{figure:.2f}x"


def goal_text(kind: Figure, goal: float) -> str:
    if kind in (Figure.SHARE, Figure.HIDDEN):
        return f"{goal:.0%}"
    return figure_text(kind, goal) if kind in (Figure.EXCESS, Figure.TIME) else f"{goal:g}x"


def verdict_text(kind: Figure, cell: Cell) -> str:
    if "met" not in cell:
        return ""
    return f"{goal_text(kind, cell['goal'])} {'met' if cell['met'] else 'MISSED'}"


def sections_of(record: Record) -> Iterator[tuple[Section, Rows]]:
    for section, rows in groupby(rows_of(record).items(), key=lambda item: item[0].section):
        yield section, dict(rows)


def worst_jump(cells: Sequence[Cell]) -> Cell | None:
    jumps = (cell for cell in cells if "figure" in cell)
    return max(jumps, key=lambda cell: cell["figure"], default=None)


def legend(section: Section, rows: Rows) -> str:
    rival = next(iter(rows)).rival_name
    bound = "lower" if section.figure.is_better_high else "upper"
    words = section.figure.value.format(rival)
    return f"The figure is {words}. The goal is its {bound} limit."


def preamble(record: Record) -> list[str]:
    hardware = record["hardware"]
    counts = {len(cell["railyard_rounds_us"]) for row in record["rows"].values() for cell in row}
    rounds = " to ".join(map(str, sorted({min(counts), max(counts)}))) if counts else "no"
    settings = "".join(f", {setting}" for setting in record["settings"])
    return [
        f"{record['railyard']}{settings}. Peers: {', '.join(record['peers'].values()) or 'none'}.",
        f"{hardware['cpu']}, {record['cores']} cores, {hardware['machine']} machine,"
        f" Linux {hardware['kernel']}.",
        f"Times are microseconds per call, as medians of interleaved rounds ({rounds}).",
    ]


def summary(record: Record) -> str:
    """A sweep for cliffs counts as one goal."""
    verdicts = []
    for row, cells in rows_of(record).items():
        met = [cell["met"] for cell in cells if "met" in cell]
        verdicts += [all(met)] if met and row.section.figure == Figure.JUMP else met
    return f"Goals met: {sum(verdicts)} of {len(verdicts)}."


def cliff_table(rows: Rows) -> Table:
    table = [["Work", "Largest jump", "At", "Goal", "Sizes past it"]]
    for row, cells in rows.items():
        if worst := worst_jump(cells):
            missed = f"{sum(cell.get('met') is False for cell in cells)} of {len(cells)}"
            jump, verdict = f"{worst['figure']:.2f}x", verdict_text(Figure.JUMP, worst)
            table.append([row.title, jump, size_text(worst["bytes"]), verdict, missed])
    return table


def column_title(kind: Figure, size: int) -> str:
    return "Time" if kind == Figure.TIME else size_text(size)


def row_table(row: Row, cells: Sequence[Cell]) -> Table:
    kind = row.section.figure
    lines: dict[str, list[str]] = {}
    for index, cell in enumerate(cells):
        texts = {"": column_title(kind, cell["bytes"]), "Railyard": time_text(cell["railyard_us"])}
        if "before_us" in cell:
            texts["before"] = time_text(cell["before_us"])
            if cell["railyard_us"] > 0:
                texts["before / now"] = f"{cell['before_us'] / cell['railyard_us']:.2f}x"
        if "peer_us" in cell:
            texts[cell["peer"]] = time_text(cell["peer_us"])
            if len(cell["variants_rounds_us"]) > 1 or row.peers:
                variant = cell["peer_variant"]
                library, _, way = variant.partition("-")
                texts["  as"], texts["  with"] = (
                    ("several", "") if "," in variant else (library, way)
                )
        if "figure" in cell and kind != Figure.TIME:
            texts["figure"] = figure_text(kind, cell["figure"])
        if "met" in cell:
            texts["goal"] = verdict_text(kind, cell)
        for label, text in texts.items():
            lines.setdefault(label, [""] * len(cells))[index] = text
    return [[label, *texts] for label, texts in lines.items() if any(texts)]


def aligned(table: Table) -> Iterator[str]:
    widths = [max(12, *map(len, column)) for column in zip(*table, strict=True)]
    for label, *texts in table:
        columns = (text.rjust(width) for text, width in zip(texts, widths[1:], strict=True))
        yield "  ".join(["", label.ljust(widths[0]), *columns]).rstrip()


def as_text(record: Record) -> str:
    lines = preamble(record)
    for section, rows in sections_of(record):
        lines += ["", f"== {section.title} ==", legend(section, rows)]
        if section.figure == Figure.JUMP:
            lines += ["", *aligned(cliff_table(rows))]
            continue
        for row, cells in rows.items():
            lines += ["", f"{row.title} ({row.name})", *aligned(row_table(row, cells))]
    return "\n".join([*lines, "", *record["notes"], summary(record), ""])


def markdown_cell(kind: Figure, cell: Cell | None) -> str:
    if not cell:
        return ""
    remarks = []
    if "figure" in cell and kind != Figure.TIME:
        remarks.append(figure_text(kind, cell["figure"]))
    if "met" in cell:
        goal = goal_text(kind, cell["goal"])
        remarks.append(f"meets {goal}" if cell["met"] else f"**misses {goal}**")
    return time_text(cell["railyard_us"]) + (f" ({', '.join(remarks)})" if remarks else "")


def section_table(section: Section, rows: Rows) -> Table:
    if section.figure == Figure.JUMP:
        return [
            [text.replace("MISSED", "**missed**") for text in line] for line in cliff_table(rows)
        ]
    sizes = sorted({cell["bytes"] for cells in rows.values() for cell in cells})
    table = [["Work", *(column_title(section.figure, size) for size in sizes)]]
    for row, cells in rows.items():
        by_size = {cell["bytes"]: cell for cell in cells}
        table.append([row.title, *(markdown_cell(section.figure, by_size.get(s)) for s in sizes)])
    return table


def as_markdown(record: Record) -> str:
    lines = [*preamble(record), summary(record)]
    for section, rows in sections_of(record):
        head, *body = section_table(section, rows)
        lines += ["", f"## {section.title}", "", legend(section, rows), ""]
        lines += [f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body)]
    notes = [f"- {note}" for note in record["notes"]]
    return "\n".join([*lines, *([""] if notes else []), *notes, ""])
