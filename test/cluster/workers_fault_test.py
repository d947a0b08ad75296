"""Errors, interrupts and shortages on either side of a scan with parallel workers."""

from contextlib import closing

import pytest

from harness import db, interrupt, plans
from harness.cluster import another_cluster, wait_for_replay, wait_until
from harness.reader import Reader

THREADS = 6
SERVER = {
    "split_exec.max_threads": 2 * THREADS,
    "split_exec.cache_size": "2MB",
    "max_parallel_workers": 2,
    "max_standby_streaming_delay": "10ms",
}
SPLIT = {**db.FORCED, **db.WORKERS, "split_exec.threads": THREADS, "split_exec.device_share": 0}
TAKING_PART = {"parallel_leader_participation": "on"}
CANCELED = "57014"
TERMINATED = "57P01"
DIVISION_BY_ZERO = "22012"
CONFLICT = "40001"
# At 8 bytes a row, `small` takes a sixth of the cache and `t` twice it.
TABLES = """
CREATE EXTENSION pg_buffercache;
CREATE TABLE t (id int, v bigint, n numeric);
INSERT INTO t SELECT i, hashint8extended(i, 0), CASE WHEN i = 9 THEN 1e60 END
FROM generate_series(1, 500000) i;
CREATE TABLE small (v bigint);
INSERT INTO small SELECT v FROM t LIMIT 40000;
CREATE FUNCTION gate(id int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN id; END';
CREATE FUNCTION fails_in_worker(id int, leader int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS 'BEGIN RETURN 1 / (pg_backend_pid() = leader)::int; END';
"""
GATED = "SELECT sum(gate(id)), max(v) FROM t WHERE id % 1000 = 0"
TOTALS = "SELECT max(v), count(*) FROM t"
WORKERS = "SELECT array_agg(pid) FROM pg_stat_activity WHERE backend_type = 'parallel worker'"
AT_GATE = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
PINNED = """SELECT count(*) FROM pg_buffercache
    WHERE relfilenode = pg_relation_filenode('t') AND pinning_backends > 0"""


@pytest.fixture(scope="module")
def cluster():
    with another_cluster(SERVER) as started:
        with started.connect() as connection:
            connection.execute(TABLES)
            connection.execute("VACUUM ANALYZE")
        yield started


def capacity(connection):
    """The pages that fit in an emptied cache: fewer once a reference has leaked."""
    connection.execute("SELECT split_exec.evict()")
    pages = db.scalar(connection, "SELECT split_exec.prewarm('t', '{v}')")
    connection.execute("SELECT split_exec.evict()")
    return pages


@pytest.fixture
def admin(cluster):
    """Afterwards no worker, pin, cache reference or thread is held."""
    with cluster.connect(db.STOCK) as connection:
        before = capacity(connection)
        yield connection
        wait_until(lambda: not db.scalar(connection, WORKERS), "the workers have gone")
        wait_until(lambda: not db.scalar(connection, PINNED), "no page is pinned")
        assert capacity(connection) == before
        db.configure(connection, {**SPLIT, "split_exec.threads": 2 * THREADS + 1})
        query = "SELECT max(v) FROM t"
        wait_until(
            lambda: plans.explain(connection, query)["Host Threads"] == 2 * THREADS + 1,
            "all threads are to be had",
        )


@pytest.fixture
def leader(cluster, admin):
    with closing(cluster.connect(SPLIT)) as connection:
        severities = set()
        connection.add_notice_handler(lambda notice: severities.add(notice.severity))
        yield connection
        assert "WARNING" not in severities


def hold_at_gate(leader, admin, processes=2):
    assert plans.split_nodes(plans.explain(leader, GATED, "COSTS OFF"))
    admin.execute("SELECT pg_advisory_lock(1)")
    interrupt.send(leader, GATED)
    wait_until(lambda: db.scalar(admin, AT_GATE) == processes, "all are at the gate")


def assert_goes_on(leader):
    db.configure(leader, {**SPLIT, "split_exec.use_cache": "off"})
    plan = plans.explain(leader, TOTALS)
    assert plans.worker_pages(plan) and plan["Host Rows"] == 500_000


@pytest.mark.parametrize("takes_part", [False, True])
@pytest.mark.parametrize("victim", ["leader", "worker"])
@pytest.mark.parametrize(("signal", "sqlstate"), [("cancel", CANCELED), ("terminate", TERMINATED)])
def test_an_interrupt_of_either_side_ends_the_query(
    leader, admin, takes_part, victim, signal, sqlstate
):
    db.configure(leader, TAKING_PART if takes_part else {})
    hold_at_gate(leader, admin, 2 + takes_part)
    pid = leader.info.backend_pid if victim == "leader" else db.scalar(admin, WORKERS)[0]
    admin.execute(f"SELECT pg_{signal}_backend({pid})")
    assert interrupt.receive(leader).sqlstate == sqlstate
    if (victim, signal) != ("leader", "terminate"):
        assert_goes_on(leader)


def test_timeouts_at_any_moment(leader):
    expected = db.ask(leader, TOTALS)
    answers = [interrupt.time_out_after(leader, TOTALS, 0.001 * 1.3**step) for step in range(16)]
    assert all(answer == expected or answer.sqlstate == CANCELED for answer in answers)
    assert any(answer.sqlstate for answer in answers)
    assert_goes_on(leader)


def failing(leader, other="0"):
    call = f"fails_in_worker(id, {leader.info.backend_pid})"
    query = f"SELECT {other}, sum({call}) FILTER (WHERE id % 1000 = 0) FROM t"
    assert plans.split_nodes(plans.explain(leader, query, "COSTS OFF"))
    return query


def test_a_workers_error_may_be_caught_by_an_exception_block(leader):
    assert db.ask(leader, failing(leader)).sqlstate == DIVISION_BY_ZERO
    block = f"""DO $$BEGIN FOR i IN 1..3 LOOP BEGIN
        EXECUTE '{failing(leader)}'; RAISE 'no error';
        EXCEPTION WHEN division_by_zero THEN NULL; END; END LOOP; END$$"""
    leader.execute(block)
    assert_goes_on(leader)


def test_a_workers_error_is_not_taken_for_a_fault_of_the_leaders_row(leader):
    """The leader is within a built-in function, whose errors it catches, as the error arrives."""
    db.configure(leader, TAKING_PART)
    query = failing(leader, "max(length(md5(repeat(id::text, 2000)))) FILTER (WHERE id < 3000)")
    assert db.ask(leader, query).sqlstate == DIVISION_BY_ZERO


def test_a_rerun_stops_the_workers(leader, admin):
    for query in (
        "SELECT sum(n), max(v) FROM t",
        "SELECT max(chr(abs(id - 70000) % 99999)) FROM t",
    ):
        answer, executed = plans.Observer(leader).ask(query)
        assert answer == db.ask(admin, query)
        assert answer.sqlstate or plans.reruns(*executed)
        assert not db.scalar(admin, WORKERS)


def test_without_a_free_worker_the_leader_works_alone(cluster, leader, admin):
    hold_at_gate(leader, admin)
    with cluster.connect(SPLIT) as other:
        answer, executed = plans.Observer(other).ask(TOTALS)
    [pipeline] = plans.pipelines(*executed)
    assert (pipeline["Workers Planned"], pipeline["Workers Launched"]) == (2, 0)
    assert answer == db.ask(admin, TOTALS)
    admin.execute("SELECT pg_advisory_unlock(1)")
    assert interrupt.receive(leader) == db.ask(admin, GATED)


def test_workers_together_evict_no_more_than_one_scan(leader):
    reader = Reader(leader)
    reader.check("SELECT max(v) FROM small")
    db.configure(leader, db.WORKERS)
    for _ in range(4):
        assert reader.check("SELECT max(v) FROM t").heap > 0
        assert reader.check("SELECT max(v) FROM small").heap == 0


def test_workers_on_a_standby_fill_its_cache_and_yield_to_recovery(cluster, admin):
    with (
        another_cluster(SERVER, cluster) as standby,
        closing(standby.connect(SPLIT)) as leader,
        standby.connect() as watcher,
    ):
        query = "SELECT count(*), sum(v % 1000) FROM small"
        for change in ("v % 2 = 0", "v % 5000 = 1", "false"):
            admin.execute(f"UPDATE small SET v = v + 1 WHERE {change}")
            wait_for_replay(admin, watcher)
            for _ in range(3):
                assert db.ask(leader, query) == db.ask(admin, query)
        assert plans.explain(leader, query)["Cached Pages"] > 0
        hold_at_gate(leader, watcher)
        admin.execute("BEGIN; LOCK t; COMMIT")
        wait_for_replay(admin, watcher)
        assert interrupt.receive(leader).sqlstate == CONFLICT
