"""The CPU time of a query whose table is resident: what the backend and the GPU service spend.

The GPU takes every row. An emulator is told to run no kernel, so the answers are not checked. A
server without a service is restarted with the emulator, and afterwards without.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from bench.measure import Trial
from bench.report import print_table
from harness import db, plans
from harness.cluster import as_owner, restart, wait_until

TOP = Path(__file__).parents[2]
RUNS = 300
# Two segments, the fewest that have a manifest.
SMALL_PAGES = 512
TARGET_MS = 0.5
# With one thread, no idle thread spins on the backend's clock.
SETTINGS: db.Settings = {"split_exec.force": "on", "split_exec.threads": 1}
DEVICE = "SELECT name, pid FROM split_exec.devices WHERE state = 'ready'"


def cpu_ms(pid: int) -> float:
    """Linux names a process's CPU clock by its id, as clock_getcpuclockid does."""
    return time.clock_gettime(~pid << 3 | 2) * 1000


def find_device(trial: Trial) -> list[tuple[str, int]]:
    with trial.connect({}) as connection:
        return connection.execute(DEVICE).fetchall()


@contextmanager
def a_device(trial: Trial) -> Iterator[tuple[str, int]]:
    if found := find_device(trial):
        yield found[0]
        return
    subprocess.run(["make", "-s", "-C", TOP, "emulator"], check=True)
    emulator = shutil.copy(TOP / "build/split_exec_emulator", os.environ["CLUSTER_SCRATCH"])
    restart("-o", f"-c split_exec.device_service={emulator}")
    try:
        wait_until(lambda: find_device(trial), "the emulator is ready")
        yield find_device(trial)[0]
    finally:
        restart()


@contextmanager
def without_emulated_kernels() -> Iterator[None]:
    fault = Path(os.environ["PGDATA"], "split_exec_emulator.fault")
    as_owner("tee", fault, input="no-kernels")
    try:
        yield
    finally:
        fault.unlink()


def spent(trial: Trial, query: str, service: int) -> tuple[float, float]:
    """The medians of both processes. Another session writes WAL, so each run must prove its cache."""
    with trial.connect_split("device") as connection, trial.connect({}) as writer:
        db.configure(connection, {**SETTINGS, "split_exec.device_kernel": "generated"})
        pipelines = [plans.pipelines(plans.explain(connection, query))[0] for _ in range(3)]
        if not pipelines[-1].get("Manifest Pages") or pipelines[-1].get("Batches Sent", 0) > 2:
            trial.complain("the table was not sent as a manifest")
        if not pipelines[-1]["Rows on Device"]:
            trial.complain("the device took no rows")
        clocks = []
        for _ in range(RUNS + 1):
            writer.execute("SELECT pg_logical_emit_message(true, '', '')")
            clocks.append((cpu_ms(connection.info.backend_pid), cpu_ms(service)))
            connection.pgconn.exec_(query.encode())
    backend, device = (
        median(after - before for before, after in zip(column, column[1:], strict=False))
        for column in zip(*clocks, strict=True)
    )
    return backend, device


def query_cost(trials: Sequence[Trial]) -> None:
    [trial] = [each for each in trials if each.name == "totals"]
    db.psql(
        trial.dataset.database,
        f"""CREATE SCHEMA small;
        CREATE TABLE small.lineitem AS SELECT * FROM lineitem WHERE ctid < '({SMALL_PAGES},0)';
        VACUUM ANALYZE small.lineitem;""",
    )
    try:
        with a_device(trial) as (name, service), without_emulated_kernels():
            whole = spent(trial, trial.sql, service)
            small = spent(trial, trial.sql.replace("lineitem", "small.lineitem"), service)
    finally:
        db.psql(trial.dataset.database, "DROP TABLE small.lineitem; DROP SCHEMA small;")
    with trial.connect({}) as connection:
        pages = db.scalar(connection, "SELECT relpages FROM pg_class WHERE relname = 'lineitem'")
    growth = [
        (a - b) / max(pages - SMALL_PAGES, 1) * 1e6 for a, b in zip(whole, small, strict=True)
    ]
    rows = [
        [label, *(f"{ms:.3f}" for ms in (*figures, sum(figures)))]
        for label, figures in (
            (f"{pages:,} pages", whole),
            (f"{SMALL_PAGES} pages", small),
            ("for each million pages more", growth),
        )
    ]
    launches = "no kernels" if name == "emulated" else "the driver's calls included"
    title = (
        f"CPU time of resident totals, from parsing on ({name}, {launches}; target {TARGET_MS} ms)"
    )
    print_table(title, ["", "backend ms", "service ms", "both"], rows)
