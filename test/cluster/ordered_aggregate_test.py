"""The merge rules decide whether an aggregate with an ORDER BY of its own is split."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, checked_node, checked_plan

TABLE = """
CREATE TABLE t AS SELECT i * 0.37 AS exact, i * 0.37::float8 AS inexact, hashint4(i) AS y
FROM generate_series(1, 2000) i;
VACUUM ANALYZE t;
"""


@pytest.fixture
def table(database):
    db.psql(database, TABLE)
    return database


def check_split(connection, query):
    db.configure(connection, HOST_ONLY)
    check = "SELECT splittable, reason FROM split_exec.check_split(%s)"
    [verdict] = connection.execute(check, (query,))
    return verdict


def test_an_exact_mean_is_split_whatever_its_order(table, connection):
    query = "SELECT avg(exact ORDER BY y) FROM t"
    assert check_split(connection, query) == (True, None)
    assert checked_node(table, query)["Terminal"] == "totals"


def test_a_float_mean_is_refused_for_its_order(table, connection):
    query = "SELECT avg(inexact ORDER BY y) FROM t"
    splittable, reason = check_split(connection, query)
    assert not splittable and "ORDER BY" in reason
    assert not any(node["Aggregates"] for node in plans.split_nodes(checked_plan(table, query)))
    assert check_split(connection, "SELECT avg(inexact) FROM t") == (True, None)


def test_a_computed_sort_key_raises_its_error(table, connection):
    db.configure(connection, HOST_ONLY)
    assert db.ask(connection, "SELECT sum(exact ORDER BY 1 / (y % 2)) FROM t").sqlstate == "22012"
