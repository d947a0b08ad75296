"""Which rows the backend evaluates an expression for, and text that it makes in several steps."""

import pytest

from harness import db, plans

SETUP = """
CREATE TABLE t AS SELECT i, i % 10 AS k, nullif(i % 7, 0) AS v FROM generate_series(1, 3000) i;
CREATE TABLE d AS SELECT i AS k, i * 100 AS w, nullif(i % 3, 0) AS flag FROM generate_series(5, 14) i;
CREATE FUNCTION seen(n int) RETURNS int IMMUTABLE STRICT LANGUAGE plpgsql COST 1000
    AS $$ BEGIN RAISE NOTICE '%', n; RETURN n; END $$;
CREATE FUNCTION setting(n int) RETURNS int STABLE LANGUAGE plpgsql COST 2000
    AS $$ BEGIN RAISE NOTICE '%', n; RETURN n; END $$;
CREATE TABLE parts (LIKE t) PARTITION BY LIST (k);
CREATE TABLE low PARTITION OF parts FOR VALUES IN (0, 1, 2);
CREATE TABLE high PARTITION OF parts DEFAULT;
INSERT INTO parts TABLE t;
CREATE TYPE level AS ENUM ('5', '14');
ALTER TABLE d ADD level level;
UPDATE d SET level = CASE WHEN k < 10 THEN '5' ELSE '14' END::level;
CREATE FUNCTION as_json(l level) RETURNS json IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN to_json(seen(l::text::int)); END';
CREATE CAST (level AS json) WITH FUNCTION as_json;
CREATE DOMAIN watched AS int CHECK (seen(VALUE) > 0);
VACUUM ANALYZE;
"""
CHILD = "(SELECT * FROM d OFFSET 0) d"
# In each, every stock plan gives the functions the same values.
QUERIES = [
    "SELECT sum(seen(i)) FROM t JOIN d USING (k)",
    "SELECT sum(seen(i)) FROM t WHERE NOT EXISTS (SELECT FROM d WHERE d.k = t.k)",
    "SELECT sum(CASE WHEN flag = 1 THEN seen(i) END) FROM t LEFT JOIN d USING (k)",
    "SELECT sum(seen(i)) FILTER (WHERE v > flag) FROM t JOIN d USING (k)",
    "SELECT sum(coalesce(v, seen(i))), count(v > 3 OR seen(-i) < 0) FROM t",
    "SELECT count(w) FROM t LEFT JOIN d ON d.k = t.k AND v > flag AND seen(i) > w",
    "SELECT count(w), sum(seen(i)) FROM t LEFT JOIN d ON d.k = t.k AND seen(i) > w",
    "SELECT count(w) FROM t LEFT JOIN d ON d.k = t.k AND seen(i) > flag AND seen(-w) < -i",
    "SELECT count(*) FROM t WHERE NOT EXISTS (SELECT FROM d WHERE d.k = t.k AND seen(i) > w)",
    "SELECT count(*) FROM parts WHERE seen(i) > 0 AND k = setting(1)",
    "SELECT count(*) FROM parts WHERE i::watched > 0 AND (k = (SELECT 1) OR setting(2) = k)",
    "SELECT count(to_json(level)) FROM t JOIN d USING (k)",
    "SELECT sum(w::watched) FROM t JOIN d USING (k)",
    "SELECT count(*), sum(seen(w)), sum(seen(i)) FROM t RIGHT JOIN d USING (k)",
    *(
        query.format(side)
        for side in ("d", CHILD)
        for query in (
            "SELECT seen(w), count(*) FROM t JOIN {} USING (k) WHERE i < 8 GROUP BY 1 ORDER BY 1",
            "SELECT count(chr(coalesce(nullif(w, 1400), (SELECT setting(1))))) FROM t JOIN {} USING (k)",
            "SELECT sum(CASE WHEN i = 6 THEN seen(w) END) FROM t LEFT JOIN {} USING (k)",
            'SELECT max(seen(w)::text COLLATE "und-x-icu") FROM t JOIN {} USING (k)',
        )
    ),
    "SELECT sum(CASE WHEN i < 0 THEN setting(1) WHEN i = 2999 THEN setting(2) END) FROM t",
    "SELECT count(num_nulls(i, CASE WHEN i < 0 THEN setting(1) WHEN i = 9 THEN setting(2) END)) FROM t",
    "SELECT sum(hashint4(CASE WHEN i < 0 THEN (SELECT setting(1)) ELSE i END)) FROM t",
]


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("backend_rows") as name:
        db.psql(name, SETUP)
        yield name


def answer_and_values(database, query, settings):
    values = set()
    with db.connect(database, settings) as connection:
        connection.add_notice_handler(lambda notice: values.add(notice.message_primary))
        return db.ask(connection, query), values


def assert_answered_by_arms(database, query, settings):
    with db.connect(database, settings) as connection:
        plan = plans.explain(connection, query)
    assert plans.split_nodes(plan) and not plans.reruns(plan)


@pytest.mark.parametrize("query", QUERIES)
def test_a_function_gets_the_values_that_stock_gives_it(tables, query):
    expected = answer_and_values(tables, query, {**db.STOCK, "enable_nestloop": "off"})
    assert not expected[0].sqlstate
    for share, sizes in ((0, {}), (0, db.TINY), (0.5, {})):
        settings = {**db.FORCED, **sizes, "split_exec.device_share": share}
        assert answer_and_values(tables, query, settings) == expected
        assert_answered_by_arms(tables, query, settings)


def test_a_domain_that_is_named_in_text_checks_only_matched_rows(tables, server_major):
    if server_major < 16:
        pytest.skip("pg_input_is_valid is new in 16")
    query = "SELECT count(pg_input_is_valid(w::text, 'watched')) FROM t JOIN d USING (k)"
    assert answer_and_values(tables, query, db.FORCED) == answer_and_values(tables, query, db.STOCK)
    assert_answered_by_arms(tables, query, db.FORCED)


DOCUMENTS = """
CREATE TABLE doc AS SELECT i, i % 5 AS k,
    CASE WHEN i % 3 = 0 THEN i || repeat('a', 9000) WHEN i % 3 = 1 THEN i::text END AS body,
    CASE WHEN i % 4 = 0 THEN repeat('b', 7000) || i ELSE 'short' END AS other
FROM generate_series(1, 3000) i;
CREATE TABLE kind AS SELECT i AS k, i AS n FROM generate_series(0, 199) i;
VACUUM ANALYZE;
UPDATE doc SET k = 4 WHERE i % 700 = 0;
"""
LARGE_TEXT = [
    "SELECT k, sum(length(body)), count(body), sum(length(other)) FROM doc GROUP BY k ORDER BY k",
    "SELECT i, length(body) FROM doc WHERE body LIKE '%9a%' AND other LIKE 'b%' ORDER BY 2, 1",
    "SELECT i, sum(length(upper(body) || other)) FROM doc GROUP BY i ORDER BY i",
    "SELECT sum(length(repeat(i::text, 2000))) FROM doc WHERE length(body) > 3",
    "SELECT sum(n * length(repeat(n::text, 20000))) FROM doc JOIN (TABLE kind OFFSET 0) s USING (k)",
    "SELECT sum(length(b.body) * a.i) FROM doc a JOIN doc b ON b.i = a.i + 1",
]


@pytest.fixture(scope="module")
def documents():
    with db.scratch_database("backend_text") as name:
        db.psql(name, DOCUMENTS)
        yield name


@pytest.mark.usefixtures("no_extra_memory")
@pytest.mark.parametrize("query", LARGE_TEXT)
def test_text_that_outgrows_its_share_of_memory(documents, query):
    """Some of the pages are cached, and the text of a segment takes several steps."""
    with db.connect(documents, db.STOCK) as connection:
        expected = db.ask(connection, query)
    assert not expected.sqlstate
    for share, cache, threads in ((0, "on", 2), (0, "on", 1), (0, "off", 3), (0.5, "on", 2)):
        settings = {
            **db.FORCED,
            "work_mem": "1MB",
            "split_exec.device_share": share,
            "split_exec.use_cache": cache,
            "split_exec.threads": threads,
        }
        with db.connect(documents, settings) as connection:
            answer, executed = plans.Observer(connection).ask(query)
        assert answer == expected
        assert plans.split_nodes(*executed) and not plans.reruns(*executed)


@pytest.mark.usefixtures("no_extra_memory")
def test_text_leaves_room_for_the_groups_beside_a_ranking(documents):
    query = """SELECT repeat(k::text, 6000) || (i % 17), min(repeat(md5((i % 17)::text), 300) COLLATE "und-x-icu")
        FROM doc GROUP BY 1"""
    with db.connect(
        documents,
        {**db.FORCED, "work_mem": "256kB", "split_exec.threads": 2, "split_exec.device_share": 0},
    ) as connection:
        (node,) = plans.split_nodes(plans.explain(connection, query))
    assert node["Passes"] == 1 and "Rerun" not in node


@pytest.mark.parametrize(
    "query",
    [
        "SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY drifting(i, j) * 1000) FROM many",
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY i) FROM many GROUP BY drifting(i, j) * (drifting(j, i) > 40000)::int",
    ],
    ids=["values", "groups"],
)
def test_a_function_that_is_wrongly_immutable_overruns_nothing(connection, query):
    """It gives a percentile's second pass other values than its first."""
    connection.execute(
        """CREATE TABLE many AS SELECT i, i AS j FROM generate_series(1, 20000) i;
        CREATE SEQUENCE calls;
        CREATE FUNCTION drifting(int, int) RETURNS bigint IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN nextval('calls'); END $$"""
    )
    db.configure(connection, {**db.FORCED, "split_exec.device_share": 0})
    assert plans.reruns(plans.explain(connection, query))
