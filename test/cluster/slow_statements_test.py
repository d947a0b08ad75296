"""A statement whose split plan takes far longer than the stock plan's estimate tries that plan."""

import pytest

from harness import db, plans

# The function's cost hides that each call works for some microseconds.
SCHEMA = """
CREATE TABLE t AS SELECT i, i % 7 AS g FROM generate_series(1, 60000) i;
CREATE FUNCTION costly(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE COST 0.01
    AS 'BEGIN RETURN length(md5(repeat(n::text, 100))) + n; END';
VACUUM ANALYZE;
"""
QUERY = "SELECT g, sum(costly(i)) FROM t GROUP BY 1 ORDER BY 1"
SLOWER = ["the stock plan at once, because the split plan has proved slower than expected"]
CHOOSING: db.Settings = {**db.STOCK, "split_exec.enabled": "on", "split_exec.use_cache": "off"}


@pytest.fixture(scope="module")
def table():
    with db.scratch_database("slow_statements") as name:
        db.psql(name, SCHEMA)
        yield name


def reruns(table, settings, runs):
    found = []
    with db.connect(table, db.STOCK) as stock, db.connect(table, settings) as split:
        expected = db.ask(stock, QUERY)
        observer = plans.Observer(split)
        for _ in range(runs):
            answer, executed = observer.ask(QUERY)
            assert answer == expected and plans.split_nodes(*executed)
            found.append(plans.reruns(*executed))
    return found


def test_the_fourth_run_tries_the_stock_plan_and_the_arms_come_back(table):
    found = reruns(table, CHOOSING, 8)
    assert found[:4] == [[], [], [], SLOWER] and [] in found[4:]


def test_a_forced_split_stays(table):
    assert reruns(table, {**CHOOSING, "split_exec.force": "on"}, 5) == [[]] * 5
