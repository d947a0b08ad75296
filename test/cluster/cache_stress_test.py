"""Writers, VACUUM and DDL race with readers that compare cached and stock answers.

Each actor's choices follow the seed (SEED=N picks another); their interleaving does not.
"""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.cluster import PATIENCE_SECONDS, another_cluster
from harness.reader import Reader

SEED = int(os.environ.get("SEED", 1))
ROWS = 30_000
READERS = 2
# A quarter-full page spreads the table over several segments.
CREATE = "CREATE TABLE t (id int, v int, n numeric(9,2), s text, extra int) WITH (fillfactor = 25)"
QUERIES = (
    "SELECT count(*) FROM t",
    "SELECT count(*), sum(v), sum(n) FROM t",
    "SELECT s, count(*), sum(id) FROM t GROUP BY s",
    "SELECT v % 5, sum(extra), max(s) FROM t GROUP BY 1",
    "SELECT reverse(s), sum(n) FROM t WHERE v > 100 GROUP BY 1",
    "SELECT id, v, s FROM t ORDER BY v DESC, id, s LIMIT 5",
)


def insert(first, count):
    return f"""INSERT INTO t (id, v, n, s) SELECT i, i % 997, i * 0.01, nullif('k' || i % 9, 'k0')
        FROM generate_series({first}, {first + count}) i"""


def write(reader, chance):
    first = chance.randrange(ROWS)
    some = f"id BETWEEN {first} AND {first + chance.choice((0, 3, 200))}"
    statement = chance.choice(
        (
            f"UPDATE t SET v = v + 1, s = 'k{chance.randrange(20)}' WHERE {some}",
            f"UPDATE t SET n = n + 1, extra = {chance.randrange(9)} WHERE id % 4000 = {first % 4000}",
            f"DELETE FROM t WHERE {some}",
            f"SELECT FROM t WHERE {some} FOR UPDATE",
            insert(first, chance.choice((0, 150))),
        )
    )
    reader.run("BEGIN", statement)
    time.sleep(chance.random() * 0.02)
    reader.run(chance.choice(("COMMIT", "COMMIT", "ROLLBACK")))


def vacuum(reader, chance):
    reader.run(f"VACUUM {chance.choice(('', '', '', 'FREEZE'))} t")
    time.sleep(chance.random() * 0.05)


def disturb(reader, chance):
    add_again = f"ALTER TABLE t DROP extra, ADD extra int DEFAULT {chance.randrange(9)}"
    reader.run(
        chance.choice(
            (
                f"TRUNCATE t; {insert(1, ROWS)}",
                f"DROP TABLE t; {CREATE}; {insert(1, ROWS)}",
                "VACUUM FULL t",
                add_again,
                f"BEGIN; {add_again}; SELECT split_exec.prewarm('t'); ROLLBACK",
                f"DELETE FROM t WHERE id > {ROWS * 3 // 4}",
                "SELECT pg_truncate_visibility_map('t')",
                "SELECT split_exec.evict()",
                "SELECT split_exec.prewarm('t')",
            )
        )
    )
    time.sleep(chance.random() * 0.6)


def read(reader, chance):
    """Returns the runs that had pages from both the cache and the heap."""
    reader.run(
        f"SET split_exec.device_share = {chance.choice((0, 0, 0, 0.3, -1))}",
        f"SET split_exec.threads = {chance.choice((1, 3))}",
        "BEGIN ISOLATION LEVEL REPEATABLE READ",
        "LOCK t IN ACCESS SHARE MODE",
    )
    mixed = sum(min(reader.check(query)) > 0 for query in chance.choices(QUERIES, k=3))
    reader.run("COMMIT")
    return mixed


@pytest.mark.parametrize("cache_size", ["64MB", "320kB"])
def test_cached_answers_equal_stock_ones_in_one_snapshot(cache_size, soak):
    settings = {"split_exec.cache_size": cache_size, "deadlock_timeout": 50}
    least_seconds, least_mixed_runs = (300, 1000) if soak else (5, 20)
    stop = threading.Event()
    mixed_runs = []

    def act(number, action):
        chance = random.Random(SEED * 100 + number)
        with cluster.connect() as connection:
            reader = Reader(connection)
            while not stop.is_set():
                try:
                    mixed_runs.append(action(reader, chance) or 0)
                except psycopg.errors.DeadlockDetected:
                    reader.run("ROLLBACK")

    with another_cluster(settings) as cluster, ThreadPoolExecutor(16) as pool:
        with cluster.connect() as connection:
            Reader(connection).run("CREATE EXTENSION pg_visibility", CREATE, insert(1, ROWS))
        actions = [write, write, vacuum, disturb, *[read] * READERS]
        actors = [pool.submit(act, *numbered) for numbered in enumerate(actions)]
        started = time.monotonic()
        while not any(actor.done() for actor in actors):
            overtime = time.monotonic() - started - least_seconds
            if overtime > (0 if sum(mixed_runs) >= least_mixed_runs else PATIENCE_SECONDS):
                break
            time.sleep(0.1)
        stop.set()
        for actor in actors:
            actor.result()
    assert sum(mixed_runs) >= least_mixed_runs
