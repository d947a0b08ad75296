"""A backend's private memory stays within the budget, however much larger the data is."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY
from harness.cluster import Process

KILOBYTE = 2**10
MEGABYTE = 2**20
# work_mem times hash_mem_multiplier times the threads.
BUDGET = 4 * MEGABYTE * 2 * 2
SPLIT = {**HOST_ONLY, "work_mem": "4MB", "hash_mem_multiplier": 2, "split_exec.use_cache": "off"}
TABLES = """
CREATE UNLOGGED TABLE t AS SELECT i AS id, hashint8(i)::bigint * i AS k, repeat(md5(i::text), 6) AS s
FROM generate_series(1, 300000) i;
VACUUM ANALYZE t;
"""
WIDE_KEY = ", ".join(f"k # {mask}" for mask in range(24))
# Each has few rows for the client, which depend on all the others.
QUERIES = {
    "join": "SELECT count(*), sum(a.id), sum(b.k) FROM t a JOIN t b USING (s)",
    "groups": "SELECT n, count(*), sum(m) FROM (SELECT count(*) n, max(k) m FROM t GROUP BY s) g GROUP BY n",
    "sort": f"SELECT id FROM t ORDER BY {WIDE_KEY} OFFSET 299990",
    "text sort": "SELECT id FROM t WHERE id <= 150000 ORDER BY s OFFSET 149990",
}


@pytest.fixture(scope="module")
def large(no_extra_memory):
    with db.scratch_database("peak_memory") as database:
        db.psql(database, TABLES)
        yield database


@pytest.mark.parametrize("name", QUERIES)
def test_the_backend_stays_within_its_budget(large, name):
    with db.connect(large, {**db.STOCK, "work_mem": "256MB"}) as stock:
        expected = db.ask(stock, QUERIES[name])
    with db.connect(large, SPLIT) as connection:
        observer = plans.Observer(connection)
        # This maps the table's shared buffers, which would blur the peak.
        connection.execute("SELECT count(*) FROM t")
        backend = Process(connection.info.backend_pid)
        before = backend.private_bytes()
        answer, executed = observer.ask(QUERIES[name])
        growth = backend.peak_private_bytes() - before
    assert expected.rows and answer == expected
    assert not plans.reruns(*executed)
    assert plans.spilled_kilobytes(*executed) * KILOBYTE > 3 * BUDGET
    assert growth <= BUDGET
