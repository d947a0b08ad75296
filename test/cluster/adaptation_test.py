"""Joins adapt to what their build sides turn out to hold, and a top-k ranks only its contenders."""

import pytest

from harness import db
from harness.against_stock import HOST_ONLY, SMALL, checked_node

FACTS = 100_000
TABLES = f"""
CREATE TABLE facts AS SELECT i AS id, hashint4(i % 40000) AS k, md5((i % 40000)::text) AS s,
    i % 1000 AS x, i / 100 AS y FROM generate_series(0, {FACTS - 1}) i;
CREATE TABLE keys AS SELECT i AS id, hashint4(i) AS k, md5(i::text) AS s, i % 5 AS fifth
FROM generate_series(0, 39999) i;
CREATE TABLE xs AS SELECT i AS x, i AS v FROM generate_series(0, 999) i;
CREATE TABLE ys AS SELECT i AS y, i AS v FROM generate_series(0, 999) i;
CREATE TABLE words AS SELECT i AS id,
    (CASE WHEN i % 2 = 0 THEN upper(md5(i::text)) ELSE md5(i::text) END) COLLATE "en-x-icu" AS word
FROM generate_series(1, 30000) i;
CREATE TABLE names AS SELECT i AS id, CASE WHEN i % 9001 > 0 THEN
    (ARRAY['a', 'A', 'ä', 'z', 'Z', 'ö', ' z'])[i % 7 + 1] || md5((i / 7)::text)
    || repeat('x', CASE WHEN i % 50 = 0 THEN 1100 ELSE 0 END) END AS name
FROM generate_series(1, 40000) i;
CREATE COLLATION libc (provider = libc, locale = 'C.utf8');
CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
VACUUM ANALYZE;
"""


@pytest.fixture(scope="module")
def star(no_extra_memory):
    with db.scratch_database("adaptation") as database:
        db.psql(database, TABLES)
        yield database


def pipeline_from(node, source):
    [pipeline] = [each for each in node["Pipelines"] if each["Source"] == source]
    return pipeline


def name_of(node, source):
    return f"pipeline {pipeline_from(node, source)['Pipeline']}"


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_key_range_reaches_the_scan(star, share):
    query = "SELECT count(*), sum(id) FROM facts JOIN ys USING (y) WHERE v BETWEEN 300 AND 320"
    node = checked_node(star, query, {"split_exec.device_share": share})
    assert pipeline_from(node, "facts")["Runtime Filters"] == [
        f"{kind} of {name_of(node, 'ys')}" for kind in ("key range", "bitmap")
    ]


@pytest.mark.parametrize(
    "join",
    ["JOIN ys USING (y)", "LEFT JOIN ys ON ys.y = facts.y AND v < 20"],
    ids=["every row matches", "outer join"],
)
def test_no_filter_where_no_row_can_be_dropped(star, join):
    node = checked_node(star, f"SELECT count(*), sum(v) FROM facts {join}")
    assert "Runtime Filters" not in pipeline_from(node, "facts")


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("key", ["k", "s"])
def test_a_bloom_filter_spares_a_spilled_join_most_rows(star, key, share):
    query = f"SELECT sum(facts.id), sum(keys.id) FROM facts JOIN keys USING ({key}) WHERE fifth = 2"
    node = checked_node(star, query, {"work_mem": "128kB", "split_exec.device_share": share})
    scan = pipeline_from(node, "facts")
    assert f"Bloom filter of {name_of(node, 'keys')}" in scan["Runtime Filters"]
    assert scan["Sinks"] == ["hash partitions"]
    assert FACTS / 5 <= scan["Rows Out"] < FACTS / 4


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("key", ["id", "k", "s"])
@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
def test_few_probe_rows_reduce_a_large_build_side(star, test, key, share):
    query = f"""SELECT count(*), sum(id) FROM keys WHERE id < 100 AND
        {test} (SELECT FROM facts WHERE facts.{key} = keys.{key} AND x % 7 > fifth)"""
    build = pipeline_from(checked_node(star, query, {"split_exec.device_share": share}), "facts")
    assert build["Sinks"] == ["hash table"] and build["Runtime Filters"]
    assert 100 <= build["Rows Out"] < FACTS / 10


def test_a_key_filter_leaves_computed_columns_to_the_rows_that_it_passes(star):
    query = """SELECT count(*) FROM facts JOIN keys ON keys.s = reverse(reverse(facts.s))
        JOIN xs USING (x) WHERE v % 10 > 2"""
    node = checked_node(star, query, {"split_exec.use_cache": "off"})
    assert f"bitmap of {name_of(node, 'xs')}" in pipeline_from(node, "facts")["Runtime Filters"]


@pytest.mark.parametrize(("few", "many"), [("xs", "ys"), ("ys", "xs")])
def test_the_join_that_really_keeps_fewest_rows_goes_first(star, few, many):
    """The planner expects the opposite: 0.5% of `many`, and a third of `few`."""
    query = f"""SELECT count(*), sum(xs.v + ys.v) FROM facts JOIN xs USING (x) JOIN ys USING (y)
        WHERE {many}.v / 900 = 0 AND {few}.v + 0 < 20"""
    node = checked_node(star, query)
    joins = [step for step in pipeline_from(node, "facts")["Steps"] if step != "filter"]
    assert [join["Build Side"] for join in node["Joins"]] == [many, few]
    assert joins == [f"inner join with {name_of(node, side)}" for side in (few, many)]


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
def test_sides_swap_when_the_build_side_proves_the_larger(star, kind):
    """The planner expects few of the subquery's groups, and there are 40,000."""
    query = f"""SELECT count(*), sum(v), sum(n) FROM xs {kind} JOIN
        (SELECT k, min(id) AS id, count(*) AS n FROM facts WHERE id / 1000000 = 0 GROUP BY k) g
        ON g.id = xs.x - 10"""
    node = checked_node(star, query)
    assert [join["Build Side"] for join in node["Joins"]] == ["subquery 1"]
    assert pipeline_from(node, "xs")["Sinks"] == ["hash table"]
    assert node["Pipelines"][-1]["Rows In"] == 40_000


@pytest.mark.parametrize(
    "rest",
    [
        "JOIN xs USING (x) WHERE v + 0 < 0",
        "WHERE x IN (SELECT x FROM xs WHERE v + 0 < 0)",
        "JOIN (SELECT x FROM xs GROUP BY x HAVING count(*) > 1) g USING (x)",
    ],
    ids=["inner", "semi", "subquery"],
)
def test_an_empty_inner_side_spares_the_large_table(star, rest):
    query = f"SELECT count(*), sum(id) FROM facts {rest}"
    assert pipeline_from(checked_node(star, query), "facts")["Rows In"] == 0
    fetched = "SELECT pg_stat_get_xact_blocks_fetched('facts'::regclass)"
    uncached = {**HOST_ONLY, "split_exec.use_cache": "off"}
    with db.connect(star, uncached) as connection, connection.transaction():
        connection.execute(query)
        assert db.scalar(connection, fetched) == 0
        connection.execute("SELECT sum(id) FROM facts")
        assert db.scalar(connection, fetched) > 0


@pytest.mark.parametrize("order", ["word", "word DESC", "id % 3, word"])
def test_a_top_k_under_a_collation_ranks_only_its_contenders(star, order):
    """The ranks of all the words would outgrow memory, and so become a join's build side."""

    def joins_ranks(node):
        return any("join" in step for each in node["Pipelines"] for step in each.get("Steps", ()))

    query = f"SELECT id, word FROM words ORDER BY {order}"
    top = checked_node(star, f"{query} LIMIT 10", SMALL)
    assert top["Terminal"] == "top-k" and not joins_ranks(top)
    assert joins_ranks(checked_node(star, query, SMALL))


@pytest.mark.parametrize("work_mem", ["64kB", "64MB"])
@pytest.mark.parametrize("order", ["LIMIT 1", "DESC LIMIT 10", "DESC NULLS LAST LIMIT 700"])
@pytest.mark.parametrize("collation", ["default", "libc", "en-x-icu", "sv-x-icu", "any_case"])
def test_threads_drop_no_contender(star, collation, order, work_mem):
    """Cases and accents that tie or come close, values too long to copy, and NULLs."""
    key = f'name COLLATE "{collation}"'
    direction, limit = order.split("LIMIT")
    query = f"SELECT id, name FROM names ORDER BY {key} {direction}, id LIMIT {limit}"
    assert checked_node(star, query, {"work_mem": work_mem})["Terminal"] == "top-k"
