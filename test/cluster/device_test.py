"""The device service in a cluster: residency, faults, and the reasons for having no device.

Each test's server uses the emulator, since only that can be told to fail.
"""

import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from psycopg.rows import namedtuple_row
from psycopg.sql import SQL, Identifier, Literal

from harness import db, interrupt, plans
from harness.cluster import Process, another_cluster, as_owner, wait_until

ROWS = 400_000
QUERY = "SELECT g, count(*), sum(n), max(id) FROM t GROUP BY g ORDER BY g"
PINNED = {**db.FORCED, "split_exec.device_share": 1}
FREE = {**db.FORCED, "split_exec.device_share": -1}
CANCELED = "57014"


def server(service):
    return another_cluster({"split_exec.device_service": service})


def load(connection, table="t", rows=ROWS):
    create = SQL("""CREATE TABLE {} AS SELECT i AS id, i % 10 AS g, hashint8(i)::bigint * 4 AS n
        FROM generate_series(1, {}) i""")
    connection.execute(create.format(Identifier(table), rows))
    connection.execute(SQL("VACUUM ANALYZE {}").format(Identifier(table)))


def device(connection):
    cursor = connection.cursor(row_factory=namedtuple_row)
    return cursor.execute("SELECT * FROM split_exec.devices").fetchone()


def reload(connection):
    """This also cuts the supervisor's back-off short."""
    connection.execute("SELECT pg_reload_conf()")


def wait_for_service(connection):
    def ready():
        if device(connection).state == "none":
            reload(connection)
        return device(connection).state == "ready"

    wait_until(ready, "the service is ready")
    return device(connection)


def wait_until_idle(connection):
    def idle():
        now = device(connection)
        return now.running_jobs == 0 and now.memory_used == now.resident_bytes

    wait_until(idle, "jobs have given back their memory")


@pytest.fixture(scope="module")
def cluster():
    with server(Path(os.environ["CLUSTER_STAGE"], "split_exec_emulator")) as running:
        with running.connect() as connection:
            load(connection)
        yield running


@pytest.fixture
def admin(cluster):
    """It stays open through each test, which shows that the cluster never restarted."""
    with cluster.connect(db.STOCK) as connection:
        wait_for_service(connection)
        connection.execute("SELECT split_exec.evict()")
        wait_until(lambda: device(connection).resident_bytes == 0, "nothing is resident")
        yield connection
        connection.execute("ALTER SYSTEM RESET ALL")
        reload(connection)
        wait_for_service(connection)
        wait_until_idle(connection)


def set_system(admin, name, value):
    admin.execute(SQL("ALTER SYSTEM SET split_exec.{} = {}").format(SQL(name), Literal(value)))
    reload(admin)
    wait_until(lambda: db.scalar(admin, f"SHOW split_exec.{name}") == value, f"{name} is set")


def limit_memory(admin, kilobytes):
    set_system(admin, "device_memory", f"{kilobytes}kB")
    wait_until(lambda: device(admin).memory_limit == kilobytes * 1024, "the service has the limit")


@contextmanager
def fault(cluster, name):
    path = cluster.data / "split_exec_emulator.fault"
    as_owner("tee", path, input=name)
    try:
        yield
    finally:
        path.unlink()


def run(cluster, settings, query=QUERY):
    """Checks the answer on a new connection, and returns the SplitExec node."""
    with cluster.connect(db.STOCK) as connection:
        expected = db.ask(connection, query)
        db.configure(connection, settings)
        answer, found = plans.Observer(connection).ask(query)
    assert expected.rows
    assert answer == expected
    [node] = plans.split_nodes(*found)
    return node


def warm(cluster, admin):
    admin.execute("SELECT split_exec.prewarm('t')")
    assert "Rerun" not in run(cluster, PINNED)
    return device(admin)


def test_the_view_describes_the_device(cluster, admin):
    before = device(admin)
    node = run(cluster, PINNED)
    assert (before.name, before.reason, node["Device"]) == ("emulated", None, "emulated")
    assert 0 < before.memory_limit < before.memory_total
    assert node["Device Rows"] > 0.99 * ROWS
    assert device(admin).finished_jobs == before.finished_jobs + 1


def test_only_the_servers_user_can_reach_the_socket(cluster, admin):
    socket = (cluster.data / "pg_stat_tmp/split_exec_device").stat()
    assert stat.S_IMODE(socket.st_mode) == 0o600
    assert socket.st_uid == cluster.data.stat().st_uid


def test_a_warm_query_sends_no_column_data(cluster, admin):
    before = warm(cluster, admin)
    node = run(cluster, PINNED)
    assert before.resident_bytes > ROWS
    assert node["Device Rows"] > 0.99 * ROWS
    assert device(admin).uploaded_bytes == before.uploaded_bytes


def test_a_table_that_is_being_written_stays_resident(cluster, admin):
    before = warm(cluster, admin)
    admin.execute("UPDATE t SET n = n + 1 WHERE id % 20 = 0")
    for _ in range(3):
        run(cluster, PINNED)
    refilled = device(admin)
    for turn in range(10):
        admin.execute("UPDATE t SET n = n + 1 WHERE id %% 100000 = %s", (turn * 3000,))
        assert run(cluster, PINNED)["Device Rows"] > 0.99 * ROWS
    assert device(admin).uploaded_bytes - refilled.uploaded_bytes < before.resident_bytes / 2
    admin.execute("VACUUM t")


def test_only_changed_pages_are_sent_again(cluster, admin):
    before = warm(cluster, admin)
    admin.execute("UPDATE t SET n = n + 1 WHERE id IN (5, 200000)")
    assert "Rerun" not in run(cluster, PINNED)
    assert 0 < device(admin).uploaded_bytes - before.uploaded_bytes < before.resident_bytes / 20
    admin.execute("VACUUM t")


def test_queries_build_residency_in_the_background(cluster, admin):
    def resident():
        run(cluster, FREE)
        return device(admin).resident_bytes > 8 * ROWS

    wait_until(resident, "the table is resident")


def test_little_memory_keeps_a_part_resident_and_still_answers(cluster, admin):
    limit_memory(admin, 2000)

    def mostly_full():
        now = warm(cluster, admin)
        assert now.resident_bytes < now.memory_limit
        return now.resident_bytes > now.memory_limit / 2

    # A job that is short of memory evicts columns, and the next one brings them back.
    wait_until(mostly_full, "columns fill most of the memory")
    assert "Rerun" not in run(cluster, PINNED)
    after = device(admin)
    assert 0 < after.resident_bytes < after.memory_limit
    assert run(cluster, FREE)["Device Rows"] < ROWS / 2


def test_no_memory_is_no_error(cluster, admin):
    limit_memory(admin, 1)
    assert "split_exec.device_memory" in run(cluster, PINNED)["Rerun"]
    assert run(cluster, FREE)["Device Rows"] == 0


def test_a_dropped_table_leaves_the_card(cluster, admin):
    load(admin, "dropped", 50_000)
    admin.execute("SELECT split_exec.prewarm('dropped')")
    run(cluster, PINNED, "SELECT sum(n) FROM dropped")
    assert device(admin).resident_bytes > 0
    admin.execute("DROP TABLE dropped")
    wait_until(lambda: device(admin).resident_bytes == 0, "its columns are gone")


@pytest.mark.parametrize("name", ["kill", "failed-launch", "illegal-address", "hang"])
def test_the_host_redoes_the_range_and_the_service_comes_back(cluster, admin, name):
    set_system(admin, "device_timeout", "700ms")
    before = wait_for_service(admin)
    with fault(cluster, name):
        assert "Rerun" in run(cluster, PINNED)
        wait_until(lambda: not Process(before.pid).exists(), "the service has ended")
    wait_until(lambda: device(admin).starts > before.starts, "the service starts by itself")
    admin.execute("ALTER SYSTEM RESET ALL")
    reload(admin)
    wait_for_service(admin)
    node = run(cluster, PINNED)
    assert "Rerun" not in node and node["Device Rows"] > 0


def test_a_failed_allocation_costs_only_the_job(cluster, admin):
    before = device(admin)
    with fault(cluster, "out-of-memory"):
        assert "out of memory" in run(cluster, PINNED)["Rerun"]
    assert "Rerun" not in run(cluster, PINNED)
    assert device(admin).pid == before.pid


def test_a_stopped_service_is_replaced(cluster, admin):
    set_system(admin, "device_timeout", "700ms")
    before = wait_for_service(admin)
    os.kill(before.pid, signal.SIGSTOP)
    run(cluster, PINNED)
    wait_until(lambda: not Process(before.pid).exists(), "the service has been killed")
    assert wait_for_service(admin).starts > before.starts


def test_a_hung_device_does_not_hold_up_a_free_boundary(cluster, admin):
    set_system(admin, "device_timeout", "1h")
    warm(cluster, admin)
    with fault(cluster, "hang"):
        node = run(cluster, {**FREE, "statement_timeout": "1min"})
    assert node["Host Rows"] + node["Device Rows"] == ROWS


def pipeline_of(connection):
    [pipeline] = plans.pipelines(plans.explain(connection, QUERY))
    return pipeline


def test_a_resident_table_is_sent_as_one_range(cluster, admin):
    warm(cluster, admin)
    with cluster.connect(PINNED) as connection:
        pipeline = pipeline_of(connection)
    # The boundary may cut the last segment, which then goes by itself.
    assert pipeline["Batches Sent"] <= 2 < pipeline["Manifest Pages"] / 256


def test_a_device_that_keeps_losing_is_left_out_and_tried_again(cluster, admin):
    set_system(admin, "device_timeout", "1h")
    warm(cluster, admin)
    with cluster.connect({**FREE, "split_exec.threads": 1}) as connection, fault(cluster, "slow"):
        wait_until(
            lambda: "slower" in pipeline_of(connection).get("Device Unused", ""), "it is left out"
        )
        wait_until(lambda: "Batches Sent" in pipeline_of(connection), "it is tried again")


def test_a_quick_device_joins_a_long_scan_and_then_claims_its_share_at_once(cluster, admin):
    """Without kernels the emulator is quick. Only the last rows count, and the host keeps those."""
    rows = 1_000_000
    query = f"SELECT id FROM long WHERE id + n::numeric * n % 3 > {rows} ORDER BY id LIMIT 5"
    load(admin, "long", rows)
    admin.execute("SELECT split_exec.prewarm('long')")
    expected = db.ask(admin, query)
    settings = {**FREE, "split_exec.force": "off", "split_exec.threads": 1}
    with cluster.connect(settings) as connection, fault(cluster, "no-kernels"):
        observer = plans.Observer(connection)

        def takes_most_in_one_batch():
            answer, found = observer.ask(query)
            [pipeline] = plans.pipelines(*found)
            assert answer == expected
            return pipeline.get("Batches Sent") == 1 and pipeline["Rows on Device"] > rows / 2

        wait_until(takes_most_in_one_batch, "the device has learned its share")
    admin.execute("DROP TABLE long")


def test_a_short_scan_opens_no_job(cluster, admin):
    load(admin, "short", 100_000)
    admin.execute("SELECT split_exec.prewarm('short')")
    with cluster.connect({**FREE, "split_exec.force": "off"}) as connection:
        [pipeline] = plans.pipelines(plans.explain(connection, "SELECT max(g) FROM short"))
    assert pipeline["Device Unused"] == "the scan is too short"
    admin.execute("DROP TABLE short")


def test_a_cancel_does_not_wait_for_the_device(cluster, admin):
    set_system(admin, "device_timeout", "1h")
    with cluster.connect(PINNED) as connection:
        backend = Process(connection.info.backend_pid)
        db.ask(connection, QUERY)
        descriptors = backend.descriptors()
        with fault(cluster, "hang"):
            interrupt.send(connection, QUERY)
            wait_until(lambda: device(admin).running_jobs, "the job has begun")
            os.kill(backend.pid, signal.SIGINT)
            assert interrupt.receive(connection).sqlstate == CANCELED
        assert backend.descriptors() == descriptors


def test_connections_share_one_service_and_it_leaks_nothing(cluster, admin):
    before = warm(cluster, admin)
    service = Process(before.pid)
    wait_until_idle(admin)
    held = len(service.descriptors())
    with ThreadPoolExecutor(16) as pool:
        nodes = list(pool.map(lambda _: run(cluster, PINNED), range(16)))
    assert all(node["Device Rows"] and "Rerun" not in node for node in nodes)
    assert device(admin).uploaded_bytes == before.uploaded_bytes
    wait_until(lambda: len(service.descriptors()) <= held, "its connections are closed")


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("no-driver", "no NVIDIA driver", "install one"),
        ("old-driver", "CUDA 11.4", "upgrade the driver"),
        ("no-card", "shows no GPU", "CUDA_VISIBLE_DEVICES"),
        ("old-card", "compute capability 7.0", "7.5 or more"),
        ("other-version", "another version", "install the one built"),
    ],
)
def test_the_reason_names_cause_and_remedy(cluster, admin, name, cause, remedy):
    def explained():
        reload(admin)
        return cause in (device(admin).reason or "")

    pid = device(admin).pid
    with fault(cluster, name):
        os.kill(pid, signal.SIGKILL)
        wait_until(explained, "the view gives the reason")
        wait_until(lambda: remedy in run(cluster, PINNED)["Device"], "EXPLAIN gives it too")
        assert run(cluster, PINNED)["Host Rows"] == ROWS


@pytest.mark.parametrize(
    ("service", "reason"),
    [("/nonexistent/service", "not installed"), ("", "is empty"), ("/bin/true", "ended")],
)
def test_without_a_service_the_host_takes_all_rows(service, reason):
    with server(service) as bare, bare.connect() as connection:
        load(connection, rows=10_000)
        wait_until(lambda: reason in device(connection).reason, "the view gives the reason")
        node = run(bare, PINNED)
    assert node["Device"].startswith("none") and node["Host Rows"] == 10_000


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_the_service_ends_with_the_server(mode):
    with server(Path(os.environ["CLUSTER_STAGE"], "split_exec_emulator")) as running:
        with running.connect() as connection:
            service = Process(wait_for_service(connection).pid)
        running.stop(mode)
        wait_until(lambda: not service.exists(), "the service has ended")
