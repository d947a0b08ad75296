"""The planner weighs what the cache holds, and what a stock plan stakes on a low estimate."""

import pytest

from harness import db, plans
from harness.against_stock import checked_plan

UNFORCED: db.Settings = {**db.STOCK, "split_exec.enabled": "on", "split_exec.force": "off"}
TABLES = """
CREATE TABLE days (day int PRIMARY KEY, month int);
INSERT INTO days SELECT i, i / 30 FROM generate_series(0, 59999) i;
CREATE TABLE sales (id int PRIMARY KEY, day int, item int, amount int);
INSERT INTO sales SELECT i, 30000 + i % 300, i % 5000, i % 97 FROM generate_series(1, 400000) i;
CREATE INDEX ON sales (day);
CREATE TABLE returns AS SELECT id, day, item FROM sales WHERE id % 10 = 0;
VACUUM ANALYZE;
"""


@pytest.fixture(scope="module")
def shop():
    with db.scratch_database("estimates") as database:
        db.psql(database, TABLES)
        yield database


def node_types(database, query, settings):
    with db.connect(database, settings) as connection:
        return {node["Node Type"] for node in plans.walk(plans.explain(connection, query, "COSTS"))}


@pytest.mark.parametrize(
    "query",
    [
        """SELECT sum(amount) FROM returns r JOIN days USING (day) JOIN sales s USING (id)
        WHERE month BETWEEN 1000 AND 1008""",
        """WITH t AS (SELECT item, day % 2 AS a, day % 3 AS b, sum(amount) FROM sales GROUP BY 1, 2, 3)
        SELECT count(*) FROM t x JOIN t y USING (item) JOIN t z USING (item)
        WHERE x.a + 0 = 0 AND x.b + 0 = 0 AND y.a + 0 = 0 AND y.b + 0 = 1 AND z.a + 0 = 0 AND z.b + 0 = 2""",
    ],
    ids=["calendar", "CTE"],
)
def test_nested_loops_that_rest_on_a_low_estimate_lose(shop, query):
    assert "Nested Loop" in node_types(shop, query, db.STOCK)
    assert node_types(shop, query, UNFORCED) == {"Custom Scan"}


def test_a_lookup_through_joins_keeps_its_indexes(shop):
    query = "SELECT sum(amount) FROM sales JOIN days USING (day) WHERE id BETWEEN 5 AND 50"
    assert not plans.split_nodes(checked_plan(shop, query, UNFORCED))


def test_a_cached_table_wins_a_close_call(shop):
    query = "SELECT sum(amount) FROM sales WHERE id <= 32000"
    with db.connect(shop) as connection:
        connection.execute("SELECT split_exec.evict()")
        assert "Custom Scan" not in node_types(shop, query, UNFORCED)
        connection.execute("SELECT split_exec.prewarm('sales')")
    assert "Custom Scan" in node_types(shop, query, UNFORCED)
    assert "Custom Scan" not in node_types(shop, query, UNFORCED | {"split_exec.use_cache": "off"})


def test_a_shared_cte_computes_only_what_some_reader_wants(shop):
    query = """WITH t AS (SELECT item, day, sum(amount) FROM sales GROUP BY 1, 2)
        SELECT count(*), sum(x.sum - y.sum) FROM t x JOIN t y USING (item)
        WHERE x.day = 30001 AND y.day IN (30101, 30201)"""
    [scan] = [
        each for each in plans.pipelines(checked_plan(shop, query)) if each["Source"] == "sales"
    ]
    assert scan["Rows Out"] == 150
