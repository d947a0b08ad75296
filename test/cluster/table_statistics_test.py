"""A split query counts in pg_stat_user_tables as one sequential scan, however often it reads."""

import pytest

from harness import db, plans

ROWS = 20_000
TABLES = f"""
CREATE TABLE t AS SELECT i AS id, 'k' || i % 1000 AS s, hashint4(i) AS scattered,
    CASE WHEN i = {ROWS - 5} THEN 'NaN' ELSE i::numeric END AS n FROM generate_series(1, {ROWS}) i;
CREATE TABLE d AS SELECT generate_series(1, 100) AS id;
VACUUM ANALYZE;
"""
COUNTS = """SELECT seq_scan, seq_tup_read FROM pg_stat_xact_user_tables
    WHERE relname IN ('t', 'd') ORDER BY relname"""
SMALL = {"work_mem": "64kB", "split_exec.threads": 1}


def is_plain(node):
    return "Rerun" not in node


def is_rerun(node):
    return "Rerun" in node


def spilled(node):
    return is_plain(node) and plans.spilled_kilobytes(node) > 0


QUERIES = {
    "totals": ("SELECT sum(id) FROM t WHERE id > 5", {}, is_plain),
    "text sort": ("SELECT s, id FROM t ORDER BY s, id", {}, is_plain),
    "text extreme": ("SELECT max(s) FROM t", {}, is_plain),
    "top-k": ("SELECT * FROM t ORDER BY scattered LIMIT 3", {}, is_plain),
    "join": ("SELECT count(*) FROM t JOIN d USING (id)", {}, is_plain),
    "rerun": ("SELECT sum(n) FROM t", {}, is_rerun),
    "rerun of a join": ("SELECT sum(n) FROM t JOIN d ON d.id = t.id % 100", {}, is_rerun),
    "spilled groups": ("SELECT scattered, count(*) FROM t GROUP BY 1", SMALL, spilled),
    "percentile": (
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY scattered) FROM t",
        SMALL,
        spilled,
    ),
    "rescans": (
        "SELECT (SELECT sum(id) FROM t WHERE id > g) FROM generate_series(1, 3) g",
        {},
        is_plain,
    ),
}


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("table_statistics") as database:
        db.psql(database, TABLES)
        yield database


def counts_and_plan(database, query, settings):
    with db.connect(database, settings) as connection, connection.transaction():
        plan = plans.explain(connection, query)
        return connection.execute(COUNTS).fetchall(), plan


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.parametrize("cache", ["off", "on"])
def test_scans_and_rows_are_counted_as_in_stock(tables, name, cache):
    query, settings, took_its_path = QUERIES[name]
    expected, _ = counts_and_plan(tables, query, db.STOCK)
    split = {**db.FORCED, **settings, "split_exec.use_cache": cache, "split_exec.device_share": 0}
    # With the cache on, the first run fills it and the second reads it.
    for _ in range(2):
        counts, plan = counts_and_plan(tables, query, split)
        [node] = plans.split_nodes(plan)
        assert took_its_path(node)
        assert counts == expected
