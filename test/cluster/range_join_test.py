"""A range join searches its build side, and takes one that outgrows memory a part at a time."""

import pytest

from harness import db, plans
from harness.against_stock import SMALL, checked_node

# The indexes only make stock's answers quick.
TABLES = """
CREATE TABLE points AS SELECT i AS id, nullif(i * 7919 % 90001, 7919) AS x, 'p' || i % 7 AS s
FROM generate_series(1, 20000) i;
CREATE TABLE bands AS SELECT i AS id, lo, lo + nullif(i % 12, 5) - 1 AS hi, 'b' || i % 5 AS s
FROM generate_series(1, 20000) i, LATERAL (SELECT i * 104729::int8 % 90001 AS lo) l;
CREATE INDEX ON points (x);
VACUUM ANALYZE;
"""
SUMMARY = "SELECT p.s, b.s, count(*), sum(p.id), sum(b.id)"
WITHIN = "x BETWEEN lo AND hi"
QUERIES = {
    "inner": f"{SUMMARY} FROM bands b JOIN points p ON {WITHIN} GROUP BY 1, 2",
    "outer": f"{SUMMARY} FROM bands b LEFT JOIN points p ON {WITHIN} GROUP BY 1, 2",
    "semi": f"SELECT sum(id) FROM bands WHERE EXISTS (SELECT FROM points WHERE {WITHIN})",
    "anti": f"SELECT sum(id) FROM bands WHERE NOT EXISTS (SELECT FROM points WHERE {WITHIN})",
}


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("range_join") as database:
        db.psql(database, TABLES)
        yield database


def join_pipeline(node):
    (found,) = [each for each in node["Pipelines"] if "range join" in str(each.get("Steps"))]
    return found


@pytest.mark.parametrize("name", QUERIES)
def test_the_device_searches_too(tables, name):
    node = checked_node(tables, QUERIES[name], {"work_mem": "64MB", "split_exec.device_share": 0.5})
    assert join_pipeline(node)["Rows on Device"] > 0
    assert plans.spilled_kilobytes(node) == 0


@pytest.mark.parametrize("name", QUERIES)
def test_a_large_build_side_spills(tables, name):
    node = checked_node(tables, QUERIES[name], SMALL)
    assert plans.spilled_kilobytes(node) > 0
    assert name not in ("inner", "outer") or join_pipeline(node)["Batches"] > 1
