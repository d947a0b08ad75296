"""A manifest vouches for a whole table at once, on both arms, and never for what has changed."""

import os
import signal
from collections import Counter

import pytest
from psycopg.pq import TransactionStatus

from harness import db, plans
from harness.cluster import another_cluster, wait_for_replay, wait_until
from harness.reader import Reader

SEGMENT = 256
PAGES = 8 * SEGMENT + 40
# A row on each page.
ROWS = f"""SELECT i AS id, i AS v, 'k' || i % 7 AS s, repeat('x', 500) AS padding
    FROM generate_series(0, {PAGES - 1}) i"""
QUERY = "SELECT s, count(*), sum(v), split_exec.first(v), split_exec.last(id) FROM t GROUP BY s"
OLD_SNAPSHOT = ("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT")
# Without any WAL since the manifest a scan has nothing to prove, and only flushed WAL is summarized.
FLUSH_OTHER_WAL = "SELECT pg_logical_emit_message(true, '', '') WHERE NOT pg_is_in_recovery()"


class Lister(Reader):
    def __init__(self, connection, share):
        super().__init__(connection, {"split_exec.device_share": share})
        self.share = share

    def listed(self, query=QUERY):
        """Checks the answer, and returns the pages that a manifest served."""
        expected = db.ask(self.connection, query)
        if self.connection.info.transaction_status == TransactionStatus.IDLE:
            self.run(FLUSH_OTHER_WAL)
        self.run("SET split_exec.enabled = on")
        answer, found = self._observer.ask(query)
        self.run("SET split_exec.enabled = off")
        assert expected.rows and Counter(answer.rows) == Counter(expected.rows)
        [node] = plans.split_nodes(*found)
        assert "Rerun" not in node and bool(node["Device Rows"]) == bool(self.share)
        return sum(each.get("Manifest Pages", 0) for each in plans.pipelines(*found))

    def relist(self, pages=PAGES, query=QUERY):
        wait_until(lambda: self.listed(query) == pages, f"a manifest serves {pages} pages")

    def load(self, table="t", vacuum=True):
        self.run(f"DROP TABLE IF EXISTS {table}")
        self.create(table, ROWS, options="WITH (fillfactor = 10)")
        if vacuum:
            self.run(f"VACUUM {table}")


@pytest.fixture(scope="module")
def cluster():
    with another_cluster({}) as started:
        yield started


@pytest.fixture(params=[0, 1], ids=["host", "device"])
def cold(request, cluster):
    with cluster.connect() as connection:
        yield Lister(connection, request.param)


@pytest.fixture(params=[True, False], ids=["vacuumed", "unvacuumed"])
def warm(request, cold):
    cold.load(vacuum=request.param)
    assert cold.listed() == 0
    cold.relist()
    if request.param:
        # A scan reads the WAL summary only once this many pages are not all-visible.
        cold.run("UPDATE t SET v = v WHERE id BETWEEN 1800 AND 1950")
        cold.relist()
    return cold


@pytest.fixture
def writer(cluster, cold):
    with cluster.connect() as connection:
        yield Lister(connection, cold.share)


def test_writes_take_only_their_segments_out(warm, writer):
    writer.run("BEGIN", "UPDATE t SET v = -v WHERE id = 300")
    assert writer.listed() <= PAGES - SEGMENT
    assert warm.listed() <= PAGES - SEGMENT
    writer.run("COMMIT")
    assert warm.listed() <= PAGES - SEGMENT
    warm.relist()
    writer.run("SET synchronous_commit = off", "DELETE FROM t WHERE id IN (300, 1500)")
    assert warm.listed() <= PAGES - 2 * SEGMENT
    warm.relist()
    writer.run("UPDATE t SET v = v + 1 WHERE id = 0")
    assert PAGES // 2 < warm.listed() <= PAGES - SEGMENT


def test_a_vacuum_does_not_hide_a_write(warm):
    warm.run("UPDATE t SET v = -v WHERE id = 700", "VACUUM (INDEX_CLEANUP on) t")
    assert warm.listed() <= PAGES - SEGMENT
    warm.relist()


def test_the_table_grows_and_is_cut_off(warm):
    warm.run("INSERT INTO t SELECT * FROM t WHERE id < 300")
    assert warm.listed() <= PAGES - PAGES % SEGMENT
    warm.relist(PAGES + 300)
    warm.run(f"DELETE FROM t WHERE ctid >= '({PAGES - 100},0)'", "VACUUM t")
    assert warm.pages_of("t") == PAGES - 100
    warm.run("INSERT INTO t SELECT id, -v, s, padding FROM t WHERE id < 400", "VACUUM t")
    assert warm.listed() <= PAGES - 100
    warm.relist(PAGES + 300)


def test_truncate_and_evict_leave_nothing_listed(warm):
    warm.run("TRUNCATE t", f"INSERT INTO t SELECT id, -v, s, padding FROM ({ROWS}) r", "VACUUM t")
    assert warm.listed() == 0
    warm.relist()
    warm.run("SELECT split_exec.evict('t')")
    assert warm.listed() == 0
    warm.relist()


def test_an_old_snapshot_does_not_get_a_newer_manifests_rows(warm, writer):
    warm.run(*OLD_SNAPSHOT)
    writer.run("UPDATE t SET v = -v WHERE id IN (10, 600)")
    writer.relist()
    assert warm.listed() <= PAGES - 2 * SEGMENT
    warm.run("COMMIT")
    warm.relist()


def test_a_manifest_of_an_old_snapshot_does_not_hide_later_rows(cold, writer):
    cold.load()
    cold.run(*OLD_SNAPSHOT)
    writer.run("UPDATE t SET v = -v WHERE id = 600")
    cold.relist(PAGES - SEGMENT)
    assert writer.listed() == PAGES - SEGMENT
    cold.run("COMMIT")


def test_each_partition_has_its_own(cold):
    cold.run("DROP TABLE IF EXISTS parts", "DROP TABLE IF EXISTS t")
    cold.run(
        "CREATE TABLE parts (id int, v int, s text, padding text) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (700) WITH (fillfactor = 10)",
        "CREATE TABLE high PARTITION OF parts DEFAULT WITH (fillfactor = 10)",
        f"INSERT INTO parts {ROWS}",
        "VACUUM parts",
    )
    for query in QUERY, "SELECT id, s FROM t ORDER BY v % 5, id DESC LIMIT 900":
        cold.relist(query=query.replace("FROM t", "FROM parts"))


def test_a_restarted_service_reads_the_manifest_again(cluster):
    device = "SELECT coalesce(max(pid), 0) FROM split_exec.devices WHERE state = 'ready'"
    with cluster.connect() as connection:
        reader = Lister(connection, 1)
        reader.load()
        reader.relist()
        pid = reader.scalar(device)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: reader.scalar(device) not in (0, pid), "another service is ready")
        assert reader.listed() == PAGES


def test_a_standby_sees_the_primarys_writes(cluster):
    with cluster.connect() as connection, another_cluster({}, standby_of=cluster) as standby:
        primary = Lister(connection, 0)
        primary.load()
        with standby.connect() as replica:
            reader = Lister(replica, 0)
            for statement in "SELECT", "UPDATE t SET v = -v WHERE id < 200", "VACUUM t":
                primary.run(statement)
                wait_for_replay(connection, replica)
                reader.relist()


def test_a_manifest_does_not_keep_an_unused_table_in_a_full_cache():
    wide = "SELECT hashint8extended(i, 0) AS v FROM generate_series(1, 200000) i"
    with another_cluster({"split_exec.cache_size": "2MB"}) as small, small.connect() as connection:
        reader = Lister(connection, 0)
        for table in "old", "new":
            reader.create(table, wide)
            reader.run(f"VACUUM {table}")
        for table in "old", "new", "old":
            listed = [reader.listed(f"SELECT max(v) FROM {table}") for _ in range(5)]
            assert (listed[0], listed[-1]) == (0, reader.pages_of(table))
