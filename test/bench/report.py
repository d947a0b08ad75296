"""Markdown tables of times and their ratios."""

from collections.abc import Sequence
from statistics import geometric_mean

from bench.measure import WRONG_ANSWER, Trial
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
GOOD_SPEEDUP = 5
PATIENCE_SECONDS = 5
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
        return "-" if value is None else str(value)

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
    unsplit = [] if is_split(trial) else ["not split"]
    timeouts = [f"{mode} timed out" for mode in trial.timed_out]
    return "; ".join([*unsplit, *timeouts, *reruns, *sorted(trial.remarks), *trial.problems])


def pairs(times: Sequence[dict[str, float]], top: str, bottom: str) -> list[tuple[float, float]]:
    """The times of the queries that ran in both modes: DuckDB cannot run them all."""
    return [(row[top], row[bottom]) for row in times if top in row and bottom in row]


def ratio_of_totals(both: Sequence[tuple[float, float]]) -> float:
    return sum(top for top, _ in both) / sum(bottom for _, bottom in both)


def print_times(title: str, trials: Sequence[Trial]) -> None:
    times = [with_derived(trial.times) for trial in trials]
    modes = list(dict.fromkeys(mode for trial in trials for mode in trial.times))
    ratios = [pair for pair in RATIOS if pairs(times, *pair)]

    def with_ratios(row: dict[str, float]) -> list[float | None]:
        quotients = (row[a] / row[b] if a in row and b in row else None for a, b in ratios)
        return [*map(row.get, modes), *quotients]

    figures = [with_ratios(row) for row in times]
    columns = [list(filter(None, column)) for column in zip(*figures, strict=True)]
    total_ratios = [ratio_of_totals(pairs(times, *pair)) for pair in ratios]
    rows = [[trial.name, *row, notes(trial)] for trial, row in zip(trials, figures, strict=True)]
    rows.append(["geometric mean", *map(geometric_mean, columns), ""])
    rows.append(["total", *map(sum, columns[: len(modes)]), *total_ratios, ""])
    header = ["query", *(f"{mode} ms" for mode in modes), *map("/".join, ratios), "notes"]
    print_table(title, header, rows)
    print("\n" + "; ".join(f"{mode}: {LEGEND[mode]}" for mode in max(times, key=len)) + ".")
    if trials[0].plans:
        print(f"{sum(map(is_split, trials))} of {len(trials)} queries were split.")


def print_summary(trials: Sequence[Trial]) -> None:
    """A whole workload in a few figures. Where one side timed out, a ratio is only a bound."""
    times = [trial.times for trial in trials]
    rows: list[list[object]] = []
    for peer in ("stock", "duckdb"):
        if both := pairs(times, peer, "warm"):
            speedups = [theirs / ours for theirs, ours in both]
            good = sum(speedup >= GOOD_SPEEDUP for speedup in speedups)
            rows += [
                [f"{peer}/warm, of the total times", ratio_of_totals(both)],
                [f"{peer}/warm, geometric mean", geometric_mean(speedups)],
                [f"{peer}/warm, the least", min(speedups)],
                [f"{peer}/warm of {GOOD_SPEEDUP} or more", f"{good} of {len(both)}"],
            ]
    for mode in ("stock", "warm"):
        if mode in times[0]:
            finished = [trial.times[mode] for trial in trials if mode not in trial.timed_out]
            quick = sum(ms <= PATIENCE_SECONDS * 1000 for ms in finished)
            rows.append([f"{mode}, done in {PATIENCE_SECONDS} s", f"{quick} of {len(trials)}"])
    wrong = sum(any(WRONG_ANSWER in text for text in trial.problems) for trial in trials)
    rows.append(["wrong answers", wrong])
    print_table(f"Summary of {trials[0].dataset}", ["measure", "result"], rows)


def print_relative(base: Sequence[Trial], other: Sequence[Trial]) -> None:
    modes = [mode for mode in base[0].times if all(mode in t.times for t in (*base, *other))]
    figures = [
        [after.times[mode] / before.times[mode] for mode in modes]
        for before, after in zip(base, other, strict=True)
    ]
    rows = [[trial.name, *row] for trial, row in zip(base, figures, strict=True)]
    rows.append(["geometric mean", *map(geometric_mean, zip(*figures, strict=True))])
    title = f"Time on {other[0].dataset}, over that on {base[0].dataset}"
    print_table(title, ["query", *modes], rows)
