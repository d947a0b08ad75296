"""What the cache keeps when it is short of space, and that it gives all of it back."""

import time
from contextlib import closing, contextmanager

import pytest

from harness import db, interrupt
from harness.cluster import another_cluster, wait_until
from harness.reader import Reader

CACHE_BYTES = 2 * 2**20
SERVER = {"split_exec.cache_size": f"{CACHE_BYTES}B"}
# At 8 bytes a row: a sixth of the cache, most of it, and twice it.
TABLES = {"small": 40_000, "fitting": 200_000, "large": 500_000}


def total(table):
    return f"SELECT max(v) FROM {table}"


def create(reader, table, rows):
    reader.create(
        table, f"SELECT hashint8extended(i, 0) AS v, i AS id FROM generate_series(1, {rows}) i"
    )
    reader.run(f"VACUUM {table}")


def capacity(reader):
    """The pages of `large` that fit in an emptied cache: fewer once anything has leaked."""
    reader.run("SELECT split_exec.evict()")
    pages = reader.scalar("SELECT split_exec.prewarm('large', '{v}')")
    reader.run("SELECT split_exec.evict()")
    return pages


@pytest.fixture(scope="module")
def cluster():
    with another_cluster(SERVER) as started:
        with started.connect() as connection:
            reader = Reader(connection)
            for table, rows in TABLES.items():
                create(reader, table, rows)
            reader.run(
                """CREATE FUNCTION after_lock(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1) WHERE id = 100000; RETURN id; END'"""
            )
        yield started


@pytest.fixture
def reader(cluster):
    with cluster.connect() as connection:
        connection.execute("SELECT split_exec.evict()")
        yield Reader(connection)


@contextmanager
def waiting(cluster, reader, statement):
    """A connection whose statement is waiting for a lock."""
    with closing(cluster.connect({**db.FORCED, "split_exec.device_share": 0})) as connection:
        interrupt.send(connection, statement)
        is_blocked = f"SELECT pg_blocking_pids({connection.info.backend_pid}) <> '{{}}'"
        wait_until(lambda: reader.scalar(is_blocked), "the statement waits")
        yield connection


def test_a_scan_larger_than_the_cache_keeps_a_part(reader):
    reader.check(total("large"))
    for _ in range(4):
        pages = reader.check(total("large"))
        assert pages.heap > 0
        assert pages.cached > reader.pages_of("large") / 3
    assert reader.scalar("SELECT sum(bytes) FROM split_exec.cached_columns") <= CACHE_BYTES


def test_large_scans_do_not_flush_a_table_in_use(reader):
    reader.check(total("small"))
    for _ in range(4):
        reader.check(total("large"))
        assert reader.check(total("small")).heap == 0


def test_a_new_workload_displaces_an_old_one(reader):
    reader.warm(total("large"))
    assert [reader.check(total("fitting")).heap for _ in range(4)][-1] == 0


def test_new_columns_displace_old_ones_of_the_same_table(reader):
    reader.warm(total("fitting"))
    assert [reader.check("SELECT max(id), max(id % 2 || '') FROM fitting").heap for _ in range(4)][
        -1
    ] == 0


def test_prewarm_makes_room_at_once(reader):
    reader.warm(total("large"))
    reader.run("SELECT split_exec.prewarm('fitting', '{v}')")
    assert reader.check(total("fitting")).heap == 0


def test_a_refill_needs_no_room_for_two_copies(reader):
    reader.warm(total("fitting"))
    reader.run("DELETE FROM fitting WHERE id % 5000 = 1", "VACUUM fitting")
    assert reader.warm(total("fitting")).heap == 0


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE passing",
        "TRUNCATE passing",
        "VACUUM FULL passing",
        "ALTER TABLE passing ALTER id TYPE bigint",
        "ALTER TABLE passing SET UNLOGGED",
    ],
)
def test_dropped_and_rewritten_tables_give_their_space_back(reader, statement):
    reader.run("DROP TABLE IF EXISTS passing")
    create(reader, "passing", TABLES["small"])
    assert reader.warm(total("passing")).heap == 0
    reader.run("BEGIN", "DROP TABLE passing", "ROLLBACK")
    assert reader.check(total("passing")).heap == 0
    reader.run(statement)
    assert reader.scalar("SELECT split_exec.evict()") == 0


def test_a_dropped_database_gives_its_space_back(cluster, reader):
    reader.run("CREATE DATABASE passing")
    with db.connect("passing", port=cluster.port) as connection:
        other = Reader(connection)
        create(other, "t", TABLES["small"])
        assert other.warm(total("t")).heap == 0
    assert reader.scalar("SELECT count(*) FROM split_exec.cached_columns") == 0
    reader.run("DROP DATABASE passing (FORCE)")
    assert reader.scalar("SELECT split_exec.evict()") == 0


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
@pytest.mark.parametrize("is_warm", [False, True])
def test_an_interrupted_query_holds_nothing(cluster, reader, ending, is_warm):
    before = capacity(reader)
    if is_warm:
        reader.check(total("fitting"))
    reader.run("SELECT pg_advisory_lock(1)")
    with waiting(cluster, reader, "SELECT max(v), sum(after_lock(id)) FROM fitting") as victim:
        pid = victim.info.backend_pid
        assert not is_warm or capacity(reader) < before
        reader.run(f"SELECT {ending}({pid})")
        is_over = f"SELECT count(*) = 0 FROM pg_locks WHERE pid = {pid}"
        wait_until(lambda: reader.scalar(is_over), "the query has ended")
        assert capacity(reader) == before


def test_a_query_outlives_the_eviction_of_its_columns(cluster, reader):
    query = "SELECT max(v), min(v), sum(after_lock(id)) FROM fitting"
    before = capacity(reader)
    reader.check(total("fitting"))
    reader.run("SELECT pg_advisory_lock(1)")
    with waiting(cluster, reader, query) as survivor:
        reader.run("SELECT split_exec.evict()", "SELECT split_exec.prewarm('large')")
        reader.run("SELECT pg_advisory_unlock(1)")
        assert interrupt.receive(survivor) == db.ask(reader.connection, query)
    assert capacity(reader) == before


def test_prewarm_reports_its_progress_and_can_be_cancelled(cluster, reader):
    reader.run(
        "CREATE TABLE notes (note text) WITH (fillfactor = 10)",
        "ALTER TABLE notes ALTER note SET STORAGE EXTERNAL",
        """INSERT INTO notes SELECT repeat('x', CASE i WHEN 9000 THEN 9000 ELSE 1 END)
        FROM generate_series(1, 20000) i""",
        "VACUUM notes",
    )
    before = capacity(reader)
    toast = reader.scalar("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'notes'")
    prewarm = "SELECT split_exec.prewarm('notes')"

    # Rebuilding the TOAST index keeps prewarm waiting at the one long note.
    reader.run("BEGIN", f"REINDEX TABLE {toast}")
    with waiting(cluster, reader, prewarm) as cancelled:
        reader.run(f"SELECT pg_cancel_backend({cancelled.info.backend_pid})")
        assert interrupt.receive(cancelled).sqlstate == "57014"
    assert reader.scalar("SELECT pages FROM split_exec.cached_columns") == 256
    with waiting(cluster, reader, prewarm) as slow:
        notices = []
        slow.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        time.sleep(2.1)
        reader.run("COMMIT")
        pages = reader.pages_of("notes")
        assert interrupt.receive(slow).rows == ((str(pages),),)
    assert f'prewarming "notes": 512 of {pages} pages read' in notices
    assert capacity(reader) == before


def test_without_a_cache():
    with another_cluster({"split_exec.cache_size": 0}) as cluster, cluster.connect() as connection:
        reader = Reader(connection)
        create(reader, "t", TABLES["small"])
        assert reader.warm(total("t")).cached == 0
        assert db.ask(connection, "SELECT split_exec.prewarm('t')").sqlstate == "55000"
        assert reader.scalar("SELECT split_exec.evict('t')") == 0
        assert reader.scalar("SELECT count(*) FROM split_exec.cached_columns") == 0


def test_a_large_table_leaves_other_tables_buffers():
    buffers = "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('{}')"
    with another_cluster({"shared_buffers": "32MB"}) as cluster:
        with cluster.connect() as connection:
            create(Reader(connection), "t", 1_000_000)
        cluster.stop()
        cluster.start()
        with cluster.connect() as connection:
            reader = Reader(connection, {"split_exec.enabled": "on"})
            reader.run("CREATE EXTENSION pg_buffercache")
            for use_cache in ("off", "on"):
                reader.run(f"SET split_exec.use_cache = {use_cache}")
                assert reader.check(total("t")).heap == reader.pages_of("t")
                assert reader.scalar(buffers.format("t")) < reader.pages_of("t") / 4
