"""A node that reruns at each of many rescans keeps no memory from one to the next."""

import pytest

from harness import db, plans
from harness.cluster import Process

MEGABYTE = 2**20
FEW, MANY = 500, 10_000
# The NaN is what the arms cannot do.
TABLES = """
CREATE TABLE t AS SELECT i AS id, i % 10 AS k,
    CASE WHEN i = 10 THEN 'NaN' ELSE (i % 7)::numeric END AS n FROM generate_series(1, 50) i;
CREATE TABLE d AS SELECT generate_series(0, 9) AS k;
VACUUM ANALYZE t, d;
"""
SUBQUERIES = {
    "top-k": "SELECT id FROM t WHERE k < g ORDER BY n, id LIMIT g % 1 + 1",
    "groups": "SELECT k FROM t WHERE k < g GROUP BY k ORDER BY min(n), k LIMIT 1",
    "child plan": """SELECT min(n) FROM t
        JOIN (SELECT k FROM d WHERE k < g OFFSET 0) side USING (k)""",
}


@pytest.mark.parametrize("shape", SUBQUERIES)
def test_memory_is_flat_over_reruns_in_one_query(database, shape):
    db.psql(database, TABLES)
    query = (
        f"SELECT sum(({SUBQUERIES[shape]})) FROM (SELECT generate_series(1, {{}}) AS g) s".format
    )
    with db.connect(database, db.STOCK) as stock:
        expected = db.ask(stock, query(MANY))
    with db.connect(database, {**db.FORCED, "split_exec.device_share": 0}) as connection:
        assert plans.reruns(plans.explain(connection, query(FEW)))
        backend = Process(connection.info.backend_pid)
        before = backend.peak_private_bytes()
        assert db.ask(connection, query(MANY)) == expected
        assert backend.peak_private_bytes() - before < MEGABYTE
