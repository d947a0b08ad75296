"""Runs benchmark suites inside with-cluster and prints Markdown tables.

It fails on a wrong answer and on too few split queries, never on a time. A quick slice:
  make bench BENCH='--queries totals few_groups --modes warm duckdb'
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from bench import card, chart, live, never_slower, probes, random_queries, report, resident, serial
from bench.datasets import Dataset
from bench.measure import MODES, Trial
from harness import db
from harness.db import CORES
from harness.server_settings import NO_EXTRA_MEMORY, server_settings


@dataclass(frozen=True)
class Suite:
    modes: Sequence[str]
    queries: str = "queries.sql"
    only: Sequence[str] = ()
    data: Sequence[str] = ("generated",)
    scales: Sequence[float] = (1,)
    least_split: float = 1
    settings: db.Settings = field(default_factory=dict)
    server_settings: db.Settings = field(default_factory=dict)
    then: Callable[[Sequence[Trial]], None] | None = None


STAR_SCHEMAS = ("generated", "tpchgen", "nulls")
DEFAULT_WORK_MEM: db.Settings = {"work_mem": "4MB"}
MANY_THREADS: db.Settings = {"split_exec.max_threads": serial.MANY_THREADS}
# Stock answers that take longer are checked against DuckDB's.
ON_A_CARD: db.Settings = {"split_exec.device_kernel": "generated", "statement_timeout": "45s"}
SUITES = {
    "workload": Suite(("stock", "heap", "first", "warm", "duckdb")),
    "updates": Suite(("heap", "warm", "updated")),
    "threads": Suite(("heap", "heap1", "warm", "warm1")),
    "serial": Suite((), server_settings=MANY_THREADS, then=serial.serial_shares),
    "serial_phases": Suite(
        (),
        "serial_queries.sql",
        data=["serial"],
        settings={"split_exec.force": "on"},
        server_settings=MANY_THREADS,
        then=serial.serial_shares,
    ),
    "data": Suite(("heap", "warm"), data=STAR_SCHEMAS),
    "scale": Suite(("warm",), scales=(1, 10), then=probes.peak_memory),
    "tpch": Suite(
        ("stock", "heap", "warm", "duckdb"),
        "tpch_queries.sql",
        data=["tpch"],
        least_split=14 / 22,
        then=report.print_summary,
    ),
    "tpcds": Suite(
        ("stock", "warm", "duckdb"),
        data=["tpcds"],
        least_split=0.6,
        settings={"work_mem": "64MB", "statement_timeout": "10s"},
        then=report.print_summary,
    ),
    "events": Suite(
        ("stock", "heap", "warm"), "events_queries.sql", data=["events"], least_split=0.9
    ),
    "keys": Suite(("heap", "warm", "duckdb"), "keys_queries.sql", data=["keys"]),
    "key_types": Suite(("heap", "warm", "duckdb"), "key_types_queries.sql", data=["key_types"]),
    "saas": Suite(
        ("stock", "warm", "duckdb"),
        "saas_queries.sql",
        data=["saas"],
        least_split=0.6,
        settings={**DEFAULT_WORK_MEM, "statement_timeout": "30s"},
        then=report.print_summary,
    ),
    "large": Suite(
        ("stock", "heap", "warm"), "large_queries.sql", data=["large"], settings=DEFAULT_WORK_MEM
    ),
    "spilling": Suite(
        ("warm",),
        "spilling_queries.sql",
        data=["spilling"],
        scales=(1, 10),
        settings=DEFAULT_WORK_MEM,
        server_settings=NO_EXTRA_MEMORY,
        then=probes.spills,
    ),
    "memory": Suite(
        ("stock", "heap", "warm"),
        settings=DEFAULT_WORK_MEM,
        server_settings=NO_EXTRA_MEMORY,
        then=probes.peak_memory,
    ),
    "cache": Suite((), only=["few_groups"], then=probes.cache_bytes),
    "cancel": Suite(("heap", "warm"), then=probes.cancel_latency),
    "disk": Suite((), only=["totals", "few_groups"], then=probes.from_disk),
    "resident": Suite((), only=["totals"], scales=(10,), then=resident.query_cost),
    # These share one data set. The pinned runs come first, and leave it resident.
    "gpu": Suite(
        ("host", "device", "warm", "duckdb"),
        data=["tpch"],
        scales=(10,),
        settings=ON_A_CARD,
        then=card.workload_targets,
    ),
    "gpu_tpch": Suite(
        ("device", "warm", "duckdb"),
        "tpch_queries.sql",
        data=["tpch"],
        scales=(10,),
        least_split=14 / 22,
        settings=ON_A_CARD,
        then=card.tpch_target,
    ),
    "gpu_host_threads": Suite(
        ("warm", "warm1", "heap", "heap1"),
        only=["totals", "few_groups", "many_groups", "star_join"],
        data=["tpch"],
        scales=(10,),
        settings={**ON_A_CARD, "split_exec.device_share": 0},
        then=card.thread_targets,
    ),
}
OVERHEADS = {
    "pgbench": probes.pgbench_overhead,
    "fixed": probes.fixed_cost,
    "load": probes.under_load,
    "live": live.live_table,
}
AGAINST_STOCK: dict[str, Callable[[argparse.Namespace], list[str]]] = {
    "slow": lambda options: never_slower.known_cases(options.queries, options.repeats),
    "random": lambda options: random_queries.random_queries(options.count, options.seed),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*SUITES, *OVERHEADS, *AGAINST_STOCK]
    parser.add_argument("suites", nargs="*", help=f"{', '.join(names)}, or all that need no GPU")
    parser.add_argument("--queries", nargs="+", metavar="NAME")
    parser.add_argument("--modes", nargs="+", choices=MODES)
    parser.add_argument("--data", nargs="+", choices=STAR_SCHEMAS)
    parser.add_argument("--scale", nargs="+", type=float, help="1 is 6 million rows")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--count", type=int, default=1000, help="of the random suite's queries")
    parser.add_argument("--seed", type=int, default=1, help="from which it draws them")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument(
        "--prepare", action="store_true", help="only load the data and get stock's answers"
    )
    parser.add_argument("--force", action="store_true", help="split whatever it costs")
    parser.add_argument("--explain", action="store_true", help="print each split plan")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the workload suite's times")
    parser.set_defaults(suites=["workload"])
    options = parser.parse_args()
    if options.suites == ["all"]:
        options.suites = [name for name in names if not name.startswith("gpu")]
    if unknown := set(options.suites) - set(names):
        parser.error(f"unknown suites: {', '.join(unknown)}")
    if (
        min(options.repeats, options.count) < 1
        or min(options.scale or [1]) <= 0
        or not all("=" in s for s in options.set)
    ):
        parser.error("--repeats, --count and --scale must be positive, and --set takes NAME=VALUE")
    return options


def run_trials(suite: Suite, dataset: Dataset, options: argparse.Namespace) -> list[Trial]:
    dataset.prepare()
    queries = dataset.queries(suite.queries)
    names = options.queries or suite.only or queries
    if unknown := set(names) - queries.keys():
        sys.exit(f"bench: {suite.queries} has {', '.join(queries)}; not {', '.join(unknown)}")
    settings = {
        "work_mem": "256MB",
        "split_exec.force": options.force,
        **suite.settings,
        **dict(setting.split("=", 1) for setting in options.set),
    }
    trials = [Trial(dataset, name, queries[name], settings, options.repeats) for name in names]
    if options.prepare:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(Trial.stock_rows, trials))
        return []
    for trial in trials:
        for mode in options.modes or suite.modes:
            trial.measure(mode)
        if trial.times:
            times = ", ".join(f"{mode} {ms:.1f}" for mode, ms in trial.times.items())
            print(f"{trial.name}: {times} ms", file=sys.stderr)
        if options.explain:
            print_plans(trial)
    return trials


def print_plans(trial: Trial) -> None:
    for mode in (mode for mode in ("heap", "warm") if mode in trial.plans):
        with trial.connect_split(mode) as connection, trial.set_up(connection):
            analyze = mode not in trial.timed_out
            lines = connection.execute(f"EXPLAIN (ANALYZE {analyze}) {trial.sql}").fetchall()
        print(f"\n{trial.name}, {mode}:\n", *(f"    {line}" for (line,) in lines), sep="\n")


def run_suite(name: str, options: argparse.Namespace) -> list[str]:
    """Returns what went wrong."""
    suite = SUITES[name]
    kinds = options.data if options.data and suite.data[0] in STAR_SCHEMAS else suite.data
    scales = options.scale or suite.scales
    problems: list[str] = []
    base: list[Trial] = []
    for dataset in (Dataset(kind, scale) for kind in kinds for scale in scales):
        trials = run_trials(suite, dataset, options)
        if options.prepare:
            continue
        base = base or trials
        if any(trial.times for trial in trials):
            work_mem = trials[0].settings["work_mem"]
            report.print_times(f"{name}: {dataset}, work_mem {work_mem}", trials)
            if base is not trials:
                report.print_relative(base, trials)
            elif options.chart and name == "workload":
                chart.write_chart(options.chart, f"{CORES} cores, {dataset}", trials)
        if suite.then:
            suite.then(trials)
        problems += [f"{trial.name}: {text}" for trial in trials for text in trial.problems]
        split = sum(map(report.is_split, trials))
        if split / len(trials) < suite.least_split:
            problems.append(f"{name}: only {split} of {len(trials)} queries were split")
    return problems


def describe_machine(repeats: int) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    with db.connect() as connection:
        version = db.scalar(connection, "SHOW server_version")
        buffers = db.scalar(connection, "SHOW shared_buffers")
        # The cluster is kept, so a run that was killed may have left this changed.
        extra = db.scalar(connection, "SELECT current_setting('split_exec.extra_memory', true)")
    print(
        f"{' '.join([f'{CORES} cores', *processor])}; PostgreSQL {version}, shared_buffers "
        f"{buffers}, extra_memory {extra}; DuckDB {duckdb.__version__}; best of {repeats} runs."
    )


def main() -> int:
    options = parse_options()
    describe_machine(options.repeats)
    problems = []
    for name in options.suites:
        if name in SUITES:
            with server_settings(SUITES[name].server_settings):
                problems += run_suite(name, options)
        elif name in AGAINST_STOCK:
            problems += AGAINST_STOCK[name](options)
        else:
            problems += OVERHEADS[name](options.repeats)
    for problem in problems:
        print(f"bench: {problem}", file=sys.stderr)
    return 1 if problems else 0


sys.exit(main())
