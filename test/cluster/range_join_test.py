"""A range join searches its build side, spills it, and leaves narrow ranges to an index."""

import pytest

from harness import db, plans
from harness.against_stock import SMALL, checked_node, checked_plan

# The indexes make stock's answers quick. A few bands reach far.
TABLES = """
CREATE TABLE points AS SELECT i AS id, nullif(i * 7919 % 90001, 7919) AS x, 'p' || i % 7 AS s
FROM generate_series(1, 20000) i;
CREATE TABLE bands AS SELECT i AS id, nullif(lo, 14728) AS lo, lo + nullif(i % 12, 5) - 1 AS hi,
    CASE WHEN i % 6000 = 0 THEN 99999 ELSE lo + i % 4 END AS far, 'b' || i % 5 AS s
FROM generate_series(1, 20000) i, LATERAL (SELECT i * 104729::int8 % 90001 AS lo) l;
CREATE TABLE log AS SELECT timestamptz '2024-01-01' + i * interval '5 min' AS at, i % 9 AS n
FROM generate_series(1, 100000) i;
CREATE INDEX ON points (x);
CREATE INDEX ON bands (lo);
CREATE INDEX ON log (at);
VACUUM ANALYZE;
"""
SUMMARY = "SELECT p.s, b.s, count(*), sum(p.id), sum(b.id) FROM"
WITHIN = "x BETWEEN lo AND hi"
# Only this form lets stock search the bands.
NEAR = f"{WITHIN} AND lo >= x - 10"
QUERIES = {
    "inner": f"{SUMMARY} bands b JOIN points p ON {WITHIN} GROUP BY 1, 2",
    "outer": f"{SUMMARY} bands b LEFT JOIN points p ON {WITHIN} GROUP BY 1, 2",
    "outer, then right": f"""{SUMMARY} (points p LEFT JOIN bands b ON {NEAR})
        RIGHT JOIN generate_series(-9, 9000) g ON g = coalesce(b.id, p.id) GROUP BY 1, 2""",
    "semi": f"SELECT sum(id) FROM bands WHERE EXISTS (SELECT FROM points WHERE {WITHIN})",
    "anti": f"SELECT sum(id) FROM bands WHERE NOT EXISTS (SELECT FROM points WHERE {WITHIN})",
    "anti, points in bands": f"""SELECT s, sum(id), count(DISTINCT x) FROM points p
        WHERE NOT EXISTS (SELECT FROM bands b WHERE {NEAR} AND b.s <> p.s) GROUP BY s""",
    "semi, some wide": """SELECT sum(id) FROM bands b
        WHERE EXISTS (SELECT FROM points p WHERE x BETWEEN lo AND far AND p.id > b.id)""",
}


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("range_join") as database:
        db.psql(database, TABLES)
        yield database


def join_pipeline(node):
    (found,) = [each for each in node["Pipelines"] if "range join" in str(each.get("Steps"))]
    return found


@pytest.mark.parametrize("name", ["outer", "semi", "anti, points in bands"])
def test_the_device_searches_too(tables, name):
    node = checked_node(tables, QUERIES[name], {"work_mem": "64MB", "split_exec.device_share": 0.5})
    assert join_pipeline(node)["Rows on Device"] > 0
    assert plans.spilled_kilobytes(node) == 0


@pytest.mark.parametrize(("name", "share"), [*((name, 0) for name in QUERIES), ("anti", 0.5)])
def test_a_large_build_side_is_taken_in_batches(tables, name, share):
    node = checked_node(tables, QUERIES[name], {**SMALL, "split_exec.device_share": share})
    assert plans.spilled_kilobytes(node) > 0
    assert join_pipeline(node)["Batches"] > 1


@pytest.mark.parametrize(("last_day", "uses_index"), [("2024-03-03", True), ("2024-12-31", False)])
def test_an_index_gets_only_narrow_ranges(tables, last_day, uses_index):
    query = f"""SELECT d, sum(n) FROM generate_series(timestamptz '2024-03-01', '{last_day}', '1 day') d
        LEFT JOIN log ON at >= d AND at < d + interval '1 day' GROUP BY d"""
    plan = checked_plan(tables, query, {"split_exec.force": "off"})
    (node,) = plans.split_nodes(plan)
    assert ("select few rows" in node.get("Rerun", "")) == uses_index
    assert any("Index Name" in each for each in plans.walk(plan)) == uses_index
