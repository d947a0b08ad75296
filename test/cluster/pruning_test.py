"""A split query reads no partition that a stock plan prunes at run time."""

import pytest

from harness import db, plans

TABLES = r"""
CREATE TABLE source AS SELECT i, i % 40 AS k, current_date - i % 70 AS day, 'n' || i % 5 AS name
    FROM generate_series(1, 4000) i;
CREATE TABLE by_hash (LIKE source) PARTITION BY HASH (k);
CREATE TABLE by_pair (LIKE source) PARTITION BY HASH (k, name);
CREATE TABLE by_day (LIKE source) PARTITION BY RANGE (day);
CREATE TABLE by_both (LIKE source) PARTITION BY RANGE (k, i);
CREATE TABLE by_rest (LIKE source) PARTITION BY LIST ((k % 4));
CREATE TABLE nested (LIKE source) PARTITION BY LIST (name);
CREATE TABLE inner_hash (name text, day date, k int, i int) PARTITION BY HASH (k);
ALTER TABLE nested ATTACH PARTITION inner_hash FOR VALUES IN ('n0', 'n1');
CREATE TABLE nested_two PARTITION OF nested FOR VALUES IN ('n2');
CREATE TABLE nested_rest PARTITION OF nested DEFAULT;
CREATE TABLE by_day_old PARTITION OF by_day DEFAULT;
SELECT format('CREATE TABLE %s_%s PARTITION OF %1$s FOR VALUES %3$s', parent, n, bounds)
FROM generate_series(0, 3) n, LATERAL (VALUES
    ('by_hash', format('WITH (MODULUS 4, REMAINDER %s)', n)),
    ('by_pair', format('WITH (MODULUS 4, REMAINDER %s)', n)),
    ('inner_hash', format('WITH (MODULUS 4, REMAINDER %s)', n)),
    ('by_day', format('FROM (%L) TO (%L)', current_date - n * 7 - 6, current_date - n * 7 + 1)),
    ('by_both', format('FROM (%s, 2000) TO (%s, 2000)', n * 11 - 1, n * 11 + 10)),
    ('by_rest', format('IN (%s)', n))) v (parent, bounds) \gexec
SELECT format('INSERT INTO %s TABLE source', parent)
FROM unnest('{by_hash, by_pair, by_day, by_both, by_rest, nested}'::text[]) parent \gexec
CREATE FUNCTION setting(n int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN n; END';
VACUUM ANALYZE;
"""
SCANNED = "SELECT relname FROM pg_stat_xact_user_tables WHERE seq_scan > 0"
GENERIC = {"plan_cache_mode": "force_generic_plan", "max_parallel_workers_per_gather": 0}
SPLIT = {**db.FORCED, "split_exec.device_share": 0}
# $1 is 5, $2 is 6 and $3 is 'n1'.
CONDITIONS = [
    "by_hash WHERE k = $1",
    "by_hash WHERE k = $1::int8",
    "by_hash WHERE k = (SELECT 5)",
    "by_hash WHERE k = setting(5)",
    "by_hash WHERE k IN ($1, $2)",
    "by_hash WHERE k = $1 OR k = (SELECT 9) OR k IS NULL",
    "by_hash WHERE k = (SELECT NULL::int)",
    "by_pair WHERE k = $2 AND name = $3",
    "by_day WHERE day >= now() - interval '3 days'",
    "by_day WHERE day BETWEEN (SELECT now() - interval '10 days') AND current_date - $1",
    "by_day WHERE day < localtimestamp - interval '40 days'",
    "by_both WHERE k = $1 * 2 AND i > (SELECT 3000)",
    "by_rest WHERE k % 4 = $1 - 4",
    "by_rest WHERE k % 4 <> $1 - 4",
    "nested WHERE k = $1",
    "nested WHERE name = $3 AND k = (SELECT 6)",
    "nested WHERE name = (SELECT 'n4')",
    "by_both WHERE k = $1 * 100 AND i = (SELECT 1 / (min(i) - 1) FROM source)",
    "by_hash h JOIN by_day d USING (i) WHERE h.k = $1 AND d.day > now() - interval '9 days'",
]
QUERIES = [
    *(f"SELECT count(*), sum(i) FROM {condition}" for condition in CONDITIONS),
    "SELECT (SELECT sum(i) FROM by_hash WHERE k = n OFFSET 0) FROM generate_series(5, 6) n",
    """SELECT n, total FROM generate_series(5, 6) n,
        LATERAL (SELECT sum(i) AS total FROM nested WHERE k = n AND name = $3) s""",
    """SELECT sum(i) FROM (SELECT i, k FROM by_hash UNION ALL SELECT i, k FROM nested) u
        WHERE k = $1""",
]
EXECUTE = "EXECUTE q (5, 6, 'n1')"


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("pruning") as database:
        db.psql(database, TABLES)
        yield database


def answer_and_tables(database, query, settings):
    with db.connect(database, {**GENERIC, **settings}) as connection:
        connection.execute(f"BEGIN; PREPARE q (int, int, text) AS {query}")
        answer = db.ask(connection, EXECUTE)
        assert not answer.sqlstate, str(answer)
        scanned = set(db.ask(connection, SCANNED).rows)
        return answer, scanned, plans.explain(connection, EXECUTE)


@pytest.mark.parametrize("query", QUERIES)
def test_it_reads_the_partitions_that_stock_reads(tables, query):
    expected, stock_scanned, _ = answer_and_tables(tables, query, db.STOCK)
    answer, scanned, plan = answer_and_tables(tables, query, SPLIT)
    assert plans.split_nodes(plan) and not plans.reruns(plan)
    assert (answer, scanned) == (expected, stock_scanned)


def test_an_array_parameter_prunes_more_than_in_stock(tables):
    query = "SELECT sum(i) FROM by_rest WHERE k % 4 = ANY (array_fill($1 - 4, '{2}'))"
    expected, stock_scanned, _ = answer_and_tables(tables, query, db.STOCK)
    answer, scanned, plan = answer_and_tables(tables, query, SPLIT)
    assert plans.split_nodes(plan) and answer == expected
    assert len(scanned) == 1 < len(stock_scanned)


def test_a_key_that_fails_raises_what_stock_raises(tables):
    query = (
        "SELECT (SELECT sum(i) FROM by_hash WHERE k = 1 / n OFFSET 0) FROM generate_series(0, 1) n"
    )
    with db.connect(tables, db.STOCK) as stock, db.connect(tables, db.FORCED) as split:
        assert plans.split_nodes(plans.explain(split, query, "COSTS"))
        assert db.ask(split, query).sqlstate == db.ask(stock, query).sqlstate == "22012"


def test_a_partition_that_is_attached_after_planning_moves_no_other(database):
    db.psql(
        database,
        """CREATE TABLE t (k int) PARTITION BY LIST (k);
        CREATE TABLE five PARTITION OF t FOR VALUES IN (5);
        CREATE TABLE six PARTITION OF t FOR VALUES IN (6);
        CREATE TABLE one (k int);
        INSERT INTO t VALUES (5), (6), (6);""",
    )
    query = "SELECT (SELECT count(*) FROM t WHERE k = n OFFSET 0) FROM generate_series(5, 6) n"
    with db.connect(database, db.STOCK) as stock, db.connect(database, db.FORCED) as split:
        expected = db.ask(stock, query).rows
        assert plans.split_nodes(plans.explain(split, query, "COSTS"))
        split.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {query}")
        stock.execute("ALTER TABLE t ATTACH PARTITION one FOR VALUES IN (1)")
        assert db.ask(split, "FETCH ALL c").rows == expected
