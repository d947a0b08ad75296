"""SQL/JSON's expression nodes, which have placeholders that look like constants."""

from collections import Counter

import pytest

from harness import db
from harness.reader import Reader

TABLES = """
CREATE TABLE t AS SELECT i AS id, i % 10 AS k, jsonb_build_object('a', i % 3) AS j,
    CASE WHEN i % 4 = 0 THEN '{' ELSE '{"a": 1}' END AS s FROM generate_series(1, 3000) i;
CREATE TABLE d AS SELECT 5 AS k, 5 AS w, '{"a": 5}'::jsonb AS doc, '[]' AS txt;
CREATE DOMAIN small AS int CHECK (VALUE < 2);
VACUUM ANALYZE;
"""
SINCE_16 = [
    "SELECT count(*) FROM t WHERE s IS JSON",
    "SELECT count(*) FROM t WHERE s IS NOT JSON OBJECT WITH UNIQUE KEYS",
    "SELECT count(DISTINCT JSON_OBJECT('k': id % 3 RETURNING text)) FROM t",
    "SELECT count(JSON_ARRAY(id)) FROM t",
    "SELECT count(*) FROM t WHERE JSON_OBJECT('k': k RETURNING jsonb) @> '{\"k\": 1}'",
    "SELECT max(JSON_ARRAY(s FORMAT JSON RETURNING varchar(20))) FROM t WHERE k = 1",
    "SELECT JSON_OBJECT('k': k, 'n': count(*)) FROM t WHERE k = 1 GROUP BY k",
    "SELECT JSON_OBJECT('id': id) FROM t ORDER BY k, id LIMIT 1",
    "SELECT k FROM t GROUP BY k HAVING JSON_ARRAY(k RETURNING jsonb) @> '1'",
]
SINCE_17 = [
    "SELECT count(*) FROM t WHERE JSON_EXISTS(j, '$.a')",
    "SELECT JSON_VALUE(j, '$.a' RETURNING int), count(*) FROM t GROUP BY 1",
    "SELECT count(JSON_QUERY(j, '$.a')) FROM t",
    "SELECT sum(JSON_VALUE(j, '$.b' RETURNING int DEFAULT 7 ON EMPTY)) FROM t",
    "SELECT sum(JSON_VALUE(j, '$.a' RETURNING small DEFAULT 0 ON ERROR)) FROM t",
    "SELECT max(JSON_SERIALIZE(JSON_SCALAR(k))) FROM t",
    "SELECT count(*) FROM t WHERE k = JSON_VALUE('{\"a\": 3}', '$.a' RETURNING int)",
]
# Few of these are NULL for a row that an outer join has extended with NULLs.
OVER_A_JOIN = [
    (
        16,
        "SELECT JSON_ARRAY(w NULL ON NULL RETURNING text), count(*) FROM t {} d USING (k) GROUP BY 1",
    ),
    (16, "SELECT count(JSON_OBJECT('w': w)) FROM t {} d USING (k)"),
    (16, "SELECT txt IS JSON, count(*) FROM t {} d USING (k) GROUP BY 1"),
    (
        17,
        "SELECT count(*) FROM t {} d USING (k) WHERE NOT JSON_EXISTS('[5, 6]', '$[*] ? (@ == $x)' PASSING w AS x)",
    ),
    (
        17,
        "SELECT JSON_VALUE('1', '$x' PASSING w AS x DEFAULT 'none' ON EMPTY), count(*) FROM t {} d USING (k) GROUP BY 1",
    ),
    (
        17,
        "SELECT sum(JSON_VALUE(doc, '$.a' RETURNING int DEFAULT 1 ON EMPTY)) FROM t {} d USING (k)",
    ),
]
# The arms have neither jsonb keys nor these aggregates, so any plan will do.
WITH_ANY_PLAN = [
    "SELECT count(DISTINCT JSON_OBJECT('k': id % 3 RETURNING jsonb)) FROM t",
    "SELECT JSON_ARRAY(k RETURNING jsonb), count(*) FROM t WHERE k = 1 GROUP BY 1",
    "SELECT JSON_OBJECTAGG(k: id) FROM t WHERE id < 3",
    "SELECT JSON_ARRAYAGG(id) FROM t WHERE id < 3",
]


@pytest.fixture(scope="module")
def documents():
    with db.scratch_database("documents") as database:
        db.psql(database, TABLES)
        yield database


def connect_since(database, major):
    connection = db.connect(database)
    if connection.info.server_version < major * 10000:
        connection.close()
        pytest.skip(f"the syntax is new in PostgreSQL {major}")
    return connection


def assert_stocks_rows(connection, query):
    db.configure(connection, db.STOCK)
    expected = db.ask(connection, query)
    db.configure(connection, db.FORCED)
    answer = db.ask(connection, query)
    assert expected.rows and Counter(answer.rows) == Counter(expected.rows), answer


@pytest.mark.parametrize(
    ("major", "query"), [(16, query) for query in SINCE_16] + [(17, query) for query in SINCE_17]
)
def test_an_expression_is_split_with_stocks_value(documents, major, query):
    with connect_since(documents, major) as connection:
        Reader(connection).warm(query)


@pytest.mark.parametrize(("major", "query"), OVER_A_JOIN)
def test_an_expression_over_a_joins_other_side(documents, major, query):
    """An outer join may keep its stock plan."""
    with connect_since(documents, major) as connection:
        assert_stocks_rows(connection, query.format("LEFT JOIN"))
        Reader(connection).warm(query.format("JOIN"))


@pytest.mark.parametrize("query", WITH_ANY_PLAN)
def test_what_the_arms_lack_has_stocks_value(documents, query):
    with connect_since(documents, 16) as connection:
        assert_stocks_rows(connection, query)
