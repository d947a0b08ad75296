"""A split plan shows a user no more than a stock plan does, and isolates as one does."""

import pytest

from harness import db, plans

DENIED = "42501"
SETUP = """
CREATE TABLE t AS SELECT i AS id, i % 3 AS tenant, (ARRAY['secret', 'mine', 'theirs'])[1 + i % 3] AS s,
    (i % 3) AS divisor, i * 10 AS salary FROM generate_series(1, 3000) i;
CREATE TABLE names AS SELECT * FROM (VALUES ('secret'), ('mine')) v (name);
CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM t WHERE tenant = 1;
CREATE FUNCTION peek(text) RETURNS bool LANGUAGE plpgsql IMMUTABLE COST 0.0001
AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$;
GRANT SELECT ON names, barred TO PUBLIC;
VACUUM ANALYZE;
"""
POLICY = """ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON t USING (tenant = 1);
GRANT SELECT ON t TO PUBLIC"""
EVERY_COLUMN = "SELECT sum(id), sum(tenant), max(s), sum(divisor), sum(salary) FROM t"


@pytest.fixture
def owner(database):
    """A superuser, who has left all of t in the cache."""
    db.psql(database, SETUP)
    with db.connect(database, db.FORCED) as connection:
        connection.execute(EVERY_COLUMN)
        assert plans.coverage(plans.explain(connection, EVERY_COLUMN))["cached"]
        yield connection


@pytest.fixture
def user(owner, database):
    owner.execute("CREATE ROLE access_user")
    with db.connect(database, db.FORCED) as connection:
        connection.execute("SET SESSION AUTHORIZATION access_user")
        yield connection
    owner.execute("DROP OWNED BY access_user; DROP ROLE access_user")


def stock_and_split(connection, query):
    db.configure(connection, db.STOCK)
    expected = db.ask(connection, query)
    db.configure(connection, db.FORCED)
    return expected, db.ask(connection, query)


def is_split(connection, query):
    return bool(plans.split_nodes(plans.explain(connection, query, "COSTS OFF")))


@pytest.mark.parametrize("source", ["t", "barred"])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_hidden_rows_reach_no_function_and_raise_no_error(owner, user, source, share):
    owner.execute(POLICY if source == "t" else "SELECT")
    seen = set()
    user.add_notice_handler(lambda notice: seen.add(notice.message_primary))
    db.configure(user, {"split_exec.device_share": share})
    queries = [
        f"SELECT count(*), sum(salary) FROM {source}",
        f"SELECT count(*) FROM {source} WHERE peek(s)",
        f"SELECT peek(s), count(*) FROM {source} GROUP BY 1",
        f"SELECT count(*) FILTER (WHERE peek(s)) FROM {source}",
        f"SELECT id FROM {source} ORDER BY peek(s), id LIMIT 2",
        f"SELECT count(*) FROM {source} JOIN names ON name = s AND peek(s)",
        f"SELECT count(*) FROM names WHERE name IN (SELECT s FROM {source} WHERE peek(s))",
        f"SELECT count(*) FROM {source} WHERE 1 / divisor = 1",
        f"SELECT count(*) FROM {source} WHERE (replace(s, 'mine', '1'))::int = 1",
    ]
    for query in queries:
        expected, answer = stock_and_split(user, query)
        assert not expected.sqlstate and answer == expected, query
        assert seen <= {"saw mine"}, query
    assert seen == {"saw mine"}
    assert source == "barred" or all(is_split(user, query) for query in queries[:2])


def test_the_cache_does_not_stand_in_for_a_privilege(owner, user):
    allowed = "SELECT tenant, sum(id) FROM t GROUP BY 1 ORDER BY 1"
    denied = [
        "SELECT sum(salary) FROM t",
        "SELECT count(*) FROM t WHERE salary > 100",
        "SELECT id FROM t ORDER BY salary LIMIT 1",
        "SELECT salary FROM t ORDER BY id LIMIT 1",
        "SELECT count(*) FROM names JOIN t ON name = s",
    ]
    assert db.ask(user, allowed).sqlstate == DENIED
    owner.execute("GRANT SELECT (id, tenant) ON t TO PUBLIC")
    assert is_split(user, allowed)
    user.execute(f"PREPARE kept AS {allowed}")
    assert db.ask(user, "EXECUTE kept") == stock_and_split(owner, allowed)[0]
    for query in denied:
        assert is_split(owner, query)
        assert db.ask(user, query).sqlstate == DENIED, query
        assert db.ask(user, f"EXPLAIN {query}").sqlstate == DENIED, query
        assert db.ask(user, f"SELECT split_exec.check_split($${query}$$)").sqlstate == DENIED, query
    owner.execute("REVOKE SELECT (id) ON t FROM PUBLIC")
    assert db.ask(user, "EXECUTE kept").sqlstate == DENIED


@pytest.mark.parametrize(
    ("function", "query"),
    [
        ("abs(int4)", "SELECT sum(abs(id)) FROM t"),
        ("int4pl(int4, int4)", "SELECT count(*) FROM t WHERE id + 1 > 5"),
        ("int4gt(int4, int4)", "SELECT count(*) FROM t WHERE id > 5"),
        ("int4mul(int4, int4)", "SELECT id FROM t ORDER BY id * 2 LIMIT 1"),
        ("int4eq(int4, int4)", "SELECT count(*) FROM t WHERE id IN (1, 2, 3)"),
        ("int4eq(int4, int4)", "SELECT count(*) FROM t GROUP BY tenant"),
        ("texteq(text, text)", "SELECT count(*) FROM t JOIN names ON name = s"),
        ("upper(text)", "SELECT max(upper(s)) FROM t"),
        ("sum(int4)", "SELECT sum(id) FROM t"),
        ("max(int4)", "SELECT count(*) FROM t HAVING max(id) > 1"),
    ],
)
def test_a_revoked_function_is_not_computed(owner, user, function, query):
    owner.execute("GRANT SELECT ON t TO PUBLIC")
    assert is_split(user, query)
    user.execute(f"PREPARE kept AS {query}")
    user.execute("EXECUTE kept")
    owner.execute(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
    assert db.ask(user, "EXECUTE kept").sqlstate == DENIED
    assert [each.sqlstate for each in stock_and_split(user, query)] == [DENIED, DENIED]


def test_the_views_hide_tables_that_the_user_may_not_read(owner, user):
    cached = "SELECT count(*) FROM split_exec.cached_columns"
    assert db.scalar(owner, cached) > 0
    assert db.scalar(user, cached) == 0
    assert db.ask(user, "SELECT split_exec.prewarm('t')").sqlstate == DENIED
    owner.execute(POLICY)
    assert db.scalar(user, cached) == 0


def test_the_refusals_view_hides_what_others_asked(owner, user):
    db.configure(owner, {"compute_query_id": "on"})
    owner.execute("SELECT max(ctid::text || 'hush') AS hush FROM t")
    assert db.scalar(owner, "SELECT count(*) FROM split_exec.refusals") > 0
    shown = db.ask(user, "SELECT * FROM split_exec.refusals")
    assert shown.sqlstate in (None, DENIED) and "hush" not in str(shown.rows)


@pytest.mark.parametrize(
    "argument",
    [
        "SELECT sum(nextval('counter')) FROM t",
        "SELECT sum(id) FROM t WHERE id > (SELECT nextval('counter'))",
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT count(*) FROM gone",
        "INSERT INTO t (id) SELECT sum(id) FROM t",
        "SELECT sum(id) INTO made FROM t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SELECT count(*) FROM t; DELETE FROM t",
        "TRUNCATE t",
        "DO $$ BEGIN DELETE FROM t; END $$",
    ],
)
def test_check_split_never_runs_its_argument(owner, argument):
    owner.execute("CREATE SEQUENCE counter")
    answer = db.ask(owner, f"SELECT * FROM split_exec.check_split($q${argument}$q$)")
    assert not (answer.sqlstate or "").startswith("XX"), answer
    state = "SELECT count(*), nextval('counter'), to_regclass('made') FROM t"
    assert db.ask(owner, state).rows == (("3000", "1", None),)


@pytest.mark.parametrize("write_first", [False, True], ids=["read first", "write first"])
def test_serializable_stops_write_skew(owner, database, write_first):
    """Each reads what the other writes. A predicate lock sees a later write, a scan an earlier."""
    reads = [f"SELECT sum(salary) FROM t WHERE tenant = {tenant}" for tenant in (1, 2)]
    writes = [f"INSERT INTO t (tenant, salary) VALUES ({tenant}, 1)" for tenant in (2, 1)]
    with db.connect(database, db.FORCED) as one, db.connect(database, db.FORCED) as other:
        both = (one, other)
        for connection in both:
            connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
            assert is_split(connection, reads[0])
        steps = (writes, reads) if write_first else (reads, writes)
        answers = [
            db.ask(connection, statement)
            for step in (*steps, ["COMMIT", "COMMIT"])
            for connection, statement in zip(both, step, strict=True)
        ]
    assert [answer.sqlstate for answer in answers if answer.sqlstate] == ["40001"]
