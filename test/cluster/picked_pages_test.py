"""An index picks the pages that a scan reads, or takes over if it finds few rows."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, checked_node, checked_plan

SCHEMA = """
CREATE TABLE t WITH (autovacuum_enabled = off, fillfactor = 90) AS
SELECT i AS id, nullif(i / 100, 700) AS batch, i AS at, ARRAY[i / 200] AS tags, i % 7 AS g,
    (hashint4(i) & 2147483647) % 1000 AS scattered, to_char(i, 'FM000000') COLLATE "C" AS code,
    int4range(i, i + 2) AS span, i / 300 AS hashed, i AS partly
FROM generate_series(1, 200000) i;
CREATE INDEX t_id ON t (id);
CREATE INDEX t_batch ON t (batch, g);
CREATE INDEX t_at ON t USING brin (at) WITH (pages_per_range = 8);
CREATE INDEX t_tags ON t USING gin (tags);
CREATE INDEX t_scattered ON t (scattered);
CREATE INDEX t_code ON t (code);
CREATE INDEX t_negated ON t ((-at));
CREATE INDEX t_span ON t USING gist (span);
CREATE INDEX t_hashed ON t USING hash (hashed);
CREATE INDEX t_partly ON t (g) WHERE partly < 900;
CREATE TABLE parts (id int, g int) PARTITION BY LIST (g);
CREATE TABLE low PARTITION OF parts FOR VALUES IN (0, 1, 2);
CREATE TABLE high (g int, id int);
ALTER TABLE parts ATTACH PARTITION high FOR VALUES IN (3, 4, 5);
CREATE TABLE unindexed PARTITION OF parts DEFAULT;
INSERT INTO parts SELECT id, g FROM t;
CREATE INDEX low_id ON low (id);
CREATE INDEX high_id ON high (id);
CREATE TABLE d AS SELECT g, g % 2 AS odd FROM generate_series(0, 6) g;
VACUUM ANALYZE;
UPDATE t SET g = 6 - g WHERE id % 4001 = 0;
UPDATE t SET id = id + 60000 WHERE id % 5003 = 0;
DELETE FROM t WHERE id % 7001 = 0;
"""
SEARCHES = {
    "id BETWEEN 64000 AND 66000": "t_id",
    "id > 199000::bigint": "t_id",
    "5000 > id": "t_id",
    "id > (SELECT 199000)": "t_id",
    "id = (SELECT NULL::int)": "t_id",
    "id = ANY ('{5, NULL, 65003, 199999}')": "t_id",
    "id = ANY ((SELECT NULL::int[])::int[])": "t_id",
    "batch IS NULL": "t_batch",
    "batch = 40 AND g > 2": "t_batch",
    "at BETWEEN 70000 AND 72000": "t_at",
    "at IN (7, 150000)": "t_at",
    "tags @> '{20}'": "t_tags",
    "tags && '{20, 900}'": "t_tags",
    "tags @> (SELECT NULL::int[])": "t_tags",
    "scattered = 7": "t_scattered",
    "code LIKE '0123%'": "t_code",
    "-at > -500": "t_negated",
    "span && int4range(500, 600)": "t_span",
    "hashed IN (3, 400)": "t_hashed",
    "partly < 800": "t_partly",
    "id < 300 OR tags @> '{700}'": "t_id, t_tags",
    "scattered < 5 AND batch < 20": "t_scattered, t_batch",
}
CHOOSING: db.Settings = {"split_exec.force": "off"}
UNCACHED: db.Settings = {"split_exec.use_cache": "off"}
FEW_ROWS = "the stock plan at once, because an index finds few rows"


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("picked_pages") as name:
        db.psql(name, SCHEMA)
        yield name


def skipped(node):
    return sum(pipeline.get("Skipped Pages", 0) for pipeline in node["Pipelines"])


def pages_of(database, table):
    with db.connect(database) as connection:
        return db.scalar(connection, "SELECT pg_relation_size(%s) / 8192", table)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("cache", ["off", "empty", "full"])
def test_each_kind_of_search_skips_pages(tables, cache, share):
    settings = {"split_exec.use_cache": cache != "off", "split_exec.device_share": share}
    db.psql(tables, "SELECT split_exec." + ("prewarm('t')" if cache == "full" else "evict()"))
    for condition, indexes in SEARCHES.items():
        query = f"SELECT g, count(*), sum(partly) FROM t WHERE {condition} GROUP BY 1"
        node = checked_node(tables, query, settings)
        assert set(node["Page Index"].split(", ")) <= set(indexes.split(", ")), condition
        if cache == "off":
            assert node["Heap Pages"] + skipped(node) == pages_of(tables, "t")
            assert node["Heap Pages"] < skipped(node) / 5, condition


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, code FROM t WHERE {} ORDER BY code DESC LIMIT 5",
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY at) FROM t WHERE {}",
        "SELECT split_exec.first(at), split_exec.last(at) FROM t WHERE {}",
        "SELECT odd, count(at) FROM d LEFT JOIN t ON t.g = d.g AND {} GROUP BY 1",
        "SELECT count(*) FROM parts WHERE id IN (SELECT at FROM t WHERE {})",
    ],
)
def test_other_shapes_skip_pages(tables, query):
    assert skipped(checked_node(tables, query.format("tags && '{20, 900}'"), UNCACHED)) > 0


def test_each_partition_has_its_own_index_or_none(tables):
    node = checked_node(tables, "SELECT g, sum(id) FROM parts WHERE id < 900 GROUP BY 1", UNCACHED)
    assert node["Page Index"] == "low_id, high_id"
    assert 0 < node["Heap Pages"] - pages_of(tables, "unindexed") < 10


def test_a_search_that_finds_too_much_is_given_up(tables):
    node = checked_node(tables, "SELECT sum(at) FROM t WHERE id > (SELECT 5)", UNCACHED)
    assert node["Page Index"] == "t_id" and skipped(node) == 0


def test_each_rescan_searches_anew(tables):
    query = """SELECT n, (SELECT sum(at) FROM t WHERE id BETWEEN 3 * n AND 4 * n)
        FROM unnest('{1, 50000, 100, NULL, 10000, 0}'::int[]) n"""
    assert skipped(checked_node(tables, query, UNCACHED)) > 0


@pytest.mark.parametrize(("bound", "reruns"), [(199_990, [FEW_ROWS]), (5, [])])
def test_the_rows_that_a_late_bound_selects_decide_the_plan(tables, bound, reruns):
    query = f"SELECT sum(at) FROM t WHERE id > (SELECT {bound})"
    plan = checked_plan(tables, query, {**CHOOSING, **UNCACHED})
    assert plans.split_nodes(plan) and plans.reruns(plan) == reruns
    assert any(node.get("Index Name") == "t_id" for node in plans.walk(plan)) == bool(reruns)


def test_rescans_may_alternate_between_the_plans(tables):
    query = """SELECT n, (SELECT sum(at) FROM t WHERE id < n)
        FROM unnest('{3, 150000, 9, 150001}'::int[]) n"""
    plan = checked_plan(tables, query, {**CHOOSING, **UNCACHED})
    assert plans.reruns(plan) == [FEW_ROWS] and plans.pipelines(plan)


def test_a_long_streak_of_small_rescans_does_not_keep_a_large_one_from_the_arms(tables):
    query = """SELECT sum((SELECT sum(at) FROM t WHERE id < CASE WHEN n < 40 THEN n ELSE 150000 END))
        FROM generate_series(1, 50) n"""
    plan = checked_plan(tables, query, {**CHOOSING, **UNCACHED})
    [index] = [node for node in plans.walk(plan) if node.get("Index Name") == "t_id"]
    assert 39 < index["Actual Loops"] < 45 and plans.pipelines(plan)


@pytest.fixture(scope="module")
def joined(tables):
    db.psql(
        tables,
        """CREATE TABLE other AS SELECT i AS k, i % 100 AS w FROM generate_series(1, 30000) i;
        VACUUM ANALYZE other;""",
    )
    return "SELECT sum(w) FROM t JOIN other ON k = scattered"


def test_a_rescanned_join_of_few_rows_keeps_the_stock_plans_hash_table(tables, joined):
    query = f"SELECT n, ({joined} WHERE id < n) FROM generate_series(1, 30) n"
    plan = checked_plan(tables, query, CHOOSING)
    loops = {node["Node Type"]: node["Actual Loops"] for node in plans.walk(plan)}
    assert plans.reruns(plan) == [FEW_ROWS] and (loops["Hash Join"], loops["Hash"]) == (28, 1)


def test_a_join_reads_no_other_side_once_the_search_has_found_nothing(tables, joined):
    node = checked_node(tables, f"{joined} WHERE id > (SELECT 900000)")
    assert node["Passes"] == 1 and not any(each["Rows In"] for each in node["Pipelines"])


def test_no_loss_is_accepted_to_cache_pages_that_an_expression_would_read_again(tables):
    db.psql(
        tables,
        """CREATE TABLE events AS SELECT i % 200 AS tenant, jsonb_build_object('n', i % 101) AS props
        FROM generate_series(1, 400000) i;
        CREATE INDEX ON events (tenant);
        VACUUM ANALYZE events;""",
    )
    query = """SELECT count(*) FROM events WHERE tenant = 7 AND props @> '{"n": 3}'"""
    plan = checked_plan(tables, query, CHOOSING)
    assert plans.split_nodes(plan) and plans.reruns(plan) == [FEW_ROWS]


def test_a_cold_table_keeps_an_index_join_and_a_warm_one_does_not(tables):
    db.psql(
        tables,
        """CREATE TABLE wide WITH (fillfactor = 10) AS SELECT scattered, at FROM t;
        CREATE INDEX ON wide (scattered);
        VACUUM ANALYZE wide;""",
    )
    query = "SELECT sum(at) FROM wide JOIN d ON g * 100 = scattered"
    settings = {**CHOOSING, "split_exec.threads": 1}
    assert not plans.split_nodes(checked_plan(tables, query, settings))
    db.psql(tables, "SELECT split_exec.prewarm('wide')")
    assert checked_node(tables, query, settings)


def test_a_snapshot_sees_its_own_rows_through_the_index(tables):
    query = "SELECT count(*), sum(at) FROM t WHERE id BETWEEN 500 AND 900"
    with db.connect(tables, {**HOST_ONLY, **UNCACHED}) as reader, db.connect(tables) as writer:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        reader.execute("INSERT INTO t (id, at) VALUES (600, 1)")
        writer.execute("UPDATE t SET id = 700700 WHERE id = 700")
        answer, executed = plans.Observer(reader).ask(query)
        db.configure(reader, db.STOCK)
        assert answer == db.ask(reader, query) and skipped(*plans.split_nodes(*executed)) > 0
        reader.execute("ROLLBACK")


@pytest.mark.parametrize(
    "rest",
    [
        "(SELECT * FROM d WHERE odd + 0 = 5) e JOIN t USING (g) WHERE",
        "t WHERE (SELECT count(*) FROM d) > 7 AND",
        "parts WHERE g = (SELECT 6) AND g = ANY ('{0, 3}') AND",
    ],
    ids=["empty side", "false condition", "pruned partitions"],
)
def test_a_search_that_never_starts_does_not_evaluate_its_bound(tables, rest):
    query = f"SELECT count(*) FROM {rest} id + 0 > 0 AND id = (SELECT 1 / (count(*) - 7) FROM d)"
    with db.connect(tables, HOST_ONLY) as connection:
        answer, executed = plans.Observer(connection).ask(query)
    assert not answer.sqlstate and "Page Index" in str(plans.split_nodes(*executed))


def test_row_security_limits_what_is_searched(tables):
    db.psql(
        tables,
        """CREATE TABLE guarded AS SELECT id, g, tags FROM t ORDER BY id;
        CREATE INDEX guarded_id ON guarded (id);
        CREATE INDEX ON guarded USING gin (tags);
        ANALYZE guarded;
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON guarded USING (g < 3);""",
    )
    reader: db.Settings = {"role": "pg_read_all_data"}
    for condition, index in (("id < 900", "guarded_id"), ("tags @> '{2}'", None)):
        query = f"SELECT count(*), sum(g) FROM guarded WHERE {condition}"
        with (
            db.connect(tables, {**db.STOCK, **reader}) as stock,
            db.connect(tables, {**HOST_ONLY, **reader}) as split,
        ):
            assert db.ask(split, query) == db.ask(stock, query)
            [node] = plans.split_nodes(plans.explain(split, query))
        assert node.get("Page Index") == index
