"""A spilling query's temporary file obeys PostgreSQL's settings, is counted, and never stays."""

import os
import signal
from pathlib import Path

import pytest

from harness import db, interrupt, plans
from harness.against_stock import HOST_ONLY, SMALL
from harness.cluster import Process, as_owner, wait_until

LIMIT_EXCEEDED = "53400"
CANCELED = "57014"
TERMINATED = "57P01"
DIVISION_BY_ZERO = "22012"
KILOBYTE = 2**10
SPILLING = {**HOST_ONLY, **SMALL}
TABLES = """
CREATE TABLE t AS SELECT i AS id, hashint4(i) AS k, md5(i::text) AS s FROM generate_series(1, 40000) i;
CREATE TABLE copies AS SELECT i AS serial, i % 2 AS parity FROM generate_series(1, 2000) i;
VACUUM ANALYZE;
"""
QUERIES = {
    "join": "SELECT sum(a.id), sum(b.k) FROM t a JOIN t b USING (s)",
    "groups": "SELECT s, count(*) FROM t GROUP BY s",
    "sort": "SELECT k, id FROM t ORDER BY k, id",
}
# These take 40 million rows, so they are still spilling whenever they are interrupted.
PAIRS = "FROM t JOIN copies ON parity = t.id % 2"
ENDLESS = {
    "join": f"SELECT sum(b.id) {PAIRS} LEFT JOIN t b ON b.k = t.k # serial",
    "groups": f"SELECT k::bigint * serial, count(*) {PAIRS} GROUP BY 1",
    "sort": f"SELECT k, serial {PAIRS} ORDER BY serial, k",
}


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("temp_file") as database:
        db.psql(database, TABLES)
        yield database


@pytest.fixture
def admin(tables):
    with db.connect(tables, db.STOCK) as connection:
        yield connection


@pytest.fixture
def spiller(tables):
    with db.connect(tables, SPILLING) as connection:
        yield connection


def temporary_files(admin, tablespace="pg_default"):
    query = """SELECT ARRAY(SELECT size FROM pg_tablespace t, pg_ls_tmpdir(t.oid)
        WHERE spcname = %s)"""
    return db.scalar(admin, query, tablespace)


def assert_nothing_remains(admin, connection):
    """A file that is unlinked but still open would keep its space too."""
    assert not temporary_files(admin)
    descriptors = Process(connection.info.backend_pid).descriptors()
    assert not [name for name in descriptors if "pgsql_tmp" in name]


def start_spilling(admin, connection, name):
    assert plans.split_nodes(plans.explain(connection, ENDLESS[name], "COSTS OFF"))
    # In case the test fails before it interrupts.
    db.configure(connection, {"temp_file_limit": "1GB"})
    interrupt.send(connection, ENDLESS[name])
    wait_until(lambda: sum(temporary_files(admin)) > 2000 * KILOBYTE, "the query spills")


@pytest.mark.parametrize("name", QUERIES)
def test_temp_file_limit(admin, spiller, name):
    needed = plans.spilled_kilobytes(plans.explain(spiller, QUERIES[name]))
    assert needed > 0
    for limit in (0, needed // 3):
        db.configure(spiller, {"temp_file_limit": limit})
        assert db.ask(spiller, QUERIES[name]).sqlstate == LIMIT_EXCEEDED
        assert_nothing_remains(admin, spiller)
    # Several runs would pass this limit together, if a closed file still counted.
    db.configure(spiller, {"temp_file_limit": 2 * needed})
    for _ in range(3):
        assert plans.spilled_kilobytes(plans.explain(spiller, QUERIES[name])) > 0
    assert_nothing_remains(admin, spiller)


def test_temp_tablespaces(admin, spiller):
    folder = Path(os.environ["CLUSTER_SCRATCH"], "spill_space")
    as_owner("mkdir", "-p", folder)
    admin.execute(f"CREATE TABLESPACE spill_space LOCATION '{folder}'")
    try:
        db.configure(spiller, {"temp_tablespaces": "spill_space"})
        assert plans.spilled_kilobytes(plans.explain(spiller, QUERIES["groups"])) > 0
        with spiller.transaction():
            spiller.execute(f"DECLARE c NO SCROLL CURSOR FOR {QUERIES['groups']}; FETCH c")
            assert temporary_files(admin, "spill_space") and not temporary_files(admin)
        assert not temporary_files(admin, "spill_space")
    finally:
        admin.execute("DROP TABLESPACE spill_space")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT s, sum(1 / (id - 39000)) FROM t GROUP BY s",
        "SELECT s, 1 / (max(id) - 39000) FROM t GROUP BY s",
    ],
    ids=["in the arms", "in the projection"],
)
def test_no_file_remains_after_an_error(admin, spiller, query):
    assert plans.spilled_kilobytes(plans.explain(spiller, query.replace("39000", "0"))) > 0
    assert db.ask(spiller, query).sqlstate == DIVISION_BY_ZERO
    assert_nothing_remains(admin, spiller)
    with spiller.transaction():
        spiller.execute(f"DO $$BEGIN EXECUTE '{query}'; EXCEPTION WHEN division_by_zero THEN END$$")
        assert_nothing_remains(admin, spiller)


@pytest.mark.parametrize("name", ENDLESS)
def test_a_cancel_is_answered_while_spilling(admin, spiller, name):
    start_spilling(admin, spiller, name)
    os.kill(spiller.info.backend_pid, signal.SIGINT)
    assert interrupt.receive(spiller).sqlstate == CANCELED
    assert_nothing_remains(admin, spiller)
    assert plans.spilled_kilobytes(plans.explain(spiller, QUERIES[name])) > 0


@pytest.mark.parametrize("name", ENDLESS)
def test_no_file_remains_after_a_terminated_backend(admin, spiller, name):
    backend = Process(spiller.info.backend_pid)
    start_spilling(admin, spiller, name)
    admin.execute("SELECT pg_terminate_backend(%s)", (backend.pid,))
    assert interrupt.receive(spiller).sqlstate == TERMINATED
    wait_until(lambda: not backend.exists(), "the backend has gone")
    assert not temporary_files(admin)


@pytest.mark.parametrize("name", QUERIES)
def test_pg_stat_database_counts_the_file(spiller, name):
    def counted():
        spiller.execute("SELECT pg_stat_force_next_flush()")
        query = "SELECT temp_files, temp_bytes FROM pg_stat_database WHERE datname = 'temp_file'"
        return spiller.execute(query).fetchone()

    files_before, bytes_before = counted()
    plan = plans.explain(spiller, QUERIES[name])
    files, size = counted()
    assert files == files_before + 1
    # Each pipeline's figure is rounded.
    assert (size - bytes_before) / KILOBYTE == pytest.approx(
        plans.spilled_kilobytes(plan), abs=len(plans.pipelines(plan))
    )
