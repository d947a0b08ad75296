"""Columns of every layout come out the same from the heap, from the cache and from a mix."""

import pytest

from harness import db, plans
from harness.cluster import another_cluster
from harness.reader import Reader

ROWS = 12_000
# `h` is a random non-negative bigint.
VALUES = {
    "small integers": "(h % 200 - 100)::int2",
    "full-width integers": "hashint8extended(i, 1)",
    "booleans": "h % 2 = 0",
    "floats": "(h % 1000 / 7.0)::float4",
    "uuids": "md5((h % 50)::text)::uuid",
    "names": "(h % 50)::text::name",
    **{
        f"numerics of scale {scale}": f"((h % (10 ^ (i % 18))::int8 * (i % 3 - 1)) * 1e-{scale})"
        f"::numeric(18, {scale})"
        for scale in (0, 1, 2, 3, 4, 7, 13, 17)
    },
    "numerics with trailing zeros": "(h % 99 * 10::numeric ^ (i % 15 - 2))::numeric(18, 2)",
    "numerics of any scale": "round((h - 4e18) * 10::numeric ^ -(i % 25), i % 11)",
    "text around the key lengths": "repeat('a', i % 19) || CASE WHEN h % 3 = 0 THEN 'b' ELSE '' END",
    "text around the header sizes": "repeat('a', 120 + i % 15)",
    "unique text": "md5(i::text)",
    "text that repeats late": "(i % 9000)::text",
    "padded text": "repeat('é ', i % 9)::char(20)",
    "compressed text": "repeat((h % 9)::text, CASE WHEN i % 500 = 0 THEN 5000 ELSE 2 END)",
    "external text": """(SELECT string_agg(md5(n::text), '')
        FROM generate_series(1, CASE WHEN i % 500 = 0 THEN 300 ELSE 1 END) n)""",
}
SERIES = f"generate_series(1, {ROWS}) i, LATERAL (SELECT abs(hashint8extended(i, 0) / 2) AS h) r"


@pytest.fixture(scope="module")
def cluster():
    with another_cluster({}) as started:
        yield started


@pytest.fixture
def reader(cluster):
    with cluster.connect() as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield Reader(connection)


@pytest.fixture
def events(reader):
    reader.run(
        f"""CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE TABLE t AS SELECT i, h % 10 / 3.0::float8 AS f, to_timestamp(i * 999) AS at,
            'low'::mood AS mood, 'word' || i % 3 AS word,
            jsonb_build_object('k', 'k' || h % 5, 'n', CASE i WHEN 77 THEN 'x' ELSE i::text END) AS j
        FROM {SERIES}""",
        "VACUUM t",
    )
    return reader


def grouped(expression, condition="true"):
    return f"SELECT {expression}, count(*) FROM t WHERE {condition} GROUP BY 1"


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_values(reader, value):
    """A run of rows without NULLs is followed by one with; `later` tests the padding after it."""
    query = "SELECT i, v, later FROM t GROUP BY i, v, later"
    reader.create(
        "t",
        f"""SELECT i, repeat('x', i % 4) AS earlier,
            CASE WHEN i < {ROWS // 2} OR h % 7 > 0 THEN {value} END AS v, h AS later FROM {SERIES}""",
    )
    assert reader.check(query).cached == 0
    reader.run("VACUUM t")
    assert reader.warm(query).heap == 0
    reader.run("UPDATE t SET i = -i WHERE i % 3000 = 0")
    assert min(reader.check(query)) > 0


def test_nulls_dropped_columns_and_defaults_in_a_wide_table(reader):
    types = ("int2", "text", "int8", "numeric")
    values = [f"nullif((h + {n}) % {n + 2}, 0)::{types[n % 4]} AS c{n}" for n in range(140)]
    reader.create("t", f"SELECT i, {', '.join(values)} FROM {SERIES} LIMIT 2000")
    reader.run(
        "ALTER TABLE t DROP c5, DROP c66, ADD d1 text DEFAULT 'old', ADD d2 int8, ADD d3 int DEFAULT 3",
        "INSERT INTO t (i, c64, d1, d2, d3) SELECT -i, 1, NULL, i, nullif(i % 2, 0) FROM t",
        "VACUUM t",
    )
    for columns in ("c0, c61, c62, c63, c64", "c65, c126, c127, c128, c139", "d1, d2, d3"):
        assert reader.warm(f"SELECT i, {columns} FROM t GROUP BY i, {columns}").heap == 0


def test_partitions_with_other_attribute_numbers(reader):
    reader.run(
        "CREATE TABLE t (i int, v text) PARTITION BY LIST ((i % 3))",
        "CREATE TABLE reversed (gone int8, v text, i int); ALTER TABLE reversed DROP gone",
        "ALTER TABLE t ATTACH PARTITION reversed FOR VALUES IN (0)",
        "CREATE TABLE empty PARTITION OF t FOR VALUES IN (9)",
        "CREATE UNLOGGED TABLE unlogged PARTITION OF t FOR VALUES IN (1)",
        "CREATE TABLE plain PARTITION OF t DEFAULT",
        f"INSERT INTO t SELECT i, h % 9 FROM {SERIES}",
        "VACUUM t",
        "SELECT split_exec.prewarm('t')",
    )
    assert reader.check("SELECT v, sum(i) FROM t GROUP BY v").heap == reader.pages_of("unlogged")


def test_text_far_larger_than_its_pages(reader):
    reader.run(
        "CREATE TABLE t (status text, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL",
        "INSERT INTO t SELECT i % 3, i || repeat('x', 50000) FROM generate_series(1, 1000) i",
        "VACUUM t",
    )
    assert reader.warm("SELECT count(*) FROM (SELECT FROM t GROUP BY body) g").cached == 0
    assert reader.warm(grouped("substring(body, 1, 2)")).heap == 0
    assert reader.warm(grouped("status")).heap == 0


def test_long_values_are_cached_over_two_runs(reader):
    reader.create(
        "letters", "SELECT repeat(md5(i::text), 30) AS s FROM generate_series(1, 49152) i"
    )
    reader.run("VACUUM ANALYZE letters", "SET split_exec.force = off")
    pages = reader.pages_of("letters")
    query = "SELECT count(*) FROM letters WHERE s LIKE 'a%'"
    first, second, third = (reader.check(query).cached for _ in range(3))
    assert (first, third) == (0, pages) and pages / 2 <= second < pages * 0.7


def test_an_expression_is_cached_whatever_the_query_around_it(events):
    assert events.check(grouped("j ->> 'k'", "i > 0")).cached == 0
    assert events.check(grouped("j ->>'k'", "i > 9")).cached == 0
    assert events.check(grouped("  j->>'k'", "i > 50")).heap == 0
    assert events.check(grouped("j ->> 'n'", "i > 50")).cached == 0
    events.run("""UPDATE t SET j = '{"k": "new"}' WHERE i = 99""")
    assert min(events.check(grouped("j ->> 'k'"))) > 0


def computed_columns(reader):
    return reader.scalar(
        "SELECT count(*) FROM split_exec.cached_columns WHERE column_name = '(computed)'"
    )


@pytest.mark.parametrize(
    "query",
    [
        """SELECT count(*) FROM t WHERE j @> '{{"n": "{}"}}'""",
        """SELECT count(*) FROM t WHERE i > 0 AND j @> '{{"n": "{}"}}'""",
        # These two read the table more than once.
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY hashint4(i + {})) FROM t",
        "SELECT max(md5(word || {})), sum(i * (SELECT 2)) FROM t",
    ],
)
def test_an_expression_is_cached_only_once_it_recurs(events, query):
    for value in range(1, 5):
        assert events.check(query.format(value)).heap > 0
    assert computed_columns(events) == 0
    events.check(query.format(2))
    assert computed_columns(events) == 1
    assert events.check(query.format(2)).heap == 0


def test_an_expression_recurs_in_another_session_but_not_in_another_partition(cluster, reader):
    query = grouped("hashint4(i) % 3")
    reader.run(
        "CREATE TABLE t (i int) PARTITION BY LIST ((i % 3))",
        *(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n})" for n in range(3)),
        f"INSERT INTO t SELECT generate_series(1, {ROWS})",
        "VACUUM t",
    )
    reader.check(query)
    assert computed_columns(reader) == 0
    with cluster.connect() as other:
        Reader(other).check(query)
    assert reader.check(query).heap == 0


@pytest.mark.parametrize(
    "condition",
    [
        """j @> '{"k": "k1"}' AND i = 7""",
        "word ~ 'd1' AND i IN (7, 8, 9)",
        "j ->> 'k' = 'k1' AND at < '1970-01-02'::date::timestamp - interval '12 hours'",
    ],
)
def test_a_search_comes_after_a_comparison(events, condition):
    assert events.warm(f"SELECT count(*) FROM t WHERE {condition}").heap == 1
    assert computed_columns(events) == 0


def test_a_function_comes_after_the_condition_that_an_index_answers(events):
    events.run(
        """CREATE FUNCTION only_seven(i int) RETURNS bool IMMUTABLE COST 1 LANGUAGE plpgsql
        AS 'BEGIN RETURN 1 / (i = 7)::int = 1; END'""",
        "CREATE INDEX ON t (i); ANALYZE t",
    )
    events.check("SELECT count(*) FROM t WHERE only_seven(i) AND i = 7")


def test_an_expression_is_cached_once_its_needed_rows_pay_for_the_others(events):
    """Two runs need over half of the rows between them, and the third fills the cache."""
    query = grouped("j ->> 'k'", "i % 3 = 0")
    assert [events.check(query).heap > 0 for _ in range(4)] == [True, True, True, False]


def test_a_fill_that_would_take_far_longer_than_the_query_is_left_to_a_forced_one(reader):
    """The credit is there from the third run on, but a few unneeded rows are very costly."""
    reader.create(
        "t",
        """SELECT i % 3 AS g, CASE WHEN i % 1500 = 1 THEN 3000000 + i ELSE 1 END AS n
        FROM generate_series(1, 150000) i""",
    )
    reader.run("VACUUM ANALYZE t", "SET split_exec.force = off")
    query = "SELECT max(length(md5(repeat('x', n)))) FROM t WHERE g = 0"
    assert all(reader.check(query).heap > 0 for _ in range(4))
    reader.run("SET split_exec.force = on")
    assert reader.steady(query).heap == 0


def test_only_the_pages_of_the_needed_rows_are_read_for_an_expression(events):
    assert events.warm(grouped("j ->> 'n'", "i < 50")).heap == 1
    assert events.check(grouped("j ->> 'n'", "i < 0")).heap == 0
    assert events.check(grouped("j ->> 'n'", "i % 3000 = 1")).heap == 4


@pytest.mark.parametrize(
    "expression",
    [
        "chr(abs(i - 77) % 100 + (i <> 77)::int)",
        "date_trunc(CASE i WHEN 77 THEN 'timezone' ELSE 'year' END, '2020-01-01'::timestamp)",
    ],
    ids=["54000", "0A000"],
)
def test_a_fill_raises_no_error_of_another_class_either(events, expression):
    for _ in range(3):
        assert events.check(grouped(expression, "i <> 77")).cached == 0


def test_an_expression_that_fails_on_an_excluded_row(events):
    assert events.warm(grouped("(j ->> 'n')::int % 3", "i <> 77")).cached == 0
    events.run("SET split_exec.enabled = on")
    assert db.ask(events.connection, grouped("(j ->> 'n')::int % 3")).sqlstate == "22P02"


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("f::text", "SET extra_float_digits = -5"),
        ("word::bytea::text", "SET bytea_output = escape"),
        ("quote_ident(word)", "SET quote_all_identifiers = on"),
        ("at::date::text", "SET DateStyle = German"),
        ("timezone(left('IST' || word, 3), at)", "SET timezone_abbreviations = 'India'"),
        ("upper(mood::text)", "ALTER TYPE mood RENAME VALUE 'low' TO 'lower'"),
        (
            "own(i)",
            """CREATE OR REPLACE FUNCTION own(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN i % 3; END'""",
        ),
    ],
)
def test_an_expression_that_can_change_is_not_cached(events, expression, change):
    events.run(
        "CREATE FUNCTION own(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'"
    )
    events.check(grouped(expression))
    before = set(db.ask(events.connection, grouped(expression)).rows)
    events.run(change)
    assert set(db.ask(events.connection, grouped(expression)).rows) != before
    events.check(grouped(expression))


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("to_char(at, 'HH24')", "SET timezone = 'Asia/Tokyo'"),
        ("to_char(at, 'TZ')", "SET timezone = 'GMT'"),
        ("to_char(at::date, 'YYYY-MM-DD')", "SET timezone = 'America/Lima'"),
        ("to_char(coalesce(at, to_timestamp(f)) + '1 day', 'DD')", "SET timezone = -9"),
        ("to_char(at AT TIME ZONE 'IST', 'HH24:MI')", "SET timezone_abbreviations = 'India'"),
        ("date_trunc('decade', at)", "SET timezone = 'Asia/Tokyo'"),
    ],
)
def test_a_time_expression_is_cached_for_each_setting(events, expression, change):
    query = grouped(expression)
    assert events.warm(query).heap == 0
    before = set(db.ask(events.connection, query).rows)
    events.run("BEGIN", change)
    assert set(db.ask(events.connection, query).rows) != before
    assert events.warm(query).heap == 0
    events.run("ROLLBACK")
    assert events.check(query).heap == 0


def test_a_function_that_changes_the_time_zone_spoils_no_cached_column(events):
    events.run(
        """CREATE FUNCTION move(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN PERFORM set_config('timezone', 'Asia/Tokyo', true); RETURN i; END $$""",
        "SET split_exec.enabled = on",
    )
    _, ran = plans.Observer(events.connection).ask(
        "SELECT move(i % 2), to_char(at, 'HH24'), count(*) FROM t GROUP BY 1, 2"
    )
    assert plans.split_nodes(*ran)
    events.run("SET split_exec.enabled = off")
    assert events.check(grouped("to_char(at, 'HH24')")).cached == 0


def test_a_stable_function_that_was_marked_immutable_is_not_cached(events):
    events.run("BEGIN", "ALTER FUNCTION to_char(int, text) IMMUTABLE")
    assert events.warm(grouped("to_char(i % 5, 'L9')")).cached == 0
    events.run("ROLLBACK")


def test_no_expression_is_cached_past_a_policy(events):
    events.run(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY most ON t USING (i > 50)",
        "SET ROLE pg_read_all_data",
    )
    for _ in range(4):
        assert events.check(grouped("j ->> 'k'")).heap > 0
