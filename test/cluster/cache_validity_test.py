"""The ways in which a cache that trusts the visibility map could go stale."""

from pathlib import Path

import psycopg
import pytest

from harness import db
from harness.cluster import another_cluster, wait_for_replay
from harness.reader import Pages, Reader

QUERY = "SELECT s, count(*), sum(v) FROM t GROUP BY s"
ROWS = "SELECT i AS id, i % 1000 AS v, 'k' || i % 7 AS s FROM generate_series(1, 100000) i"
BLOCKS_PER_MAP_PAGE = 32672


def load(reader, kind=""):
    reader.create("t", ROWS, kind)
    reader.run("VACUUM t")


def change_pages(reader, condition):
    """Updates a row on each page whose number, `page`, meets the condition."""
    reader.run(
        f"""UPDATE t SET v = v + 1 WHERE ctid = ANY (ARRAY(
            SELECT min(ctid) FROM t, LATERAL (SELECT (ctid::text::point)[0]::int AS page) p
            WHERE {condition} GROUP BY page))"""
    )


def by_the_map(reader):
    visible = reader.scalar("SELECT all_visible FROM pg_visibility_map_summary('t')")
    return Pages(visible, reader.pages_of("t") - visible)


def all_cached(reader):
    return Pages(reader.pages_of("t"), 0)


def assert_refused(reader, reason, table="t"):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match=reason):
        reader.run(f"SELECT split_exec.prewarm('{table}')")


@pytest.fixture(scope="module")
def cluster():
    with another_cluster({}) as started:
        with started.connect() as connection:
            connection.execute("CREATE EXTENSION pg_visibility")
        yield started


@pytest.fixture
def reader(cluster):
    with cluster.connect() as connection:
        connection.execute("DROP TABLE IF EXISTS t CASCADE")
        yield Reader(connection)


@pytest.fixture
def warm(reader):
    load(reader)
    assert reader.check(QUERY).cached == 0
    assert reader.check(QUERY) == all_cached(reader)
    return reader


@pytest.mark.parametrize("kind", ["UNLOGGED", "TEMPORARY"])
def test_tables_without_wal_are_not_cached(reader, kind):
    load(reader, kind)
    assert reader.warm(QUERY).cached == 0
    reader.run("UPDATE t SET v = 0 WHERE id = 5", "VACUUM t")
    assert reader.warm(QUERY).cached == 0
    assert_refused(reader, "WAL")


def test_catalogs_are_not_cached(reader):
    reader.run("VACUUM pg_class")
    assert_refused(reader, "in place", "pg_class")


@pytest.mark.parametrize(
    "write",
    [
        "UPDATE t SET v = 0 WHERE id % 20000 = 0",
        "DELETE FROM t WHERE id % 20000 = 0",
        "INSERT INTO t SELECT * FROM t LIMIT 500",
    ],
)
@pytest.mark.parametrize("read_before_vacuum", [True, False])
def test_a_write_and_a_vacuum(warm, write, read_before_vacuum):
    warm.run(write)
    if read_before_vacuum:
        assert warm.check(QUERY) == by_the_map(warm) != all_cached(warm)
    warm.run("VACUUM t")
    assert warm.warm(QUERY) == all_cached(warm)


def test_a_transaction_sees_its_own_writes_and_their_rollback(warm):
    warm.run("BEGIN", "UPDATE t SET v = -1 WHERE id < 300")
    assert warm.check(QUERY) == by_the_map(warm)
    warm.run("ROLLBACK")
    assert warm.check(QUERY) == by_the_map(warm)


def test_scattered_writes_leave_the_other_pages_cached(warm):
    warm.run("CREATE INDEX ON t (v)")
    change_pages(warm, "page % 100 = 50")
    assert warm.check(QUERY) == by_the_map(warm)
    # So few dead items that VACUUM leaves them, and their pages unmarked.
    warm.run("VACUUM t")
    assert 0 < by_the_map(warm).heap < warm.pages_of("t") / 50
    assert warm.steady(QUERY) == all_cached(warm)


def test_a_vacuum_elsewhere_in_the_table_refills_only_its_segment(warm):
    warm.run("DELETE FROM t WHERE id = 1", "VACUUM t")
    assert warm.check(QUERY) == (warm.pages_of("t") - 256, 256)


@pytest.mark.parametrize("changed", ["page % 9 = 0", "page % 9 <> 0"])
def test_a_column_is_added_after_pages_have_changed(warm, changed):
    wider = "SELECT s, sum(v), sum(id), split_exec.last(id) FROM t GROUP BY s"
    change_pages(warm, changed)
    assert warm.steady(wider) == all_cached(warm)
    assert warm.steady(QUERY) == all_cached(warm)
    warm.run("VACUUM t")
    assert warm.warm(wider) == all_cached(warm)


def test_a_column_added_while_a_bit_was_clear_does_not_cover_that_page(warm):
    """The bit comes back without any change to the page."""
    by_id = "SELECT sum(id), sum(v) FROM t"
    warm.run("SELECT pg_truncate_visibility_map('t')")
    assert warm.check(by_id).cached == 0
    warm.run("VACUUM t")
    assert warm.warm(by_id) == all_cached(warm)
    assert warm.warm(QUERY) == all_cached(warm)


def test_pages_that_vacuum_cut_off_come_back_with_other_rows(warm):
    pages = warm.pages_of("t")
    warm.run("DELETE FROM t WHERE id > 30000", "VACUUM t")
    assert warm.pages_of("t") < pages / 2
    warm.run(f"INSERT INTO t SELECT id, v + 1, s FROM ({ROWS}) r WHERE id > 30000", "VACUUM t")
    assert warm.pages_of("t") == pages
    assert warm.warm(QUERY) == all_cached(warm)


def test_a_write_while_the_map_is_truncated(warm):
    warm.run("SELECT pg_truncate_visibility_map('t')", "DELETE FROM t WHERE id = 7", "VACUUM t")
    assert warm.check(QUERY).heap > 0
    assert warm.check(QUERY) == all_cached(warm)


def test_a_segment_under_two_pages_of_the_map(reader):
    reader.create(
        "t",
        f"""SELECT i AS id, i AS v, 'k' || i % 7 AS s, repeat('x', 500) AS padding
        FROM generate_series(0, {BLOCKS_PER_MAP_PAGE + 200}) i""",
        options="WITH (fillfactor = 10)",
    )
    reader.run("VACUUM t")
    assert reader.pages_of("t") == BLOCKS_PER_MAP_PAGE + 201
    assert reader.warm(QUERY) == all_cached(reader)
    for page in (BLOCKS_PER_MAP_PAGE - 1, BLOCKS_PER_MAP_PAGE):
        reader.run(f"UPDATE t SET v = -v WHERE id = {page}", "VACUUM t")
        assert reader.check(QUERY).heap == 256
        assert reader.check(QUERY) == all_cached(reader)


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [("int", "1", "2"), ("int", "1", "NULL"), ("text", "'a'", "'b'"), ("numeric", "1.0", "1.00")],
)
def test_an_attribute_number_is_used_again_with_another_default(warm, column, first, second):
    query = "SELECT count(*), max(added) FROM t"
    warm.run("BEGIN", f"ALTER TABLE t ADD added {column} DEFAULT {first}")
    assert warm.warm(query) == all_cached(warm)
    warm.run("ROLLBACK", f"ALTER TABLE t ADD added {column} DEFAULT {second}")
    assert warm.warm(query) == all_cached(warm)


def test_a_type_or_collation_changes_without_a_rewrite(reader):
    query = "SELECT v, s, count(*) FROM t GROUP BY v, s"
    reader.create("t", f"SELECT -v AS v, s FROM ({ROWS}) r")
    reader.run("VACUUM t")
    file = reader.scalar("SELECT pg_relation_filenode('t')")
    assert reader.warm(query) == all_cached(reader)
    for change in ("v TYPE oid", 's TYPE text COLLATE "C"'):
        reader.run(f"ALTER TABLE t ALTER {change}")
        assert reader.scalar("SELECT pg_relation_filenode('t')") == file
        assert reader.check(query).cached == 0
        assert reader.check(query) == all_cached(reader)


def test_a_refreshed_materialized_view(warm):
    query = "SELECT count(*), sum(v) FROM m"
    warm.run("CREATE MATERIALIZED VIEW m AS TABLE t", "CREATE UNIQUE INDEX ON m (id)", "VACUUM m")
    # From 16 on, a view is filled in bulk, which leaves empty pages that are never all-visible.
    pages_with_rows = "SELECT count(DISTINCT (ctid::text::point)[0]) FROM m"
    for how in ("", "CONCURRENTLY"):
        assert warm.warm(query).cached >= warm.scalar(pages_with_rows)
        warm.run("UPDATE t SET v = v + 1 WHERE id < 9", f"REFRESH MATERIALIZED VIEW {how} m")
        warm.run("VACUUM (INDEX_CLEANUP on) m")
    assert warm.warm(query).cached >= warm.scalar(pages_with_rows)


def test_a_database_copied_file_by_file(cluster, reader):
    reader.run("CREATE DATABASE original")
    with db.connect("original", port=cluster.port) as connection:
        load(Reader(connection))
    reader.run("CREATE DATABASE twin TEMPLATE original STRATEGY file_copy")
    with (
        db.connect("original", port=cluster.port) as first,
        db.connect("twin", port=cluster.port) as second,
    ):
        for default, each in enumerate(map(Reader, (first, second))):
            assert each.check(QUERY).cached == 0
            each.run(f"UPDATE t SET v = {default} WHERE id < 9", "VACUUM t")
            assert each.warm(QUERY) == all_cached(each)


def test_a_bit_that_is_wrongly_set():
    with another_cluster({}) as cluster:
        with cluster.connect() as connection:
            reader = Reader(connection)
            load(reader)
            reader.run("CHECKPOINT")
            map_file = Path(
                cluster.data, reader.scalar("SELECT pg_relation_filepath('t') || '_vm'")
            )
            all_set = map_file.read_bytes()
            reader.run("DELETE FROM t WHERE id = 1")
        cluster.stop()
        map_file.write_bytes(all_set)
        cluster.start()
        with cluster.connect() as connection:
            reader = Reader(connection)
            assert reader.warm(QUERY) == all_cached(reader)
            reader.run("DELETE FROM t WHERE id = 2")
            assert reader.check(QUERY).heap > 0


def copy_frozen(reader, value):
    with reader.connection.cursor().copy("COPY t FROM STDIN (FREEZE)") as copy:
        for row in range(20):
            copy.write_row((row, value, "k"))


@pytest.mark.parametrize("wal_level", ["replica", "minimal"])
def test_storage_that_is_new_in_this_transaction(wal_level):
    settings = {"wal_level": wal_level, "max_wal_senders": 0, "wal_skip_threshold": 0}
    with another_cluster(settings) as cluster, cluster.connect() as connection:
        reader = Reader(connection)
        for renewal in ("CREATE TABLE t (id int, v int, s text)", "TRUNCATE t"):
            reader.run("BEGIN", renewal)
            for value in (1, 2):
                copy_frozen(reader, value)
                assert reader.warm(QUERY).cached == 0
            reader.run("TRUNCATE t")
            copy_frozen(reader, 3)
            assert reader.warm(QUERY).cached == 0
            reader.run("COMMIT")
            assert reader.warm(QUERY) == all_cached(reader)
            reader.run("DELETE FROM t WHERE id = 1")
            assert reader.check(QUERY).cached == 0

        # Under "minimal", these pages have no LSN unless there are checksums.
        reader.run("DROP TABLE t")
        load(reader)
        assert reader.warm(QUERY) == all_cached(reader)
        reader.run("UPDATE t SET v = 0 WHERE id = 5", "VACUUM t")
        assert reader.warm(QUERY) == all_cached(reader)


def test_old_snapshot_threshold(reader):
    if reader.connection.info.server_version >= 170000:
        pytest.skip("the setting went in PostgreSQL 17")
    settings = {"old_snapshot_threshold": 0}
    with another_cluster(settings) as cluster, cluster.connect() as connection:
        limited = Reader(connection)
        load(limited)
        assert limited.warm(QUERY).cached == 0
        assert_refused(limited, "old_snapshot_threshold")


def test_a_streaming_standby(cluster, warm):
    with (
        another_cluster({"hot_standby_feedback": "off"}, standby_of=cluster) as standby,
        standby.connect() as connection,
    ):
        replica = Reader(connection)

        def replay(*statements):
            warm.run(*statements)
            wait_for_replay(warm.connection, connection)

        replay()
        assert replica.warm(QUERY) == all_cached(replica)

        replica.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT")
        replay("UPDATE t SET v = 0 WHERE id % 20000 = 0")
        assert replica.check(QUERY) == by_the_map(replica) != all_cached(replica)
        replica.run("COMMIT")
        assert replica.check(QUERY) == by_the_map(replica)

        replay("VACUUM t", "DELETE FROM t WHERE id = 3", "VACUUM t")
        assert replica.warm(QUERY) == all_cached(replica)

        # The pages' own flags stay set.
        replay("SELECT pg_truncate_visibility_map('t')")
        assert replica.check(QUERY).cached == 0

        replay("VACUUM t")
        assert replica.warm(QUERY) == all_cached(replica)
        replica.run("SELECT pg_promote()", "DELETE FROM t WHERE id = 4", "VACUUM t")
        assert replica.warm(QUERY) == all_cached(replica)
