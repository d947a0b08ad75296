"""Interrupts, shutdowns and shortages. A query gives the right answer or a clear error, other
connections go on, and nothing leaks. The device service's own faults are tested beside it.
"""

import json
import time
import timeit
from contextlib import closing, contextmanager

import pytest

from harness import db, interrupt, plans
from harness.cluster import TICKS_PER_SECOND, Process, another_cluster, wait_until
from harness.server_settings import NO_EXTRA_MEMORY

THREADS = 3
ANSWER_TICKS = TICKS_PER_SECOND // 10
MEGABYTE = 2**20
SERVER = {**NO_EXTRA_MEMORY, "split_exec.max_threads": THREADS - 1}
SPLIT = {**db.FORCED, "split_exec.threads": THREADS, "split_exec.device_share": 0}
HEAP = {"split_exec.use_cache": "off"}
SPILL = {"work_mem": "64kB"}
AMPLE = {"work_mem": "256MB"}
CANCELED = "57014"
TERMINATED = "57P01"
CONFLICT = "40001"
OUT_OF_MEMORY = "53200"
LIMIT_EXCEEDED = "53400"

GROUPS = "SELECT s, sum(n) FROM t GROUP BY s ORDER BY 2 DESC, 1 LIMIT 3"
SORT = "SELECT id FROM t ORDER BY scattered, id OFFSET (SELECT count(*) - 3 FROM t)"
TOTALS = "SELECT count(*), sum(n), max(s) FROM t"
# Each row has thousands of matches, so this runs for minutes.
ENDLESS = """SELECT sum(t.id # a.id # b.id) FROM t
    JOIN fan a ON a.g = t.g JOIN fan b ON b.g = t.g"""
# Between them these spend time in every phase of every shape.
PHASES = {
    "heap scan": (TOTALS, HEAP | AMPLE),
    "cache fill": (f"SELECT split_exec.evict(); {TOTALS}", AMPLE),
    "both arms": (
        "SELECT g, sum(n) FROM t GROUP BY g ORDER BY g",
        {"split_exec.device_share": 0.1},
    ),
    "merge of groups": (GROUPS, AMPLE),
    "spilled groups": (GROUPS, SPILL),
    "ordered groups": ("SELECT id, sum(n) FROM t GROUP BY id HAVING sum(n) < 0", {}),
    "top-k": ("SELECT id, s FROM t ORDER BY scattered, id LIMIT 3 OFFSET 50000", {}),
    "sort": (SORT, AMPLE),
    "spilled sort": (SORT, SPILL),
    "distinct": ("SELECT count(DISTINCT scattered), count(DISTINCT s) FROM t", {}),
    "percentile": ("SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY scattered) FROM t", {}),
    "build side": ("SELECT count(*) FROM t JOIN t u ON u.id = t.id + 1", AMPLE),
    "backend column": ("SELECT count(*) FROM t WHERE md5(s) LIKE 'a%'", HEAP),
    "rerun": ("SELECT sum(CASE WHEN id = 9 THEN 1e60 * n ELSE n END) FROM t", {}),
}


def load(cluster, rows):
    with cluster.connect() as connection:
        connection.execute(
            f"""CREATE EXTENSION pg_buffercache;
            CREATE TABLE t AS SELECT i AS id, i % 10 AS g, hashint8(i) AS scattered,
                md5((i / 2)::text) COLLATE "C" AS s, (i % 1000 * 0.01)::numeric(8,2) AS n
            FROM generate_series(1, {rows}) i;
            CREATE TABLE fan AS SELECT i AS id, i % 10 AS g FROM generate_series(1, 10000) i;"""
        )
        connection.execute("VACUUM ANALYZE")


@pytest.fixture(scope="module")
def cluster(soak):
    with another_cluster(SERVER) as started:
        load(started, 2_000_000 if soak else 200_000)
        yield started


def stock_answer(cluster, query):
    with cluster.connect(db.STOCK) as connection:
        answer = db.ask(connection, query)
    assert not answer.sqlstate, answer
    return answer


def host_threads(connection):
    (node,) = plans.split_nodes(plans.explain(connection, TOTALS))
    return node["Host Threads"]


def assert_nothing_is_held(cluster):
    """No pin, temporary file, cache reference or share of max_threads."""
    pinned = """SELECT count(*) FROM pg_buffercache
        WHERE relfilenode = pg_relation_filenode('t') AND pinning_backends > 0"""
    with cluster.connect(db.STOCK) as connection:
        wait_until(lambda: db.scalar(connection, pinned) == 0, "no page is pinned")
        assert db.scalar(connection, "SELECT count(*) FROM pg_ls_tmpdir()") == 0
        connection.execute("SELECT split_exec.evict()")
        assert db.scalar(connection, "SELECT count(*) FROM split_exec.cached_columns") == 0
        db.configure(connection, {**SPLIT, **HEAP})
        wait_until(lambda: host_threads(connection) == THREADS, "all threads are to be had")


@contextmanager
def watched(cluster, settings):
    """A connection that must leak nothing, and must get no warning that it has."""
    with cluster.connect({**SPLIT, **settings}) as connection:
        warnings = []
        connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        yield connection
        assert warnings == []
    assert_nothing_is_held(cluster)


def start_endless(connection):
    backend = Process(connection.info.backend_pid)
    assert plans.split_nodes(plans.explain(connection, ENDLESS, "COSTS OFF"))
    idle = backend.cpu_seconds()
    interrupt.send(connection, ENDLESS)
    wait_until(lambda: backend.cpu_seconds() > idle + 0.2, "the query is at work")
    return backend


@contextmanager
def kept_at_work(connection, canceller):
    backend = start_endless(connection)
    try:
        yield backend
    finally:
        canceller.execute("SELECT pg_cancel_backend(%s)", [backend.pid])
    assert interrupt.receive(connection).sqlstate == CANCELED


def moments(connection, query, count):
    """Delays that are spread over the time that the query takes."""
    # The fastest of three: one stalled run would put every delay past the query's end.
    duration = min(timeit.repeat(lambda: db.ask(connection, query), number=1, repeat=3))
    return [duration * (index + 0.5) / count for index in range(count)]


@pytest.mark.parametrize("phase", PHASES)
def test_interrupts_in_every_phase(cluster, phase, soak):
    script, settings = PHASES[phase]
    query = script.split("; ")[-1]
    expected = stock_answer(cluster, query)
    with watched(cluster, settings) as connection, cluster.connect() as admin:
        plan = plans.explain(connection, query)
        (first, *_) = plans.split_nodes(plan)
        assert ("Rerun" in first) == (phase == "rerun")
        assert settings is not SPILL or plans.spilled_kilobytes(plan) > 0
        backend = Process(connection.info.backend_pid)
        delays = moments(connection, script, 20 if soak else 4)
        descriptors = backend.descriptors()

        def stopped_at(delay):
            cancel = interrupt.cancel_after(connection, script, delay)
            # The time that it is kept off the cores is not the query's fault.
            assert cancel.cpu_ticks <= ANSWER_TICKS * THREADS
            answers = (cancel.answer, interrupt.time_out_after(connection, script, delay))
            assert all(answer == expected or answer.sqlstate == CANCELED for answer in answers)
            return sum(answer != expected for answer in answers)

        # Some phases last two milliseconds, and a whole round of interrupts can come too late.
        wait_until(lambda: sum(map(stopped_at, delays)), "an interrupt has stopped the query")
        assert db.ask(connection, query) == expected
        assert len(backend.descriptors()) <= len(descriptors)

        for delay in delays:
            with cluster.connect({**SPLIT, **settings}) as victim:
                pid = victim.info.backend_pid
                interrupt.send(victim, f"{script}; SELECT pg_sleep(60)")
                time.sleep(delay)
                admin.execute("SELECT pg_terminate_backend(%s)", (pid,))
                assert interrupt.receive(victim).sqlstate == TERMINATED
                wait_until(lambda pid=pid: not Process(pid).exists(), "the backend has gone")


@pytest.mark.parametrize("share", [0, 0.5])
def test_cancel_amid_the_matches_of_one_batch(cluster, share):
    with watched(cluster, {"split_exec.device_share": share}) as connection:
        assert plans.split_nodes(plans.explain(connection, ENDLESS, "COSTS OFF"))
        cancel = interrupt.cancel_after(connection, ENDLESS, 0.5)
        assert cancel.answer.sqlstate == CANCELED
        assert cancel.cpu_ticks <= ANSWER_TICKS * THREADS


@pytest.mark.parametrize("settings", [HEAP, {}, SPILL], ids=["heap", "cache", "spill"])
def test_errors_inside_an_exception_block(cluster, settings):
    """One error comes from the rerun, and one from the backend while the threads are at work."""
    failing = [
        "SELECT s, sum(1 / (id - 150000)) FROM t GROUP BY s ORDER BY 2 LIMIT 1",
        "SELECT s, sum(sqrt(150000 - id)::int) FROM t GROUP BY s ORDER BY 2 LIMIT 1",
    ]
    function = """CREATE FUNCTION pg_temp.caught(query text) RETURNS text LANGUAGE plpgsql AS $$
        BEGIN EXECUTE query; RETURN 'nothing'; EXCEPTION WHEN OTHERS THEN RETURN SQLSTATE; END $$"""
    with watched(cluster, settings) as connection, connection.transaction():
        connection.execute(function)
        for query, sqlstate in zip(failing, ("22012", "2201F"), strict=True):
            assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF"))
            for _ in range(2):
                assert db.scalar(connection, "SELECT pg_temp.caught(%s)", query) == sqlstate
        assert db.ask(connection, GROUPS) == stock_answer(cluster, GROUPS)


@pytest.mark.parametrize("settings", [HEAP, SPILL], ids=["heap", "spill"])
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK", "SELECT 1 / 0", "ROLLBACK TO opening"])
def test_cursors_left_open(cluster, settings, ending):
    query = "SELECT id, s FROM t ORDER BY scattered, id"
    expected = stock_answer(cluster, f"{query} LIMIT 4").rows
    with watched(cluster, settings) as connection:
        assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF"))
        connection.execute(f"BEGIN; DECLARE outside CURSOR FOR {query}; SAVEPOINT opening")
        connection.execute(f"DECLARE inside CURSOR FOR {query}")
        for cursor in ("inside", "outside"):
            assert db.ask(connection, f"FETCH 2 FROM {cursor}").rows == expected[:2]
        assert host_threads(connection) == THREADS
        db.ask(connection, ending)
        if ending == "ROLLBACK TO opening":
            assert db.ask(connection, "FETCH 2 FROM outside").rows == expected[2:]


def test_a_thread_cannot_be_created(cluster):
    with watched(cluster, {}) as connection:
        backend = Process(connection.info.backend_pid)
        backend.limit("nproc", 1)
        assert db.ask(connection, GROUPS) == stock_answer(cluster, GROUPS)
        assert host_threads(connection) == 1
        assert backend.threads() == 1


@pytest.mark.parametrize(
    "phase", ["cache fill", "merge of groups", "sort", "distinct", "build side"]
)
def test_an_allocation_fails(cluster, phase, soak):
    script, settings = PHASES[phase]
    expected = stock_answer(cluster, script)
    failures = 0
    for step in range(0, 64, 1 if soak else 8):
        with cluster.connect({**SPLIT, **settings}) as connection:
            assert plans.split_nodes(plans.explain(connection, script.split("; ")[-1], "COSTS OFF"))
            backend = Process(connection.info.backend_pid)
            backend.limit("data", backend.data_bytes() + int(MEGABYTE * (2 ** (step / 10) - 1)))
            answer = db.ask(connection, script)
            assert answer == expected or answer.sqlstate == OUT_OF_MEMORY, answer
            failures += answer != expected
            backend.limit("data", "unlimited")
            assert db.ask(connection, script) == expected
    assert failures > 0 or phase == "cache fill"
    assert_nothing_is_held(cluster)


@pytest.mark.parametrize("query", [GROUPS, SORT], ids=["groups", "sort"])
def test_temp_file_limit(cluster, query):
    expected = stock_answer(cluster, query)
    with watched(cluster, {**SPILL, "temp_file_limit": "100kB"}) as connection:
        assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF"))
        assert db.ask(connection, query).sqlstate == LIMIT_EXCEEDED
        db.configure(connection, {"temp_file_limit": -1})
        assert db.ask(connection, query) == expected


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_shutdown_during_a_query(cluster, mode):
    expected = stock_answer(cluster, TOTALS)
    with closing(cluster.connect(SPLIT)) as connection:
        backend = start_endless(connection)
        cluster.stop(mode)
        wait_until(lambda: not backend.exists(), "the backend has gone")
    cluster.start()
    with watched(cluster, {}) as connection:
        assert db.ask(connection, TOTALS) == expected


def test_a_query_gets_no_thread_while_another_has_them_all(cluster):
    with (
        watched(cluster, {}) as holder,
        cluster.connect(SPLIT) as other,
        kept_at_work(holder, other) as backend,
    ):
        assert backend.threads() == THREADS
        assert host_threads(other) == 1


def test_a_recovery_conflict_on_a_standby(cluster):
    expected = stock_answer(cluster, TOTALS)
    with another_cluster({"max_standby_streaming_delay": "50ms"}, cluster) as standby:
        with standby.connect(SPLIT) as reader, cluster.connect() as primary:
            start_endless(reader)
            primary.execute("BEGIN; LOCK t; COMMIT; SELECT pg_switch_wal()")
            assert interrupt.receive(reader).sqlstate == CONFLICT
        with watched(standby, {}) as reader:
            assert db.ask(reader, TOTALS) == expected


def test_many_connections_share_sixteen_megabytes_of_buffers():
    with another_cluster({**SERVER, "shared_buffers": "16MB"}) as small:
        load(small, 200_000)
        expected = stock_answer(small, TOTALS)
        for settings in (HEAP, {}):
            readers = [small.connect({**SPLIT, **settings}) for _ in range(64)]
            for reader in readers:
                interrupt.send(reader, TOTALS)
            for reader in readers:
                with reader:
                    assert interrupt.receive(reader) == expected
        assert_nothing_is_held(small)


def test_threads_that_cannot_be_created_are_left_to_others(cluster):
    with watched(cluster, {}) as holder, cluster.connect(SPLIT) as other:
        Process(holder.info.backend_pid).limit("nproc", 1)
        with kept_at_work(holder, other) as backend:
            assert backend.threads() == 1
            assert host_threads(other) == THREADS


def test_a_join_takes_its_threads_once_its_child_plan_has_ended(cluster):
    """Another query has them all until just before that."""
    query = "EXPLAIN (ANALYZE, FORMAT JSON) SELECT sum(n) FROM t JOIN pg_temp.gated() g USING (g)"
    gated = """CREATE FUNCTION pg_temp.gated() RETURNS SETOF int LANGUAGE plpgsql STABLE ROWS 1
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEXT 3; END'"""
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with watched(cluster, {}) as joiner, cluster.connect(SPLIT) as holder:
        joiner.execute(gated)
        with cluster.connect() as gate:
            gate.execute("SELECT pg_advisory_lock(1)")
            with kept_at_work(holder, gate):
                interrupt.send(joiner, query)
                wait_until(lambda: db.scalar(gate, waiting), "the join reads its other side")
        [[report]] = interrupt.receive(joiner).rows
        [node] = plans.split_nodes(json.loads(report)[0]["Plan"])
        assert node["Host Threads"] == THREADS
        [node] = plans.split_nodes(db.scalar(joiner, query)[0]["Plan"])
        assert node["Host Threads"] == THREADS
