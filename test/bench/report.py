"""Markdown tables of times and their ratios."""

from collections.abc import Sequence
from statistics import geometric_mean

from bench.measure import Trial
from harness import plans

# A ratio is shown when both of its modes were measured.
RATIOS = (
    ("stock", "heap"),
    ("stock", "warm"),
    ("duckdb", "warm"),
    ("first", "heap"),
    ("updated", "allowed"),
    ("heap1", "heap"),
    ("warm1", "warm"),
    ("ideal", "warm"),
)
UPDATED_ALLOWANCE = 0.05
LEGEND = {
    "stock": "the best of stock PostgreSQL's parallel plans",
    "heap": "split, with use_cache off",
    "first": "split, filling an empty cache",
    "warm": "split, from the cache",
    "updated": "warm, with a row updated on 1% of the pages",
    "allowed": f"warm plus {UPDATED_ALLOWANCE:.0%} of heap",
    "heap1": "heap on one thread",
    "warm1": "warm on one thread",
    "host": "warm, at share 0",
    "device": "warm, at share 1",
    "ideal": "the time at the summed throughput of host and device",
    "duckdb": "DuckDB on its own storage, writing text to /dev/null",
}


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
        return str(value)

    lines = [list(header), *([text(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n### {title}\n")
    for first, *rest in lines:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|")


def with_derived(times: dict[str, float]) -> dict[str, float]:
    derived = dict(times)
    if {"updated", "warm", "heap"} <= times.keys():
        derived["allowed"] = times["warm"] + UPDATED_ALLOWANCE * times["heap"]
    if {"host", "device"} <= times.keys():
        derived["ideal"] = 1 / (1 / times["host"] + 1 / times["device"])
    return derived


def is_split(trial: Trial) -> bool:
    return all(plans.split_nodes(plan) for plan in trial.plans.values())


def notes(trial: Trial) -> str:
    reruns = sorted({f"rerun: {why}" for why in plans.reruns(*trial.plans.values())})
    return "; ".join([*([] if is_split(trial) else ["not split"]), *reruns, *trial.problems])


def print_times(title: str, trials: Sequence[Trial]) -> None:
    times = [with_derived(trial.times) for trial in trials]
    modes = list(trials[0].times)
    ratios = [pair for pair in RATIOS if set(pair) <= times[0].keys()]

    def with_ratios(row: dict[str, float]) -> list[float]:
        return [*(row[mode] for mode in modes), *(row[top] / row[bottom] for top, bottom in ratios)]

    figures = [with_ratios(row) for row in times]
    totals = {mode: sum(row[mode] for row in times) for mode in times[0]}
    rows = [[trial.name, *row, notes(trial)] for trial, row in zip(trials, figures, strict=True)]
    rows.append(["geometric mean", *map(geometric_mean, zip(*figures, strict=True)), ""])
    rows.append(["total", *with_ratios(totals), ""])
    header = ["query", *(f"{mode} ms" for mode in modes), *map("/".join, ratios), "notes"]
    print_table(title, header, rows)
    print("\n" + "; ".join(f"{mode}: {LEGEND[mode]}" for mode in times[0]) + ".")
    if trials[0].plans:
        print(f"{sum(map(is_split, trials))} of {len(trials)} queries were split.")


def print_relative(base: Sequence[Trial], other: Sequence[Trial]) -> None:
    modes = list(base[0].times)
    figures = [
        [after.times[mode] / before.times[mode] for mode in modes]
        for before, after in zip(base, other, strict=True)
    ]
    rows = [[trial.name, *row] for trial, row in zip(base, figures, strict=True)]
    rows.append(["geometric mean", *map(geometric_mean, zip(*figures, strict=True))])
    title = f"Time on {other[0].dataset}, over that on {base[0].dataset}"
    print_table(title, ["query", *modes], rows)
