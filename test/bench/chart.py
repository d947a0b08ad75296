"""Draws times as an SVG chart: a line for each query, with a dot for each mode on a log scale."""

import math
from collections.abc import Sequence
from pathlib import Path

from bench.measure import Trial

# These colours stay distinct for colour-blind readers.
SERIES = {
    "stock": ("stock, parallel", "#777777"),
    "heap": ("split, from the heap", "#56b4e9"),
    "duckdb": ("DuckDB", "#e69f00"),
    "warm": ("split, cached", "#0b4f9c"),
}
WIDTH, LEFT, RIGHT, TOP, LINE, RADIUS = 760, 150, 720, 64, 22, 5


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" dy="4" text-anchor="{anchor}">{words}</text>'


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1}L{x2:.1f} {y2}" stroke="#dddddd"/>'


def dot(x: float, y: float, mode: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y}" r="{RADIUS}" fill="{SERIES[mode][1]}"/>'


def write_chart(path: Path, title: str, trials: Sequence[Trial]) -> None:
    modes = [mode for mode in SERIES if mode in trials[0].times]
    powers = [math.log10(trial.times[mode]) for trial in trials for mode in modes]
    least, most = math.floor(min(powers)), math.floor(max(powers)) + 1
    bottom = TOP + LINE * len(trials)

    def x_of(milliseconds: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log10(milliseconds) - least) / (most - least)

    shapes = [text(LEFT, 14, f"{title} (further left is faster)")]
    for index, mode in enumerate(modes):
        x = LEFT + RADIUS + index * (RIGHT - LEFT) / len(SERIES)
        shapes += [dot(x, 38, mode), text(x + 2 * RADIUS, 38, SERIES[mode][0])]
    for tick in (10**power for power in range(least, most + 1)):
        shapes.append(rule(x_of(tick), TOP - LINE / 2, x_of(tick), bottom - LINE / 2))
        shapes.append(text(x_of(tick), bottom, f"{tick:,g} ms", "middle"))
    for index, trial in enumerate(trials):
        y = TOP + LINE * index
        shapes += [rule(LEFT, y, RIGHT, y), text(LEFT - 2 * RADIUS, y, trial.name, "end")]
        shapes += [dot(x_of(trial.times[mode]), y, mode) for mode in modes]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + LINE}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    path.write_text("\n".join([opening, *shapes, "</svg>\n"]))
