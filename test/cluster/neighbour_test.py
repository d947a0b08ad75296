"""Beside another extension that hooks the planner, in both orders of loading.

test/neighbour/ stands in for TimescaleDB's compressed chunks, for pg_hint_plan and for a Citus
coordinator.
"""

import pytest

from harness import db, plans
from harness.cluster import another_cluster

ENABLED = {**db.STOCK, "split_exec.enabled": "on"}
TABLES = """
CREATE TABLE t AS SELECT i AS id, i % 50 AS k FROM generate_series(1, 60000) i;
CREATE INDEX ON t (id);
CREATE TABLE d AS SELECT i AS k, i % 2 AS region FROM generate_series(0, 49) i;
CREATE TABLE halves (LIKE t INCLUDING INDEXES) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF halves FOR VALUES FROM (0) TO (30000);
CREATE TABLE high PARTITION OF halves DEFAULT;
INSERT INTO halves TABLE t;

CREATE TABLE emptied (LIKE t);
CREATE TABLE emptied_archive AS TABLE t;
CREATE TABLE partly AS SELECT * FROM t WHERE id > 1000;
CREATE INDEX ON partly (id);
CREATE TABLE partly_archive AS SELECT * FROM t WHERE id <= 1000;
CREATE TABLE partitioned (LIKE t) PARTITION BY RANGE (id);
CREATE TABLE early PARTITION OF partitioned FOR VALUES FROM (0) TO (1001);
CREATE TABLE late PARTITION OF partitioned DEFAULT;
CREATE TABLE early_archive AS TABLE partly_archive;
INSERT INTO late SELECT * FROM t WHERE id > 1000;
CREATE TABLE inherited AS TABLE late;
CREATE TABLE child () INHERITS (inherited);
CREATE TABLE child_archive AS TABLE partly_archive;
CREATE TABLE regions AS SELECT * FROM d WHERE k < 10;
CREATE TABLE regions_archive AS SELECT * FROM d WHERE k >= 10;

CREATE TABLE distributed (LIKE t);
CREATE TABLE routed (LIKE t);
CREATE FUNCTION from_workers(OUT n bigint) LANGUAGE plpgsql AS 'BEGIN n := count(*) FROM t; END';
"""
# Each has the rows of t, but not all in its heap.
ARCHIVED = ["emptied", "partly", "partitioned", "inherited"]
SHAPES = {
    "totals": "SELECT count(*), sum(id) FROM {}",
    "groups": "SELECT k, count(*) FROM {} WHERE id > 5 GROUP BY k ORDER BY k",
    "distinct": "SELECT DISTINCT id / 500 FROM {} ORDER BY 1",
    "top-k": "SELECT id FROM {} ORDER BY k, id LIMIT 3",
    "join": "SELECT region, sum(id) FROM {} JOIN d USING (k) GROUP BY 1 ORDER BY 1",
    "other side": "SELECT count(*) FROM t u JOIN {} a USING (id)",
    "anti join": "SELECT count(*) FROM t u WHERE NOT EXISTS (SELECT FROM {} a WHERE a.id = u.id)",
    "one partition": "SELECT count(*), sum(k) FROM {} WHERE id < 900",
    "rerun": """SELECT sum(CASE u.id WHEN 7 THEN 'NaN' ELSE u.k::numeric END), count(*)
        FROM t u JOIN {} a USING (id)""",
    "union": "SELECT count(*) FROM (TABLE low UNION ALL TABLE {}) u",
}
SCAN = "SELECT sum(k) FROM t WHERE id > 5"
JOIN = "SELECT region, sum(id) FROM t JOIN d USING (k) GROUP BY 1 ORDER BY 1"
# A hint, a query that is split without it, and the node that it asks for.
HINTS = {
    "index scan": ("IndexScan(t)", SCAN, "Index Scan"),
    "bitmap scan": ("BitmapScan(t)", SCAN, "Bitmap Heap Scan"),
    "partitions": ("IndexScan(halves)", "SELECT sum(k) FROM halves WHERE id > 5", "Index Scan"),
    "top-k": (
        "IndexScan(t)",
        "SELECT id FROM t WHERE id > 5 ORDER BY k, -id LIMIT 3",
        "Index Scan",
    ),
    "other side": (
        "IndexScan(u)",
        "SELECT sum(u.k) FROM t JOIN t u ON u.id = t.k WHERE u.id < 20000",
        "Index Scan",
    ),
    "nested loop": ("NestLoop()", JOIN, "Nested Loop"),
    "merge join": ("MergeJoin()", JOIN, "Merge Join"),
    "no seqscan": ("Set(enable_seqscan off) Set(enable_bitmapscan off)", SCAN, "Index Scan"),
    "no hash join": ("Set(enable_hashjoin off) Set(enable_nestloop off)", JOIN, "Merge Join"),
}


@pytest.fixture(scope="module", params=["neighbour,split_exec", "split_exec,neighbour"])
def cluster(request):
    with another_cluster({"shared_preload_libraries": request.param}) as started:
        with started.connect() as connection:
            connection.execute(TABLES)
            connection.execute("VACUUM ANALYZE")
        yield started


def run(cluster, query, settings):
    """The answer, and the plan that gave it."""
    with cluster.connect(settings) as connection:
        answer, [plan] = plans.Observer(connection).ask(query)
    return answer, plan


def plan_of(cluster, query, settings):
    """The plan, once it has given stock's answer."""
    answer, plan = run(cluster, query, settings)
    assert answer == run(cluster, query, db.STOCK)[0]
    return plan


def ran(plan, kind):
    return any(
        kind in (node["Node Type"], node.get("Custom Plan Provider")) and node["Actual Loops"]
        for node in plans.walk(plan)
    )


@pytest.mark.parametrize("table", ARCHIVED)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_heap_is_not_read_in_place_of_anothers_scan(cluster, table, shape):
    expected, _ = run(cluster, SHAPES[shape].format("t"), db.STOCK)
    for settings in (db.STOCK, ENABLED, db.FORCED):
        answer, plan = run(cluster, SHAPES[shape].format(table), settings)
        assert answer == expected
        assert ran(plan, "Archive")


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_anothers_scan_may_be_the_other_side_of_a_join(cluster, join):
    query = f"SELECT region, sum(id) FROM t {join} regions USING (k) GROUP BY 1 ORDER BY 1"
    # Without a pinned share, a slow device's range may be rerun on the host.
    settings = {**db.FORCED, "split_exec.device_share": 0.5}
    [node] = plans.split_nodes(plan_of(cluster, query, settings))
    assert ran(node, "Archive") and "Rerun" not in node


def test_a_pruned_partition_with_anothers_scan_does_not_matter(cluster):
    query = "SELECT sum(k) FROM partitioned WHERE id > 2000"
    assert plans.split_nodes(plan_of(cluster, query, db.FORCED))


@pytest.mark.parametrize("name", HINTS)
def test_a_hint_is_respected_unless_splitting_is_forced(cluster, name):
    hint, query, wanted = HINTS[name]
    hinted = f"/*+ {hint} */ {query}"
    assert ran(run(cluster, hinted, db.STOCK)[1], wanted)
    assert plans.split_nodes(plan_of(cluster, query, ENABLED))
    assert ran(plan_of(cluster, hinted, ENABLED), wanted)
    assert plans.split_nodes(plan_of(cluster, hinted, db.FORCED))


def test_a_hint_for_the_index_scan_that_stock_would_choose_anyway(cluster):
    """The table ends with the same paths as without the hint."""
    query = "SELECT sum(k) FROM t WHERE id > 35000"
    assert ran(run(cluster, query, db.STOCK)[1], "Index Scan")
    assert plans.split_nodes(plan_of(cluster, query, ENABLED))
    plan = plan_of(cluster, f"/*+ IndexScan(t) */ {query}", ENABLED)
    assert ran(plan, "Index Scan") and not plans.split_nodes(plan)


@pytest.mark.parametrize(
    ("hint", "query"), [("SeqScan(t)", SCAN), ("HashJoin()", JOIN)], ids=["scan", "join"]
)
def test_a_hint_for_what_the_arms_do_leaves_the_query_split(cluster, hint, query):
    assert plans.split_nodes(plan_of(cluster, f"/*+ {hint} */ {query}", ENABLED))


def test_a_hint_for_one_table_leaves_another_to_be_split(cluster):
    query = "/*+ IndexScan(low) */ SELECT sum(k) FROM low WHERE id > 5 UNION ALL " + SCAN
    plan = plan_of(cluster, query, ENABLED)
    assert ran(plan, "Index Scan") and len(plans.split_nodes(plan)) == 1


@pytest.mark.parametrize("query", [SCAN, JOIN], ids=["scan", "join"])
@pytest.mark.parametrize(
    ("settings", "value"), [(db.STOCK, "on"), (ENABLED, "off"), (db.FORCED, "off")]
)
def test_a_hint_turns_splitting_on_or_off(cluster, query, settings, value):
    answer, plan = run(cluster, f"/*+ Set(split_exec.enabled {value}) */ {query}", settings)
    assert answer == run(cluster, query, db.STOCK)[0]
    assert bool(plans.split_nodes(plan)) == (value == "on")


@pytest.mark.parametrize(
    ("setting", "query"),
    [("enable_seqscan", SCAN), ("enable_hashjoin", JOIN)],
    ids=["scan", "join"],
)
def test_a_disabled_method_is_respected_unless_splitting_is_forced(cluster, setting, query):
    assert plans.split_nodes(plan_of(cluster, query, ENABLED))
    assert not plans.split_nodes(plan_of(cluster, query, {**ENABLED, setting: "off"}))
    assert plans.split_nodes(plan_of(cluster, query, {**db.FORCED, setting: "off"}))


def reasons_for(connection, query):
    check = "SELECT splittable, reason FROM split_exec.check_split(%s)"
    return connection.execute(check, [query]).fetchall()


def test_anothers_scan_is_named_as_the_reason(cluster):
    with cluster.connect() as connection:
        for shape in ("totals", "join"):
            [*_, (splittable, reason)] = reasons_for(connection, SHAPES[shape].format("partly"))
            assert splittable or 'another extension supplies the scan of table "partly"' in reason
            assert splittable == (shape == "join")


@pytest.mark.parametrize("table", ["distributed", "routed"])
@pytest.mark.parametrize("argument", ["*", "ctid"], ids=["splittable", "refused"])
@pytest.mark.parametrize("settings", [ENABLED, db.FORCED], ids=["enabled", "forced"])
def test_a_plan_that_a_coordinator_discards_is_not_judged(cluster, table, argument, settings):
    query = f"SELECT count({argument}) FROM {table}"
    with cluster.connect(settings) as connection:
        [(splittable, reason)] = reasons_for(connection, query)
        assert not splittable and "another extension has replaced its plan" in reason

        # Citus insists on this order. In the other, our hook is over before the plan is discarded.
        if db.scalar(connection, "SHOW shared_preload_libraries") == "neighbour,split_exec":
            connection.execute("SELECT split_exec.reset_stats()")
            db.configure(connection, {"split_exec.on_refusal": "error"})
            assert db.ask(connection, query).rows == (("60000",),)
            assert db.ask(connection, "TABLE split_exec.refusals").rows == ()
            assert db.ask(connection, "SELECT count(ctid) FROM t").sqlstate == "0A000"
