"""A recovery conflict that lands in a backend expression ends the statement, not the connection.

PostgreSQL ends the connection if the conflict finds a subtransaction open.
"""

import os
from contextlib import closing

import psycopg
import pytest

from harness import db, interrupt, plans
from harness.cluster import Cluster, Process, another_cluster, wait_until

CONFLICT = "40001"
TRIES = 5
SETUP = """
CREATE TABLE logs AS SELECT i AS id, md5(i::text) AS line FROM generate_series(1, 30000) i;
CREATE TABLE churn AS SELECT 1 AS n;
CREATE FUNCTION spin(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN LOOP END LOOP; END';
CREATE FUNCTION spin() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN LOOP END LOOP; END';
VACUUM ANALYZE;
"""
QUERIES = {
    "built-in": "SELECT count(*) FROM logs WHERE md5(repeat(line, 40000)) = ''",
    "function": "SELECT sum(spin(id)) FROM logs",
    "constant": "SELECT sum(id + spin()) FROM logs",
}
CAUSES = {
    "lock": "BEGIN; LOCK logs; COMMIT;",
    "snapshot": "UPDATE churn SET n = n + 1; VACUUM (TRUNCATE off) churn;",
}


@pytest.fixture(scope="module")
def primary():
    with db.scratch_database("conflicts") as database:
        db.psql(database, SETUP)
        yield database


@pytest.fixture(scope="module")
def standby(primary):
    settings = {"max_standby_streaming_delay": "10ms"}
    with another_cluster(settings, Cluster(int(os.environ["PGPORT"]))) as started:
        yield started


def wait_for_replay(primary, standby):
    with db.connect(primary) as writer, standby.connect() as reader:
        end = db.scalar(writer, "SELECT pg_current_wal_flush_lsn()::text")
        replayed = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_until(lambda: db.scalar(reader, replayed, end), "the standby has caught up")


def survives(primary, standby, query, cause, settings):
    wait_for_replay(primary, standby)
    with closing(db.connect(primary, settings, standby.port)) as reader:
        nodes = plans.split_nodes(plans.explain(reader, query, "COSTS OFF"))
        assert bool(nodes) == (settings is db.FORCED)
        backend = Process(reader.info.backend_pid)
        idle = backend.cpu_seconds()
        interrupt.send(reader, query)
        wait_until(lambda: backend.cpu_seconds() > idle + 0.05, "the query is at work")
        # A commit that wrote something flushes the log, which sends it.
        db.psql(primary, f"{cause} UPDATE churn SET n = 0;")
        assert interrupt.receive(reader).sqlstate == CONFLICT
        try:
            return db.scalar(reader, "SELECT true")
        except psycopg.OperationalError:
            return False


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("cause", CAUSES)
def test_the_connection_outlives_a_conflict(primary, standby, query, cause):
    for settings in (db.STOCK, db.FORCED):
        # The standby repeats its signal, and one that lands amid the abort is fatal in stock too.
        assert any(
            survives(primary, standby, QUERIES[query], CAUSES[cause], settings)
            for _ in range(TRIES)
        )
