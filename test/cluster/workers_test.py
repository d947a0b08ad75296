"""Parallel workers share a heap scan: when they are launched, and that their rows are stock's."""

import pytest

from harness import db, plans
from harness.server_settings import NO_EXTRA_MEMORY, server_settings

THREADS = 6
SPLIT = {**db.FORCED, **db.WORKERS, "split_exec.threads": THREADS, "split_exec.device_share": 0}
HEAP = {"split_exec.use_cache": "off"}
# Workers must then earn their launch.
DEFAULTS = {"parallel_setup_cost": 1000, "parallel_leader_participation": "on"}
ROWS = 40_000
TABLES = f"""
CREATE TABLE t (id int, g int, s text, n numeric(8,2));
INSERT INTO t SELECT i, i % 10, md5(i::text), i % 1000 * 0.01 FROM generate_series(1, {ROWS}) i;
CREATE INDEX ON t USING brin (id) WITH (pages_per_range = 8);
CREATE TABLE d AS SELECT i AS g, 'd' || i AS name FROM generate_series(3, 12) i;
CREATE TABLE parts (k int, id int, s text) PARTITION BY LIST (k);
CREATE TABLE part0 PARTITION OF parts FOR VALUES IN (0);
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (9);
CREATE TABLE part2 (s text, id int, k int);
ALTER TABLE parts ATTACH PARTITION part2 DEFAULT;
INSERT INTO parts SELECT id % 3, id, s FROM t WHERE id <= 9000;
CREATE TABLE mail AS SELECT id, g, repeat(s, 4000) AS body FROM t WHERE id <= 60;
CREATE FUNCTION safe(n int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS $$BEGIN RAISE NOTICE 'saw %', n; RETURN 100 / n; END$$;
CREATE FUNCTION restricted(n int) RETURNS int IMMUTABLE PARALLEL RESTRICTED LANGUAGE plpgsql
AS 'BEGIN RETURN n; END';
CREATE FUNCTION unsafe(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n; END';
CREATE FUNCTION slow(n int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS 'BEGIN RETURN length(md5(repeat(n::text, 100000))); END';
CREATE FUNCTION dozy(n int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_sleep(0.001) WHERE n % 4 = 0; RETURN n; END';
CREATE FUNCTION sleepy(n int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS $$BEGIN RAISE NOTICE 'in process %', pg_backend_pid(); PERFORM pg_sleep(0.001); RETURN n; END$$;
VACUUM ANALYZE;
"""
TOTALS = "SELECT count(*), sum(n) FROM t"
COMPUTED = "SELECT g, count(*) FROM t WHERE md5(s) < '8' GROUP BY g ORDER BY g"
QUERIES = {
    "totals": TOTALS,
    "no columns": "SELECT count(*) FROM t",
    "computed": COMPUTED,
    "ordered groups": "SELECT id, sum(n) FROM t GROUP BY id HAVING sum(n) > 9.9 ORDER BY id",
    "rows fetched late": "SELECT * FROM t ORDER BY hashint4(id) LIMIT 5",
    "partitions": "SELECT k, count(*), sum(length(reverse(s))), max(id) FROM parts GROUP BY k ORDER BY k",
    "partitions fetched late": "SELECT * FROM parts ORDER BY hashint4(id) LIMIT 5",
    "picked pages": "SELECT count(*), min(id) FROM t WHERE id BETWEEN 20000 AND 23000 AND s ~ 'a.b'",
    "build side": "SELECT count(*) FROM t JOIN t u ON u.id = t.id + 1 WHERE md5(u.s) < '1'",
    "right join": """SELECT name, count(reverse(s)) FROM t RIGHT JOIN d USING (g)
        GROUP BY name ORDER BY name""",
    "toasted": "SELECT id, length(body) FROM mail WHERE body LIKE '%aa%' ORDER BY id",
    "installments": "SELECT id, right(body || id, 9) FROM mail WHERE body || id LIKE '%1'",
    "time zone": """SELECT to_char(to_timestamp(id * 1000), 'MM TZ') COLLATE "C", count(*) FROM t
        GROUP BY 1 ORDER BY 1""",
    "unreached error": "SELECT count(*) FROM t WHERE g <> 3 AND chr(g - 3 + 9 * sign(g - 3)::int * (g - 3)) > ''",
}


@pytest.fixture(scope="module")
def database():
    settings = {**NO_EXTRA_MEMORY, "split_exec.max_threads": THREADS - 1}
    with server_settings(settings), db.scratch_database("workers") as name:
        db.psql(name, TABLES)
        yield name


class Session:
    """It runs each query in stock and then split, in one transaction if there is one."""

    def __init__(self, connection):
        self.connection = connection
        self.observer = plans.Observer(connection)
        self.run = connection.execute

    def check(self, query, **settings):
        db.configure(self.connection, db.STOCK)
        self.observer.notices.clear()
        expected, _ = self.observer.ask(query)
        stock_notices = set(self.observer.notices)
        db.configure(self.connection, {**SPLIT, **settings})
        answer, executed = self.observer.ask(query)
        assert answer == expected and not answer.sqlstate, f"{answer}\nexpected {expected}"
        assert self.observer.notices == stock_notices
        assert plans.split_nodes(*executed) and not plans.reruns(*executed)
        return executed

    def launched(self, query, **settings):
        executed = self.check(query, **settings)
        return max(each.get("Workers Launched", 0) for each in plans.pipelines(*executed))

    def pages(self, query, **settings):
        """Those that came from the cache, from the heap, and from the workers."""
        executed = self.check(query, **settings)
        [node] = plans.split_nodes(*executed)
        return node["Cached Pages"], node["Heap Pages"], plans.worker_pages(*executed)

    def pages_of(self, table):
        return db.scalar(self.connection, "SELECT pg_relation_size(%s) / 8192", table)


@pytest.fixture
def session(database):
    with db.connect(database, {"timezone": "Europe/Oslo"}) as connection:
        connection.execute("SELECT split_exec.evict()")
        yield Session(connection)


@pytest.mark.parametrize("name", QUERIES)
def test_workers_give_stocks_rows(session, name):
    query = QUERIES[name]
    assert plans.worker_pages(*session.check(query, **HEAP))
    session.check(query, **{"parallel_leader_participation": "on", "split_exec.use_cache": "on"})
    session.check(query, **db.TINY, **{"split_exec.threads": 2, "split_exec.device_share": 0.3})
    session.check(query)


@pytest.mark.parametrize("limit", ["", "LIMIT 50 OFFSET 3990"])
def test_ties_come_in_heap_order(session, limit):
    expected = db.ask(session.connection, f"SELECT id FROM t ORDER BY g, ctid {limit}")
    db.configure(session.connection, SPLIT)
    answer, executed = session.observer.ask(f"SELECT id FROM t ORDER BY g {limit}")
    assert answer == expected and plans.worker_pages(*executed)


def test_workers_fill_the_cache_and_a_warm_scan_has_none(session):
    pages = session.pages_of("t")
    assert session.pages(TOTALS) == (0, pages, pages)
    assert session.launched(TOTALS) == 0
    assert session.pages(TOTALS) == (pages, 0, 0)
    query = "SELECT count(*) FROM t WHERE n > -1 AND reverse(s) < '8'"
    assert [session.pages(query)[2] for _ in range(3)] == [pages, pages, 0]


def test_writes_since_a_workers_fill_are_seen(session):
    session.run("CREATE TABLE live AS TABLE t")
    query = "SELECT count(*), sum(id), sum(n) FROM live"
    for change in ("id % 3 = 0", "id < 9000", "id = 20000", "id > 30000 AND g = 1"):
        session.check(query)
        session.run(f"UPDATE live SET n = n + 1 WHERE {change}")
        session.check(query)
        session.run("VACUUM live")
    session.check(query)
    assert session.pages(query)[0] > 0


def test_own_writes_are_seen_and_not_cached(session):
    with session.connection.transaction(force_rollback=True):
        session.run("UPDATE t SET n = 5 WHERE g = 1; SAVEPOINT s; DELETE FROM t WHERE g = 2")
        session.run("ROLLBACK TO s; UPDATE t SET n = 6 WHERE g = 1 AND id % 20 = 1")
        assert session.launched(TOTALS) == 2
    session.check(TOTALS)


def test_a_table_of_this_transaction_is_not_cached(session):
    with session.connection.transaction(force_rollback=True):
        session.run("CREATE TABLE fresh (n int)")
        for number in (1, 2):
            with session.connection.cursor().copy("COPY fresh FROM STDIN FREEZE") as copy:
                copy.write(f"{number}\n" * 1000)
            cached, heap, by_workers = session.pages("SELECT sum(n) FROM fresh")
            assert cached == 0 and by_workers == heap > 0
        assert not db.scalar(session.connection, "SELECT count(*) FROM split_exec.cached_columns")


def test_workers_keep_to_an_old_snapshot(session, database):
    session.run("CREATE TABLE aging AS TABLE t")
    query = "SELECT count(*), sum(id) FROM aging"
    with db.connect(database) as other, session.connection.transaction():
        session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        other.execute("DELETE FROM aging WHERE g = 1; INSERT INTO aging TABLE t")
        assert session.launched(query) == 2
        assert db.scalar(session.connection, query) == ROWS
        Session(other).check(query)
        session.check(query)


def test_a_workers_read_is_a_serializable_conflict(session, database):
    """The write comes before the read, so only the check of each tuple can find the conflict."""
    session.run("CREATE TABLE skewed AS TABLE t; CREATE TABLE flag (n int)")
    with db.connect(database) as writer:
        writer.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM flag")
        writer.execute("UPDATE skewed SET g = 0 WHERE id = 20001")
        db.configure(session.connection, SPLIT)
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        plan = plans.explain(session.connection, "SELECT sum(g) FROM skewed")
        assert plans.worker_pages(plan) == plans.split_nodes(plan)[0]["Heap Pages"]
        writer.execute("COMMIT")
    assert db.ask(session.connection, "INSERT INTO flag VALUES (1); COMMIT").sqlstate == "40001"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(safe(g)) FROM t WHERE g > 6",
        "SELECT sum(CASE WHEN g IN (1, 4) THEN safe(g) END) FROM t",
        "SELECT sum(safe(t.g)) FROM t JOIN d ON d.g = t.g WHERE name <> 'd4'",
        "SELECT sum(safe(g)) FROM t WHERE s LIKE 'abc%' AND g > 0",
    ],
)
def test_a_function_sees_only_the_rows_that_stocks_would(session, query):
    assert session.launched(query) == 2
    assert session.observer.notices


def test_row_security_holds_in_workers(session):
    with session.connection.transaction(force_rollback=True):
        session.run("""CREATE ROLE tenant; GRANT SELECT ON t TO tenant;
            ALTER TABLE t ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON t USING (g = 7 AND s !~ current_user::text);
            SET LOCAL ROLE tenant""")
        assert session.launched("SELECT count(*) FROM t WHERE safe(g) > 0") == 2
        assert session.observer.notices == {"NOTICE: saw 7"}


def test_parameters_reach_the_workers(session):
    session.run("""SET plan_cache_mode = force_generic_plan;
        PREPARE search(text) AS SELECT count(*) FROM t WHERE s ~ $1""")
    for pattern in ("^a.*b$", "1.2.3"):
        assert session.launched(f"EXECUTE search('{pattern}')") == 2


def test_workers_wait_until_the_leader_has_needed_a_subquery(session):
    query = """SELECT count(*) FROM t WHERE s ~ CASE WHEN g > {}
        THEN (SELECT 'a.' || 10 / count(*) FROM generate_series(1, {})) ELSE 'b.b' END"""
    assert session.launched(query.format(99, 0), **HEAP) == 0
    assert plans.worker_pages(*session.check(query.format(1, 5), **HEAP))


def test_a_scan_and_its_buffers_are_counted_once(session):
    counts = "SELECT seq_scan, seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 't'"
    db.configure(session.connection, {**SPLIT, **HEAP})
    with session.connection.transaction():
        plan = plans.explain(session.connection, TOTALS, "ANALYZE, BUFFERS")
        assert session.run(counts).fetchall() == [(1, ROWS)]
    pages = session.pages_of("t")
    assert plans.worker_pages(plan) == pages and plan["Host Rows"] == ROWS
    assert pages <= plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] < 2 * pages


@pytest.mark.parametrize(
    ("settings", "workers"),
    [
        ({"max_parallel_workers_per_gather": 0}, 0),
        ({"max_parallel_workers_per_gather": 3}, 3),
        ({"max_parallel_workers": 1}, 1),
        ({"max_parallel_workers": 0}, 0),
        ({"split_exec.threads": 2}, 1),
        ({"split_exec.threads": 1}, 0),
        ({"min_parallel_table_scan_size": "1GB"}, 0),
        ({"parallel_setup_cost": 1e9}, 0),
    ],
    ids=str,
)
def test_settings_bound_the_workers(session, settings, workers):
    assert session.launched(COMPUTED, **settings) == workers


def test_the_clusters_threads_bound_the_workers(session):
    with server_settings({"split_exec.max_threads": 1}):
        assert session.launched(COMPUTED) == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_a_tables_own_setting_bounds_them_whatever_its_size(session, workers):
    with session.connection.transaction(force_rollback=True):
        session.run(f"ALTER TABLE t SET (parallel_workers = {workers})")
        assert session.launched(COMPUTED, min_parallel_table_scan_size="1GB") == workers


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT sum(restricted(g)) FROM t",
        "SELECT sum(unsafe(g)) FROM t",
        "SELECT unsafe(count(*)::int) FROM t",
        "SELECT count(*) FROM own",
        "INSERT INTO own SELECT sum(g) FROM t",
        "DECLARE c CURSOR FOR SELECT sum(g) FROM t; FETCH c; CLOSE c",
    ],
)
def test_what_is_not_parallel_safe_has_none(session, statement):
    session.run("CREATE TEMP TABLE own AS SELECT g FROM t")
    with session.connection.transaction():
        assert session.launched(statement) == 0


def test_by_default_only_a_slow_scan_launches_them(session):
    assert session.launched("SELECT sum(g) FROM mail", **DEFAULTS) == 0
    executed = session.check("SELECT sum(slow(id)) FROM t WHERE id % 400 = 0", **DEFAULTS, **HEAP)
    assert plans.worker_pages(*executed) > 0


@pytest.mark.parametrize("use_cache", ["off", "on"])
@pytest.mark.parametrize("first", [1, ROWS - 2500])
def test_costly_rows_on_a_few_pages_are_shared(session, first, use_cache):
    query = f"SELECT sum(sleepy(id)) FROM t WHERE id + 0 - {first} BETWEEN 0 AND 2400 AND g < 4"
    settings = {**DEFAULTS, "parallel_setup_cost": 100, "split_exec.use_cache": use_cache}
    db.configure(session.connection, {**SPLIT, **settings})
    for _ in range(2):
        session.observer.notices.clear()
        _, executed = session.observer.ask(query)
        assert plans.split_nodes(*executed) and not plans.reruns(*executed)
        assert len(session.observer.notices) > 1, "one process evaluated all the rows"


@pytest.mark.parametrize("participation", ["off", "on"])
def test_morsels_that_are_cut_short_lose_and_repeat_no_row(session, participation):
    session.run("CREATE TABLE cut AS TABLE t")
    session.run("VACUUM ANALYZE cut")
    query = """SELECT id, dozy(id), dozy(id + g) FROM cut WHERE id % 16000 < 600 AND g < 2
        GROUP BY 1, 2, 3 HAVING count(*) = 1 ORDER BY 1"""
    for change in ("SELECT", "SELECT", "UPDATE cut SET g = 0 WHERE id % 500 = 7"):
        session.run(change)
        cached, heap, workers = session.pages(query, parallel_leader_participation=participation)
        assert workers and cached + heap == session.pages_of("cut")
    session.run("DROP TABLE cut")


def test_long_text_in_workers_counts_and_stays_near_the_budget(session):
    query = "SELECT count(*) FROM mail WHERE body || id LIKE '%1'"
    [node] = plans.split_nodes(*session.check(query, **HEAP, work_mem="1MB"))
    assert plans.worker_pages(node)
    assert 128 < node["Peak Memory"] < 2 * 1024 * THREADS


def test_the_planner_counts_only_on_workers_that_can_run(session):
    session.run("""CREATE TEMP TABLE own AS TABLE t; ANALYZE own;
        CREATE TABLE copied AS TABLE t; ANALYZE copied""")

    def cost(function="safe", table="copied", prefix="", **settings):
        with session.connection.transaction(force_rollback=True):
            db.configure(session.connection, {**SPLIT, **HEAP, **DEFAULTS, **settings})
            query = f"{prefix}SELECT sum({function}(g)) FROM {table}"
            [node] = plans.split_nodes(plans.explain(session.connection, query, "COSTS"))
            return node["Total Cost"]

    serial = cost(max_parallel_workers_per_gather=0)
    assert cost() < cost(**{"split_exec.threads": 2}) < 0.7 * serial
    for alone in (
        cost("restricted"),
        cost("unsafe"),
        cost(table="own"),
        cost(prefix="DECLARE c CURSOR FOR "),
        cost(**{"split_exec.threads": 1}),
    ):
        assert alone == pytest.approx(serial, rel=0.02)
