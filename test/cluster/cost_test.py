"""The planner weighs what a split scan must decode, and splits a sort of any size."""

import pytest

from harness import db, plans

NUMBERS = "a <> 1 AND b <> 1 AND c <> 1"
TEXTS = "x <> '1' AND y <> '1' AND z <> '1'"
SORT = "SELECT a FROM t ORDER BY -b OFFSET 499999"
TOP_K = "SELECT a FROM t ORDER BY -b LIMIT 1 OFFSET {}"
TEXT_SORT = "SELECT name FROM names ORDER BY name LIMIT 1000"


@pytest.fixture(scope="module")
def indexed(no_extra_memory):
    with db.scratch_database("costs") as database:
        db.psql(
            database,
            """CREATE TABLE t AS
            SELECT i AS id, i AS a, i AS b, i AS c, i::text AS x, i::text AS y, i::text AS z
            FROM generate_series(1, 500000) i;
            CREATE INDEX ON t (id);
            CREATE TABLE names AS SELECT md5((id % 100000)::text) AS name FROM t;
            ALTER TABLE names ALTER name SET (n_distinct = 100000);
            VACUUM ANALYZE t, names;""",
        )
        settings = {
            "split_exec.enabled": "on",
            "split_exec.use_cache": "off",
            "max_parallel_workers_per_gather": 0,
        }
        with db.connect(database, settings) as connection:
            yield connection


@pytest.mark.parametrize(
    ("rows", "filters", "split"),
    [
        (5_000, NUMBERS, False),
        (5_000, TEXTS, False),
        (70_000, NUMBERS, True),
        (70_000, TEXTS, False),
        (400_000, NUMBERS, True),
        (400_000, TEXTS, True),
    ],
)
def test_text_columns_keep_an_index_plan_for_longer(indexed, rows, filters, split):
    plan = plans.explain(indexed, f"SELECT count(*) FROM t WHERE id <= {rows} AND {filters}")
    assert bool(plans.split_nodes(plan)) == split


@pytest.mark.parametrize(
    ("query", "work_mem", "fits"),
    [
        (SORT, "4MB", False),
        (SORT, "64MB", True),
        (TOP_K.format(5_000), "4MB", True),
        (TOP_K.format(100_000), "4MB", False),
        (TOP_K.format(100_000), "64MB", True),
        (TEXT_SORT, "4MB", False),
        (TEXT_SORT, "64MB", True),
    ],
)
def test_a_sort_is_split_and_spills_unless_it_fits(indexed, query, work_mem, fits):
    with indexed.transaction(force_rollback=True):
        db.configure(indexed, {"work_mem": work_mem, "split_exec.threads": 2})
        assert plans.split_nodes(plans.explain(indexed, query, "COSTS"))
        # Without a pinned share, a slow device's range may be rerun on the host.
        db.configure(indexed, {"split_exec.force": "on", "split_exec.device_share": 0.5})
        indexed.execute("SELECT split_exec.reset_stats()")
        assert plans.split_nodes(plans.explain(indexed, query))
        counts = indexed.execute("SELECT spills, reruns FROM split_exec.stats").fetchone()
        assert counts == (0 if fits else 1, 0)


@pytest.mark.parametrize("query", [SORT, TEXT_SORT])
def test_more_threads_bring_memory_for_a_larger_sort(indexed, query):
    with indexed.transaction(force_rollback=True):
        db.configure(indexed, {"work_mem": "4MB", "split_exec.threads": 16})
        plan = plans.explain(indexed, query)
        assert plans.split_nodes(plan) and plans.spilled_kilobytes(plan) == 0


def test_a_limit_that_is_not_yet_known_is_split(indexed):
    assert plans.split_nodes(plans.explain(indexed, TOP_K.format("(SELECT 5)")))


def test_a_sort_that_spills_is_split_for_the_sake_of_its_scan(indexed):
    with indexed.transaction(force_rollback=True):
        db.configure(indexed, {"work_mem": "64kB", "split_exec.threads": 2})
        query = "SELECT a FROM t WHERE c <= 10000 ORDER BY -b"
        [node] = plans.split_nodes(plans.explain(indexed, query))
        assert node["Passes"] == 1 and plans.spilled_kilobytes(node) > 0


@pytest.mark.parametrize(
    ("query", "split"),
    [
        ("SELECT DISTINCT ON (name) name FROM names ORDER BY name", True),
        ("SELECT DISTINCT ON (a) * FROM t ORDER BY a, b", False),
        ("SELECT DISTINCT ON (a > 9) id FROM t ORDER BY a > 9, b", True),
        ("SELECT DISTINCT ON (a > 9) id FROM t ORDER BY a > 9, x", False),
        ("SELECT name FROM names UNION SELECT 'a'", True),
    ],
)
def test_dropping_duplicates_is_split_only_if_it_leaves_little_to_sort(indexed, query, split):
    assert bool(plans.split_nodes(plans.explain(indexed, query, "COSTS"))) == split
