"""The views statements, cache and cached_columns, and what each role sees in them."""

import pytest

from harness import db, plans
from harness.cluster import another_cluster

HOST: db.Settings = {**db.FORCED, "split_exec.device_share": 0, "compute_query_id": "on"}
SCHEMA = """
CREATE TABLE t AS SELECT i, 'Name ' || i % 9 AS name, 'note ' || i % 7 AS note,
    CASE WHEN i = 9 THEN 'NaN' ELSE i::numeric END AS amount, date '2024-01-01' + i % 90 AS day
FROM generate_series(1, 50000) i;
VACUUM ANALYZE t;
CREATE ROLE author; CREATE ROLE reader; CREATE ROLE partial_reader; CREATE ROLE monitor;
CREATE ROLE reading_monitor;
GRANT SELECT ON t TO author, reader, reading_monitor;
GRANT SELECT (name) ON t TO partial_reader;
GRANT pg_monitor TO monitor, reading_monitor;
CREATE TABLE secrets AS SELECT 'hidden'::text AS secret;
CREATE VIEW by_subquery AS SELECT max(upper(name || (SELECT secret FROM secrets))) FROM t;
CREATE VIEW by_outer_row AS SELECT (SELECT max(upper(name || secret)) FROM t) FROM secrets;
CREATE FUNCTION open_report(report refcursor) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS '
    DECLARE secret text := (TABLE secrets); BEGIN OPEN report FOR SELECT max(upper(name || secret)) FROM t; END';
GRANT SELECT ON by_subquery, by_outer_row TO author;
"""
MANIFEST_BYTES = 4096
EXPRESSIONS = "SELECT expression FROM split_exec.cached_columns WHERE column_name = '(computed)'"


@pytest.fixture(scope="module")
def cluster():
    with another_cluster({"split_exec.cache_size": "2MB"}) as running:
        with running.connect() as connection:
            for statement in SCHEMA.split(";\n"):
                connection.execute(statement)
        yield running


@pytest.fixture
def admin(cluster):
    with cluster.connect(db.STOCK) as connection:
        connection.execute("SELECT split_exec.evict(), split_exec.reset_stats()")
        yield connection


def run_as(cluster, role, query, times=1):
    with cluster.connect({**HOST, "role": role}) as connection:
        for _ in range(times):
            assert plans.split_nodes(plans.explain(connection, query))


def seen_by(cluster, role, query):
    with cluster.connect({**db.STOCK, "role": role}) as connection:
        return connection.execute(query).fetchall()


def test_a_statement_is_counted_once_under_its_query_id(cluster, admin):
    tree = "SELECT max(n) FROM (SELECT name, count(*) AS n FROM t GROUP BY name) g"
    with cluster.connect({**HOST, "role": "author"}) as connection:
        explained = db.scalar(connection, f"EXPLAIN (VERBOSE, FORMAT JSON) {tree}")
        for query in (tree, tree, tree, "SELECT sum(amount) FROM t"):
            connection.execute(query)
    pages = db.scalar(admin, "SELECT pg_relation_size('t') / 8192")
    first, second = admin.execute("""
        SELECT queryid, userid::regrole::text, executions, heap_pages, cached_pages, reruns,
            wall_time > 0, verified + unverified + mismatches
        FROM split_exec.statements ORDER BY executions DESC""").fetchall()
    assert first == (explained[0]["Query Identifier"], "author", 3, pages, 2 * pages, 0, True, 0)
    assert (second[2], second[5]) == (1, 1)

    count = "SELECT count(*) FROM split_exec.statements"
    for role, rows in {"author": 2, "reader": 0, "monitor": 2}.items():
        assert seen_by(cluster, role, count) == [(rows,)]
    admin.execute("SELECT split_exec.reset_stats()")
    assert db.scalar(admin, count) == 0


def test_rare_statements_do_not_displace_a_common_one(cluster, admin):
    admin.execute("CREATE TABLE one AS SELECT 1 AS i")
    with cluster.connect(HOST) as connection:
        connection.execute("SELECT count(*) FROM one; SELECT count(*) FROM one")
        connection.execute("""DO $$BEGIN FOR n IN 1..6000 LOOP
            EXECUTE format('SELECT sum(%s i) FROM one',
                           replace(replace(n::bit(13)::text, '0', 'i + '), '1', 'i * '));
            END LOOP; END$$""")
    totals = "SELECT count(*), max(executions) FROM split_exec.statements"
    rows, most = admin.execute(totals).fetchone()
    assert 3500 < rows <= 4096 and most == 2


def test_the_cache_counts_bytes_hits_and_evictions(cluster, admin):
    usage = "SELECT size_bytes, used_bytes, hits, misses, evictions, evicted_bytes FROM split_exec.cache"
    listed = "SELECT sum(bytes), sum(segments) FROM split_exec.cached_columns"
    assert seen_by(cluster, "reader", usage) == [(2 << 20, 0, 0, 0, 0, 0)]
    run_as(cluster, "author", "SELECT name, sum(i) FROM t GROUP BY name", times=3)
    used, columns = admin.execute(listed).fetchone()
    pages = db.scalar(admin, "SELECT pg_relation_size('t') / 8192")
    size, all_used, *counts = admin.execute(usage).fetchone()
    assert used <= all_used <= used + MANIFEST_BYTES and counts == [2 * pages, pages, 0, 0]

    admin.execute("CREATE TABLE wide AS SELECT md5(i::text) FROM generate_series(1, 80000) i")
    admin.execute("SELECT split_exec.prewarm('wide')")
    size, now_used, _, _, evictions, evicted = admin.execute(usage).fetchone()
    assert size / 2 < db.scalar(admin, listed) <= now_used <= size
    assert evictions == columns and evicted == used


def test_an_expressions_text_is_for_those_who_may_read_its_columns(cluster, admin):
    run_as(cluster, "author", "SELECT max(replace(name, 'secret', note)) FROM t", times=2)
    full = [("replace(name, 'secret'::text, note)",)]
    expected = {
        "author": full,
        "postgres": full,
        "reading_monitor": [("replace(name, $1, note)",)],
        "reader": [("replace(name, $1, note)",)],
        "monitor": [(None,)],
        "partial_reader": [],
    }
    assert {role: seen_by(cluster, role, EXPRESSIONS) for role in expected} == expected
    sizes = "SELECT relation::text, rows, bytes FROM split_exec.cached_columns ORDER BY bytes"
    assert seen_by(cluster, "monitor", sizes) == seen_by(cluster, "postgres", sizes)

    with admin.transaction(force_rollback=True):
        admin.execute("GRANT SELECT (note) ON t TO partial_reader; SET ROLE partial_reader")
        assert admin.execute(EXPRESSIONS).fetchall() == expected["reader"]
    with admin.transaction(force_rollback=True):
        admin.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; SET ROLE reading_monitor")
        assert admin.execute(EXPRESSIONS).fetchall() == [(None,)]


@pytest.mark.parametrize("workers", [{}, db.WORKERS], ids=["alone", "workers"])
@pytest.mark.parametrize(
    "script", ["TABLE by_subquery", "TABLE by_outer_row", "SELECT open_report('c'); FETCH c"]
)
def test_a_value_that_the_query_did_not_show_stays_hidden(cluster, admin, script, workers):
    with cluster.connect({**HOST, **workers, "role": "author"}) as connection:
        for _ in range(2):
            connection.execute(script)
    for role in ("author", "reading_monitor"):
        assert seen_by(cluster, role, EXPRESSIONS) == [("upper((name || $1))",)]
    assert "hidden" in db.scalar(admin, EXPRESSIONS)


def test_sql_syntax_is_shown_without_its_constants(cluster, admin):
    run_as(
        cluster, "author", "SELECT max(extract(year FROM to_timestamp(i))::text) FROM t", times=2
    )
    [(hidden,)] = seen_by(cluster, "reader", EXPRESSIONS)
    [(shown,)] = seen_by(cluster, "author", EXPRESSIONS)
    assert "$1" in hidden and "year" not in hidden and "EXTRACT(year FROM" in shown


def test_the_text_follows_ddl_and_never_waits_for_it(cluster, admin):
    run_as(cluster, "author", "SELECT max(upper(note)) FROM t", times=2)
    with admin.transaction(force_rollback=True):
        admin.execute("ALTER TABLE t RENAME note TO remark")
        assert db.scalar(admin, EXPRESSIONS) == "upper(remark)"
        assert seen_by(cluster, "author", EXPRESSIONS) == [(None,)]
        admin.execute("ALTER TABLE t DROP remark")
        assert db.scalar(admin, EXPRESSIONS) is None
