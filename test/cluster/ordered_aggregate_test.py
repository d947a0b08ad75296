"""An aggregate with an ORDER BY of its own follows it where that can change the result."""

import pytest

from harness import db
from harness.against_stock import HOST_ONLY, checked_node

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


def test_a_float_mean_is_computed_in_its_order(table, connection):
    query = "SELECT avg(inexact ORDER BY y) FROM t"
    assert check_split(connection, query) == (True, None)
    assert checked_node(table, query)["Aggregates"]


def test_a_computed_sort_key_raises_its_error(table, connection):
    db.configure(connection, HOST_ONLY)
    assert db.ask(connection, "SELECT sum(exact ORDER BY 1 / (y % 2)) FROM t").sqlstate == "22012"
