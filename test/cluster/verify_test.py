"""split_exec.verify_sample finds a planted fault, and is silent about what may differ."""

import re
import struct
import subprocess
from collections import Counter

import pytest

from harness import db, manual, plans
from harness.cluster import another_cluster, log_from_here

VERIFYING: db.Settings = {
    **db.FORCED,
    "split_exec.verify_sample": 1,
    "split_exec.device_share": 0,
    "compute_query_id": "on",
}
COUNTS = "SELECT sum(verified), sum(unverified), sum(mismatches) FROM split_exec.statements"

# Each column's least value is 0, so the cache has these values' own bytes.
SECRET, SECRET_FLOAT = 0x1122334455667788, 1234.5678
FAULTS = {
    struct.pack("<q", SECRET): struct.pack("<q", 3),
    struct.pack("<d", SECRET_FLOAT): struct.pack("<d", SECRET_FLOAT + 0.001),
    b"confidential": b"CONFIDENTIAL",
}
PLANTED = f"""
CREATE TABLE t AS
SELECT i, i % 400 AS k, CASE WHEN i = 77 THEN {SECRET} ELSE i - 1 END AS n,
       CASE WHEN i = 77 THEN {SECRET_FLOAT} ELSE i % 9 END::float8 AS f,
       CASE WHEN i = 77 THEN 'confidential' ELSE 'v' || i % 5 END AS s
FROM generate_series(1, 3000) i;
VACUUM ANALYZE t;
SELECT split_exec.prewarm('t');
"""
WRONG_IF_UNVERIFIED = [
    "SELECT sum(n) FROM t",
    "SELECT s, count(*) FROM t GROUP BY s",
    "SELECT k, sum(f) FROM t GROUP BY k",
    "SELECT round(stddev(f)::numeric, 9) FROM t WHERE k = 77",
    "SELECT k FROM t GROUP BY k HAVING max(n) > 5000",
    "SELECT k, max(n) FROM t GROUP BY k ORDER BY 2 DESC LIMIT 1",
    "SELECT i FROM t ORDER BY n DESC LIMIT 1",
    "SELECT i, n FROM t WHERE i < 100 ORDER BY n, i",
    "SELECT i, n + 1 FROM t WHERE i < 1000",
    "SELECT i, lag(n) OVER (ORDER BY i) FROM t",
    "SELECT DISTINCT ON (k) k, i FROM t ORDER BY k, n DESC, i",
    "SELECT length(replace(string_agg(s, ','), 'c', '')) FROM t",
    "SELECT k, s, count(*) FROM t GROUP BY ROLLUP (k, s)",
    "SELECT count(*) FROM t a JOIN t b ON a.n = b.i",
    "SELECT max(m + 1) FROM (SELECT k, max(n) AS m FROM t GROUP BY k) g",
]

TIED = """
CREATE TABLE t AS
SELECT i, i % 7 AS k, i % 600 AS many, (i % 3)::numeric + round(0, i % 4) AS shown,
       (CASE i % 4 WHEN 0 THEN 1e16 WHEN 2 THEN -1e16 ELSE i * 0.1 END)::float8 AS f,
       (16777216 * (i = 1)::int + 1)::float4 AS single, 0.1::float8 AS tenth,
       CASE WHEN i % 2 = 0 THEN '1 day' ELSE '24 hours' END::interval AS span, 'v' || i % 5 AS s
FROM generate_series(1, 6000) i;
CREATE TABLE d AS SELECT i % 7 AS k, i AS tag FROM generate_series(14, 1, -1) i;
CREATE TYPE state AS ENUM ('new', 'paid', 'void');
CREATE TABLE orders AS SELECT i, (enum_range(NULL::state))[i % 3 + 1] AS state FROM t;
CREATE SEQUENCE calls;
CREATE FUNCTION noisy(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE
    AS 'BEGIN PERFORM nextval(''calls''); RETURN n; END';
VACUUM ANALYZE;
"""
MAY_DIFFER = [
    "SELECT sum(f), avg(f), stddev(f), sum(single), corr(f, tenth), regr_slope(i, f) FROM t",
    "SELECT sum(f), var_pop(tenth), regr_intercept(i, many) FROM t GROUP BY ROLLUP (k)",
    "SELECT many FROM t GROUP BY many HAVING sum(f) > 3000",
    "SELECT many, sum(f) FROM t GROUP BY many ORDER BY 2 LIMIT 5",
    "SELECT many, count(*) FROM t GROUP BY many ORDER BY 2 LIMIT 5 OFFSET 2",
    "SELECT i, tag FROM t JOIN d USING (k) ORDER BY k DESC LIMIT 10",
    "SELECT shown, span, min(shown), avg(DISTINCT shown) FROM t JOIN d USING (k) GROUP BY 1, 2",
    "SELECT DISTINCT ON (k) k, i, tag FROM t JOIN d USING (k) ORDER BY k, s",
    "SELECT k, string_agg(s, ','), array_agg(tag ORDER BY s), json_agg(i), split_exec.first(tag)"
    " FROM t JOIN d USING (k) GROUP BY k",
    "SELECT tag, row_number() OVER w, lag(i) OVER w, sum(i) OVER (w ROWS 2 PRECEDING)"
    " FROM t JOIN d USING (k) WINDOW w AS (PARTITION BY k ORDER BY s)",
    "SELECT * FROM (SELECT i, tag, row_number() OVER (PARTITION BY k ORDER BY s) AS n"
    " FROM t JOIN d USING (k)) r WHERE n <= 2",
    "SELECT i % 2, k, count(*) FROM t JOIN d USING (k) WHERE i % 2 = 1 GROUP BY 1, 2",
    "SELECT count(*) FROM (SELECT k, sum(f) AS total FROM t GROUP BY k) g WHERE total > 0",
]


def overwrite_in_cache(connection, replacements):
    """Edits the cache's memory from outside, through a backend's descriptor."""
    descriptors = f"/proc/{connection.info.backend_pid}/fd"
    find = ["as-owner", "find", descriptors, "-lname", "/memfd:split_exec cache*"]
    path = subprocess.check_output(find, text=True).strip()
    contents = subprocess.check_output(["as-owner", "cat", path])
    for old, new in replacements.items():
        last = contents.rindex(old)  # a column's header has its greatest value too
        place = [f"of={path}", f"seek={last}", "bs=1", "conv=notrunc", "status=none"]
        subprocess.run(["as-owner", "dd", *place], input=new, check=True)


@pytest.fixture(scope="module")
def faulty():
    with another_cluster(
        {"split_exec.cache_size": "4MB", "split_exec.device_service": ""}
    ) as cluster:
        with cluster.connect() as connection:
            for statement in PLANTED.split(";"):
                connection.execute(statement)
            overwrite_in_cache(connection, FAULTS)
        yield cluster


@pytest.fixture(scope="module")
def tied():
    with db.scratch_database("verify") as name:
        db.psql(name, TIED)
        yield name


@pytest.fixture
def verifying(tied):
    with db.connect(tied, VERIFYING) as connection:
        connection.execute("SELECT split_exec.reset_stats()")
        yield connection


def counts(connection):
    db.configure(connection, db.STOCK)
    return connection.execute(COUNTS).fetchone()


def outcome(connection, query):
    """The answer, and the verdict on the topmost split node."""
    answer, executed = plans.Observer(connection).ask(query)
    assert not answer.sqlstate, answer
    return answer, plans.split_nodes(*executed)[0]["Verification"]


@pytest.mark.parametrize("query", WRONG_IF_UNVERIFIED)
def test_a_mismatch_gives_stocks_answer_and_is_counted_and_logged(faulty, query):
    log = log_from_here()
    with faulty.connect(db.STOCK) as connection:
        expected = Counter(db.ask(connection, query).rows)
        db.configure(connection, {**VERIFYING, "split_exec.verify_sample": 0})
        assert Counter(db.ask(connection, query).rows) != expected
        connection.execute("SELECT split_exec.reset_stats()")
        db.configure(connection, VERIFYING)
        assert Counter(db.ask(connection, query).rows) == expected
        assert counts(connection) == (1, 0, 1)
        assert "differed" in db.scalar(connection, manual.sql_blocks("rolling-out")[2])
    logged = log()
    assert "split_exec found a mismatch" in logged and query in logged
    assert not re.search(f"{SECRET}|1234.56|confidential", logged, re.IGNORECASE)


def test_a_write_and_a_cursor_get_stocks_rows(faulty):
    with faulty.connect(VERIFYING) as connection, connection.transaction(force_rollback=True):
        connection.execute("CREATE TABLE copied AS SELECT max(n) FROM t")
        assert db.scalar(connection, "TABLE copied") == SECRET
        connection.execute("DECLARE sorted SCROLL CURSOR FOR SELECT n FROM t ORDER BY n")
        assert db.scalar(connection, "FETCH LAST sorted") == SECRET


@pytest.mark.parametrize("work_mem", ["64kB", "4MB"])
@pytest.mark.parametrize("query", MAY_DIFFER)
def test_what_the_guarantees_allow_is_no_mismatch(verifying, query, work_mem):
    db.configure(verifying, {"work_mem": work_mem})
    assert outcome(verifying, query)[1] == "match"
    assert counts(verifying) == (1, 0, 0)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM orders WHERE state IN ('new', 'paid')",
        "SELECT count(*) FROM t WHERE span < (7 || ' days')::interval",
        "SELECT count(*) FROM t WHERE span < ('7' || ' days')::interval",
    ],
)
def test_a_list_of_enums_and_a_cast_from_text_are_checked(verifying, query):
    assert outcome(verifying, query)[1] == "match"


def test_it_reads_the_statements_snapshot(tied, verifying):
    with verifying.transaction(force_rollback=True):
        verifying.execute("DECLARE total CURSOR FOR SELECT count(*) FROM t")
        verifying.execute("INSERT INTO t (i) VALUES (0)")
        assert db.scalar(verifying, "FETCH total") == 6000
    assert counts(verifying) == (1, 0, 0)


@pytest.mark.parametrize(
    ("query", "verdict"),
    [
        ("SELECT sum(noisy(tag)) FROM d", "none, because it would repeat a function"),
        (
            "SELECT sum(n) FROM t JOIN (SELECT k, noisy(tag) AS n FROM d LIMIT 20) c USING (k)",
            "match",
        ),
    ],
)
def test_no_side_effect_is_repeated(verifying, query, verdict):
    before = db.scalar(verifying, "SELECT nextval('calls')")
    assert outcome(verifying, query)[1].startswith(verdict)
    assert db.scalar(verifying, "SELECT nextval('calls')") == before + 14 + 1


def test_an_error_that_only_the_stock_plan_meets_is_not_raised(verifying):
    db.configure(verifying, {"work_mem": "64kB", "temp_file_limit": 0})
    with verifying.transaction():
        answer, verdict = outcome(verifying, "SELECT count(DISTINCT s || i % 3) FROM t")
        assert answer.rows == (("15",),)
        assert verdict == "none, because the stock plan raised an error"
    assert counts(verifying) == (0, 1, 0)


def test_it_gives_up_before_statement_timeout(verifying):
    """Stock would compare 36 million pairs; the arms search a sorted side."""
    db.configure(verifying, {"statement_timeout": "2s"})
    query = "SELECT count(*) FROM t a JOIN t b ON a.i::numeric BETWEEN b.i - 0.5 AND b.i + 0.5"
    answer, verdict = outcome(verifying, query)
    assert answer.rows == (("6000",),) and "statement_timeout" in verdict


def test_the_setting_is_the_share_of_executions(verifying):
    db.configure(verifying, {"split_exec.verify_sample": 0.25})
    for _ in range(400):
        verifying.execute("SELECT count(*) FROM d")
    assert 50 < counts(verifying)[0] < 150


def test_a_cursor_is_checked_as_the_user_who_fetches_from_it(verifying):
    query = "SELECT count(*) FROM t WHERE k < length(current_user::text)"
    with verifying.transaction(force_rollback=True):
        verifying.execute(f"CREATE ROLE bob; DECLARE c CURSOR FOR {query}; SET ROLE bob")
        assert db.scalar(verifying, "FETCH c") == sum(i % 7 < 3 for i in range(1, 6001))
    assert counts(verifying) == (1, 0, 0)


def test_an_error_within_an_index_leaves_no_page_locked(tied, verifying):
    """GiST tests its entries under the page's lock, and this point's distance overflows."""
    verifying.execute("""
        CREATE TABLE points AS
        SELECT i, CASE WHEN i = 1 THEN point(1.6e308, -1.6e308)
                       ELSE point(i * (i % 2 - 0.5), i * (i / 2 % 2 - 0.5)) END AS p
        FROM generate_series(1, 20000) i;
        CREATE INDEX ON points USING gist (p);
        ANALYZE points""")
    # The stock plan must use the index, and the split scan must find it too costly.
    db.configure(verifying, {"enable_seqscan": "off", "random_page_cost": 10000})
    query = "SELECT count(*) FROM points WHERE i <> 1 AND p <@ circle(point(0, 0), 1.7e308)"
    answer, verdict = outcome(verifying, query)
    assert answer.rows == (("19999",),)
    assert verdict == "none, because the stock plan raised an error"
    verifying.execute("DELETE FROM points")
    verifying.execute("VACUUM points")


def test_a_spilled_top_k_of_text_matches(no_extra_memory, verifying):
    """Each spilled run leaves rows past the limit, whose text has no rank."""
    verifying.execute("""
        CREATE TABLE titles AS SELECT i, md5((i / 2)::text) COLLATE "en-x-icu" AS title
        FROM generate_series(1, 60000) i;
        ANALYZE titles;
        SET work_mem = '64kB'""")
    query = "SELECT i, title, upper(title) FROM titles ORDER BY title DESC, i DESC LIMIT 1000"
    assert outcome(verifying, query)[1] == "match"
