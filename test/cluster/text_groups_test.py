"""Groups of text that hardly repeats, which the arms copy without a look-up and merge by bytes."""

import pytest

from harness import db, plans
from harness.against_stock import SMALL, checked_node

# The first 40,000 strings are all new. Later rows repeat them, one hot string, or NULL.
TABLE = """
CREATE UNLOGGED TABLE t AS SELECT i AS id, i % 2 AS g, 'kind ' || i % 3 AS kind,
    CASE WHEN i > 40000 AND i % 7 = 0 THEN NULL WHEN i > 40000 AND i % 7 = 1 THEN ''
         ELSE 'key ' || hashint4(i % 40000) END AS s
FROM generate_series(1, 60000) i;
VACUUM ANALYZE t;
"""


def summary(groups):
    return f"SELECT n, count(*), sum(m) FROM ({groups}) g (n, m) GROUP BY n"


QUERIES = {
    "one key": summary("SELECT count(*), sum(id) FROM t GROUP BY s"),
    "three keys": summary("SELECT count(*), max(id) FROM t GROUP BY g, kind, s"),
    "having": "SELECT s, min(kind) FROM t GROUP BY s HAVING count(*) > 1 AND min(id) % 100 = 0",
    "distinct": "SELECT kind, count(DISTINCT s), count(*) FROM t GROUP BY kind",
    "parts": summary("SELECT count(DISTINCT kind), sum(id) FROM t GROUP BY s"),
    "percentiles": summary(
        "SELECT count(*), percentile_disc(0.9) WITHIN GROUP (ORDER BY id) FROM t GROUP BY s"
    ),
    "ranks": "SELECT s FROM t ORDER BY s OFFSET 57000",
}
SETTINGS = {
    "in memory": {"work_mem": "256MB"},
    "beside the device": {"work_mem": "256MB", "split_exec.device_share": 0.5},
    "spilled": SMALL,
}


@pytest.fixture(scope="module")
def table(no_extra_memory):
    with db.scratch_database("text_groups") as database:
        db.psql(database, TABLE)
        yield database


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "in memory") for name in QUERIES]
    + [(name, mode) for name in ("one key", "three keys") for mode in list(SETTINGS)[1:]],
)
def test_equal_strings_make_one_group(table, name, mode):
    node = checked_node(table, QUERIES[name], SETTINGS[mode])
    assert (plans.spilled_kilobytes(node) > 0) == (mode == "spilled")
