"""A scan or join that only returns rows is split, unless its reader may want just the first."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, checked_node

TABLES = """
CREATE TABLE t AS SELECT i AS id, i % 100 AS g, nullif('row ' || i % 777, 'row 5') AS s
FROM generate_series(1, 20000) i;
CREATE TABLE d AS SELECT i AS g, 'group ' || i AS name FROM generate_series(0, 49) i;
CREATE TABLE documents AS SELECT g, 3 AS pages,
    (SELECT string_agg(md5(name || i), '') FROM generate_series(1, 300) i) AS body FROM d;
CREATE FUNCTION first_match() RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    found_id int;
BEGIN
    SELECT id INTO found_id FROM t WHERE s LIKE '%77';
    RETURN found_id;
END $$;
VACUUM ANALYZE;
"""
SCAN = "SELECT id, s, id * 2 + g FROM t WHERE s LIKE '%77' OR s IS NULL"
JOIN = "SELECT id, s, name FROM t LEFT JOIN d USING (g) WHERE id % 9 = 0"


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("plain_rows") as database:
        db.psql(database, TABLES)
        yield database


@pytest.fixture
def observer(tables):
    with db.connect(tables, HOST_ONLY) as connection:
        yield plans.Observer(connection)


def stock_answer(database, query):
    with db.connect(database, db.STOCK) as connection:
        return db.ask(connection, query)


@pytest.mark.parametrize("query", [SCAN, JOIN], ids=["scan", "join"])
def test_rows_for_a_client_are_split(tables, query):
    assert checked_node(tables, query)["Terminal"] == "rows"


def test_a_scans_rows_keep_the_heaps_order(tables, observer):
    answer, executed = observer.ask(SCAN)
    assert plans.split_nodes(*executed) and not plans.reruns(*executed)
    assert answer == stock_answer(tables, SCAN)


def test_select_into_takes_the_stock_plan_at_once(tables, observer):
    answer, executed = observer.ask("SELECT first_match()")
    [node] = plans.split_nodes(*executed)
    [scan] = node["Plans"]
    assert answer == stock_answer(tables, "SELECT first_match()")
    assert "at once" in node["Rerun"] and not node["Pipelines"]
    assert (scan["Actual Rows"], scan["Rows Removed by Filter"]) == (1, 76)


@pytest.mark.parametrize("query", [SCAN, JOIN], ids=["scan", "join"])
@pytest.mark.parametrize("kind", ["CURSOR", "SCROLL CURSOR", "CURSOR WITH HOLD"])
def test_a_cursors_rows_are_not_split(observer, query, kind):
    connection = observer.connection
    assert plans.split_nodes(plans.explain(connection, query))
    assert not plans.split_nodes(plans.explain(connection, f"DECLARE c {kind} FOR {query}"))


def test_where_current_of(observer):
    connection = observer.connection
    with connection.transaction(force_rollback=True):
        connection.execute(f"DECLARE c CURSOR FOR {SCAN}; MOVE 2 c")
        current = db.scalar(connection, "FETCH c")
        assert (
            db.scalar(connection, "UPDATE t SET g = 0 WHERE CURRENT OF c RETURNING id") == current
        )


# Stock plans are made dear, since force overrides the choices that these tests are about.
BY_COST = {**HOST_ONLY, "split_exec.force": "off", "cpu_operator_cost": 1}


def is_split(connection, query):
    return bool(plans.split_nodes(plans.explain(connection, query)))


def test_rows_stream_under_a_limit_on_temporary_files(tables):
    with db.connect(tables, BY_COST) as connection:
        assert is_split(connection, JOIN)
        connection.execute("SET temp_file_limit = '1MB'")
        assert not is_split(connection, JOIN)


@pytest.mark.parametrize("order", ["", "ORDER BY id"])
def test_a_joined_tables_toasted_values_are_not_copied(tables, order):
    query = f"SELECT id, {{}} FROM t JOIN documents USING (g) WHERE id % 9 = 0 {order}".format
    with db.connect(tables, BY_COST) as connection:
        assert is_split(connection, query("pages"))
        assert not is_split(connection, query("body"))
