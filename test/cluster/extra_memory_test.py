"""Queries borrow from the cluster's pool before they spill, and give back all that they borrow."""

import os
import signal
from contextlib import closing, contextmanager

import pytest

from harness import db, interrupt, plans
from harness.against_stock import HOST_ONLY, SMALL, checked_node
from harness.cluster import Process, wait_until
from harness.server_settings import NO_EXTRA_MEMORY, server_settings

CANCELED = "57014"
DIVISION_BY_ZERO = "22012"
POOL_KILOBYTES = 6500
POOL = {"split_exec.extra_memory": POOL_KILOBYTES}
# On one thread, a query takes the same memory every time.
BORROWING = {**HOST_ONLY, **SMALL, "split_exec.threads": 1}
TABLES = """
CREATE TABLE t AS SELECT i AS id, hashint4(i) AS k, md5(i::text) AS s FROM generate_series(1, 50000) i;
CREATE FUNCTION waits(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF id = 45000 THEN PERFORM pg_advisory_xact_lock(1); END IF;
    RETURN 1 / (id - 45000);
END $$;
VACUUM ANALYZE t;
"""
# The pool is enough for one of these, but not for two.
GROUPS = "SELECT k, count(*), min(id), max(id), sum(id) FROM t GROUP BY k"
# It has borrowed for its hash table by the time it waits for the lock, and fails once it gets it.
WAITS = "SELECT sum(waits(a.id)), sum(b.k) FROM t a LEFT JOIN t b USING (s)"


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("extra_memory") as database:
        db.psql(database, TABLES)
        yield database


@pytest.fixture
def pooled(tables):
    with server_settings(POOL):
        yield tables


def spills(database):
    with db.connect(database, BORROWING) as connection:
        plan = plans.explain(connection, GROUPS)
    assert plans.split_nodes(plan) and not plans.reruns(plan)
    return plans.spilled_kilobytes(plan) > 0


def test_a_query_borrows_rather_than_spills(pooled):
    node = checked_node(pooled, GROUPS, BORROWING)
    assert plans.spilled_kilobytes(node) == 0
    assert POOL_KILOBYTES / 2 < node["Peak Memory"] <= POOL_KILOBYTES


def test_without_a_pool_it_spills(tables):
    with server_settings(NO_EXTRA_MEMORY):
        node = checked_node(tables, GROUPS, BORROWING)
    assert plans.spilled_kilobytes(node) > 0
    assert node["Peak Memory"] < POOL_KILOBYTES / 8


@pytest.mark.parametrize("ending", ["CLOSE c", "COMMIT", "ROLLBACK", "SELECT 1 / 0; ROLLBACK"])
def test_an_open_cursor_keeps_its_loan(pooled, ending):
    with db.connect(pooled, BORROWING) as holder:
        holder.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {GROUPS}; FETCH c")
        assert spills(pooled)
        for statement in ending.split(";"):
            db.ask(holder, statement)
        assert not spills(pooled)


def terminate(admin, connection):
    backend = Process(connection.info.backend_pid)
    admin.execute("SELECT pg_terminate_backend(%s)", (backend.pid,))
    wait_until(lambda: not backend.exists(), "the backend has gone")
    connection.close()


@contextmanager
def stalled_query(database, settings):
    """A connection that waits in mid-scan, and the one whose lock it waits for."""
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with db.connect(database) as admin, closing(db.connect(database, settings)) as stalled:
        admin.execute("SELECT pg_advisory_lock(1)")
        interrupt.send(stalled, WAITS)
        wait_until(lambda: db.scalar(admin, waiting), "the query waits")
        yield stalled, admin


def test_the_pool_is_whole_after_an_error(pooled):
    with stalled_query(pooled, BORROWING) as (borrower, admin):
        assert spills(pooled)
        admin.execute("SELECT pg_advisory_unlock(1)")
        assert interrupt.receive(borrower).sqlstate == DIVISION_BY_ZERO
        assert not spills(pooled)


def test_the_pool_is_whole_after_a_cancel(pooled):
    with stalled_query(pooled, BORROWING) as (borrower, _):
        assert spills(pooled)
        os.kill(borrower.info.backend_pid, signal.SIGINT)
        assert interrupt.receive(borrower).sqlstate == CANCELED
        assert not spills(pooled)


def test_the_pool_is_whole_after_a_terminated_query(pooled):
    with stalled_query(pooled, BORROWING) as (borrower, admin):
        assert spills(pooled)
        terminate(admin, borrower)
        assert not spills(pooled)


def test_the_pool_is_whole_after_a_terminated_cursor(pooled):
    with db.connect(pooled) as admin, db.connect(pooled, BORROWING) as holder:
        holder.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {GROUPS}; FETCH c")
        assert spills(pooled)
        terminate(admin, holder)
        assert not spills(pooled)


def test_the_budget_does_not_shrink_with_the_threads_granted(tables):
    """One thread's part of this budget is too small for the groups."""
    wide = {**HOST_ONLY, "work_mem": "1500kB", "hash_mem_multiplier": 2, "split_exec.threads": 4}
    with server_settings({**NO_EXTRA_MEMORY, "split_exec.max_threads": 1}):
        narrow = checked_node(tables, GROUPS, {**wide, "split_exec.threads": 1})
        # This query keeps the cluster's only extra thread while it waits.
        with stalled_query(tables, HOST_ONLY):
            starved = checked_node(tables, GROUPS, wide)
    assert starved["Host Threads"] == narrow["Host Threads"] == 1
    assert plans.spilled_kilobytes(starved) == 0 < plans.spilled_kilobytes(narrow)
