"""prewarm(query) caches what the query would read, and does not run it."""

import pytest

from harness import db, manual, plans

HOST: db.Settings = {**db.FORCED, "split_exec.device_share": 0}
SCHEMA = """
CREATE TABLE parts (day int, tag text, n int) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF parts FOR VALUES FROM (0) TO (50);
CREATE TABLE late (n int, tag text, day int);
ALTER TABLE parts ATTACH PARTITION late FOR VALUES FROM (50) TO (100);
INSERT INTO parts SELECT i % 100, 'Tag ' || i % 7, i FROM generate_series(1, 5000) i;
CREATE TABLE guarded AS TABLE parts;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY some_days ON guarded USING (day < 10);
CREATE FUNCTION trap(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RAISE ''called''; END';
VACUUM ANALYZE;
"""
CACHED = """
SELECT relation || '.' || coalesce(expression, column_name) FROM split_exec.cached_columns"""


@pytest.fixture(scope="module")
def sales():
    with db.scratch_database("prewarm_query") as name:
        db.psql(name, manual.sql_blocks("what-is-split")[0].replace("200000", "30000") + SCHEMA)
        yield name


@pytest.fixture
def session(sales):
    with db.connect(sales, db.STOCK) as connection:
        connection.execute("SELECT split_exec.evict()")
        yield connection


def prewarm(connection, query):
    return db.scalar(connection, "SELECT split_exec.prewarm(query => %s)", query)


def cached(connection):
    return {name for (name,) in connection.execute(CACHED)}


@pytest.mark.parametrize(
    "query",
    [query for query, _ in manual.examples("what-is-split")[0]]
    + [
        "SELECT details ->> 'channel', to_char(sold, 'YYYY-MM'), count(item) FROM sales GROUP BY 1, 2",
        "SELECT upper(region), sum(amount) FROM sales JOIN stores USING (store)"
        " WHERE store = 1 AND lower(item) <> 'x' AND sold < now() GROUP BY 1",
        "SELECT string_agg(DISTINCT item, ','), percentile_disc(0.5) WITHIN GROUP (ORDER BY sold)"
        " FROM sales",
        "SELECT receipt, sum(amount) OVER () FROM sales ORDER BY sold LIMIT 3",
        "WITH c AS (SELECT store, sum(amount) AS s FROM sales GROUP BY 1)"
        " SELECT count(*) FROM c a JOIN c b USING (s)",
        "SELECT count(*) FROM sales WHERE amount > (SELECT avg(receipt) / 100 FROM sales)",
        "SELECT lower(tag), sum(n) FROM parts GROUP BY 1",
    ],
)
def test_the_first_run_then_reads_no_heap_page(session, query):
    expected = sorted(db.ask(session, query).rows, key=str)
    assert prewarm(session, query) > 0
    db.configure(session, HOST)
    session.execute("SELECT split_exec.reset_stats()")
    answer, executed = plans.Observer(session).ask(query)
    assert plans.split_nodes(*executed) and sorted(answer.rows, key=str) == expected
    assert db.scalar(session, "SELECT misses FROM split_exec.cache") == 0


def test_it_caches_only_what_is_read_and_takes_parameters(session):
    query = "SELECT max(details ->> 'channel') FROM sales WHERE sold >= $1 AND store = ANY ($2)"
    assert prewarm(session, query) == db.scalar(session, "SELECT pg_relation_size('sales') / 8192")
    assert cached(session) - {"sales.ctid"} == {
        "sales.(details ->> 'channel'::text)",
        "sales.sold",
        "sales.store",
    }
    assert db.scalar(session, "SHOW split_exec.force") == "off"


def test_it_leaves_out_pruned_partitions(session):
    prewarm(session, "SELECT sum(n) FROM parts WHERE day >= 50 + 0 * extract(day FROM now())::int")
    assert cached(session) == {"late.day", "late.n"}


def test_it_runs_neither_the_statement_nor_a_users_function(session):
    prewarm(session, "INSERT INTO stores SELECT sum(trap(store)), max(item) FROM sales")
    assert "sales.item" in cached(session)
    assert db.scalar(session, "SELECT count(*) FROM stores") == 50


def test_an_expression_that_fails_for_some_row_is_left_out(session):
    prewarm(session, "SELECT sum(n), max(chr(day)) FROM early WHERE day > 0")
    assert cached(session) - {"early.ctid"} == {"early.day", "early.n"}


def test_a_value_that_is_nested_too_deeply_fails_only_the_queries_that_need_it(session):
    query = "SELECT max(body::jsonb ->> 'a') FROM texts WHERE i <> 5"
    session.execute("""CREATE TABLE texts AS
        SELECT i, CASE WHEN i = 5 THEN repeat('[', 200000) ELSE '{"a": 1}' END AS body
        FROM generate_series(1, 100) i""")
    prewarm(session, query)
    db.configure(session, HOST)
    observer = plans.Observer(session)
    for _ in range(3):
        answer, executed = observer.ask(query)
        assert answer.rows == (("1",),) and plans.split_nodes(*executed)
    assert db.ask(session, query.replace("<>", "=")).sqlstate == "54001"


@pytest.mark.parametrize("policy", ["day < 10", "is_admin()", "is_admin() OR day < 10"])
def test_no_condition_is_evaluated_for_rows_that_a_policy_may_hide(session, policy):
    with session.transaction(force_rollback=True):
        session.execute(f"""
            CREATE FUNCTION is_admin() RETURNS bool LANGUAGE plpgsql STABLE
                AS 'BEGIN RETURN false; END';
            ALTER POLICY some_days ON guarded USING ({policy});
            CREATE ROLE tenant; GRANT SELECT ON guarded TO tenant; SET ROLE tenant""")
        assert prewarm(session, "SELECT sum(n) FROM guarded WHERE lower(tag) > 'a'") > 0
        session.execute("RESET ROLE")
        assert cached(session) <= {"guarded.day", "guarded.n", "guarded.ctid"}


def test_privileges_and_row_security_hold(session):
    with session.transaction(force_rollback=True):
        session.execute("CREATE ROLE tenant; GRANT SELECT ON guarded TO tenant; SET ROLE tenant")
        prewarm(session, "SELECT count(DISTINCT lower(tag)) FROM guarded")
        session.execute("RESET ROLE")
        assert cached(session) == {"guarded.day"}
        session.execute("SET ROLE tenant")
        denied = db.ask(session, "SELECT split_exec.prewarm('SELECT sum(amount) FROM sales')")
        assert denied.sqlstate == "42501"


def test_a_name_is_still_a_table(session):
    for name in (
        "stores",
        'public."stores"',
        str(db.scalar(session, "SELECT 'stores'::regclass::oid")),
    ):
        assert db.scalar(session, f"SELECT split_exec.prewarm('{name}')") == 1
    assert cached(session) == {"stores.store", "stores.region"}


@pytest.mark.parametrize("name", ["2024", "-", '"two words"', '"a""b.c"', "select"])
def test_text_may_name_an_oddly_named_table(session, name):
    table = name if name.startswith('"') else f'"{name}"'
    session.execute(f"CREATE TABLE {table} AS SELECT 1 AS i")
    assert db.scalar(session, "SELECT split_exec.prewarm(%s::text)", name) == 1
    assert cached(session) == {f"{table}.i"}


@pytest.mark.parametrize(
    ("text", "sqlstate"),
    [("absent", "42P01"), ("SELECT FROM", "42601"), ("VACUUM sales", "22023")],
)
def test_bad_text_is_an_error(session, text, sqlstate):
    assert db.ask(session, f"SELECT split_exec.prewarm('{text}')").sqlstate == sqlstate


def test_a_query_that_cannot_be_split_says_so(session):
    notices = []
    session.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert prewarm(session, "SELECT sum(amount * random()) FROM sales") == 0
    assert notices == ["the query cannot be split, so nothing was cached"]
