"""Measures the serial share from CPU time, which needs many threads but not as many cores."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.measure import RUNS_TO_FILL, Trial
from bench.report import print_table
from harness import plans

THREADS = 16
MANY_THREADS = 64
PHASES = ("Setup", "Child Plans", "Scanning", "Expressions", "Building", "Merging", "Finishing")
# Loading vacuums every table, so this one is written to again.
UNVACUUM = "UPDATE fresh SET l_quantity = l_quantity WHERE l_partkey % 50 = 0"


@dataclass(frozen=True)
class CpuTimes:
    """In milliseconds, within the split nodes. That leaves out planning and sending rows."""

    phases: dict[str, float]
    parallel: float

    @property
    def total(self) -> float:
        return sum(self.phases.values()) + self.parallel

    @property
    def serial_share(self) -> float:
        return sum(self.phases.values()) / self.total


def cpu_times(trial: Trial, mode: str, threads: int) -> CpuTimes:
    """The run with the median serial share."""
    runs = []
    with trial.connect_split(mode) as connection:
        connection.execute(f"SET split_exec.threads = {threads}")
        for _ in range(RUNS_TO_FILL + trial.repeats):
            nodes = plans.split_nodes(plans.explain(connection, trial.sql, "ANALYZE, VERBOSE"))
            if not nodes:
                raise RuntimeError(f"{trial.name} was not split")
            phases = {phase: nodes[0][f"{phase} CPU"] for phase in PHASES}
            runs.append(CpuTimes(phases, nodes[0]["Parallel CPU"]))
    return sorted(runs[RUNS_TO_FILL:], key=lambda run: run.serial_share)[trial.repeats // 2]


def serial_shares(trials: Sequence[Trial]) -> None:
    rows = []
    for trial in trials:
        with trial.connect_split("warm") as connection:
            if "fresh" in trial.sql.split():
                connection.execute(UNVACUUM)
            for _ in range(RUNS_TO_FILL):
                trial.run(connection, "warm")
            trial.plans["warm"] = plans.explain(connection, trial.sql, "COSTS OFF")
        warm = cpu_times(trial, "warm", THREADS)
        growth = cpu_times(trial, "warm", MANY_THREADS).total / cpu_times(trial, "warm", 1).total
        heap = cpu_times(trial, "heap", THREADS)
        shares = (f"{times.serial_share:.1%}" for times in (warm, heap))
        rows.append([trial.name, *warm.phases.values(), warm.parallel, *shares, growth])
    print_table(
        f"CPU time in ms, warm at {THREADS} threads, and the share of it that is serial",
        [
            *("query", *map(str.lower, PHASES), "parallel", "serial", "serial from the heap"),
            f"CPU at {MANY_THREADS} threads / at 1",
        ],
        rows,
    )
