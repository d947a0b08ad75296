"""Each way in which a query over a large table stays unsplit has its reason, and a true remedy."""

import re
from collections import Counter

import pytest

from harness import db, plans

ENABLED = {**db.STOCK, "split_exec.enabled": "on"}
TABLES = """
CREATE TABLE t AS SELECT i AS id, i % 100 AS k, 'item ' || i % 7 AS item, ARRAY[i % 3] AS tags
FROM generate_series(1, 60000) i;
CREATE INDEX ON t (id);
CREATE TABLE d AS SELECT i AS k, 'region ' || i % 3 AS region FROM generate_series(0, 89) i;
CREATE TABLE made (LIKE t);
CREATE VIEW barrier WITH (security_barrier) AS SELECT id, k FROM t WHERE k > 0;
CREATE FUNCTION unmarked(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
CREATE EXTENSION file_fdw;
CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
CREATE FOREIGN TABLE far (k int) SERVER files OPTIONS (program 'seq 60000');
VACUUM ANALYZE t, d;
UPDATE pg_class SET relpages = 10, reltuples = 60000 WHERE relname = 'far';
"""
UNION = "(SELECT k FROM t UNION ALL SELECT id FROM t) u"
JOINED = "WITH j AS MATERIALIZED (SELECT item, region FROM t {} d USING (k))"
# A query, what its reason says, and the query as the remedy has it.
COSTLY = [
    ("SELECT * FROM t", "returns every row of its table", None),
    ("SELECT id FROM t WHERE k = 1 LIMIT 5000", "stops at a LIMIT", None),
    ("SELECT id FROM t WHERE k = 1 OFFSET 0", "has an OFFSET", "SELECT id FROM t WHERE k = 1"),
    ("SELECT id, ctid FROM t WHERE k = 1", "system column", None),
    (
        "SELECT id FROM t ORDER BY k, id FOR SHARE",
        "locks its rows",
        "SELECT id FROM t ORDER BY k, id",
    ),
    ("SELECT id FROM t WHERE k = 1 AND random() < 2", 'volatile function "random"', None),
    ("SELECT sum(unmarked(k)) FROM t", 'function "unmarked"; declare that IMMUTABLE', None),
    (
        "SELECT id FROM t WHERE k = 1 ORDER BY k",
        "only constant keys",
        "SELECT id FROM t WHERE k = 1",
    ),
    (
        "DECLARE c CURSOR FOR SELECT id FROM t WHERE k = 1",
        "through a cursor",
        None,
    ),
    ("INSERT INTO made SELECT * FROM t WHERE k = 1", "writes rows as it reads them", None),
    (
        "SELECT id, count(*) OVER () FROM t WHERE k = 1",
        "windows need no sort",
        "SELECT id, (SELECT count(*) FROM t WHERE k = 1) FROM t WHERE k = 1",
    ),
    (
        "SELECT sum(k) FROM (SELECT k FROM t OFFSET 0) s",
        "an OFFSET keeps its subquery apart",
        "SELECT sum(k) FROM (SELECT k FROM t) s",
    ),
    ("SELECT sum(k) FROM (SELECT k FROM t LIMIT 50000) s", "subquery stops at a LIMIT", None),
    ("SELECT sum(k) FROM (SELECT k + random() AS k FROM t) s", 'function "random"', None),
    ("SELECT sum(k) FROM barrier", "security-barrier view", None),
    (
        "SELECT sum(k) FROM (WITH c AS (SELECT 1) SELECT k FROM t) s",
        "plans its subquery apart",
        "SELECT sum(k) FROM t",
    ),
    (
        "SELECT cardinality(ARRAY(SELECT id FROM t WHERE k = 1))",
        "within an expression",
        "SELECT count(*) FROM t WHERE k = 1",
    ),
    (
        "WITH RECURSIVE r AS (SELECT id FROM t WHERE k = 1 UNION ALL SELECT -id FROM r WHERE id > 0)"
        " SELECT count(*) FROM r",
        "recursive query",
        None,
    ),
    (
        "SELECT sum(k) FROM (SELECT k FROM t UNION ALL SELECT id::int8 FROM t) u",
        "differ in type",
        "SELECT sum(k) FROM (SELECT k::int8 FROM t UNION ALL SELECT id::int8 FROM t) u",
    ),
    (f"SELECT * FROM {UNION}", "only passes on the rows", None),
    (f"SELECT sum(k) FROM {UNION} WHERE now() > '2000-01-01'", "condition reads no column", None),
    (
        "SELECT count(c) FROM (SELECT ctid AS c FROM t UNION ALL SELECT ctid FROM t) u",
        "in its UNION ALL, it reads a system column",
        None,
    ),
    ("SELECT sum(k) FROM far", '"far" is a foreign table', None),
    ("SELECT sum(k) FROM t TABLESAMPLE BERNOULLI (100)", 'table "t" is sampled', None),
    (
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (100), unnest(tags) e",
        'table "t" is sampled',
        None,
    ),
    (
        "SELECT n, count(*) FROM t, unnest(tags) WITH ORDINALITY e (tag, n) GROUP BY 1",
        '"e" is lateral',
        None,
    ),
    (
        "SELECT sum(g) FROM t, generate_series(1, k % 2) g",
        '"g" is lateral',
        "SELECT sum(g * n) FROM (SELECT k, count(*) n FROM t GROUP BY k) s,"
        " generate_series(1, k % 2) g",
    ),
    (
        "SELECT count(*) FROM generate_series(1, 200) g WHERE NOT EXISTS (SELECT FROM t WHERE k = g)",
        "joins must start from",
        None,
    ),
    (
        "SELECT count(*) FROM t JOIN d USING (k) WHERE now() > '2000-01-01'",
        "reads no column",
        "SELECT count(*) FROM t JOIN d USING (k) WHERE true",
    ),
    (
        "SELECT count(DISTINCT item || region) FROM t JOIN d USING (k)",
        "more than one table; unless they are joined on it, join them in a MATERIALIZED CTE",
        f"{JOINED.format('JOIN')} SELECT count(DISTINCT item || region) FROM j",
    ),
    (
        "SELECT concat(region, '!'), count(*) FROM t LEFT JOIN d USING (k) GROUP BY 1",
        "nullable side of an outer join; join the tables in a MATERIALIZED CTE",
        f"{JOINED.format('LEFT JOIN')} SELECT concat(region, '!'), count(*) FROM j GROUP BY 1",
    ),
    (
        "SELECT count(one) FROM (SELECT k, 1 AS one FROM t) s"
        " FULL JOIN (SELECT k, 2 AS two FROM d) e USING (k) GROUP BY two",
        "with NULL; make the subquery that has it a MATERIALIZED CTE",
        "WITH s AS MATERIALIZED (SELECT k, 1 AS one FROM t) SELECT count(one) FROM s"
        " FULL JOIN (SELECT k, 2 AS two FROM d) e USING (k) GROUP BY two",
    ),
    (
        "SELECT generate_series(1, max(k)) FROM t",
        "set-returning function",
        "SELECT generate_series(1, m) FROM (SELECT max(k) AS m FROM t) s",
    ),
    (
        "SELECT k, mode() WITHIN GROUP (ORDER BY id % 2 * 0) FROM t GROUP BY ROLLUP (k)",
        "write a query for each set",
        "SELECT k, mode() WITHIN GROUP (ORDER BY id % 2 * 0) FROM t GROUP BY k UNION ALL"
        " SELECT NULL, mode() WITHIN GROUP (ORDER BY id % 2 * 0) FROM t",
    ),
    ("SELECT k FROM t ORDER BY id LIMIT 20000", "lost on cost", None),
    ("SELECT * FROM t ORDER BY id LIMIT 20000", "only its first rows are wanted", None),
    (
        "SELECT count(*) FROM t WHERE k NOT IN (SELECT 90 / (k + 1) FROM d)",
        "NOT IN as <> ALL (ARRAY(SELECT ...))",
        "SELECT count(*) FROM t WHERE k <> ALL (ARRAY(SELECT 90 / (k + 1) FROM d))",
    ),
    (
        "SELECT max((SELECT region FROM d WHERE d.k = t.k)) FROM t",
        "run for each of its rows; write it as a join",
        "SELECT max(region) FROM t LEFT JOIN d USING (k)",
    ),
    (
        "SELECT k, (SELECT item FROM t WHERE id = d.k) FROM d",
        "a subquery is run for each of its rows",
        None,
    ),
    (
        "SELECT k, n FROM d, LATERAL (SELECT count(item) AS n FROM t WHERE id = d.k) s",
        "looks up a few rows for each row of the outer query",
        None,
    ),
]
# A setting, a query that it alone keeps from being split, and what the reason says.
SETTINGS = [
    ({"temp_file_limit": "1GB"}, "SELECT id FROM t WHERE k = 1", "temp_file_limit"),
    ({"temp_file_limit": "1GB"}, f"SELECT sum(k) FROM {UNION}", "temp_file_limit"),
    ({"enable_seqscan": "off"}, "SELECT sum(k) FROM t", "enable_ setting"),
    ({"enable_hashagg": "off"}, "SELECT k, count(*) FROM t GROUP BY k", "enable_hashagg is off"),
    ({"enable_sort": "off"}, "SELECT id FROM t ORDER BY k LIMIT 3", "enable_sort is off"),
]
# These are as quick as they can be, or lock or change rows in place.
HARMLESS = [
    ("SELECT * FROM t ORDER BY id DESC LIMIT 5", "only its first rows are wanted"),
    ("SELECT sum(k) FROM t WHERE id = 7", "so few rows"),
    ("SELECT max(id) FROM t", "so few rows"),
    ("SELECT * FROM t WHERE id = 7", "so few rows"),
    ("SELECT * FROM t LIMIT 1", "stops at a LIMIT"),
    ("SELECT EXISTS (SELECT FROM t)", "stops at its first row"),
    ("SELECT id FROM t WHERE k = 1 FOR SHARE", "locks its rows"),
    ("UPDATE t SET k = k WHERE k < 0", "writes rows as it reads them"),
]
# Only check_split has anything to say of these.
SILENT = [
    ("SELECT 1", "reads no table"),
    ("SELECT sum(k) FROM t WHERE false", "rule out every row"),
    ("SELECT count(*) FROM pg_attribute", "system catalog"),
    ("SELECT sum(k) FROM d", "so few rows"),
    ("SELECT 1 UNION SELECT 2", "only combines"),
    ("SELECT 1 FROM t WHERE id = 7 FOR KEY SHARE", "locks its rows"),
    ("DELETE FROM t WHERE id = 0", "writes rows as it reads them"),
]
SPLIT = [
    "SELECT e, count(*) FROM t, unnest(tags) e GROUP BY 1",
    f"SELECT k, count(*) FROM {UNION} GROUP BY 1",
    "SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY k ORDER BY id) n FROM t) s"
    " WHERE n <= 3",
    "WITH c AS (SELECT * FROM t) SELECT sum(id), (SELECT max(k) FROM c) FROM c",
    "SELECT DISTINCT ON (k) k, item FROM t ORDER BY k, id DESC",
    "SELECT sum(k) FROM t WHERE k > (SELECT k FROM t WHERE id = 7)",
    "SELECT sum(k) FROM t WHERE k > (SELECT k FROM t LIMIT 1)",
]


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("reasons") as name:
        db.psql(name, TABLES)
        yield name


class Asker:
    """Asks for a query's reasons in each of the three ways."""

    def __init__(self, connection):
        self.connection = connection
        self.notices = []
        connection.add_notice_handler(lambda notice: self.notices.append(notice.message_primary))

    def checked(self, query):
        check = "SELECT DISTINCT reason FROM split_exec.check_split(%s) WHERE reason IS NOT NULL"
        return [reason for (reason,) in self.connection.execute(check, [query])]

    def planned(self, query, action):
        """The error's SQLSTATE, the notices and the view's reasons."""
        self.connection.execute("SELECT split_exec.reset_stats()")
        self.notices.clear()
        sql = f"SET LOCAL split_exec.on_refusal = {action}; EXPLAIN {query}"
        answer = db.ask(self.connection, sql)
        counted = self.connection.execute("SELECT reason FROM split_exec.refusals").fetchall()
        return answer.sqlstate, list(self.notices), [reason for (reason,) in counted]


@pytest.fixture
def asker(tables):
    with db.connect(tables, ENABLED) as connection:
        yield Asker(connection)


def assert_reported_everywhere(asker, query, cause):
    [checked] = asker.checked(query)
    _, [noticed], counted = asker.planned(query, "notice")
    assert cause in checked and cause in noticed and counted == [noticed]
    assert asker.planned(query, "fallback") == (None, [], counted)
    assert asker.planned(query, "error") == ("0A000", [], counted)


@pytest.mark.parametrize(("query", "cause", "remedy"), COSTLY)
def test_a_costly_query_has_its_cause_and_the_remedy_keeps_the_answer(asker, query, cause, remedy):
    assert_reported_everywhere(asker, query, cause)
    if remedy:
        answer, executed = plans.Observer(asker.connection).ask(remedy)
        assert plans.split_nodes(*executed)
        db.configure(asker.connection, db.STOCK)
        assert Counter(answer.rows) == Counter(db.ask(asker.connection, query).rows)


@pytest.mark.parametrize(("settings", "query", "cause"), SETTINGS)
def test_a_setting_is_named_as_the_cause(asker, settings, query, cause):
    assert not asker.checked(query)
    db.configure(asker.connection, settings)
    assert_reported_everywhere(asker, query, cause)


@pytest.mark.parametrize(("query", "cause"), HARMLESS)
def test_a_statement_with_nothing_to_gain_gets_a_notice_and_no_error(asker, query, cause):
    [checked] = asker.checked(query)
    sqlstate, [noticed], counted = asker.planned(query, "error")
    assert cause in checked and cause in noticed and (sqlstate, counted) == (None, [noticed])


@pytest.mark.parametrize(("query", "cause"), SILENT)
def test_a_short_statement_leaves_no_trace(asker, query, cause):
    [checked] = asker.checked(query)
    assert cause in checked
    assert asker.planned(query, "error") == (None, [], [])


@pytest.mark.parametrize("query", SPLIT)
def test_a_split_query_has_no_reason(asker, query):
    assert plans.split_nodes(plans.explain(asker.connection, query, "COSTS"))
    assert asker.planned(query, "error") == (None, [], [])
    summary = asker.connection.execute("SELECT * FROM split_exec.would_split(%s)", [query])
    assert summary.fetchall() == [(True, None)]


def test_a_large_scan_beside_a_split_one_gets_a_notice(asker):
    query = "SELECT (SELECT sum(k) FROM t), (SELECT sum(k) FROM (SELECT k FROM t OFFSET 0) s)"
    sqlstate, [noticed], _ = asker.planned(query, "error")
    summary = asker.connection.execute("SELECT * FROM split_exec.would_split(%s)", [query])
    assert not sqlstate and "OFFSET" in noticed and summary.fetchall() == [(True, noticed)]


@pytest.mark.parametrize("setting", ["enable_sort", "enable_indexscan", "enable_material"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM t ORDER BY id DESC LIMIT 5",
        "SELECT min(item) FROM t",
        "SELECT sum(k) FROM d",
        "SELECT id FROM t WHERE k < 99 ORDER BY id",
    ],
)
def test_the_costs_that_are_shown_are_real_and_the_split_plan_s_is_higher(asker, setting, query):
    db.configure(asker.connection, {setting: "off"})
    for reason in asker.checked(query):
        costs = [int(number) for number in re.findall(r"\d+", reason)]
        assert not costs or 10**9 > costs[0] > costs[1], reason
