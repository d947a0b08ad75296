"""The manual's query over pg_stat_statements, on a server where splitting is still off."""

import pytest

from harness import db, manual, plans
from harness.cluster import another_cluster

TABLES = """
CREATE EXTENSION pg_stat_statements;
CREATE TABLE t AS SELECT i AS id, i % 100 AS k, (i % 997 * 0.25)::numeric(8, 2) AS amount,
    timestamptz '2024-01-01 UTC' + i * interval '3 min' AS sold, 'item ' || i % 7 AS item
FROM generate_series(1, 60000) i;
CREATE TABLE d AS SELECT i AS k, 'region ' || i % 3 AS region FROM generate_series(0, 89) i;
CREATE TABLE parts (id int, k int) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10);
CREATE TABLE high PARTITION OF parts DEFAULT;
INSERT INTO parts SELECT id, k FROM t;
CREATE MATERIALIZED VIEW totals AS SELECT k, sum(amount) FROM t GROUP BY k;
CREATE ROLE author;
CREATE ROLE bystander;
GRANT SELECT ON t TO author;
CREATE TABLE secrets (k int);
CREATE FUNCTION prying() RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN count(*) FROM secrets; END';
CREATE FUNCTION escaping() RETURNS text IMMUTABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN set_config('role', 'none', false); END $$;
VACUUM ANALYZE;
"""
SPLIT = [
    "SELECT k, count(*) FROM t WHERE id > 5 GROUP BY 1",
    "SELECT count(1) FROM t WHERE sold > now() - interval '100 years' AND sold > date '2024-01-05'",
    "SELECT sum(k) FROM t WHERE sold > timestamp with time zone '2024-01-01' + interval '1' day",
    "SELECT extract(year FROM sold), extract('month' FROM sold), sum(amount) FROM t GROUP BY 1, 2",
    "SELECT sum(amount * (1 + 0.2)), round(avg(k) * (2 * 3), 1) FROM t WHERE k > -1 - 2",
    "SELECT sum(CASE WHEN item = 'a' THEN 1 ELSE 0 END), max(CASE k WHEN 1 THEN 'x' END) FROM t",
    "SELECT sum(f) FROM (SELECT CASE WHEN k > 3 THEN 1 ELSE 0 END AS f FROM t WHERE item <> '') s",
    "SELECT date_trunc('day', sold), count(*) FROM t GROUP BY date_trunc('day', sold)",
    "SELECT k % 2, k % 3, count(*) FROM t GROUP BY ROLLUP (k % 2, k % 3) HAVING k % 2 > 0",
    "SELECT k / 10 AS tens, rank() OVER (ORDER BY k / 10) FROM t GROUP BY tens",
    "SELECT DISTINCT k / 10 FROM t ORDER BY k / 10",
    "SELECT DISTINCT ON (k / 10) id FROM t ORDER BY k / 10, id",
    "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id) FROM t",
    "SELECT max(id) FROM t WHERE k = ANY (ARRAY[1, 2]) OR k IN (3, 4, 5) OR item LIKE '%6'",
    "SELECT v.b, count(*) FROM t JOIN (VALUES (1, 'a'), (2, 'b')) v (k, b) USING (k) GROUP BY 1",
    "SELECT avg(id) FROM t JOIN generate_series(1, 5) g ON g = k",
    "SELECT region, sum(id) FROM t JOIN d ON true AND t.k = d.k WHERE 1 = 1 AND id > 0 GROUP BY 1",
    "SELECT min(k) FROM t WHERE sold::date > current_date - 100000 AND sold > current_date - 99999",
    "SELECT id FROM t WHERE item <> '$1' /* $2 */ ORDER BY amount DESC LIMIT 10 OFFSET 1",
    "SELECT k, sum(id) FROM parts WHERE id > 3 GROUP BY k",
    "PREPARE p (int8, text) AS SELECT sum(k + $1) FROM t WHERE item <> $2; EXECUTE p(1, 'a')",
    "CREATE TEMP TABLE made AS SELECT k, max(sold) FROM t WHERE id > 1 GROUP BY k",
    "SELECT k, min(sold) INTO TEMP made_too FROM t GROUP BY k",
    "REFRESH MATERIALIZED VIEW totals",
    "EXPLAIN ANALYZE SELECT max(amount) FROM t",
    "DECLARE c CURSOR WITH HOLD FOR SELECT min(amount) FROM t",
]
REFUSED = {
    "SELECT sum(amount * random() * 2) FROM t": 'volatile function "random"',
    "UPDATE d SET k = k + 0 WHERE k < 0": "writes rows",
    "SELECT 1 + 1": "reads no table",
}
[LISTING] = [block for block in manual.sql_blocks("tuning") if "would_split" in block]


@pytest.fixture(scope="module")
def server():
    settings = {"shared_preload_libraries": "pg_stat_statements, split_exec", **db.STOCK}
    with another_cluster(settings) as cluster:
        db.psql(f"dbname=postgres port={cluster.port}", TABLES)
        yield cluster


@pytest.fixture
def dba(server):
    with server.connect() as connection:
        yield connection


def listing_after(connection, script):
    """The manual's rows for the script's statements, by their normalized text."""
    connection.execute("SELECT pg_stat_statements_reset()")
    for statement in script.split("; "):
        connection.execute(statement)
    rows = connection.execute(LISTING).fetchall()
    return {query: (split, reason) for _, split, reason, query in rows if "_reset" not in query}


def would_split(connection, query, role=None):
    call = "SELECT * FROM split_exec.would_split(%s, %s)"
    return connection.execute(call, [query, role]).fetchone()


@pytest.mark.parametrize("script", SPLIT)
def test_a_statement_that_would_be_split_is_listed_so(dba, script):
    listing = listing_after(dba, script)
    assert set(listing.values()) == {(True, None)}, listing
    for text in listing:
        check = "SELECT bool_and(splittable) FROM split_exec.check_split(%s)"
        assert db.scalar(dba, check, text)
    assert db.scalar(dba, "SHOW split_exec.enabled") == "off"

    dba.execute("DISCARD ALL")
    db.configure(dba, {"split_exec.enabled": "on"})
    observer = plans.Observer(dba)
    executed = [
        plan for each in [*script.split("; "), "CLOSE ALL"] for plan in observer.ask(each)[1]
    ]
    assert plans.split_nodes(*executed)


@pytest.mark.parametrize("statement", REFUSED)
def test_a_statement_that_would_not_be_is_listed_with_its_reason(dba, statement):
    [(split, reason)] = listing_after(dba, statement).values()
    assert split is False and REFUSED[statement] in reason


@pytest.mark.parametrize("clause", ["LIMIT $1", "LIMIT $1 OFFSET $2", "FETCH FIRST $1 ROWS ONLY"])
def test_a_limit_is_taken_to_be_small(dba, clause):
    """The reason has the costs."""
    query = f"SELECT * FROM t ORDER BY item {clause}"
    db.configure(dba, {"cpu_operator_cost": 0.0001, "cpu_tuple_cost": 0.0001, "seq_page_cost": 0})
    split, reason = would_split(dba, query.replace("$1", "10").replace("$2", "10"))
    assert "against" in reason and would_split(dba, query) == (split, reason)


def test_no_statement_makes_the_listing_fail(dba):
    script = [
        "VACUUM d",
        "SET work_mem = '5MB'",
        "CREATE TABLE gone (k int)",
        "SELECT k + 1 FROM gone",
        "DROP TABLE gone",
        SPLIT[0],
    ]
    listing = listing_after(dba, "; ".join(script))
    assert listing.pop(SPLIT[0].replace("5", "$1")) == (True, None)
    assert listing.pop("SELECT k + $1 FROM gone") == (
        None,
        'not checked: relation "gone" does not exist',
    )
    not_a_query = (None, "not checked: cannot check anything but a single query")
    assert list(listing.values()) == [not_a_query] * 4


@pytest.mark.parametrize(
    ("text", "sqlstate"),
    [
        ("<insufficient privilege>", "42601"),
        ("SELECT sum(k) FROM t WHERE item = 'cut sho", "42601"),
        ("", "22023"),
        ("SELECT $0", "42P02"),
        ("SELECT $1999999999", "42P02"),
        ("SELECT sum(item || $1 || $2) FROM t", "42883"),
        ("SELECT k + $1, id FROM t GROUP BY k + $2", "42803"),
        ("SELECT ($1).k, $2[1]", "42809"),
        ("REFRESH MATERIALIZED VIEW t", "42809"),
        ("COPY t FROM STDIN", "22023"),
    ],
)
def test_a_bad_text_is_an_error_of_check_split_and_a_row_of_would_split(dba, text, sqlstate):
    assert db.ask(dba, f"SELECT split_exec.check_split($q${text}$q$)").sqlstate == sqlstate
    split, reason = would_split(dba, text)
    assert split is None and reason.startswith("not checked: ")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT sum(k) FROM t WHERE ($3 IS NULL OR k = $3) AND id > $3",
        "SELECT sum(k) FROM t WHERE k IN ($1 /*, ... */) OR id > ($2::int[])[$3]",
        "COPY (SELECT sum(k + $1) FROM t) TO STDOUT",
    ],
)
def test_other_texts_with_parameters(dba, text):
    assert would_split(dba, text) == (True, None)


def test_a_path_of_json_table_may_be_a_parameter(dba, server_major):
    text = "SELECT count(*) FROM t JOIN JSON_TABLE($1, $2 COLUMNS (k int PATH $3)) j USING (k)"
    assert would_split(dba, text)[0] is (True if server_major >= 17 else None)


def test_a_statement_is_planned_with_its_authors_rights(dba):
    query = "SELECT sum(k + prying()) FROM t"
    assert would_split(dba, query) == (True, None)
    assert "permission denied for table secrets" in would_split(dba, query, "author")[1]
    assert "security-restricted" in would_split(dba, "SELECT escaping()", "author")[1]
    assert would_split(dba, SPLIT[0], "author") == (True, None)
    assert db.scalar(dba, "SELECT current_user") == "postgres"
    dba.execute("SET ROLE bystander")
    assert '"author"' in would_split(dba, SPLIT[0], "author")[1]
    assert "permission denied" in would_split(dba, SPLIT[0])[1]


def test_a_cancel_ends_the_listing(dba):
    dba.execute(
        "CREATE FUNCTION pg_temp.slow() RETURNS int IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_sleep(60); RETURN 1; END'"
    )
    dba.execute("SET statement_timeout = '50ms'")
    assert db.ask(dba, "SELECT split_exec.would_split('SELECT pg_temp.slow()')").sqlstate == "57014"


def test_a_missing_text_gives_nulls(dba):
    assert would_split(dba, None) == (None, None)
