"""A record's plots, as SVG: every figure beside its goal, and the times of each sweep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from plot import DASHED, label, line
from report import Rows, figure_text, sections_of, size_text
from results import Cell, Record
from rows import Figure, Row, Section

COLOURS = ("#0072b2", "#d55e00")
MISSED = "#c00"
PANEL_WIDTH, PANEL_HEIGHT, COLUMNS, HEADING = 290, 170, 3, 52
LEFT, RIGHT, TOP, BOTTOM = 52, 22, 24, 30  # margins of a panel


@dataclass(frozen=True)
class Scale:
    """Logarithmic."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        span = math.log(self.high / self.low)
        share = math.log(value / self.low) / span if span else 0.5
        return self.start + (self.end - self.start) * share


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>'


def axes(
    title: str, sizes: Sequence[int], ticks: dict[float, str]
) -> tuple[list[str], Scale, Scale]:
    x = Scale(sizes[0], sizes[-1], LEFT, PANEL_WIDTH - RIGHT)
    y = Scale(min(ticks), max(ticks), PANEL_HEIGHT - BOTTOM, TOP)
    parts = [label(PANEL_WIDTH / 2 + 10, 14, title)]
    for tick, words in ticks.items():
        parts += [line([(x.start, y(tick)), (x.end, y(tick))], "#e4e4e4")]
        parts += [label(LEFT - 6, y(tick) + 4, words, "end")]
    latest = -math.inf
    for size in sizes:
        if x(size) - latest > 42 and (len(sizes) < 10 or math.log(size / 8, 32) % 1 < 1e-9):
            parts.append(label(latest := x(size), y.start + 15, size_text(size)))
    return parts, x, y


def gain_panel(row: Row, cells: Sequence[Cell], values: Sequence[float]) -> list[str]:
    low, high = math.floor(math.log2(min(1, *values))), math.ceil(math.log2(max(2, *values)))
    ticks = {2.0**power: f"{2.0**power:.3g}x" for power in range(low, high + 1)}
    parts, x, y = axes(row.title, [cell["bytes"] for cell in cells], ticks)
    parts += [line([(x.start, y(1)), (x.end, y(1))], "#999")]
    goals = [(x(cell["bytes"]), y(cell["goal"])) for cell in cells if "goal" in cell]
    parts += [line(goals, COLOURS[1], DASHED)]
    parts += [line([(x(cell["bytes"]), y(cell["figure"])) for cell in cells], COLOURS[0])]
    for cell in cells:
        colour = COLOURS[0] if cell.get("met", True) else MISSED
        parts.append(dot(x(cell["bytes"]), y(cell["figure"]), colour))
    return parts


def sweep_panel(title: str, sweeps: Sequence[tuple[Row, list[Cell]]]) -> list[str]:
    cells = [cell for _, sweep in sweeps for cell in sweep]
    powers = [math.log10(cell["railyard_us"]) for cell in cells]
    ticks = {
        10.0**power: f"{10.0**power:g} µs" if power < 3 else f"{10.0 ** (power - 3):g} ms"
        for power in range(math.floor(min(powers)), math.floor(max(powers)) + 2)
    }
    parts, x, y = axes(title, sorted({cell["bytes"] for cell in cells}), ticks)
    for row, sweep in sweeps:
        points = [(x(cell["bytes"]), y(cell["railyard_us"])) for cell in sweep]
        parts.append(line(points, COLOURS[row.work.memory == "malloc"]))
    missed = (cell for cell in cells if not cell.get("met", True))
    return parts + [dot(x(cell["bytes"]), y(cell["railyard_us"]), MISSED) for cell in missed]


def page(title: str, key: str, parts: Sequence[str], width: int, height: int) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height + HEADING}"'
            ' font-family="sans-serif" font-size="11">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<g font-size="14" font-weight="bold">{label(12, 20, title, "start")}</g>',
            label(12, 38, key, "start"),
            f'<g transform="translate(0 {HEADING})">',
            *parts,
            "</g></svg>\n",
        ]
    )


def grid(title: str, key: str, panels: Sequence[list[str]]) -> str:
    columns, parts = COLUMNS if len(panels) % COLUMNS == 0 else 2, []
    for index, panel in enumerate(panels):
        place = f"{index % columns * PANEL_WIDTH} {index // columns * PANEL_HEIGHT}"
        parts += [f'<g transform="translate({place})">', *panel, "</g>"]
    height = math.ceil(len(panels) / columns) * PANEL_HEIGHT
    return page(title, key, parts, columns * PANEL_WIDTH + 10, height)


def draw_gains(section: Section, rows: Rows) -> str:
    values = [
        value
        for cells in rows.values()
        for cell in cells
        for value in (cell["figure"], cell.get("goal", 1))
    ]
    key = f"The time of {next(iter(rows)).rival_name} over Railyard's. Dashed: goal. Red: missed."
    return grid(section.title, key, [gain_panel(*item, values) for item in rows.items()])


def draw_sweeps(section: Section, rows: Rows) -> str:
    operations: dict[str, list[tuple[Row, list[Cell]]]] = {}
    for row, cells in rows.items():
        operations.setdefault(row.title.partition(",")[0], []).append((row, cells))
    key = "Time per call. Blue: rail_mem_alloc. Orange: malloc. Red: a jump past the goal."
    return grid(section.title, key, [sweep_panel(*item) for item in operations.items()])


def draw_bars(sections: Sequence[tuple[Section, Rows]]) -> str:
    """Each bar is scaled so that its goal lies on one line."""
    start, goal_width, step = 330, 150, 17
    parts, y = [], 0
    for section, rows in sections:
        bound = "at least" if section.figure.is_better_high else "at most"
        y += step + 4
        parts.append(f'<g font-weight="bold">{label(12, y, section.title, "start")}</g>')
        judged = [(row, cell) for row in rows for cell in rows[row] if "goal" in cell]
        for row, cell in judged:
            y += step
            width = goal_width * min(max(cell["figure"] / cell["goal"], 0), 1.6)
            colour = COLOURS[0] if cell["met"] else MISSED
            figure, goal = (figure_text(section.figure, v) for v in (cell["figure"], cell["goal"]))
            size = "" if section.figure == Figure.TIME else f", {size_text(cell['bytes'])}"
            parts += [
                label(start - 8, y, row.title + size, "end"),
                f'<path d="M{start} {y - 10}h{width:.0f}v12H{start}z" fill="{colour}"/>',
                line([(start + goal_width, y - 12), (start + goal_width, y + 4)], "black"),
                label(start + goal_width * 1.6 + 8, y, f"{figure} ({bound} {goal})", "start"),
            ]
    return page("The other goals", "The mark is the goal. Red: missed.", parts, 780, y + 12)


def draw(record: Record) -> dict[str, str]:
    """By file name."""
    plots, others = {}, []
    for section, rows in sections_of(record):
        judged = {row: [cell for cell in cells if "figure" in cell] for row, cells in rows.items()}
        judged = {row: cells for row, cells in judged.items() if cells}
        if section.figure == Figure.JUMP:
            plots[f"{section.name}.svg"] = draw_sweeps(section, rows)
        elif judged and section.figure == Figure.GAIN:
            plots[f"{section.name}.svg"] = draw_gains(section, judged)
        elif judged:
            others.append((section, judged))
    return plots | ({"goals.svg": draw_bars(others)} if others else {})
