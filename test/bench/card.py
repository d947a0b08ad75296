"""The targets on a GPU host, each printed as soon as its suite has run."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from bench import resident
from bench.measure import Trial
from bench.probes import cached_columns
from bench.report import pairs, print_table, with_derived
from harness import plans

BANDWIDTH_PROGRAM = Path(__file__).parents[2] / "build" / "bandwidth"
BANDWIDTH_SHARES = {"totals": 0.7, "few_groups": 0.4}

Target = tuple[str, float, float | None]


def device_name(trials: Sequence[Trial]) -> str:
    return str(resident.find_device(trials[0])[0][0])


def print_targets(trials: Sequence[Trial], targets: Sequence[Target]) -> None:
    name = device_name(trials)

    def verdict(target: float, figure: float | None) -> str:
        if figure is None or name == "emulated":
            return "not measured"
        return "met" if figure >= target else "MISSED"

    rows = [[label, target, figure, verdict(target, figure)] for label, target, figure in targets]
    title = "A rehearsal, whose figures mean nothing" if name == "emulated" else f"Targets, {name}"
    print_table(title, ["", "at least", "measured", ""], rows)


def mean_ratio(trials: Sequence[Trial], above: str, below: str) -> float | None:
    both = pairs([with_derived(trial.times) for trial in trials], above, below)
    return geometric_mean(top / bottom for top, bottom in both) if both else None


def kernel_speed(trial: Trial) -> float | None:
    """In GB/s: the bytes of the query's cached columns, over its kernels' time."""
    pipelines = plans.pipelines(trial.plans["device"]) if "device" in trial.plans else []
    if not pipelines or not pipelines[0]["Rows on Device"]:
        trial.complain("the device took no rows")
        return None
    milliseconds: float = pipelines[0]["Kernel Time"]
    return sum(size for _, _, size in cached_columns(trial)) / milliseconds / 1e6


def workload_targets(trials: Sequence[Trial]) -> None:
    bandwidth = None
    if device_name(trials) != "emulated":
        bandwidth = float(subprocess.check_output([BANDWIDTH_PROGRAM]))
        print(f"\nThe card's measured bandwidth is {bandwidth:,.0f} GB/s.")
    speeds = {trial.name: kernel_speed(trial) for trial in trials if trial.name in BANDWIDTH_SHARES}
    targets: list[Target] = [
        (
            f"{name}, kernel time, as a share of the bandwidth",
            BANDWIDTH_SHARES[name],
            speed / bandwidth if speed and bandwidth else None,
        )
        for name, speed in speeds.items()
    ]
    targets += [
        ("the queries against DuckDB", 20.0, mean_ratio(trials, "duckdb", "warm")),
        (
            "the split, against the arms' summed throughput",
            0.9,
            mean_ratio(trials, "ideal", "warm"),
        ),
    ]
    print_targets(trials, targets)
    if "totals" in speeds:
        resident.query_cost(trials)


def tpch_target(trials: Sequence[Trial]) -> None:
    print_targets(trials, [("TPC-H against DuckDB", 5.0, mean_ratio(trials, "duckdb", "warm"))])


def thread_targets(trials: Sequence[Trial]) -> None:
    targets: list[Target] = [
        ("all cores against one thread, warm (for 16)", 12.0, mean_ratio(trials, "warm1", "warm")),
        ("the same from the heap", 8.0, mean_ratio(trials, "heap1", "heap")),
    ]
    print_targets(trials, targets)
