"""Where an index competes with a split scan, the planner weighs what the scan must decode."""

import pytest

from harness import db, plans

NUMBERS = "a <> 1 AND b <> 1 AND c <> 1"
TEXTS = "x <> '1' AND y <> '1' AND z <> '1'"


@pytest.fixture(scope="module")
def indexed():
    with db.scratch_database("costs") as database:
        db.psql(
            database,
            """CREATE TABLE t AS
            SELECT i AS id, i AS a, i AS b, i AS c, i::text AS x, i::text AS y, i::text AS z
            FROM generate_series(1, 500000) i;
            CREATE INDEX ON t (id);
            VACUUM ANALYZE t;""",
        )
        settings = {"split_exec.enabled": "on", "max_parallel_workers_per_gather": 0}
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
