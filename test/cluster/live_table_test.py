"""Pages that are not all-visible are served from the cache, and never to the wrong snapshot."""

import os
import signal
from contextlib import contextmanager

import pytest

from harness import db, plans
from harness.cluster import FOLLOWER, another_cluster, wait_for_replay, wait_until
from harness.reader import Pages, Reader

# A row on each page, and enough pages for a scan to flush the WAL rather than compare their LSNs.
PAGES = 4200
QUERY = "SELECT s, count(*), sum(v) FROM t GROUP BY s"
ROWS = f"""SELECT i AS id, i AS v, 'k' || i % 7 AS s, repeat('x', 500) AS padding
    FROM generate_series(0, {PAGES - 1}) i"""
# On the last pages, which the WAL summary decides about, not the comparison of LSNs.
UPDATE = "UPDATE t SET v = v + 1000000 WHERE id IN (3000, 4000)"
# A check's stock run would prune the updated pages, and its WAL record would give the update away.
UPDATE_AND_PRUNE = (UPDATE, QUERY)
ALL_CACHED = Pages(PAGES, 0)
OLD_SNAPSHOT = ("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT")


@pytest.fixture(scope="module")
def cluster():
    # Only commits and scans flush the WAL.
    settings = {"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB", "wal_buffers": "16MB"}
    with another_cluster({**settings, "max_prepared_transactions": 170}) as started:
        yield started


def load(reader):
    reader.run("DROP TABLE IF EXISTS t")
    reader.create("t", ROWS, options="WITH (fillfactor = 10)")
    assert reader.pages_of("t") == PAGES


@pytest.fixture
def cold(cluster):
    with cluster.connect() as connection:
        reader = Reader(connection)
        load(reader)
        yield reader


@pytest.fixture
def warm(cold):
    wait_until_few_pages_are_pinned(cold, lambda: cold.run("SELECT pg_current_xact_id()"))
    assert cold.check(QUERY) == ALL_CACHED
    return cold


@pytest.fixture
def other(cluster, cold):
    with cluster.connect() as connection:
        yield Reader(connection)


@contextmanager
def follower_stopped(reader):
    wait_until(lambda: reader.scalar(FOLLOWER), "the WAL follower runs")
    pid = reader.scalar(FOLLOWER)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def buffers_used(reader):
    reader.run("SET split_exec.enabled = on")
    plan = plans.explain(reader.connection, QUERY, "ANALYZE, BUFFERS")
    reader.run("SET split_exec.enabled = off")
    assert plans.split_nodes(plan)
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def wait_until_few_pages_are_pinned(reader, write):
    """The summary may have a backlog, which the follower works off."""
    wait_until(lambda: write() or buffers_used(reader) < PAGES / 10, "the WAL summary is in use")


def test_prewarm_needs_no_vacuum(cold):
    assert cold.scalar("SELECT split_exec.prewarm('t')") == PAGES
    assert cold.check(QUERY) == ALL_CACHED
    cold.run(UPDATE)
    assert cold.scalar("SELECT split_exec.prewarm('t')") == PAGES
    assert cold.check(QUERY) == ALL_CACHED


@pytest.mark.parametrize("commit", ["on", "off"])
@pytest.mark.parametrize(
    "write",
    [
        UPDATE,
        "DELETE FROM t WHERE id IN (3000, 4000)",
        f"BEGIN; {UPDATE}; ROLLBACK",
        f"BEGIN; SELECT FROM t WHERE id IN (3000, 4000) FOR SHARE; SAVEPOINT s; {UPDATE}; COMMIT",
    ],
)
def test_only_changed_pages_are_read_and_then_patched(warm, other, write, commit):
    other.run(f"SET synchronous_commit = {commit}", write)
    assert warm.check(QUERY) == (PAGES - 2, 2)
    assert warm.steady(QUERY) == ALL_CACHED
    other.run(UPDATE.replace("IN", "- 1 IN"), UPDATE)
    assert warm.check(QUERY).heap in (2, 4)


def test_unchanged_pages_are_not_even_pinned(warm, other):
    other.run("SET synchronous_commit = off")
    wait_until_few_pages_are_pinned(warm, lambda: other.run(UPDATE))
    other.run(UPDATE.replace("IN", "- 1 IN"))
    assert warm.check(QUERY).heap >= 2


def test_a_patch_is_outdated_like_any_segment(warm):
    for _ in range(3):
        warm.run(UPDATE)
        assert warm.check(QUERY).heap == 2
        assert warm.steady(QUERY) == ALL_CACHED


def test_a_patch_grows_on_a_vacuumed_table(cold):
    cold.run("VACUUM t")
    assert cold.warm(QUERY) == ALL_CACHED
    for rows in ("id < 5", "id BETWEEN 10 AND 50"):
        cold.run(f"UPDATE t SET v = 0 WHERE {rows}")
        assert cold.steady(QUERY) == ALL_CACHED


def test_each_set_of_columns_has_its_patch(warm):
    queries = (QUERY, "SELECT count(*) FROM t", "SELECT max(reverse(s)), sum(id) FROM t")
    for _ in range(2):
        assert [warm.steady(query) for query in queries] == [ALL_CACHED] * 3
        assert [warm.check(query) for query in queries] == [ALL_CACHED] * 3
        warm.run(UPDATE)


def test_rows_keep_the_heaps_order(warm):
    query = "SELECT array_agg(v) FROM t WHERE id % 2 = 0"
    warm.run(UPDATE)
    assert warm.steady(query) == ALL_CACHED
    warm.run("DELETE FROM t WHERE id = 3002")
    assert warm.check(query).heap == 1


def test_a_segment_with_many_changes_is_refilled(warm):
    segments = "SELECT sum(pages) FROM split_exec.cached_columns WHERE column_name = 'v'"
    warm.run("UPDATE t SET v = 0 WHERE id % 3 > 0")
    assert warm.warm(QUERY) == ALL_CACHED
    assert warm.scalar(segments) == PAGES


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("write", [UPDATE, "DELETE FROM t WHERE id IN (3000, 4000)"])
@pytest.mark.parametrize("filler", ["writer", "other"])
def test_pages_of_a_running_transaction_are_left_out(cold, other, filler, write, end):
    """Its end does not touch them. The later transaction raises the snapshots' xmax past it."""
    other.run("BEGIN", write)
    cold.run("SELECT pg_current_xact_id()")
    assert (other if filler == "writer" else cold).steady(QUERY) == (PAGES - 2, 2)
    assert cold.check(QUERY) == other.check(QUERY) == (PAGES - 2, 2)
    other.run(end)
    assert cold.steady(QUERY) == ALL_CACHED


def test_a_prepared_transaction(warm, other):
    other.run("BEGIN", "SAVEPOINT s", UPDATE, "PREPARE TRANSACTION 'live'")
    assert warm.steady(QUERY) == (PAGES - 2, 2)
    other.run("COMMIT PREPARED 'live'")
    assert warm.steady(QUERY) == ALL_CACHED


@pytest.mark.parametrize("filled_before", [True, False])
def test_a_snapshot_from_before_a_write(cold, other, filled_before):
    if filled_before:
        cold.check(QUERY)
    other.run(*OLD_SNAPSHOT)
    cold.run(UPDATE)
    assert cold.steady(QUERY) == ALL_CACHED
    assert other.steady(QUERY).heap == (2 if filled_before else 512)
    assert cold.check(QUERY) == ALL_CACHED


@pytest.mark.parametrize("subtransactions", [0, 1, 100])
def test_a_snapshot_from_during_a_write(cluster, cold, other, subtransactions):
    with cluster.connect() as connection:
        writer = Reader(connection)
        writer.run("BEGIN", UPDATE, *[f"SAVEPOINT s; {UPDATE}"] * min(subtransactions, 1))
        writer.run(*["SAVEPOINT s; CREATE TEMP TABLE x (); DROP TABLE x"] * subtransactions)
        cold.run("SELECT pg_current_xact_id()")
        other.run(*OLD_SNAPSHOT)
        writer.run("COMMIT")
    assert cold.warm(QUERY) == ALL_CACHED
    assert other.warm(QUERY).heap == 512


@pytest.mark.parametrize(("running", "is_served"), [(3, True), (160, True), (161, False)])
def test_long_transactions_that_write_elsewhere(cold, running, is_served):
    cold.run(*(f"BEGIN; PREPARE TRANSACTION '{number}'" for number in range(running)), UPDATE)
    pages = cold.warm(QUERY)
    cold.run(*(f"ROLLBACK PREPARED '{number}'" for number in range(running)))
    assert pages.heap == (0 if is_served else 512)


def test_a_cursor_does_not_see_what_is_cached_after_it_opened(warm, other):
    expected = db.ask(warm.connection, f"{QUERY} ORDER BY s")
    warm.run(
        "BEGIN", "SET LOCAL split_exec.enabled = on", f"DECLARE c CURSOR FOR {QUERY} ORDER BY s"
    )
    assert plans.split_nodes(
        plans.explain(warm.connection, f"DECLARE d CURSOR FOR {QUERY}", "COSTS")
    )
    other.run(UPDATE)
    assert other.steady(QUERY) == ALL_CACHED
    assert db.ask(warm.connection, "FETCH ALL c") == expected
    warm.run("COMMIT")


@pytest.mark.parametrize("wal", ["kept", "long", "recycled"])
def test_the_follower_lags(warm, wal):
    warm.run(UPDATE)
    assert warm.steady(QUERY) == ALL_CACHED
    with follower_stopped(warm):
        warm.run(*UPDATE_AND_PRUNE)
        if wal == "long":
            warm.run("SELECT pg_logical_emit_message(true, '', repeat('x', 5000000))")
        if wal == "recycled":
            warm.run("SELECT pg_switch_wal()", "CHECKPOINT")
        assert warm.check(QUERY).heap == 2
        warm.run(UPDATE.replace("IN", "- 1 IN"))
    assert warm.check(QUERY).heap >= 2
    wait_until_few_pages_are_pinned(warm, lambda: warm.run(UPDATE))
    assert warm.steady(QUERY) == ALL_CACHED


def test_the_follower_loses_wal_before_the_table_is_read_again(warm):
    with follower_stopped(warm):
        warm.run(*UPDATE_AND_PRUNE, *["SELECT pg_switch_wal()", "CHECKPOINT"] * 2)
        oldest = warm.scalar("SELECT min(name) FROM pg_ls_waldir()")
        assert oldest == warm.scalar("SELECT pg_walfile_name(pg_current_wal_lsn())")
    # Reports over another table show when the summary is current again.
    warm.run("ALTER TABLE t RENAME TO aside")
    load(warm)
    wait_until_few_pages_are_pinned(warm, lambda: warm.run(UPDATE))
    warm.run("DROP TABLE t", "ALTER TABLE aside RENAME TO t")
    assert warm.check(QUERY).heap == 2


def test_the_follower_is_killed():
    with another_cluster({}) as cluster, cluster.connect() as connection:
        reader = Reader(connection)
        load(reader)
        assert reader.warm(QUERY) == ALL_CACHED
        wait_until(lambda: reader.scalar(FOLLOWER), "the WAL follower runs")
        assert reader.scalar(f"SELECT pg_terminate_backend(({FOLLOWER}), 10000)")
        reader.run(UPDATE)
        assert reader.check(QUERY).heap == 2
        reader.run(UPDATE)
        assert buffers_used(reader) < PAGES / 10


def test_pages_without_an_lsn_are_cut_off_and_added_again():
    settings = {"wal_level": "minimal", "max_wal_senders": 0, "wal_skip_threshold": 0}
    with another_cluster(settings) as cluster, cluster.connect() as connection:
        reader = Reader(connection)
        reader.run("BEGIN", "CREATE TABLE t (id int, v int, s text)")
        with connection.cursor().copy("COPY t FROM STDIN (FREEZE)") as copy:
            copy.write("".join(f"{row}\t{row}\tk\n" for row in range(100_000)))
        reader.run("COMMIT")
        pages = reader.pages_of("t")
        assert reader.scalar("SELECT split_exec.prewarm('t')") == pages
        assert reader.check(QUERY) == (pages, 0)
        reader.run("DELETE FROM t WHERE id >= 50000", "VACUUM t")
        cut = reader.pages_of("t")
        assert cut < pages
        # Empty pages, as a bulk load adds them ahead of its rows.
        path = cluster.data / reader.scalar("SELECT pg_relation_filepath('t')")
        os.truncate(path, path.stat().st_size // cut * pages)
        assert reader.steady(QUERY) == (pages, 0)


def test_a_standby_and_its_promotion(cluster, cold, other):
    with (
        another_cluster({"hot_standby_feedback": "on"}, standby_of=cluster) as standby,
        standby.connect() as connection,
        standby.connect() as second,
    ):
        replica, old = Reader(connection), Reader(second)

        def replay(reader, *statements):
            reader.run(*statements)
            wait_for_replay(cold.connection, connection)

        # With checksums, setting hint bits is logged, and changes the standby's pages.
        replay(cold, QUERY)
        assert replica.warm(QUERY) == ALL_CACHED
        for _ in range(2):
            replay(cold, UPDATE)
            assert replica.check(QUERY).heap == 2
            assert replica.steady(QUERY) == ALL_CACHED
        wait_until_few_pages_are_pinned(replica, lambda: replay(cold, UPDATE))

        replay(other, "BEGIN", UPDATE.replace("IN", "- 1 IN"))
        assert replica.steady(QUERY).heap > 0
        old.run(*OLD_SNAPSHOT)
        replay(other, "COMMIT")
        replica.run("SELECT split_exec.evict()")
        assert replica.warm(QUERY) == ALL_CACHED
        assert old.check(QUERY).heap == 512

        replay(other, "BEGIN", "DELETE FROM t WHERE id = 2000")
        replay(cold, "DELETE FROM t WHERE id = 3500")
        replica.run("SELECT pg_promote()", "DELETE FROM t WHERE id = 4100")
        assert 3 <= replica.check(QUERY).heap < 10
        assert replica.steady(QUERY) == ALL_CACHED
        assert old.check(QUERY).cached > 0
