"""Loops whose length depends on the data answer a cancel within 100 ms of CPU time a thread.

Each query here spends far longer than that in one value, one batch or one table.
"""

import pytest

from harness import db, interrupt, plans
from harness.cluster import TICKS_PER_SECOND, Process, another_cluster

ANSWER_TICKS = TICKS_PER_SECOND // 10
CANCELED = "57014"
THREADS = 2
SPLIT = {**db.FORCED, "split_exec.device_share": 0, "work_mem": "1GB"}

TABLES = """
    CREATE TABLE one_value AS SELECT repeat('a', 2000000) AS t;
    CREATE TABLE all_differ AS SELECT repeat('a', 20000) || i AS t FROM generate_series(1, 60) i;
    CREATE TABLE repeated AS SELECT t FROM all_differ, generate_series(1, 4);
    CREATE TABLE mostly_short AS
        SELECT t FROM all_differ UNION ALL SELECT i::text FROM generate_series(1, 20000) i;
    CREATE TABLE large AS
        SELECT i AS k, (repeat('a', 2000000) || i) COLLATE "C" AS t FROM generate_series(0, 1) i;
    CREATE TABLE huge AS
        SELECT i AS k, (repeat('a', 12000000) || i) COLLATE "C" AS t FROM generate_series(0, 1) i;
    CREATE TABLE many AS SELECT i, i % 2 AS k, i % 15000 AS narrow, hashint4(i) AS scattered
        FROM (SELECT generate_series(1, 3000000) AS i) numbers"""

# It fails only at its end, wherever in the text it starts.
PATTERN = "'%' || repeat('a', 1000) || '_b%'"
# This depends on both sides of the join, so it is computed for every row.
LONG_TEXT = "CASE WHEN i <> 2 THEN t END"
JOINED = "FROM many JOIN large USING (k)"
DIVISIONS = " + ".join(f"(narrow + {start}.0)" + " / 1.001" * 450 for start in range(4))

LONG_BATCHES = {
    "like on one value": f"SELECT count(*) FROM one_value WHERE t LIKE {PATTERN}",
    "like on rows": f"SELECT count(*) FROM all_differ WHERE t LIKE {PATTERN}",
    "like on a dictionary": f"SELECT count(*) FROM repeated WHERE t LIKE {PATTERN}",
    "like after a search": f"SELECT count(*) FROM mostly_short WHERE t LIKE {PATTERN}",
    "like after a join": f"SELECT count(*) {JOINED} WHERE {LONG_TEXT} LIKE '%b'",
    "length": f"SELECT sum(length({LONG_TEXT})) FROM many JOIN huge USING (k)",
    "substring": f"SELECT count(*) {JOINED} WHERE substr(t, 1900000 + i % 7, 1) = 'b'",
    "comparison": f"SELECT count(*) {JOINED} WHERE {LONG_TEXT} < t",
    "list of strings": f"SELECT count(*) {JOINED} WHERE {LONG_TEXT} IN ('a', 'b')",
    "group key": f"SELECT count(*) FROM many JOIN huge USING (k) GROUP BY {LONG_TEXT}",
    "tabulated steps": f"SELECT sum(({DIVISIONS})::int) FROM many",
}

KEYS = " AND ".join(f"a.scattered # {mask} = b.scattered # {mask}" for mask in range(6))
LONG_PREPARATIONS = {
    "join table": f"SELECT sum(b.i), max(b.narrow) FROM many a JOIN many b ON {KEYS}",
    "list of numbers": "SELECT count(*) FROM large WHERE k = ANY (ARRAY(SELECT scattered FROM many))",
}


@pytest.fixture(scope="module")
def cluster():
    with another_cluster({"split_exec.max_threads": THREADS - 1}) as started:
        with started.connect() as connection:
            connection.execute(TABLES)
            connection.execute("VACUUM ANALYZE")
        yield started


def assert_splits(connection, query):
    (node,) = plans.split_nodes(plans.explain(connection, query))
    assert "Rerun" not in node


@pytest.mark.parametrize("threads", [1, THREADS])
@pytest.mark.parametrize("case", LONG_BATCHES)
def test_cancel_within_a_batch(cluster, case, threads):
    """The backend's own thread leaves by an error. The others must give up."""
    query = LONG_BATCHES[case]
    with cluster.connect({**SPLIT, "split_exec.threads": threads}) as connection:
        assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF"))
        cancel = interrupt.cancel_at_work(connection, query, 0.3)
        assert cancel.answer.sqlstate == CANCELED
        assert cancel.cpu_ticks <= ANSWER_TICKS * threads
        assert_splits(connection, "SELECT count(*) FROM repeated")


@pytest.mark.parametrize("case", LONG_PREPARATIONS)
def test_cancel_while_the_backend_prepares(cluster, case):
    query = LONG_PREPARATIONS[case]
    with cluster.connect({**SPLIT, "split_exec.threads": 1}) as connection:
        backend = Process(connection.info.backend_pid)
        idle = backend.cpu_seconds()
        assert_splits(connection, query)
        whole = backend.cpu_seconds() - idle
        cancels = [
            interrupt.cancel_at_work(connection, query, whole * part)
            for part in (0.15, 0.3, 0.45, 0.6)
        ]
        assert any(cancel.answer.sqlstate == CANCELED for cancel in cancels)
        assert max(cancel.cpu_ticks for cancel in cancels) <= ANSWER_TICKS


@pytest.mark.parametrize(
    "query",
    [
        *(
            f"SELECT count(*) FROM {table} WHERE t LIKE '%' || repeat('a', 20) || '_7'"
            for table in ("all_differ", "repeated", "mostly_short")
        ),
        f"""SELECT i, {LONG_TEXT} LIKE '%a_1', length({LONG_TEXT}), {LONG_TEXT} < t
            {JOINED} WHERE i < 7 ORDER BY i""",
        "SELECT count(*), sum(length(t)) FROM repeated GROUP BY substr(t, 2) ORDER BY 2, 1",
    ],
    ids=["rows", "dictionary", "search", "join", "groups"],
)
def test_polls_leave_the_answer_alone(cluster, query):
    with cluster.connect(db.STOCK) as stock, cluster.connect(SPLIT) as split:
        assert_splits(split, query)
        assert db.ask(split, query) == db.ask(stock, query)
