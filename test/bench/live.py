"""A report over a table that is being written, against the same report over the vacuumed table."""

import random
import statistics
import time
from collections.abc import Sequence

from bench.report import print_table
from harness import db, plans
from harness.cluster import another_cluster, wait_for_replay

ROWS = 4_000_000
FIRST_UPDATE = 0.05
ROWS_BETWEEN_RUNS = 100
RUNS = 150
RUNS_BETWEEN_CHECKS = 25
BUFFERS = ("128MB", "1GB")
CREATE = f"""
CREATE TABLE orders (id int, status int, amount numeric(9,2), placed date);
INSERT INTO orders SELECT i, i % 5, i % 9973 * 0.01, date '2024-01-01' + i / 10000
    FROM generate_series(1, {ROWS}) i;
ALTER TABLE orders ADD PRIMARY KEY (id)"""
REPORT = "SELECT status, count(*), sum(amount) FROM orders GROUP BY status ORDER BY status"
SPLIT: db.Settings = {"split_exec.enabled": "on", "jit": "off"}


def milliseconds(connection: db.Connection) -> float:
    started = time.perf_counter()
    connection.execute(REPORT, prepare=False)
    return (time.perf_counter() - started) * 1000


def is_right(connection: db.Connection) -> bool:
    answer = db.ask(connection, REPORT)
    was_split = bool(plans.split_nodes(plans.explain(connection, REPORT, "COSTS")))
    db.configure(connection, {"split_exec.enabled": "off"})
    expected = db.ask(connection, REPORT)
    db.configure(connection, SPLIT)
    return was_split and answer == expected


def summarize(vacuumed: float, times: Sequence[float]) -> list[float]:
    first, later = times[0], times[1:]
    median, mean = statistics.median(later), statistics.mean(later)
    return [vacuumed, first, median, mean, max(later), median / vacuumed, mean / vacuumed]


def measure(buffers: str, repeats: int, problems: list[str]) -> list[list[object]]:
    settings = {"shared_buffers": buffers, "fsync": "on", "max_wal_size": "4GB"}
    chance = random.Random(1)
    with (
        another_cluster(settings) as primary,
        another_cluster(settings, standby_of=primary) as standby,
        primary.connect(SPLIT) as writer,
        standby.connect(SPLIT) as replica,
    ):

        def update(count: int) -> None:
            rows = chance.sample(range(1, ROWS + 1), count)
            writer.execute("UPDATE orders SET amount = amount + 1 WHERE id = ANY (%s)", (rows,))
            wait_for_replay(writer, replica)

        writer.execute(CREATE)
        writer.execute("VACUUM ANALYZE orders")
        wait_for_replay(writer, replica)
        readers = {"primary": writer, "standby": replica}
        vacuumed = {
            name: statistics.median(milliseconds(reader) for _ in range(4 * repeats))
            for name, reader in readers.items()
        }
        times: dict[str, list[float]] = {name: [] for name in readers}
        update(int(ROWS * FIRST_UPDATE))
        for run in range(1, RUNS + 1):
            for name, reader in readers.items():
                times[name].append(milliseconds(reader))
                if run % RUNS_BETWEEN_CHECKS == 0 and not is_right(reader):
                    problems.append(f"live: a wrong or unsplit answer on the {name}")
            update(ROWS_BETWEEN_RUNS)
    return [[f"{name}, {buffers}", *summarize(vacuumed[name], times[name])] for name in readers]


def live_table(repeats: int) -> list[str]:
    problems: list[str] = []
    rows = [row for buffers in BUFFERS for row in measure(buffers, repeats, problems)]
    title = (
        f"live: {ROWS:,} rows, {FIRST_UPDATE:.0%} of them updated, then {ROWS_BETWEEN_RUNS} more "
        f"before each of {RUNS} runs; ms"
    )
    header = ["server, shared_buffers", "vacuumed", "first", "median", "mean", "slowest"]
    print_table(title, [*header, "median / vacuumed", "mean / vacuumed"], rows)
    return problems
