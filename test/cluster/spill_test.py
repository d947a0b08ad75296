"""Joins, groups and sorts that outgrow memory go to a temporary file, and read no table twice."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, SMALL, checked_node

ROWS = 30_000
# Each side has keys that the other lacks, and NULLs. In `hot`, two rows in three have one key.
TABLES = f"""
CREATE TABLE a AS SELECT i AS id, nullif(hashint4(i % 25000), hashint4(7)) AS k, i % 50 AS g,
    md5((i % 25000)::text) AS s, (hashint4(i) % 100000 * 0.01)::numeric(10, 2) AS n,
    CASE WHEN i % 3 > 0 THEN hashint4(6000) ELSE hashint4(i) END AS hot,
    CASE WHEN i % 3 = 0 THEN i END AS few

FROM generate_series(1, {ROWS}) i;
CREATE TABLE b AS SELECT i AS id, nullif(hashint4(5000 + i % 28000), hashint4(9000)) AS k,
    md5((5000 + i % 28000)::text) AS s, 'label ' || i % 40 AS label
FROM generate_series(1, {ROWS + 10_000}) i;
CREATE FUNCTION announce(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '%', id;
    RETURN id % 3;
END $$;
VACUUM ANALYZE;
"""
AMPLE = {"work_mem": "256MB"}
SUMMARY = "SELECT g, label, count(*), sum(a.id), sum(b.id), sum(n)"


def existence(test, condition=""):
    return f"SELECT g, sum(id) FROM a WHERE {test} (SELECT FROM b WHERE b.k = a.k {condition}) GROUP BY g"


JOINS = {
    **{
        kind: f"{SUMMARY} FROM a {kind} JOIN b USING (k) GROUP BY 1, 2"
        for kind in ("inner", "left", "right", "full")
    },
    "semi": existence("EXISTS"),
    "anti": existence("NOT EXISTS"),
    "semi with a condition": existence("EXISTS", "AND b.id % 7 > a.id % 5"),
    "anti with a condition": existence("NOT EXISTS", "AND b.id % 7 > a.id % 5"),
    "text key": f"{SUMMARY} FROM a LEFT JOIN b USING (s) GROUP BY 1, 2",
    "unnest, then a join": """SELECT e, label, count(*), sum(b.id)
        FROM a CROSS JOIN unnest(ARRAY[k, NULL, hot]) x CROSS JOIN unnest(ARRAY['é', left(s, 1)]) e
        JOIN b ON b.k = x AND b.label > e COLLATE "C" WHERE g < 9 GROUP BY 1, 2""",
    "two joins": """SELECT g, c.label, count(*), sum(b.id), sum(c.id)
        FROM a JOIN b USING (k) JOIN b c ON c.s = a.s GROUP BY 1, 2""",
    **{
        f"{kind} on a hot key": f"{SUMMARY} FROM b {kind} JOIN a ON a.hot = b.k GROUP BY 1, 2"
        for kind in ("inner", "left", "right", "full")
    },
}
OTHERS = {
    "groups": "SELECT k, count(*), sum(n), avg(id) FROM a GROUP BY k",
    "groups of elements": "SELECT unnest(ARRAY[s, NULL, 'x']), count(*) FROM a GROUP BY 1",
    "text groups": "SELECT s, g, count(*) FROM a GROUP BY s, g",
    "groups with HAVING": "SELECT s, sum(n) FROM a GROUP BY s HAVING count(*) > 1",
    "groups with a hot key": "SELECT hot, count(*), max(n) FROM a GROUP BY hot",
    "groups of groups": "SELECT m, count(*) FROM (SELECT s, max(g) AS m FROM a GROUP BY s) t GROUP BY m",
    "distinct": "SELECT DISTINCT s, k FROM a",
    "distinct aggregates": "SELECT g, count(DISTINCT s), sum(DISTINCT n) FROM a GROUP BY g",
    "distinct totals": "SELECT count(DISTINCT s), count(DISTINCT k) FROM a",
    "percentile": "SELECT percentile_disc(0.3) WITHIN GROUP (ORDER BY k) FROM a",
    "percentiles of groups": """SELECT g, percentile_cont(0.5) WITHIN GROUP (ORDER BY k),
        percentile_disc(0.9) WITHIN GROUP (ORDER BY n) FROM a GROUP BY g""",
    "percentile of NULLs over a join": """SELECT g, percentile_disc(0.5) WITHIN GROUP (ORDER BY few)
        FROM a JOIN b USING (k) GROUP BY g""",
    "text extremes": "SELECT min(s), max(s) FROM a",
    "text extremes of groups": "SELECT id / 3, min(s), max(s) FROM a GROUP BY 1",
    "sort": "SELECT k, id, s FROM a ORDER BY k DESC, id",
    "text sort": "SELECT s, id FROM a ORDER BY s, id",
    "text sort downwards": "SELECT s, few, id FROM a ORDER BY s DESC, few NULLS FIRST, id DESC",
    "sort downwards with ties": "SELECT few FROM a ORDER BY few DESC NULLS LAST",
    "sort with a hot key": "SELECT hot, n FROM a ORDER BY hot, n",
    "long top-k": "SELECT id, n FROM a ORDER BY n, id LIMIT 20000",
    "sorted join": "SELECT a.id, b.id, label FROM a JOIN b USING (k) ORDER BY n, a.id, b.id",
}
QUERIES = {**JOINS, **OTHERS}


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("spill") as database:
        db.psql(database, TABLES)
        yield database


def table_scans(node):
    return sum(pipeline["Source"] in ("a", "b") for pipeline in node["Pipelines"])


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_spills_and_reads_no_more(tables, name):
    roomy = checked_node(tables, QUERIES[name], AMPLE)
    node = checked_node(tables, QUERIES[name], SMALL)
    assert plans.spilled_kilobytes(roomy) == 0 < plans.spilled_kilobytes(node)
    assert (node["Passes"], table_scans(node)) == (roomy["Passes"], table_scans(roomy))
    assert name not in JOINS or any(each.get("Batches", 0) > 1 for each in node["Pipelines"])


@pytest.mark.parametrize("name", ["full", "text key", "text groups", "sort"])
def test_a_query_spills_beside_the_device(tables, name):
    node = checked_node(tables, QUERIES[name], {**SMALL, "split_exec.device_share": 0.5})
    assert plans.spilled_kilobytes(node) > 0


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("name", ["sort", "text sort downwards", "sort downwards with ties"])
def test_descending_runs_merge_in_memory(tables, name, share):
    node = checked_node(tables, QUERIES[name], {**AMPLE, "split_exec.device_share": share})
    assert node["Terminal"] == "sorted runs" and plans.spilled_kilobytes(node) == 0


@pytest.mark.parametrize("share", [0, 0.5])
def test_totals_that_overflow_only_once_merged_raise_as_stock(tables, share):
    """Each half of the table has a sum of months that fits."""
    query = "SELECT sum(make_interval(months => 100000 + g)) FROM a"
    with db.connect(tables, db.STOCK) as stock:
        expected = db.ask(stock, query)
    with db.connect(tables, {**HOST_ONLY, "split_exec.device_share": share}) as split:
        assert plans.split_nodes(plans.explain(split, query, "COSTS"))
        assert db.ask(split, query) == expected and expected.sqlstate == "22008"


@pytest.mark.parametrize("side", ["a", "b"])
def test_a_function_gets_only_the_rows_that_stock_gives_it(tables, side):
    query = f"""SELECT sum(announce({side}.id)) FROM a JOIN b USING (k)
        WHERE (a.id + b.id) % 50 = 0"""

    def run(settings):
        with db.connect(tables, settings) as connection:
            observer = plans.Observer(connection)
            answer, executed = observer.ask(query)
        return (answer, observer.notices), executed

    expected, _ = run(db.STOCK)
    actual, executed = run({**HOST_ONLY, **SMALL})
    assert expected[1] and actual == expected
    assert plans.spilled_kilobytes(*executed) > 0 and not plans.reruns(*executed)


FETCHES = ["FORWARD 5", "LAST", "BACKWARD 9000", "ABSOLUTE 12345", "PRIOR", "FIRST", "ALL"]


@pytest.mark.parametrize("hold", ["WITHOUT HOLD", "WITH HOLD"])
@pytest.mark.parametrize(
    ("scroll", "fetches"),
    [("SCROLL", FETCHES), ("NO SCROLL", ["9000", "ALL"])],
    ids=["scroll", "forward"],
)
@pytest.mark.parametrize("name", ["sort", "sorted join"])
def test_a_cursor_reads_a_spilled_result(tables, name, scroll, fetches, hold):
    def read(settings):
        with db.connect(tables, settings) as connection:
            observer = plans.Observer(connection)
            connection.execute(f"BEGIN; DECLARE c {scroll} CURSOR {hold} FOR {QUERIES[name]}")
            steps = ["FETCH 3 c", "COMMIT" if hold == "WITH HOLD" else "SAVEPOINT s"]
            steps += [*(f"FETCH {fetch} c" for fetch in fetches), "CLOSE c"]
            answers, executed = zip(*map(observer.ask, steps), strict=True)
        return answers, [plan for some in executed for plan in some]

    expected, _ = read(db.STOCK)
    answers, executed = read({**HOST_ONLY, **SMALL})
    assert not any(answer.sqlstate for answer in expected)
    assert answers == expected
    assert plans.spilled_kilobytes(*executed) > 0 and not plans.reruns(*executed)
