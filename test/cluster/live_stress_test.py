"""Compares split and stock answers in one snapshot, on a primary and a standby that is promoted.

Beside them run writers, long transactions, VACUUM, checkpoints that recycle the WAL, and a WAL
follower that is held up or killed. Each actor's choices follow the seed (SEED=N picks another);
their interleaving does not.
"""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg

from harness import db
from harness.cluster import FOLLOWER, another_cluster, wait_for_replay

SEED = int(os.environ.get("SEED", 1))
BATCH = 50
PROMOTED_AT = 0.8
# With more than one thread, parallel workers fill the cache.
WORKERS_CHANCE = 0.1
# Rows, at one for each page. Only for the large table does a scan flush the WAL.
TABLES = {"small": 330, "large": 4200}
QUERIES = (
    "SELECT count(*), sum(v), sum(id) FROM {}",
    "SELECT count(*), sum(v), max(s) FROM {} WHERE s <> 'k1'",
    "SELECT count(*), sum(v * id), min(reverse(s)) FROM {}",
)
SETTINGS = {
    **db.FORCED,
    **db.WORKERS,
    "split_exec.device_share": 0,
    "split_exec.threads": 1,
    "deadlock_timeout": 20,
    "hot_standby_feedback": "on",
    "max_standby_streaming_delay": 100,
    "wal_keep_size": "256MB",
}
CONFLICTS = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)


def create(connection):
    for table, rows in TABLES.items():
        connection.execute(
            f"""CREATE TABLE {table} (id int, v int, s text, padding text DEFAULT repeat('x', 500))
                WITH (fillfactor = 10);
            INSERT INTO {table} SELECT i, i, 'k' || i % 5 FROM generate_series(1, {rows}) i;
            CREATE INDEX ON {table} (id)"""
        )
        for number, query in enumerate(QUERIES):
            # A stable function runs in its caller's snapshot, and keeps its plan.
            for name, enabled in (("split", "on"), ("stock", "off")):
                connection.execute(
                    f"""CREATE FUNCTION {name}_{table}_{number}() RETURNS text STABLE
                    SET split_exec.enabled = {enabled} LANGUAGE plpgsql
                    AS $$ DECLARE r record; BEGIN
                        {query.format(table).replace("FROM", "INTO r FROM")};
                        RETURN r;
                    END $$"""
                )


def write(connection, chance):
    table = chance.choice(list(TABLES))
    connection.execute(f"SET synchronous_commit = {chance.choice(('on', 'off'))}; BEGIN")
    for _ in range(chance.choice((1, 1, 3))):
        row = chance.randrange(TABLES[table])
        some = f"id BETWEEN {row} AND {row + chance.choice((0, 0, 0, 0, 0, 2, 20))}"
        update = f"UPDATE {table} SET v = {chance.randrange(9999)}, s = 'k{row % 7}' WHERE {some}"
        replace = f"""WITH gone AS (DELETE FROM {table} WHERE {some} RETURNING id, v, s)
            INSERT INTO {table} SELECT id, v + 1, s FROM gone"""
        choices = {
            update: 10,
            replace: 0.2,
            f"SAVEPOINT s; {update}; ROLLBACK TO s": 1,
            f"SELECT FROM {table} WHERE {some} FOR KEY SHARE; SAVEPOINT s; {update}": 2,
        }
        connection.execute(chance.choices(list(choices), list(choices.values()))[0])
    time.sleep(chance.choices((0, 0.003, 1), (60, 40, 0.5))[0])
    connection.execute(chance.choice(("COMMIT", "COMMIT", "COMMIT", "ROLLBACK")))
    time.sleep(chance.random() * 0.02)


def maintain(connection, chance):
    table = chance.choice(list(TABLES))
    choices = (
        f"VACUUM (INDEX_CLEANUP on, FREEZE {chance.random() < 0.3}) {table}",
        f"VACUUM (TRUNCATE off) {table}",
        "SELECT pg_switch_wal()",
        "CHECKPOINT",
        "SELECT split_exec.evict()",
        f"SELECT split_exec.prewarm('{table}', '{{v}}')",
    )
    connection.execute(chance.choice(choices))
    time.sleep(chance.random())


def hinder_follower(connection, chance):
    if (pid := db.scalar(connection, FOLLOWER)) and chance.random() < 0.2:
        connection.execute("SELECT pg_terminate_backend(%s, 10000)", (pid,))
    elif pid:
        os.kill(pid, signal.SIGSTOP)
        time.sleep(chance.random())
        os.kill(pid, signal.SIGCONT)
    time.sleep(2 * chance.random())


def compare(connection, chance):
    """Under READ COMMITTED each comparison has a new snapshot."""
    table, count = ("large", BATCH // 10) if chance.random() < 0.2 else ("small", BATCH)
    name = f"{table}_{chance.randrange(len(QUERIES))}"
    is_old = chance.random() < 0.1
    connection.execute(f"BEGIN ISOLATION LEVEL {'REPEATABLE READ' if is_old else 'READ COMMITTED'}")
    connection.execute("SELECT pg_sleep(%s)", (chance.random() * 0.2 * is_old,))
    if chance.random() < 0.1 and not db.scalar(connection, "SELECT pg_is_in_recovery()"):
        connection.execute(f"INSERT INTO {table} SELECT -1, 1, 'own'")
    if table == "small" and chance.random() < WORKERS_CHANCE:
        connection.execute("SET LOCAL split_exec.threads = 3; SELECT split_exec.evict('small')")
    connection.execute(
        f"""DO $$ DECLARE ours text; theirs text; BEGIN FOR i IN 1..{count} LOOP
            SELECT split_{name}(), stock_{name}() INTO ours, theirs;
            ASSERT ours = theirs, format('{name}: %s, expected %s', ours, theirs);
        END LOOP; END $$"""
    )
    connection.execute("ROLLBACK")
    return count


def test_live_answers_equal_stock_ones_in_one_snapshot(soak):
    goal = int(os.environ.get("ANSWERS", 1_000_000 if soak else 10_000))
    answers = Counter()

    def act(number, action, cluster, stop):
        chance = random.Random(SEED * 100 + number)
        while not stop.is_set():
            # A standby ends the connection of a transaction that holds up its replay.
            with suppress(*CONFLICTS), cluster.connect() as connection:
                while not stop.is_set():
                    answers[number, cluster] += action(connection, chance) or 0

    def run_until(total, roles):
        stop = threading.Event()
        with ThreadPoolExecutor(len(roles)) as pool:
            actors = [pool.submit(act, number, *role, stop) for number, role in enumerate(roles)]
            while sum(list(answers.values())) < total and not any(each.done() for each in actors):
                time.sleep(0.05)
            stop.set()
            for actor in actors:
                actor.result()

    with another_cluster(SETTINGS) as primary:
        with primary.connect() as connection:
            create(connection)
        with another_cluster(SETTINGS, standby_of=primary) as standby:
            writing = (write, write, write, maintain)
            reading = (compare, compare, hinder_follower)
            both = [(action, server) for server in (primary, standby) for action in reading]
            run_until(goal * PROMOTED_AT, [*((action, primary) for action in writing), *both])
            with primary.connect() as connection, standby.connect() as replica:
                wait_for_replay(connection, replica)
                replica.execute("SELECT pg_promote()")
            run_until(goal, [(action, standby) for action in (*writing, *reading)])
            for server in (primary, standby):
                with server.connect() as connection:
                    queries, cached, heap = connection.execute(
                        "SELECT queries - reruns, cached_pages, heap_pages FROM split_exec.stats"
                    ).fetchone()
                compared = sum(count for (_, at), count in answers.items() if at == server)
                print(f"{compared} answers, {cached} pages from the cache and {heap} from the heap")
                assert queries >= compared > 0
                assert cached > heap > 0
