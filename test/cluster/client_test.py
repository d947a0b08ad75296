"""Drivers, a pooler and other extensions get split plans, and stock's answers."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from harness import db, plans
from harness.cluster import PORTS, another_cluster, as_owner, wait_until

SETUP = """
CREATE TABLE t AS SELECT i AS id, i % 500 AS kind, (i % 977 * 0.25)::numeric(8, 2) AS price,
    date '2024-01-01' + i % 366 AS day, 'name ' || i % 9 AS name FROM generate_series(1, 100000) i;
VACUUM ANALYZE t;
"""
GROUPS = "SELECT kind, sum(price), avg(price), max(name) FROM t GROUP BY kind ORDER BY kind"
FILTERED = """SELECT name, count(*), sum(price) FROM t
WHERE kind < %s AND day >= %s::date AND name <> %s GROUP BY name ORDER BY name"""
ARGUMENTS = [(60 * i, f"2024-{i + 1:02}-01", f"name {i}") for i in range(1, 9)] + [
    (None, "2024-01-01", "'; --")
]
BOTH_ARMS = "SELECT least(device_rows, host_rows) > 0, reruns FROM split_exec.stats"
ENABLED = {"split_exec.enabled": "on"}
PARALLEL = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0}


@pytest.fixture(scope="module")
def stock():
    with db.scratch_database("clients") as name:
        db.psql(name, SETUP)
        with db.connect(name, db.STOCK) as connection:
            yield connection


@pytest.fixture
def client(stock):
    with db.connect("clients", ENABLED) as connection:
        yield connection


def rows(connection, query, arguments=None):
    return connection.execute(query, arguments).fetchall()


def split_queries(connection):
    return db.scalar(connection, "SELECT queries FROM split_exec.stats")


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("mode", ["auto", "force_custom_plan", "force_generic_plan"])
def test_prepared_statements(stock, client, mode, binary):
    db.configure(client, {"plan_cache_mode": mode})
    client.prepare_threshold = 5
    for arguments in ARGUMENTS:
        before = split_queries(stock)
        answer = client.execute(FILTERED, arguments, prepare=True, binary=binary).fetchall()
        assert answer == rows(stock, FILTERED, arguments)
        assert split_queries(stock) == before + 1 or None in arguments
    runs = "SELECT sum(generic_plans + custom_plans) FROM pg_prepared_statements"
    assert db.scalar(client, runs) == len(ARGUMENTS)


def test_turning_it_off_reaches_a_prepared_statement(stock, client):
    client.prepare_threshold = 0
    for enabled in (True, False, True):
        db.configure(client, {"split_exec.enabled": enabled})
        before = split_queries(stock)
        assert rows(client, GROUPS) == rows(stock, GROUPS)
        assert split_queries(stock) == before + enabled


@pytest.mark.parametrize("options", [{}, {"scrollable": True}, {"withhold": True}], ids=str)
def test_named_cursors_fetched_in_turns(stock, client, options):
    queries = [GROUPS, "SELECT id, price FROM t ORDER BY price DESC, id LIMIT 500"]
    expected = [rows(stock, query) for query in queries]
    before = split_queries(stock)
    cursors = [client.cursor(f"cursor{i}", **options) for i in range(len(queries))]
    with client.transaction():
        for cursor, query in zip(cursors, queries, strict=True):
            cursor.execute(query)
        for first in range(0, 400, 100):
            for cursor, answer in zip(cursors, expected, strict=True):
                assert cursor.fetchmany(100) == answer[first : first + 100]
        if "scrollable" in options:
            cursors[0].scroll(-150)
            assert cursors[0].fetchall() == expected[0][250:]
    if "withhold" in options:
        assert [cursor.fetchall() for cursor in cursors] == [answer[400:] for answer in expected]
    for cursor in cursors:
        cursor.close()
    assert split_queries(stock) >= before + len(queries)


def test_a_prepared_statement_and_a_named_cursor_use_both_arms(stock, client):
    db.configure(client, {"split_exec.device_share": 0.5, "plan_cache_mode": "force_generic_plan"})
    client.prepare_threshold = 0
    for arguments in ARGUMENTS[:3]:
        for cursor in (client.cursor(), client.cursor("named")):
            stock.execute("SELECT split_exec.reset_stats()")
            with client.transaction(), cursor:
                assert rows(cursor, FILTERED, arguments) == rows(stock, FILTERED, arguments)
            assert rows(stock, BOTH_ARMS) == [(True, 0)]


@pytest.fixture
def pooler(stock):
    """The port of a PgBouncer that has one server connection for all its clients."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("pgbouncer is not installed")
    port = next(PORTS)
    folder = Path(os.environ["PGHOST"])
    settings = f"""[databases]
clients = host={folder} port={os.environ["PGPORT"]} user=postgres
[pgbouncer]
unix_socket_dir = {folder}
listen_port = {port}
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""
    as_owner("tee", folder / "pgbouncer.ini", input=settings)
    with subprocess.Popen(["as-owner", program, folder / "pgbouncer.ini"]) as process:
        try:
            wait_until((folder / f".s.PGSQL.{port}").exists, "pgbouncer listens")
            yield port
        finally:
            process.terminate()


def test_set_local_through_pgbouncer_reaches_one_transaction(stock, pooler):
    with db.connect("clients", port=pooler) as first, db.connect("clients", port=pooler) as second:
        assert rows(first, "SELECT pg_backend_pid()") == rows(second, "SELECT pg_backend_pid()")
        for arguments in ARGUMENTS[:3]:
            expected = rows(stock, FILTERED, arguments)
            stock.execute("SELECT split_exec.reset_stats()")
            with first.transaction():
                first.execute("SET LOCAL split_exec.enabled = on")
                first.execute("SET LOCAL split_exec.device_share = 0.5")
                assert rows(first, FILTERED, arguments) == expected
            assert rows(second, FILTERED, arguments) == expected
            assert split_queries(stock) == 1
            assert rows(stock, BOTH_ARMS) == [(True, 0)]


def test_one_clients_error_through_pgbouncer_leaves_the_next_unharmed(stock, pooler):
    stock.execute("ALTER DATABASE clients SET split_exec.enabled = on")
    with db.connect("clients", port=pooler) as first, db.connect("clients", port=pooler) as second:
        with pytest.raises(psycopg.errors.DivisionByZero):
            first.execute("SELECT sum(id / kind) FROM t")
        before = split_queries(stock)
        assert rows(second, GROUPS) == rows(stock, GROUPS)
        assert split_queries(stock) == before + 1
    stock.execute("ALTER DATABASE clients RESET split_exec.enabled")


@pytest.mark.parametrize(
    "libraries",
    [
        "split_exec, pg_stat_statements, auto_explain",
        "auto_explain, pg_stat_statements, split_exec",
    ],
)
def test_pg_stat_statements_and_auto_explain_in_either_order(stock, libraries):
    refused = "SELECT max(ctid::text || ',') FROM t"
    with another_cluster({"shared_preload_libraries": libraries}) as cluster:
        db.psql(
            f"dbname=postgres port={cluster.port}", SETUP + "CREATE EXTENSION pg_stat_statements"
        )
        with cluster.connect(ENABLED | {"pg_stat_statements.track_planning": "on"}) as connection:
            observer = plans.Observer(connection)
            answer, seen = observer.ask(GROUPS)
            assert answer == db.ask(stock, GROUPS)
            assert plans.split_nodes(*seen)
            counts = "SELECT plans, calls, rows FROM pg_stat_statements WHERE query = %s"
            assert rows(connection, counts, [GROUPS]) == [(1, 1, 500)]

            assert observer.ask(refused)[0] == db.ask(stock, refused)
            why = """SELECT query FROM split_exec.refusals r
                JOIN pg_stat_statements s ON s.queryid = r.queryid WHERE reason ~ 'system col'"""
            assert rows(connection, why) == [(refused.replace("','", "$1"),)]


def test_jit_compiles_what_is_left_to_postgresql(stock, client):
    if not db.scalar(client, "SELECT pg_jit_available()"):
        pytest.skip("this PostgreSQL has no JIT")
    query = """SELECT kind + 1, sum(price) / count(*), upper(max(name)) FROM t
        WHERE md5(name) > '4' GROUP BY kind HAVING sum(price) > 100 ORDER BY 1"""
    db.configure(client, {"split_exec.force": "on", "jit_above_cost": 0})
    report = db.scalar(client, f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]
    assert report["JIT"]["Functions"] > 0
    assert plans.split_nodes(report["Plan"])
    assert db.ask(client, query) == db.ask(stock, query)


@pytest.mark.parametrize(
    "query",
    [
        # The system column keeps the outer scan from being split.
        "SELECT bit_xor(hashtext(name)), sum(id * interval '1s'), count(ctid) FROM t"
        " WHERE price > (SELECT avg(price) FROM t) GROUP BY kind % 2 ORDER BY 1, 2",
        "SELECT ctid, md5(name) FROM t WHERE id % 9999 = 0 AND price < (SELECT max(price) FROM t)",
    ],
)
def test_one_plan_has_both_a_split_node_and_parallel_workers(stock, client, query):
    db.configure(client, PARALLEL)
    plan = plans.explain(client, query)
    assert plans.split_nodes(plan)
    assert any(node.get("Workers Launched") for node in plans.walk(plan))
    assert Counter(db.ask(client, query).rows) == Counter(db.ask(stock, query).rows)


def test_a_function_that_aggregates_inside_parallel_workers(stock, client):
    client.execute("""CREATE FUNCTION total(int) RETURNS numeric LANGUAGE plpgsql STABLE PARALLEL SAFE
        AS 'BEGIN RETURN (SELECT sum(price) FROM t WHERE kind = $1); END'""")
    # The system column keeps the scan from being split.
    query = "SELECT ctid, total(kind) FROM t WHERE id % 9999 = 0"
    db.configure(client, PARALLEL | {"parallel_leader_participation": "off"})
    assert plans.explain(client, query)["Workers Launched"]
    assert sorted(db.ask(client, query).rows) == sorted(db.ask(stock, query).rows)
