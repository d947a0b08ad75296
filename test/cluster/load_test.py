"""Many connections and many queries. The benchmark's "load" suite has the speeds."""

import time
from contextlib import ExitStack, suppress
from itertools import cycle, dropwhile, islice

from bench import load
from harness import db, plans
from harness.cluster import Process, wait_until

MEGABYTE = 2**20
CONNECTIONS = 8
ENDING = load.READERS // 2
NUMBERS = "CREATE TABLE t AS SELECT generate_series(1, 100000) AS i"


def allowed_threads(connection):
    return int(db.scalar(connection, "SHOW split_exec.max_threads")) or db.CORES


def extra_threads(connection):
    """Of all the database's backends, at work or idle."""
    backends = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    extra = 0
    for (pid,) in connection.execute(backends).fetchall():
        with suppress(FileNotFoundError, ProcessLookupError):
            extra += Process(pid).threads() - 1
    return extra


def test_connections_that_take_turns_keep_few_idle_threads(database, connection):
    connection.execute(NUMBERS)
    allowed = allowed_threads(connection)
    settings = {**db.FORCED, "split_exec.threads": allowed + 1}
    with ExitStack() as stack:
        clients = [stack.enter_context(db.connect(database, settings)) for _ in range(CONNECTIONS)]

        def few_after_a_round():
            for client in clients:
                [node] = plans.split_nodes(plans.explain(client, "SELECT sum(i) FROM t"))
                assert node["Host Threads"] > 1
            time.sleep(0.05)
            return extra_threads(connection) <= allowed

        wait_until(few_after_a_round, "the idle threads are within max_threads")


def test_ended_backends_leave_room_for_idle_threads(database, connection):
    connection.execute(NUMBERS)

    def a_new_backend_keeps_its_thread():
        with db.connect(database, {**db.FORCED, "split_exec.threads": 2}) as client:
            assert plans.split_nodes(plans.explain(client, "SELECT sum(i) FROM t"))
            time.sleep(0.05)
            return Process(client.info.backend_pid).threads() == 2

    for _ in range(allowed_threads(connection) + 1):
        wait_until(a_new_backend_keeps_its_thread, "a thread is kept for the next query")


def test_reports_beside_writers_stay_right_and_within_max_threads(database, connection, soak):
    load.prepare(database, scale=1)
    settings = {**db.FORCED, "split_exec.threads": 4}
    with db.connect(database, settings) as reader:
        assert plans.split_nodes(plans.explain(reader, load.REPORT))
    samples = []

    def count_extra_threads():
        samples.append(extra_threads(connection))
        time.sleep(0.02)

    result = load.run(database, settings, 60 if soak else 4, count_extra_threads)
    assert result.reports_per_second > 0
    assert max(samples) > 0
    under_load = sorted(dropwhile(lambda count: count == 0, samples))
    # As many may be idle as work. Those that wait for a core on which to end are counted too.
    assert under_load[len(under_load) // 2] <= 2 * allowed_threads(connection) + ENDING, samples


def test_memory_is_flat_over_ten_thousand_queries(database):
    db.psql(
        database,
        """CREATE TABLE t AS SELECT i AS id, i % 7 AS g, md5((i % 50)::text) AS s, i * 0.01 AS n
        FROM generate_series(1, 600) i;
        CREATE TABLE d AS SELECT i AS g, 'name ' || i AS name FROM generate_series(0, 6) i;
        VACUUM ANALYZE;""",
    )
    queries = [
        "SELECT sum(n), avg(id) FROM t WHERE g > 1",
        "SELECT upper(s), count(DISTINCT g) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT id, s FROM t ORDER BY n DESC LIMIT 5",
        "SELECT id FROM t WHERE g = 1 ORDER BY s, id",
        "SELECT name, max(n) FROM t JOIN d USING (g) GROUP BY 1 ORDER BY 1",
        "SELECT sum(100 / g) FROM t",
    ]
    with db.connect(database, db.STOCK) as stock:
        expected = [db.ask(stock, query) for query in queries]
    with db.connect(database, {**db.FORCED, "log_min_messages": "fatal"}) as connection:
        for query in queries:
            assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF")), query
        backend = Process(connection.info.backend_pid)

        def run(count):
            for query, answer in islice(cycle(zip(queries, expected, strict=True)), count):
                assert db.ask(connection, query) == answer, query
            return backend.private_bytes(), backend.descriptors()

        memory, descriptors = run(1_000)
        later_memory, later_descriptors = run(10_000)
    assert later_memory - memory < MEGABYTE
    assert later_descriptors == descriptors


def test_memory_is_flat_over_rescans_in_one_query(connection):
    connection.execute("CREATE TABLE t AS SELECT i, i % 7 AS g FROM generate_series(1, 600) i")
    query = """SELECT sum((SELECT sum(i) FROM t WHERE g < n GROUP BY g ORDER BY 1 LIMIT 1))
        FROM generate_series(1, {}) n"""
    db.configure(connection, db.FORCED)
    backend = Process(connection.info.backend_pid)
    sizes = []
    for rescans in (200, 5_000):
        with connection.transaction():
            connection.execute(f"DECLARE held CURSOR FOR {query.format(rescans)}")
            connection.execute("FETCH held")
            sizes.append(backend.private_bytes())
    assert plans.split_nodes(plans.explain(connection, query.format(2)))
    assert sizes[1] - sizes[0] < MEGABYTE
