"""The measurements that are not a query's time in a mode: memory, bytes and overheads."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

from bench import load
from bench.measure import STOCK_PLANS, Trial
from bench.report import print_table
from harness import db, interrupt, plans
from harness.cluster import Process, restart
from harness.db import CORES

MEGABYTE = 2**20
MEMORY_SAMPLE_SECONDS = 0.001
PGBENCH_SECONDS = 3
FIXED_COST_RUNS = 2000
TABLE_TO_BUFFERS = 10
CANCELS = 12
LOAD_SCALE = 10
LOAD_SECONDS = 20


def peak_memory(trials: Sequence[Trial]) -> None:
    """The kernel's own high-water mark counts shared buffers, so private memory is sampled."""

    def peak(trial: Trial, mode: str) -> float:
        with trial.connect_split(mode) as connection, ThreadPoolExecutor(1) as pool:
            backend = Process(connection.info.backend_pid)
            plans.explain(connection, trial.sql, "COSTS OFF")
            idle = most = backend.private_bytes()
            running = pool.submit(trial.run, connection, mode)
            while not running.done():
                most = max(most, backend.private_bytes())
                time.sleep(MEMORY_SAMPLE_SECONDS)
            running.result()
        return (most - idle) / MEGABYTE

    hash_limit = """SELECT pg_size_bytes(current_setting('work_mem'))
        * current_setting('hash_mem_multiplier')::float8"""
    with trials[0].connect({}) as connection:
        budget = db.scalar(connection, hash_limit) * CORES / MEGABYTE
    rows = [[trial.name, peak(trial, "heap"), peak(trial, "warm"), budget] for trial in trials]
    header = ["query", "heap MB", "warm MB", "budget MB"]
    print_table("Peak private memory above an idle backend", header, rows)


def spills(trials: Sequence[Trial]) -> None:
    """The ratio of two scales' times is about spilling only if both spilled."""

    def has_spilled(trial: Trial) -> bool:
        counter = "SELECT spills FROM split_exec.stats"
        with trial.connect_split("warm") as connection:
            before: int = db.scalar(connection, counter)
            trial.run(connection, "warm")
            return bool(db.scalar(connection, counter) > before)

    rows = [[trial.name, "yes" if has_spilled(trial) else "NO"] for trial in trials]
    print_table(f"Spills on {trials[0].dataset}", ["query", "spilled"], rows)


def cancel_latency(trials: Sequence[Trial]) -> None:
    def slowest(trial: Trial, mode: str) -> float:
        delays = (trial.times[mode] / 1000 * (index + 0.5) / CANCELS for index in range(CANCELS))
        with trial.connect_split(mode) as connection:
            cancels = [interrupt.cancel_after(connection, trial.sql, delay) for delay in delays]
        return max(cancel.seconds for cancel in cancels) * 1000

    rows = [[trial.name, *(slowest(trial, mode) for mode in trial.plans)] for trial in trials]
    header = ["query", *(f"{mode} ms" for mode in trials[0].plans)]
    print_table(f"The slowest answer to {CANCELS} cancels, spread over the query", header, rows)


def cached_columns(trial: Trial) -> list[tuple[str, int, int]]:
    """The name, rows and bytes of each column that the query leaves in an empty cache."""
    with trial.connect_split("warm") as connection:
        connection.execute("SELECT split_exec.evict()")
        trial.run(connection, "warm")
        columns = connection.execute(
            'SELECT column_name::text, "rows"::int8, bytes::int8 FROM split_exec.cached_columns'
            ' WHERE "rows" > 0 ORDER BY 1'
        ).fetchall()
    if not columns:
        trial.complain("nothing was cached")
    return columns


def cache_bytes(trials: Sequence[Trial]) -> None:
    for trial in trials:
        widths = {name: size / rows for name, rows, size in cached_columns(trial)}
        table = [*widths.items(), ("all", sum(widths.values()))]
        print_table(f"Cached columns of {trial.name}", ["column", "bytes a row"], table)


def from_disk(trials: Sequence[Trial]) -> None:
    """Restarts the server with small shared buffers, and with its own settings at the end."""

    def cold_run(trial: Trial, connection: db.Connection, mode: str) -> float:
        table_file = Path(
            os.environ["PGDATA"], db.scalar(connection, "SELECT pg_relation_filepath('lineitem')")
        )
        for segment in [table_file, *table_file.parent.glob(f"{table_file.name}.*")]:
            with segment.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return trial.run(connection, mode)

    buffers_of_part = """SELECT count(*) FROM pg_buffercache
        WHERE relfilenode = pg_relation_filenode('part') AND relforknumber = 0"""
    with trials[0].connect({}) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS pg_buffercache")
        pages = db.scalar(connection, "SELECT relpages FROM pg_class WHERE relname = 'lineitem'")
    restart("-o", f"-c shared_buffers={pages // TABLE_TO_BUFFERS}")
    rows = []
    for trial in trials:
        with trial.connect(STOCK_PLANS[0]) as stock, trial.connect_split("heap") as split:
            stock_time = min(cold_run(trial, stock, "stock") for _ in range(trial.repeats))
            stock.execute("SELECT pg_prewarm('part')")
            before = db.scalar(stock, buffers_of_part)
            split_time = min(cold_run(trial, split, "heap") for _ in range(trial.repeats))
            kept = db.scalar(stock, buffers_of_part) / before
            trial.plans["heap"] = plans.explain(split, trial.sql)
        rows.append([trial.name, stock_time, split_time, stock_time / split_time, kept])
    restart()
    header = ["query", "stock ms", "heap ms", "stock/heap", "another table's buffers kept"]
    print_table(f"A table {TABLE_TO_BUFFERS} times shared_buffers, read from disk", header, rows)


def pgbench_overhead(repeats: int) -> list[str]:
    def throughput(enabled: str) -> float:
        command = ["pgbench", "-nS", "-T", str(PGBENCH_SECONDS), database]
        environment = {**os.environ, "PGOPTIONS": f"-c split_exec.enabled={enabled}"}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        return float(re.findall(rb"tps = ([\d.]+)", output)[0])

    with db.scratch_database("pgbench") as database:
        load.prepare(database, scale=1)
        runs = [(throughput("off"), throughput("on")) for _ in range(repeats)]
    off, on = map(max, zip(*runs, strict=True))
    header = ["", "off, tps", "on, tps", "on/off"]
    print_table("split_exec.enabled", header, [["pgbench -S", off, on, f"{on / off:.3f}"]])
    return []


def under_load(repeats: int) -> list[str]:
    modes = {"stock": STOCK_PLANS[0], "split": {**STOCK_PLANS[0], "split_exec.enabled": "on"}}
    rows = []
    with db.scratch_database("load") as database:
        for mode, settings in modes.items():
            load.prepare(database, LOAD_SCALE)
            result = load.run(database, settings, LOAD_SECONDS, lambda: time.sleep(0.1))
            rows.append([mode, *astuple(result)])
        with db.connect(database, modes["split"]) as connection:
            was_split = plans.split_nodes(plans.explain(connection, load.REPORT))
    title = f"{load.READERS} connections of reports beside {load.WRITERS} pgbench writers"
    print_table(title, ["", "reports/s", "writes/s", "writers' 99th percentile, ms"], rows)
    return [] if was_split else ["the reports under load were not split"]


def fixed_cost(repeats: int) -> list[str]:
    """A table of one page, so that all the time goes to planning, starting and finishing."""
    query = "SELECT sum(n) FROM t"

    def latency(connection: db.Connection) -> float:
        started = time.perf_counter()
        for _ in range(FIXED_COST_RUNS):
            connection.pgconn.exec_(query.encode())
        return (time.perf_counter() - started) * 1000 / FIXED_COST_RUNS

    with db.scratch_database("fixed_cost") as database:
        db.psql(database, "CREATE TABLE t AS SELECT generate_series(1, 100) n; VACUUM ANALYZE t;")
        with db.connect(database, db.STOCK) as stock, db.connect(database, db.FORCED) as split:
            runs = [(latency(stock), latency(split)) for _ in range(repeats)]
            was_split = plans.split_nodes(plans.explain(split, query))
            is_right = db.ask(stock, query) == db.ask(split, query)
    before, after = map(min, zip(*runs, strict=True))
    rows = [[query, *(f"{ms:.3f}" for ms in (before, after, after - before))]]
    print_table("Fixed cost of a warm split query", ["", "stock ms", "split ms", "above"], rows)
    return [] if was_split and is_right else ["the fixed cost query was not split, or was wrong"]
