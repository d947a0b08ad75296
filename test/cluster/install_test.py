"""Installing, setting up wrongly, upgrading, dumping and removing, as docs/installation.md has it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import db, manual, plans
from harness.cluster import another_cluster, log_from_here, wait_until
from harness.installation import MEMBERS, VERSION, in_a_checkout
from harness.manual import TOP

SPLIT_QUERY = TOP / "test/packaging/split-query.sql"
TABLE = "CREATE TABLE t AS SELECT i % 5 AS k, i AS v FROM generate_series(1, 5000) i"
QUERY = "SELECT k, sum(v) FROM t GROUP BY k ORDER BY k"


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, **options)


def assert_split_like_stock(connection, query=QUERY):
    db.configure(connection, db.STOCK)
    expected = db.ask(connection, query)
    db.configure(connection, db.FORCED)
    assert expected.rows
    assert db.ask(connection, query) == expected
    assert plans.split_nodes(plans.explain(connection, query))


def test_the_installation_runs_the_packages_check(database):
    db.psql(database, SPLIT_QUERY.read_text())


@in_a_checkout
def test_every_file_names_the_same_version():
    meta = json.loads((TOP / "META.json").read_text())
    provided = meta["provides"]["split_exec"]
    assert meta["version"] == provided["version"] == VERSION
    assert (TOP / provided["file"]).exists()
    assert list(TOP.glob(f"sql/split_exec--*{VERSION}.sql"))
    assert re.findall(r"^## (\d.*)", (TOP / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == VERSION
    assert (TOP / "debian/changelog").read_text().startswith(f"split-exec ({VERSION})")


def test_every_version_updates_to_a_fresh_installation(connection):
    fresh = connection.execute(MEMBERS).fetchall()
    versions = "SELECT array_agg(version) FROM pg_available_extension_versions WHERE name = %s"
    assert fresh
    for version in db.scalar(connection, versions, "split_exec"):
        connection.execute("DROP EXTENSION split_exec")
        connection.execute(f"CREATE EXTENSION split_exec VERSION '{version}'")
        connection.execute("ALTER EXTENSION split_exec UPDATE")
        assert connection.execute(MEMBERS).fetchall() == fresh


def test_the_manuals_steps_leave_nothing_behind(database, connection):
    check, update, remove = manual.sql_blocks("installation")
    db.psql(database, remove + "CREATE EXTENSION split_exec;" + check + update + remove)
    assert db.scalar(connection, "SELECT to_regnamespace('split_exec')") is None
    connection.execute(TABLE)
    assert_split_like_stock(connection)


def test_a_prepared_plan_outlives_the_extension(connection):
    connection.execute(TABLE)
    expected = db.ask(connection, QUERY)
    db.configure(connection, db.FORCED)
    connection.execute(f"PREPARE report AS {QUERY}")
    for change in ("DROP", "CREATE"):
        assert plans.split_nodes(plans.explain(connection, "EXECUTE report"))
        connection.execute(f"{change} EXTENSION split_exec")
        assert db.ask(connection, "EXECUTE report") == expected
    assert_split_like_stock(connection, "SELECT split_exec.first(v), split_exec.last(v) FROM t")


@pytest.mark.parametrize("form", ["plain", "custom"])
def test_dump_and_restore(database, connection, form, tmp_path):
    connection.execute(f"""{TABLE};
        CREATE VIEW ends AS SELECT k, split_exec.first(v), split_exec.last(v) FROM t GROUP BY k;
        CREATE MATERIALIZED VIEW sums AS {QUERY};
        CREATE FUNCTION total() RETURNS bigint SET split_exec.enabled = on RETURN (SELECT sum(v) FROM t)""")
    dump = tmp_path / "dump"
    run("pg_dump", "--format", form, "-f", dump, database)
    db.create_database("restored")
    environment = os.environ | {"PGOPTIONS": "-c split_exec.enabled=on -c split_exec.force=on"}
    if form == "plain":
        run("psql", "-Xq", "--set=ON_ERROR_STOP=1", "-f", dump, "restored", env=environment)
    else:
        run("pg_restore", "--exit-on-error", "-j2", "-d", "restored", dump, env=environment)
    with db.connect("restored") as restored:
        for query in ("TABLE ends ORDER BY k", "TABLE sums ORDER BY k", "SELECT total()", MEMBERS):
            assert restored.execute(query).fetchall() == connection.execute(query).fetchall()
        assert_split_like_stock(restored, "TABLE ends ORDER BY k")
    db.drop_database("restored")


def test_without_the_preload_it_says_so_and_the_host_works_alone():
    with another_cluster({"shared_preload_libraries": ""}) as cluster:
        with cluster.connect() as connection:
            warnings = []
            connection.execute("DROP EXTENSION split_exec")
            connection.add_notice_handler(
                lambda notice: warnings.append((notice.message_primary, notice.message_hint))
            )
            connection.execute("CREATE EXTENSION split_exec")
            [(message, hint)] = warnings
            assert message in manual.page("installation")
            assert "restart" in hint
        with cluster.connect() as connection:
            connection.execute(f"LOAD 'split_exec'; {TABLE}")
            assert_split_like_stock(connection)
            [node] = plans.split_nodes(plans.explain(connection, QUERY))
            assert "shared_preload_libraries" in node["Device"]
            assert db.ask(connection, "SELECT split_exec.prewarm('t')").sqlstate == "55000"
            for view in ("devices", "cached_columns", "cache", "stats", "statements", "refusals"):
                assert db.ask(connection, f"TABLE split_exec.{view}").sqlstate in (None, "55000")


def test_wrong_settings_are_logged_and_the_server_starts():
    log = log_from_here()
    wrong = {
        "split_exec.device_share": -0.5,
        "split_exec.threads": -3,
        "split_exec.on_refusal": "shout",
        "split_exec.cache_size": "lots",
        "split_exec.enable": "on",
    }
    with another_cluster(wrong) as cluster, cluster.connect() as connection:
        warnings = re.findall(r"WARNING: .*", log())
        for name, value in wrong.items():
            assert any(f'"{name}"' in warning for warning in warnings)
            assert db.ask(connection, f"SET {name} = '{value}'").sqlstate
        connection.execute(TABLE)
        assert_split_like_stock(connection)


@pytest.mark.parametrize(
    ("service", "reason"),
    [
        ("missing", "split_exec.device_service"),
        ("PG_VERSION", "Permission denied"),
        ("", "split_exec.device_service"),
    ],
)
def test_a_wrong_service_is_explained_and_queries_run(service, reason):
    settings = {"split_exec.device_service": service}
    with another_cluster(settings) as cluster, cluster.connect() as connection:
        explained = "SELECT strpos(reason, %s) > 0 FROM split_exec.devices"
        wait_until(lambda: db.scalar(connection, explained, reason), "the view gives the reason")
        connection.execute(TABLE)
        db.configure(connection, {"split_exec.device_share": 0.5})
        assert_split_like_stock(connection)


@pytest.mark.parametrize("size", ["0", "1kB", "2000GB"])
def test_the_server_starts_with_any_cache_size(size):
    with (
        another_cluster({"split_exec.cache_size": size}) as cluster,
        cluster.connect() as connection,
    ):
        connection.execute(TABLE)
        connection.execute("VACUUM t")
        assert_split_like_stock(connection)


def test_the_server_starts_without_a_cache_that_it_cannot_map():
    with another_cluster({"split_exec.cache_size": "2000GB"}) as cluster:
        cluster.stop()
        cluster.start("prlimit", f"--as={100 << 30}")
        assert "could not create a column cache" in Path(os.environ["CLUSTER_LOG"]).read_text(
            errors="replace"
        )
        with cluster.connect() as connection:
            connection.execute(TABLE)
            assert_split_like_stock(connection)
            assert db.ask(connection, "SELECT split_exec.prewarm('t')").sqlstate == "55000"


def test_without_a_worker_for_the_supervisor_it_says_so():
    with another_cluster({"max_worker_processes": 0}) as cluster, cluster.connect() as connection:
        reason = db.scalar(connection, "SELECT reason FROM split_exec.devices")
        assert "max_worker_processes" in reason
        connection.execute(TABLE)
        assert_split_like_stock(connection)
