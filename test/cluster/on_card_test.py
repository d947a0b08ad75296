"""What stays on the GPU: join tables between queries, and groups until their last step."""

import pytest

from harness import db, plans
from harness.server_settings import NO_EXTRA_MEMORY, server_settings

ROWS = 24_000
TABLES = f"""
CREATE TABLE t AS SELECT i AS id, i / 4 AS ascending, abs(hashint4(i)) % 3000 AS k, i % 5 AS few,
    nullif('name ' || abs(hashint4(i)) % 2500, 'name 7') AS name,
    (hashint4(-i) % 100000 / 100.0)::numeric(9, 2) AS amount, nullif(i % 97, 3) AS n,
    i % 13 * 0.1::float8 AS ratio, i % 9 * interval '1 hour' AS span
FROM generate_series(1, {ROWS}) i;
CREATE TABLE parts AS SELECT i AS k, 'kind ' || (i * 7919 / 3000 + i) % 40 AS kind
FROM generate_series(0, 99999) i;
VACUUM ANALYZE t, parts;
"""
BOTH = ["HAVING", "top-k"]
# Each query's rows are in one order, and the steps that the card takes come before it.
FINISHED = [
    (["HAVING"], "SELECT k, sum(amount) FROM t GROUP BY k HAVING count(*) > 15 ORDER BY k"),
    (["HAVING"], "SELECT ascending FROM t GROUP BY 1 HAVING sum(amount) > 2800 ORDER BY 1"),
    (["HAVING"], "SELECT k FROM t GROUP BY k HAVING min(n) < 0"),
    (["top-k"], "SELECT k, avg(amount) a, max(n) FROM t GROUP BY k ORDER BY a DESC, k LIMIT 9"),
    # The card cannot order by the second key, so it keeps every tie on the first.
    (["top-k"], "SELECT k, count(*) FROM t GROUP BY k ORDER BY 2 DESC, md5(k::text) LIMIT 7"),
    (
        BOTH,
        """SELECT name, split_exec.first(name || '!'), sum(n) FROM t GROUP BY name
        HAVING name LIKE '%7' OR name IS NULL OR count(*) > 19 ORDER BY 3, min(id) LIMIT 12 OFFSET 3""",
    ),
    (["DISTINCT"], "SELECT count(DISTINCT name) FROM t"),
    (
        ["DISTINCT"],
        "SELECT few, count(DISTINCT k), avg(DISTINCT amount), sum(n) FROM t GROUP BY 1 ORDER BY 1",
    ),
    (
        ["DISTINCT", *BOTH],
        """SELECT name, count(DISTINCT n) FROM t GROUP BY name HAVING count(DISTINCT n) > 18
        ORDER BY 2 DESC, name COLLATE "C" LIMIT 5""",
    ),
    (
        ["HAVING"],
        """SELECT count(*), sum(amount) FROM t
        WHERE k IN (SELECT k FROM t GROUP BY k HAVING sum(n) > 800)""",
    ),
]
# These need every group, or rows from more than one pass.
UNFINISHED = [
    "SELECT k, sum(span) FROM t GROUP BY k HAVING count(*) > 15 ORDER BY k",
    "SELECT few, k FROM t GROUP BY ROLLUP (few, k) HAVING count(*) > 7 ORDER BY 1, 2",
    "SELECT count(DISTINCT k) FROM t HAVING count(DISTINCT k) < 0",
    """SELECT p.k FROM t RIGHT JOIN (SELECT k FROM parts WHERE k BETWEEN 2990 AND 3010) p USING (k)
    GROUP BY 1 HAVING count(id) < 5 ORDER BY 1""",
]
JOIN = "SELECT kind, count(*), sum(amount) FROM t JOIN parts USING (k) GROUP BY kind ORDER BY kind"


@pytest.fixture(scope="module")
def loaded():
    with db.scratch_database("on_card") as name:
        db.psql(name, TABLES)
        yield name


def run(database, query, share, settings=None):
    """Checks the answer, and returns the pipelines in which the GPU had rows."""
    with db.connect(database, db.STOCK) as connection:
        expected = db.ask(connection, query)
        db.configure(
            connection, {**db.FORCED, "split_exec.device_share": share, **(settings or {})}
        )
        answer, found = plans.Observer(connection).ask(query)
    assert answer == expected
    assert not plans.reruns(*found)
    return [pipeline for pipeline in plans.pipelines(*found) if pipeline["Rows on Device"]]


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize(("steps", "query"), FINISHED)
def test_only_the_answer_comes_back(loaded, steps, query, share):
    [pipeline] = [each for each in run(loaded, query, share) if "Finished on Device" in each]
    assert pipeline["Finished on Device"] == steps
    assert pipeline["Records Received"] < 50
    assert share == 1 or pipeline["Groups Sent"] > 1000


@pytest.mark.parametrize("query", UNFINISHED)
def test_what_needs_every_group_gets_them(loaded, query):
    pipelines = run(loaded, query, 0.5)
    assert pipelines
    assert not any("HAVING" in each.get("Finished on Device", ()) for each in pipelines)


def test_the_smaller_partial_is_the_one_that_moves(loaded):
    [pipeline] = run(loaded, "SELECT id FROM t GROUP BY id, k HAVING sum(n) > 95 ORDER BY id", 0.1)
    assert "Groups Sent" not in pipeline
    assert pipeline["Records Received"] == pipeline["Rows on Device"]


def test_groups_that_the_host_has_spilled_go_up_too(loaded):
    query = """SELECT name, id % 9000, sum(ratio::numeric), min(amount), max(amount), count(n), sum(id)
        FROM t, generate_series(1, 8) copy GROUP BY 1, 2, copy HAVING sum(id) < 3 ORDER BY 1, 2"""
    with server_settings(NO_EXTRA_MEMORY):
        [pipeline] = run(loaded, query, 0.6, {"work_mem": "64kB", "split_exec.threads": 1})
    assert pipeline["Spilled"] > 0 and pipeline["Finished on Device"] == ["HAVING"]


def test_a_string_gets_one_number_however_the_cards_tables_grow(connection, soak):
    """A race as the strings' bytes run out could repeat a group, in about one run of eighty."""
    connection.execute("CREATE TABLE names AS SELECT generate_series(1, 12000) AS i")
    db.configure(connection, {**db.FORCED, "split_exec.device_share": 1})
    for modulus in range(2480, 3480 if soak else 2500):
        connection.execute(
            f"CREATE TABLE t AS SELECT 'name ' || abs(hashint4(i)) % {modulus} AS name FROM names"
        )
        names = {name for (name,) in connection.execute("TABLE t")}
        assert db.scalar(connection, "SELECT count(DISTINCT name) FROM t") == len(names)
        [node] = plans.split_nodes(plans.explain(connection, "SELECT name FROM t GROUP BY name"))
        assert node["Device Rows"] and node["Actual Rows"] == len(names)
        connection.execute("DROP TABLE t")


def test_an_error_in_having_is_raised_only_where_stock_raises_it(loaded):
    query = "SELECT k FROM t GROUP BY k HAVING 1 / (count(*) - 8) > 0"
    with db.connect(loaded, {**db.FORCED, "split_exec.device_share": 0.5}) as connection:
        assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF"))
        assert db.ask(connection, query).sqlstate == "22012"


def test_a_joins_tables_are_sent_only_when_they_change(loaded):
    def sent_and_kept():
        # Neither side is swapped for the other, and several threads build.
        [pipeline] = run(loaded, JOIN, 1, {"split_exec.threads": 4})
        return pipeline["Tables Sent"], pipeline["Tables Kept"]

    sent, kept = sent_and_kept()
    assert sent > 0 and kept == 0
    for _ in range(3):
        assert sent_and_kept() == (0, sent)
    db.psql(loaded, "UPDATE t SET amount = -amount, k = k + 1 WHERE id = 5")
    db.psql(loaded, "UPDATE parts SET kind = 'kind 0' WHERE k = 5")
    assert sent_and_kept()[0] > 0
    assert sent_and_kept()[0] == 0
