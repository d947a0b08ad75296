"""Detoasted text, computed text and memos stay within the budget, and EXPLAIN counts them."""

import pytest

from harness import db, plans
from harness.cluster import Process

KILOBYTE = 2**10
MEGABYTE = 2**20
THREADS = 2
# work_mem times hash_mem_multiplier times the threads, as docs/tuning.md has it.
BUDGET = 4 * MEGABYTE * 2 * THREADS
SPLIT = {
    **db.FORCED,
    "work_mem": "4MB",
    "hash_mem_multiplier": 2,
    "split_exec.threads": THREADS,
    "split_exec.device_share": 0,
}
LONG_VALUE = 570_000
# Either doc or mail holds about 100 MB of text in a few megabytes.
TABLES = f"""
CREATE TABLE doc AS SELECT i AS id, i % 100 AS g, i || repeat('{{"status":"ok","v":0}},', 900) AS body
FROM generate_series(1, 5000) i;
CREATE TABLE mail AS SELECT i AS id, i % 100 AS account,
    CASE WHEN i <= 180 THEN repeat('line of a log file ', {LONG_VALUE} / 19) || i ELSE 'short' END AS body
FROM generate_series(1, 40000) i;
CREATE TABLE codes AS SELECT i % 10 AS few, i / 8 AS many FROM generate_series(1, 40000) i;
VACUUM ANALYZE;
"""
QUERIES = {
    "compressed": "SELECT g, sum(octet_length(body)) FROM doc GROUP BY g ORDER BY g",
    "compressed filter": "SELECT count(*) FROM doc WHERE body LIKE '1%'",
    "compressed top-k": "SELECT id, body FROM doc ORDER BY g, id LIMIT 3",
    "compressed other side": "SELECT count(*) FROM mail JOIN doc USING (id) WHERE doc.body LIKE '1%'",
    "toasted, mostly rejected": "SELECT count(*), max(length(body)) FROM mail WHERE account = 7",
    "toasted filter": "SELECT count(*) FROM mail WHERE body LIKE 'line%'",
    "computed": "SELECT count(*) FROM mail WHERE id < 2000 AND repeat(id || ',', 10000) LIKE '1%'",
    "computed from toasted": "SELECT count(*) FROM mail WHERE body || id LIKE 'line%'",
    "many memos": "SELECT {} FROM mail".format(
        ", ".join(f"count(to_hex(id + {offset}))" for offset in range(16))
    ),
}


@pytest.fixture(scope="module")
def texts(no_extra_memory):
    with db.scratch_database("text_memory") as database:
        db.psql(database, TABLES)
        yield database


def measure(database, query, settings):
    """The split node, once it has given stock's answer, and the backend's growth in bytes."""
    with db.connect(database, db.STOCK) as connection:
        observer = plans.Observer(connection)
        # This also maps the table's shared buffers, which would blur the peak.
        expected, _ = observer.ask(query)
        backend = Process(connection.info.backend_pid)
        before = backend.private_bytes()
        db.configure(connection, {**SPLIT, **settings})
        answer, executed = observer.ask(query)
        growth = backend.peak_private_bytes() - before
    assert expected.rows and answer == expected
    [node] = plans.split_nodes(*executed)
    return node, growth


def reported(database, query):
    node, _ = measure(database, query, {"split_exec.use_cache": "off"})
    assert "Rerun" not in node
    return node["Peak Memory"] * KILOBYTE


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.parametrize("cache", ["off", "on"])
def test_the_backend_stays_near_its_budget(texts, name, cache):
    node, growth = measure(texts, QUERIES[name], {"split_exec.use_cache": cache})
    assert growth < 2 * BUDGET
    assert growth < node["Peak Memory"] * KILOBYTE + BUDGET


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM mail WHERE body LIKE '%7'",
        f"SELECT count(*) FROM mail WHERE id < 5 AND repeat(id::text, {LONG_VALUE}) LIKE '1%'",
    ],
    ids=["detoasted", "computed"],
)
def test_peak_memory_includes_long_text(texts, query):
    assert reported(texts, query) >= LONG_VALUE


def test_peak_memory_includes_memos(texts):
    """The two queries differ only in how many results there are to remember."""
    query = "SELECT sum(hashint4({})) FROM codes".format
    remembered = 5000 * 16
    assert reported(texts, query("many")) >= reported(texts, query("few")) + remembered
