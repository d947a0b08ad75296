"""More threads than cores give the same answers, and EXPLAIN tells serial work from shared work."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, SMALL, checked_node
from harness.server_settings import server_settings

THREADS = 40
TABLE = """
CREATE TABLE t AS SELECT i, (hashint4(i) & 65535) AS k, 'label ' || i % 3000 AS s
FROM generate_series(1, 150000) i;
VACUUM ANALYZE t;
"""
MANY: db.Settings = {"split_exec.threads": THREADS}


@pytest.fixture(scope="module")
def table(no_extra_memory):
    with db.scratch_database("many_threads") as database:
        db.psql(database, TABLE)
        with server_settings({"split_exec.max_threads": THREADS}):
            yield database


@pytest.fixture(scope="module")
def wide(table):
    db.psql(
        table,
        "CREATE TABLE wide WITH (fillfactor = 10) AS SELECT * FROM t LIMIT 45000; VACUUM ANALYZE wide",
    )
    return table


@pytest.mark.parametrize("memory", [{"work_mem": "256MB"}, SMALL], ids=["in memory", "spilled"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, count(*), sum(i) FROM t GROUP BY k",
        "SELECT s, count(DISTINCT k), max(i) FROM t GROUP BY s",
    ],
)
def test_threads_share_fewer_tables_of_groups(table, query, memory):
    assert checked_node(table, query, {**MANY, **memory})["Host Threads"] == THREADS


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k % 5, sum(i) FROM wide GROUP BY 1",
        "SELECT i / 3, sum(k) FROM wide GROUP BY 1",
        "SELECT i, k FROM wide WHERE k < 9000 ORDER BY k, i",
        "SELECT k, percentile_disc(0.5) WITHIN GROUP (ORDER BY i) FROM wide GROUP BY k",
    ],
)
def test_threads_take_a_long_cached_run_by_themselves(wide, query):
    for _ in range(3):
        node = checked_node(wide, query)
    assert sum(each.get("Manifest Pages", 0) for each in node["Pipelines"]) > 8 * 256


@pytest.mark.parametrize(
    ("query", "phase"),
    [
        ("SELECT sum(length(md5(s || now()))) FROM t", "Expressions"),
        ("SELECT count(*) FROM t JOIN generate_series(1, 9000) k USING (k)", "Child Plans"),
    ],
)
def test_only_a_phase_that_ran_has_cpu_time(table, query, phase):
    with db.connect(table, HOST_ONLY) as connection:
        [node] = plans.split_nodes(plans.explain(connection, query, "ANALYZE, VERBOSE"))
    assert [each for each in ("Expressions", "Child Plans") if node[f"{each} CPU"] > 0] == [phase]
    assert node["Scanning CPU"] > 0 and node["Parallel CPU"] > 0
