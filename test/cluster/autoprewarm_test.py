"""split_exec.autoprewarm refills the cache after a restart, and distrusts its file."""

import struct

import pytest

from harness import db, plans
from harness.cluster import another_cluster, as_owner, log_from_here, wait_until
from harness.server_settings import reload

SETTINGS: db.Settings = {"split_exec.autoprewarm": "on", "split_exec.device_service": ""}
REPORTING: db.Settings = {**db.FORCED, "role": "analyst", "TimeZone": "Asia/Kolkata"}
SCHEMA = """
CREATE TABLE t AS SELECT i, i % 7 AS k, 'Name ' || i % 9 AS name, i::text AS unread,
    timestamptz '2024-01-01 UTC' + i * interval '1 min' AS at
FROM generate_series(1, 60000) i;
CREATE TABLE counted AS SELECT generate_series(1, 1000) AS i;
VACUUM ANALYZE;
GRANT SELECT ON t, counted TO analyst
"""
REPORTS = [
    "SELECT k, sum(i), count(name) FROM t GROUP BY k",
    "SELECT i FROM t ORDER BY k, i LIMIT 3",
    "SELECT lower(name), to_char(at, 'MM-DD'), count(*) FROM t GROUP BY 1, 2",
    "SELECT count(*) FROM counted",
]
CACHED = """
SELECT relation::text, column_name, expression, segments, rows FROM split_exec.cached_columns
ORDER BY 1, 2, 3"""
FILE = "split_exec.autoprewarm"


def wait_for_refill(cluster):
    with cluster.connect() as connection:
        refilled = "SELECT refilled FROM split_exec.cache"
        wait_until(lambda: db.scalar(connection, refilled), "the cache is refilled")


def restart(cluster, mode="fast"):
    cluster.stop(mode)
    cluster.start()
    wait_for_refill(cluster)


def cached(cluster, database="postgres"):
    with db.connect(database, {"role": "analyst"}, cluster.port) as connection:
        return connection.execute(CACHED).fetchall()


def fill(cluster, database="postgres"):
    with db.connect(database, REPORTING, cluster.port) as connection:
        for report in REPORTS * 2:
            connection.execute(report)
    return cached(cluster, database)


def assert_is_warm(cluster):
    with cluster.connect({**REPORTING, **db.STOCK}) as stock, cluster.connect(REPORTING) as split:
        observer = plans.Observer(split)
        for report in REPORTS:
            answer, executed = observer.ask(report)
            [node] = plans.split_nodes(*executed)
            assert node["Heap Pages"] == 0
            assert sorted(answer.rows) == sorted(db.ask(stock, report).rows)


def change_settings(cluster, name, value):
    with cluster.connect() as connection:
        connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        reload(connection)


@pytest.fixture(scope="module")
def shared_cluster():
    with another_cluster(SETTINGS) as cluster:
        with cluster.connect() as connection:
            connection.execute("CREATE ROLE analyst SUPERUSER")
            for statement in SCHEMA.split(";"):
                connection.execute(statement)
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    wait_for_refill(shared_cluster)
    with shared_cluster.connect() as connection:
        connection.execute("SELECT split_exec.evict()")
    return shared_cluster


def test_a_restart_brings_back_each_databases_columns_and_expressions(cluster):
    with db.connect("template1", port=cluster.port) as connection:
        connection.execute("CREATE DATABASE other TEMPLATE postgres")
        connection.execute("ALTER DATABASE other SET default_transaction_isolation = serializable")
        connection.execute(
            "ALTER ROLE analyst SET default_transaction_isolation = 'read committed'"
        )
    before = fill(cluster)
    with db.connect(
        "other", {**REPORTING, "default_transaction_isolation": "read committed"}, cluster.port
    ) as other:
        other.execute(REPORTS[0])
    in_other = cached(cluster, "other")
    assert "lower(name)" in [row[2] for row in before] and in_other
    restart(cluster)
    assert cached(cluster) == before and cached(cluster, "other") == in_other
    assert_is_warm(cluster)

    # The file still names a database that is gone.
    cluster.stop()
    saved = (cluster.data / FILE).read_bytes()
    cluster.start()
    with cluster.connect() as connection:
        connection.execute("DROP DATABASE other (FORCE)")
    cluster.stop()
    (cluster.data / FILE).write_bytes(saved)
    cluster.start()
    wait_for_refill(cluster)
    assert cached(cluster) == before


def save_now(cluster):
    """A reload saves the list, which replaces the file."""
    (cluster.data / FILE).unlink(missing_ok=True)
    with cluster.connect() as connection:
        reload(connection)
    wait_until((cluster.data / FILE).exists, "the list is saved")


def test_it_works_after_a_crash_and_on_a_standby_that_is_promoted(cluster):
    before = fill(cluster)
    save_now(cluster)
    restart(cluster, "immediate")
    assert cached(cluster) == before
    with another_cluster(SETTINGS, standby_of=cluster) as standby:
        wait_for_refill(standby)
        assert cached(standby) == before
        restart(standby)
        assert_is_warm(standby)
        as_owner("pg_ctl", "-D", standby.data, "promote")
        assert_is_warm(standby)


@pytest.mark.parametrize("setting", ["suspended = on", "autoprewarm = off"])
def test_a_setting_holds_it_back_and_keeps_the_file(cluster, setting):
    name, value = f"split_exec.{setting}".split(" = ")
    before = fill(cluster)
    save_now(cluster)
    change_settings(cluster, name, value)
    for _ in range(2):
        cluster.stop()
        cluster.start()
        assert cached(cluster) == []
    change_settings(cluster, name, "on" if value == "off" else "off")
    wait_for_refill(cluster)
    assert cached(cluster) == before


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda saved: b"", "it is damaged"),
        (lambda saved: saved[:-5], "it is damaged"),
        (lambda saved: saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:], "it is damaged"),
        (lambda saved: saved[:4] + struct.pack("I", 999) + saved[8:], "another version wrote it"),
    ],
    ids=["empty", "cut short", "one bit", "version"],
)
def test_a_bad_file_is_logged_ignored_and_replaced(cluster, damage, reason):
    before = fill(cluster)
    cluster.stop()
    file = cluster.data / FILE
    file.write_bytes(damage(file.read_bytes()))
    log = log_from_here()
    cluster.start()
    wait_for_refill(cluster)
    assert f'split_exec is ignoring file "{FILE}": {reason}' in log()
    assert cached(cluster) == []
    fill(cluster)
    restart(cluster)
    assert cached(cluster) == before


def test_a_file_that_the_server_may_not_open_is_replaced(cluster):
    before = fill(cluster)
    cluster.stop()
    (cluster.data / FILE).chmod(0)
    cluster.start()
    wait_for_refill(cluster)
    assert cached(cluster) == []
    fill(cluster)
    restart(cluster)
    assert cached(cluster) == before


def test_an_outdated_list_runs_no_function_of_a_users():
    with another_cluster(SETTINGS) as cluster:
        with cluster.connect() as connection:
            connection.execute("CREATE ROLE analyst SUPERUSER")
            for statement in SCHEMA.split(";"):
                connection.execute(statement)
            wait_for_refill(cluster)
            fill(cluster)
            connection.execute("""
                CREATE OR REPLACE FUNCTION pg_catalog.lower(text) RETURNS text IMMUTABLE
                    LANGUAGE plpgsql AS 'BEGIN RAISE LOG ''a user''''s function''; RETURN $1; END';
                ALTER TABLE t DROP at""")
        log = log_from_here()
        restart(cluster)
        assert "a user's function" not in log() and "ERROR" not in log()
        assert {row[1] for row in cached(cluster)} == {"i", "k", "name", "ctid", None}


def test_a_smaller_cache_takes_what_fits_and_evicts_nothing(cluster):
    with cluster.connect() as connection:
        connection.execute(
            "CREATE TABLE long AS SELECT md5(i::text) FROM generate_series(1, 200000) i"
        )
        connection.execute("SELECT split_exec.prewarm('long')")
        connection.execute("ALTER SYSTEM SET split_exec.cache_size = '3MB'")
    restart(cluster)
    with cluster.connect() as connection:
        assert 0 < db.scalar(connection, "SELECT rows FROM split_exec.cached_columns") < 200000
        assert db.scalar(connection, "SELECT evictions FROM split_exec.cache") == 0
        connection.execute("ALTER SYSTEM RESET split_exec.cache_size")
    restart(cluster)
