"""A split node beside a Gather, in a statement that writes: the whole plan is in parallel mode."""

import pytest

from harness import db, plans

PARALLEL = {
    "max_parallel_workers_per_gather": 1,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
}
TABLE = """CREATE TABLE t AS SELECT i % 10 AS k, md5(i::text) AS s,
    now() - i * interval '1 hour' - interval '30 min' AS at FROM generate_series(1, 20000) i;
VACUUM ANALYZE t;"""
GATHERED = "SELECT max(ctid::text) FROM t WHERE s LIKE 'abc%'"
# In each the backend evaluates something for the arms.
SPLIT = {
    "constant": "SELECT count(*)::text AS r FROM t WHERE at > now() - interval '1 day'",
    "column": "SELECT count(*)::text AS r FROM t WHERE md5(s) LIKE 'a%'",
    "unreached error": """SELECT sum(CASE WHEN k > 4 THEN sqrt(k - 5)::int END)::text AS r FROM t""",
}
STATEMENTS = {
    "table": "CREATE TABLE made AS {}",
    "view": "CREATE MATERIALIZED VIEW made AS {}",
    "refresh": "CREATE MATERIALIZED VIEW made AS {} WITH NO DATA; REFRESH MATERIALIZED VIEW made",
    "after a write": "CREATE TABLE made (r text); INSERT INTO made VALUES (''); {}",
}


@pytest.fixture(scope="module")
def source():
    with db.scratch_database("parallel_mode") as database:
        db.psql(database, TABLE)
        yield database


def run(database, statement, settings):
    with db.connect(database, settings) as connection, connection.transaction(force_rollback=True):
        observer = plans.Observer(connection)
        answer, executed = observer.ask(statement)
        assert not answer.sqlstate and not observer.notices, (answer, observer.notices)
        return (answer, db.ask(connection, "TABLE made")), executed[-1]


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize("split", SPLIT)
@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_a_split_node_beside_a_gather(source, statement, split, order):
    script = STATEMENTS[statement].format(" UNION ALL ".join([SPLIT[split], GATHERED][::order]))
    expected, _ = run(source, script, db.STOCK)
    answer, plan = run(source, script, {**db.FORCED, **PARALLEL, "split_exec.device_share": 0})
    assert answer == expected
    assert any(node["Node Type"].startswith("Gather") for node in plans.walk(plan))
    assert plans.split_nodes(plan)
    assert not plans.reruns(plan)
