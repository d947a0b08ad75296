"""A generic plan over an index takes the arms for a wide range, and the index for a narrow one."""

import pytest

from harness import db, plans

SCHEMA = """
CREATE TABLE t AS SELECT i, i % 7 AS g, timestamptz '2024-01-01' + i * interval '5 min' AS at
    FROM generate_series(1, 100000) i;
CREATE INDEX ON t (at);
CREATE TABLE parts (g int, at date) PARTITION BY RANGE (at);
CREATE TABLE early PARTITION OF parts FOR VALUES FROM (MINVALUE) TO ('2024-07-01');
CREATE TABLE late PARTITION OF parts DEFAULT;
INSERT INTO parts SELECT g, at FROM t;
CREATE INDEX ON parts (at);
CREATE TABLE d AS SELECT g, g % 2 AS odd FROM generate_series(0, 6) g;
VACUUM ANALYZE;
"""
RANGE = "at >= $1 AND $2 > at"
QUERIES = {
    "totals": f"SELECT sum(i) FROM t WHERE {RANGE}",
    "groups": f"SELECT date_trunc($3, at), sum(g) FROM t WHERE {RANGE} GROUP BY 1 ORDER BY 1",
    "partitions": f"SELECT g, count(*) FROM parts WHERE {RANGE} GROUP BY 1 ORDER BY 1",
    "join": f"SELECT odd, sum(i) FROM t JOIN d USING (g) WHERE {RANGE} GROUP BY 1 ORDER BY 1",
}
WIDE = "EXECUTE report ('2024-02-01', '2025-01-01', 'month')"
NARROW = "EXECUTE report ('2024-02-01', '2024-02-02', 'hour')"
EMPTY = "EXECUTE report (NULL, '2025-01-01', 'day')"
CHOOSING: db.Settings = {**db.STOCK, "split_exec.enabled": "on", "split_exec.device_share": 0}
GENERIC: db.Settings = {**CHOOSING, "plan_cache_mode": "force_generic_plan"}


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("range_parameters") as name:
        db.psql(name, SCHEMA)
        yield name


def run(tables, query, settings, executions):
    """For each execution, the reruns of its split nodes."""
    found = []
    with db.connect(tables, db.STOCK) as stock, db.connect(tables, settings) as split:
        for connection in (stock, split):
            connection.execute(f"PREPARE report (timestamptz, timestamptz, text) AS {query}")
        observer = plans.Observer(split)
        for execution in executions:
            answer, executed = observer.ask(execution)
            assert not answer.sqlstate and answer == db.ask(stock, execution)
            found.append([node.get("Rerun") for node in plans.split_nodes(*executed)])
    return found


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_each_execution_chooses(tables, query):
    declined = ["the stock plan at once, because the parameters select few rows"]
    executions = [NARROW, WIDE, NARROW, EMPTY, NARROW, WIDE]
    expected = [[None] if execution == WIDE else declined for execution in executions]
    assert run(tables, query, GENERIC, executions) == expected


def test_the_sixth_execution_is_still_split(tables):
    assert run(tables, QUERIES["totals"], CHOOSING, [WIDE] * 7) == [[None]] * 7


def test_a_narrow_range_uses_the_index(tables):
    with db.connect(tables, GENERIC) as connection:
        connection.execute(
            f"PREPARE report (timestamptz, timestamptz, text) AS {QUERIES['totals']}"
        )
        plan = plans.explain(connection, NARROW, "ANALYZE")
    assert plans.split_nodes(plan) and "t_at_idx" in str(plan)


def test_a_sorted_plan_under_a_limit_is_left_alone(tables):
    query = f"SELECT at, sum(i) FROM t WHERE {RANGE} GROUP BY 1 ORDER BY 1 LIMIT 3"
    assert run(tables, query, GENERIC, [WIDE]) == [[]]


def test_distinct_on_may_compute_from_a_column_that_it_does_not_select(tables):
    query = f"SELECT DISTINCT ON (g) g, at + 1 FROM parts WHERE {RANGE} ORDER BY 1, 2"
    assert run(tables, query, GENERIC, [NARROW, WIDE]) == [[], []]
