"""A database made under release 0.1.0 goes through a new library, an update, pg_dump and pg_upgrade."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import db, plans
from harness.cluster import PORTS, Cluster, another_cluster, as_owner, wait_until
from harness.installation import MEMBERS, VERSION, in_a_checkout
from harness.manual import TOP

RELEASE = "e8d0ce2c48f137622e6d75488677f6474ed03165"
QUICK_BUILD = "PG_CFLAGS=-std=gnu11 -O0 -g0 -w -pthread"
NO_SERVICE: db.Settings = {"split_exec.device_service": ""}

# A user's objects on each of the release's.
SCHEMA = """
CREATE TABLE t AS SELECT i % 5 AS k, i AS v, 'V' || i % 3 AS s FROM generate_series(1, 5000) i;
VACUUM ANALYZE t;
CREATE ROLE watcher;
CREATE VIEW my_stats AS TABLE split_exec.stats;
CREATE VIEW my_refusals AS TABLE split_exec.refusals;
CREATE VIEW my_devices AS TABLE split_exec.devices;
CREATE VIEW my_columns AS TABLE split_exec.cached_columns;
CREATE VIEW my_listed_columns AS SELECT * FROM split_exec.list_cached_columns();
CREATE VIEW my_check AS SELECT * FROM split_exec.check_split('SELECT sum(v) AS total FROM t');
CREATE VIEW my_ends AS SELECT k, split_exec.first(v), split_exec.last(v) FROM t GROUP BY k;
CREATE TABLE my_history AS TABLE split_exec.stats;
CREATE FUNCTION my_prewarm() RETURNS bigint RETURN split_exec.prewarm('t');
CREATE FUNCTION my_evict() RETURNS bigint RETURN split_exec.evict('t');
GRANT EXECUTE ON FUNCTION split_exec.reset_stats TO watcher;
"""
SETTINGS = "SELECT name, boot_val, context FROM pg_settings WHERE name LIKE 'split_exec.%'"
INSTALLED = "SELECT extversion FROM pg_extension WHERE extname = 'split_exec'"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def install(tree, stage, *variables):
    make = ["make", "-s", f"-j{db.CORES}", "-C", tree, "install-extension", f"DESTDIR={stage}"]
    run(*make, *variables, env=os.environ | {"MAKEFLAGS": ""})


def use_the_release(cluster):
    """Uses each function and view of 0.1.0, and returns the EXPLAIN keys of a split plan."""
    with cluster.connect(db.STOCK) as connection:

        def rows(query):
            return connection.execute(query).fetchall()

        ends = rows("TABLE my_ends ORDER BY k")
        pages = db.scalar(connection, "SELECT pg_relation_size('t') / 8192")
        connection.execute("VACUUM t")
        connection.execute("SET ROLE watcher; SELECT split_exec.reset_stats(); RESET ROLE")
        for call in ("my_prewarm()", "split_exec.prewarm('t')", "split_exec.prewarm('t', '{k}')"):
            assert rows(f"SELECT {call}") == [(pages,)]
        for view in ("my_columns", "my_listed_columns", "split_exec.cached_columns"):
            listed = rows(f"SELECT column_name, rows FROM {view} ORDER BY 1")
            assert listed == [("k", 5000), ("s", 5000), ("v", 5000)]
        assert rows("SELECT output, kind, splittable FROM my_check") == [("total", "sum", True)]
        assert rows("SELECT state FROM my_devices") == [("none",)]

        db.configure(connection, db.FORCED)
        assert rows("TABLE my_ends ORDER BY k") == ends
        [node] = plans.split_nodes(plans.explain(connection, "SELECT k, sum(v) FROM t GROUP BY k"))
        assert node["Cached Pages"] == pages
        connection.execute("SELECT max(ctid) FROM t")

        db.configure(connection, db.STOCK)
        assert rows("SELECT queries, reruns FROM my_stats") == [(2, 0)]
        assert rows("SELECT count FROM my_refusals WHERE reason ~ 'system column'") == [(1,)]
        connection.execute("INSERT INTO my_history TABLE split_exec.stats")
        assert db.scalar(connection, "SELECT my_evict()") > 0 and not rows("TABLE my_columns")
        return set(node)


def assert_is_like_a_new_installation(cluster):
    """Apart from the one privilege that the user has granted."""
    with cluster.connect() as updated:
        updated.execute("CREATE DATABASE fresh")
        with db.connect("fresh", port=cluster.port) as fresh:
            fresh.execute("CREATE EXTENSION split_exec")
            fresh.execute("GRANT EXECUTE ON FUNCTION split_exec.reset_stats TO watcher")
            assert db.scalar(updated, INSTALLED) == VERSION
            assert updated.execute(MEMBERS).fetchall() == fresh.execute(MEMBERS).fetchall()
        updated.execute("DROP DATABASE fresh (FORCE)")


def create_schema(cluster):
    with cluster.connect() as connection:
        for statement in SCHEMA.split(";"):
            connection.execute(statement)


def assert_survives_a_dump(cluster):
    dump = run("pg_dumpall", "-p", cluster.port, stdout=subprocess.PIPE).stdout
    with another_cluster(NO_SERVICE) as restored:
        with restored.connect() as connection:
            connection.execute("DROP SCHEMA split_exec CASCADE")
        psql = ["psql", "-Xq", "--set=ON_ERROR_STOP=1", "-o", os.devnull, "-p", restored.port]
        run(*psql, input=dump.replace(b"CREATE ROLE postgres;", b""))
        use_the_release(restored)
        assert_is_like_a_new_installation(restored)


@pytest.fixture
def released_stage(monkeypatch):
    """A copy of PostgreSQL with release 0.1.0 installed, first on PATH."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        stage, tree = Path(folder, "stage"), Path(folder, "tree")
        tree.mkdir()
        source = run("git", "-C", TOP, "archive", RELEASE, stdout=subprocess.PIPE).stdout
        run("tar", "-x", "-C", tree, input=source)
        run("stage-postgres", stage)
        for installed in stage.rglob("split_exec*"):
            installed.unlink()
        install(tree, stage, QUICK_BUILD)
        monkeypatch.setenv("PATH", f"{stage}/bin", prepend=os.pathsep)
        yield stage


@in_a_checkout
def test_the_release_works_before_and_after_the_update(released_stage):
    with another_cluster(NO_SERVICE) as cluster:
        create_schema(cluster)
        keys = use_the_release(cluster)
        with cluster.connect() as connection:
            assert db.scalar(connection, INSTALLED) == "0.1.0"
            settings = set(connection.execute(SETTINGS))
            install(TOP, released_stage)
            # Until the restart the server has the old library, and the update changes nothing.
            assert db.ask(connection, "ALTER EXTENSION split_exec UPDATE").sqlstate == "42883"
        use_the_release(cluster)

        cluster.stop()
        cluster.start()
        assert use_the_release(cluster) >= keys
        assert_survives_a_dump(cluster)
        with cluster.connect() as connection:
            assert db.scalar(connection, INSTALLED) == "0.1.0"
            kept = {row for row in settings if row[0] != "split_exec.device_service"}
            assert set(connection.execute(SETTINGS)) > kept
            connection.execute("ALTER EXTENSION split_exec UPDATE")
        assert use_the_release(cluster) >= keys
        assert_is_like_a_new_installation(cluster)
        assert_survives_a_dump(cluster)


@pytest.mark.parametrize("is_public_by_default", [True, False])
@pytest.mark.parametrize(
    ("function", "calls"),
    [
        ("prewarm", ["prewarm('t')", "prewarm('t', '{i}')", "prewarm('SELECT sum(i) FROM t')"]),
        ("list_cached_columns", ["cached_columns"]),
        ("check_split", ["would_split('TABLE t')"]),
    ],
)
def test_grants_and_revocations_keep_their_effect(function, calls, is_public_by_default):
    with db.scratch_database("grants") as name, db.connect(name) as connection:

        def outcomes(role):
            with db.connect(name, {"role": role}) as user:
                return {db.ask(user, f"SELECT * FROM split_exec.{call}").sqlstate for call in calls}

        connection.execute(f"""
            DROP EXTENSION split_exec; CREATE EXTENSION split_exec VERSION '0.1.0';
            CREATE TABLE t AS SELECT 1 AS i; GRANT SELECT ON t TO PUBLIC;
            REVOKE EXECUTE ON FUNCTION split_exec.{function} FROM PUBLIC;
            GRANT EXECUTE ON FUNCTION split_exec.{function} TO pg_monitor""")
        if not is_public_by_default:
            connection.execute("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
        connection.execute("ALTER EXTENSION split_exec UPDATE")
        assert outcomes("pg_monitor") == {None}
        assert outcomes("pg_read_all_data") == {"42501"}


@pytest.mark.skipif(not os.environ.get("NEWER_STAGE"), reason=".ci/run has a newer PostgreSQL")
@pytest.mark.parametrize("version", ["0.1.0", VERSION])
def test_pg_upgrade(monkeypatch, version):
    """NEWER_STAGE is what stage-postgres has made of a later major version."""
    old_programs = Path(os.environ["CLUSTER_STAGE"], "bin").resolve()
    new_programs = Path(os.environ["NEWER_STAGE"], "bin").resolve()
    new = Cluster(next(PORTS))
    with another_cluster({**NO_SERVICE, "split_exec.autoprewarm": "on"}) as old:
        with old.connect() as connection:
            connection.execute("DROP EXTENSION split_exec")
            connection.execute(f"CREATE EXTENSION split_exec VERSION '{version}'")
            old_major = connection.info.server_version // 10000
        create_schema(old)
        use_the_release(old)
        with old.connect() as connection:
            connection.execute("SELECT my_prewarm()")
            # Debian's 15.20 gives every column an option, pg_attver, that 18.6 cannot restore.
            connection.execute("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions > '{}'")
        old.stop()

        monkeypatch.setenv("PATH", str(new_programs), prepend=os.pathsep)
        options = ["-NA", "trust", "-U", "postgres", "--locale=C.UTF-8", "--no-data-checksums"]
        as_owner("initdb", *options, new.data)
        configuration = (old.data / "postgresql.conf").read_text() + f"port = {new.port}\n"
        as_owner("tee", new.data / "postgresql.conf", input=configuration)
        folders = ["-b", old_programs, "-d", old.data, "-D", new.data]
        run("as-owner", "env", "-C", os.environ["CLUSTER_SCRATCH"], "pg_upgrade", "-N", *folders)
        # The old list of cached columns does no harm if someone copies it.
        as_owner("cp", old.data / "split_exec.autoprewarm", new.data)
    new.start()
    try:
        use_the_release(new)
        with new.connect() as connection:
            assert connection.info.server_version // 10000 > old_major
            assert db.scalar(connection, INSTALLED) == version
            connection.execute("ALTER EXTENSION split_exec UPDATE")
            refilled = "SELECT refilled FROM split_exec.cache"
            wait_until(lambda: db.scalar(connection, refilled), "autoprewarm has finished")
        use_the_release(new)
        assert_is_like_a_new_installation(new)
    finally:
        new.stop()
        shutil.rmtree(new.data)
