"""Decorrelation: its choice of plan, its planning work, its barriers, and its use of both arms."""

import pytest

from harness import db, plans
from harness.against_stock import SMALL, checked_node, checked_plan

SETUP = """
CREATE TABLE a AS SELECT i AS id, nullif(i % 20000, 5) AS k, i % 7 AS v FROM generate_series(1, 30000) i;
CREATE TABLE b AS SELECT i AS id, i * 7 % 15000 AS k, i % 11 AS v, (i % 9000)::text AS name
    FROM generate_series(1, 100000) i;
CREATE INDEX ON a (id);
CREATE INDEX ON b (k);
CREATE TABLE guarded AS SELECT * FROM b WHERE id < 50;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY odd ON guarded USING (v % 2 = 1);
CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM b WHERE id < 50;
CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql
AS $$ BEGIN RAISE NOTICE 'planned'; RETURN 0; END $$;
VACUUM ANALYZE;
"""
AVERAGE = "v < (SELECT 0.9 * avg(v) FROM b WHERE b.k = a.k)"
CONDITIONS = {
    "aggregate": AVERAGE,
    "exists": "v = 1 OR EXISTS (SELECT FROM b WHERE b.k = a.k)",
    "not in": "k NOT IN (SELECT k FROM b)",
}
UNFORCED: db.Settings = {**db.STOCK, "split_exec.enabled": "on"}
# A role that every cluster has, and that row security applies to.
READER = "pg_read_all_data"


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("subqueries") as database:
        db.psql(database, SETUP)
        yield database


def is_decorrelated(database, query, settings):
    with db.connect(database, settings) as connection:
        plan = plans.explain(connection, query, "COSTS OFF")
    return bool(plans.split_nodes(plan)) and not plans.subplans(plan)


@pytest.mark.parametrize("form", CONDITIONS)
def test_it_is_one_node_that_spills(tables, form):
    node = checked_node(tables, f"SELECT count(*), sum(id) FROM a WHERE {CONDITIONS[form]}", SMALL)
    assert plans.spilled_kilobytes(node) > 0


@pytest.mark.parametrize("form", CONDITIONS)
def test_both_arms_group_and_probe(tables, form):
    query = f"SELECT count(*), sum(id) FROM a WHERE {CONDITIONS[form]}"
    node = checked_node(tables, query, {"split_exec.device_share": 0.1, "work_mem": "64MB"})
    shared = [
        each for each in plans.pipelines(node) if 0 < each["Rows on Device"] < each["Rows In"]
    ]
    assert {each["Source"] for each in shared} >= {"a", "b"}


@pytest.mark.parametrize(("rows", "expected"), [(3, False), (50, False), (30000, True)])
def test_few_index_lookups_stay_a_subplan(tables, rows, expected):
    query = f"SELECT count(*) FROM a WHERE id <= {rows} AND {AVERAGE}"
    assert is_decorrelated(tables, query, UNFORCED) == expected


@pytest.mark.parametrize("setting", ["split_exec.enabled", "enable_seqscan", "enable_hashagg"])
def test_settings_are_obeyed(tables, setting):
    query = "SELECT count(*) FROM a WHERE k NOT IN (SELECT v FROM b)"
    assert is_decorrelated(tables, query, UNFORCED)
    assert not is_decorrelated(tables, query, {**UNFORCED, setting: "off"})


@pytest.mark.parametrize(("rows", "expected"), [(3, False), (30000, True)])
def test_refusals_describe_the_plan_that_is_used(tables, rows, expected):
    query = f"SELECT count(*) FROM a WHERE id <= {rows} AND {AVERAGE}"
    with db.connect(tables, {**UNFORCED, "split_exec.on_refusal": "error"}) as connection:
        splittable = "SELECT bool_and(splittable) FROM split_exec.check_split(%s)"
        assert db.scalar(connection, splittable, query) == expected
        assert db.ask(connection, query).sqlstate == (None if expected else "0A000")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM a WHERE id < 9 AND k NOT IN (SELECT k FROM guarded)",
        "SELECT count(*) FROM guarded WHERE k NOT IN (SELECT k FROM b)",
        "SELECT count(*) FROM a WHERE id < 9 AND k NOT IN (SELECT k FROM barrier)",
        "SELECT sum((SELECT count(*) FROM b WHERE b.k = barrier.k)) FROM barrier",
        "SELECT count(*), random() < 2 FROM a WHERE k NOT IN (SELECT k FROM b)",
    ],
)
def test_barriers_keep_the_subplan(tables, query):
    assert not is_decorrelated(tables, query, {**db.FORCED, "role": READER})


def test_row_locks_keep_the_subplan(tables):
    query = "SELECT count(*) FROM a WHERE k NOT IN (SELECT k FROM b WHERE id < 9 FOR SHARE)"
    assert plans.subplans(checked_plan(tables, query))


def test_privileges_are_checked_as_in_stock(tables):
    count = "(SELECT count(v) FROM b WHERE b.k = a.k)"
    with db.connect(tables, db.FORCED) as connection, connection.transaction(force_rollback=True):
        connection.execute("GRANT SELECT ON a TO pg_monitor; SET LOCAL ROLE pg_monitor")
        unreached = f"SELECT sum(CASE WHEN false THEN {count} END) FROM a"
        assert not db.ask(connection, unreached).sqlstate
        connection.execute("RESET ROLE; GRANT SELECT (k) ON b TO pg_monitor; SET ROLE pg_monitor")
        assert not db.ask(
            connection, "SELECT count(*) FROM a WHERE k NOT IN (SELECT k FROM b)"
        ).sqlstate
        assert db.ask(connection, f"SELECT sum({count}) FROM a").sqlstate == "42501"


def test_a_prepared_plan_follows_its_columns_type(database, connection):
    """The sum cannot overflow only while the column has a precision."""
    db.configure(connection, {**db.FORCED, "plan_cache_mode": "force_generic_plan"})
    connection.execute(
        """CREATE TABLE t AS SELECT 1 AS k, 1::numeric(9, 2) AS n;
        CREATE TABLE u AS SELECT 1 AS k;
        PREPARE p (int) AS SELECT sum((SELECT sum(n) FROM t WHERE t.k = u.k AND t.k > $1)) FROM u"""
    )
    assert not plans.subplans(plans.explain(connection, "EXECUTE p (0)"))
    connection.execute("ALTER TABLE t ALTER n TYPE numeric")
    connection.execute("INSERT INTO t VALUES (2, 9e131071), (2, 9e131071)")
    assert db.ask(connection, "EXECUTE p (0)").rows == (("1.00",),)


def test_a_virtual_column_is_not_computed_early(database, server_major):
    if server_major < 18:
        pytest.skip("virtual columns came with PostgreSQL 18")
    db.psql(
        database,
        """CREATE TABLE t (k int, ratio int GENERATED ALWAYS AS (10 / k) VIRTUAL);
        INSERT INTO t VALUES (0), (1);
        CREATE TABLE u AS SELECT 1 AS k;""",
    )
    query = "SELECT sum((SELECT max(ratio) FROM t WHERE t.k = u.k)) FROM u"
    assert plans.subplans(checked_plan(database, query))


def times_planned(database, query, settings):
    with db.connect(database, settings) as connection:
        notices = []
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        connection.execute(f"EXPLAIN {query}")
    return notices.count("planned")


@pytest.mark.parametrize(("rows", "times"), [(3, 1), (30000, 2)])
def test_only_a_costly_statement_is_planned_again(tables, rows, times):
    query = f"SELECT count(*), planned() FROM a WHERE id <= {rows} AND {AVERAGE}"
    assert times_planned(tables, query, UNFORCED) == times


@pytest.mark.parametrize(
    "level",
    [
        "SELECT k FROM b WHERE v NOT IN ({inner})",
        "SELECT k FROM b t{n} WHERE v < (SELECT count(*) FROM ({inner}) s WHERE s.k = t{n}.k)",
        "WITH t AS ({inner}) SELECT t.k FROM t, t u WHERE t.k = u.k AND t.k NOT IN (SELECT k FROM t)",
    ],
)
def test_planning_does_not_double_with_each_level(tables, level):
    query = "SELECT k FROM b"
    for n in range(24):
        query = level.format(inner=query, n=n)
    with db.connect(tables, {**db.FORCED, "statement_timeout": "10s"}) as connection:
        assert not db.ask(connection, f"EXPLAIN SELECT count(*) FROM ({query}) s").sqlstate


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k FROM a INTERSECT SELECT v FROM b",
        "SELECT count(*) FROM a WHERE k NOT IN (SELECT v FROM b)",
    ],
)
def test_a_rewrite_needs_no_further_privilege(tables, query):
    with db.connect(tables, db.STOCK) as connection, connection.transaction(force_rollback=True):
        expected = db.ask(connection, query)
        connection.execute("REVOKE EXECUTE ON FUNCTION max(int8), bool_or(bool) FROM PUBLIC")
        db.configure(connection, {**db.FORCED, "role": READER})
        assert sorted(db.ask(connection, query).rows) == sorted(expected.rows) != []


def groups_of_b(plan):
    [pipeline] = [
        each
        for each in plans.pipelines(plan)
        if each["Source"] == "b" and "groups" in each["Sinks"][0]
    ]
    return pipeline["Rows Out"]


@pytest.mark.parametrize(
    ("rest", "is_restricted"),
    [
        ("a WHERE id < 300", True),
        ("a WHERE id < 3000 AND v = 2", True),
        ("a WHERE k IN (SELECT id FROM guarded)", True),
        ("a JOIN guarded g USING (id) WHERE a.k < 20", True),
        ("a WHERE id > 300", False),
        ("a JOIN guarded g USING (id) WHERE (a.id < 9 OR g.id = 30)", False),
        ("guarded g LEFT JOIN a ON a.id = g.id - 9 WHERE (a.id < 9 OR a.id IS NULL)", None),
    ],
)
def test_only_the_groups_that_a_selective_outer_query_wants_are_made(tables, rest, is_restricted):
    count = "(SELECT count(*) FROM b WHERE b.k = a.k)"
    plan = checked_plan(tables, f"SELECT a.id, {count} FROM {rest} AND {count} <> 6")
    assert is_restricted is None or (groups_of_b(plan) < 1000) == is_restricted


@pytest.mark.parametrize("key", ["big", "label"])
def test_wanted_keys_may_be_of_another_type_and_behind_a_view(tables, key):
    db.psql(
        tables,
        f"""CREATE TABLE typed_{key} (id int, big bigint, label varchar(9)) PARTITION BY HASH (id);
        CREATE TABLE part_{key} PARTITION OF typed_{key} FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO typed_{key} SELECT id, k, k FROM a;
        ANALYZE typed_{key};
        CREATE VIEW counts_{key} AS SELECT id,
            (SELECT count(*) FROM b WHERE {key} = {"k" if key == "big" else "name"})
        FROM typed_{key} WHERE id < 300;
        GRANT SELECT ON counts_{key} TO pg_monitor;""",
    )
    query = f"SELECT * FROM counts_{key} ORDER BY 1"
    with (
        db.connect(tables, {**db.STOCK, "role": "pg_monitor"}) as stock,
        db.connect(tables, {**db.FORCED, "role": "pg_monitor"}) as split,
    ):
        assert db.ask(split, query) == db.ask(stock, query)
        assert groups_of_b(plans.explain(split, query)) < 1000
