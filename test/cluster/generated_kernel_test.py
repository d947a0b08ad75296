"""Generated kernels as a user meets them. The server uses the emulator, which keeps their source."""

import os
from pathlib import Path

import pytest

from harness import db, plans
from harness.cluster import another_cluster, as_owner
from harness.generated import GENERATED, KeptSources

CANCELED = "57014"


@pytest.fixture(scope="module")
def cluster():
    service = Path(os.environ["CLUSTER_STAGE"], "split_exec_emulator")
    with another_cluster({"split_exec.device_service": service}) as running:
        with running.connect() as connection:
            connection.execute("""CREATE TABLE t AS SELECT i AS id, i % 7 AS g, 'w' || i % 5 AS word,
                (ARRAY[i % 3, NULL, i % 11])[:i % 4] AS tags FROM generate_series(1, 5000) i""")
            connection.execute("""CREATE TABLE bands AS SELECT i % 7 AS g, i * 90 AS low,
                i * 90 + 200 AS high FROM generate_series(1, 40) i""")
            connection.execute("VACUUM ANALYZE t, bands")
        yield running


@pytest.fixture
def kept(cluster):
    sources = KeptSources(cluster.data)
    sources.take()
    return sources


@pytest.fixture
def inject(cluster):
    path = cluster.data / "split_exec_emulator.fault"
    yield lambda name: as_owner("tee", path, input=name)
    path.unlink()


def kernels_of(cluster, query, mode="generated"):
    """Checks the answer."""
    with cluster.connect(db.STOCK) as connection:
        expected = db.ask(connection, query)
        db.configure(connection, {**db.FORCED, **GENERATED, "split_exec.device_kernel": mode})
        answer, found = plans.Observer(connection).ask(query)
    assert expected.rows and answer == expected
    assert not plans.reruns(*found)
    return plans.device_kernels(*found)


def test_explain_says_why_the_interpreter_ran(cluster, kept, inject):
    query = "SELECT max(id) FROM t"
    assert kernels_of(cluster, query, "interpreted") == {"interpreted"}
    assert kernels_of(cluster, query, "auto") == {"interpreted (too few rows to compile for)"}
    sums = ", ".join(f"sum((id::int8 + {i}) * {i + 100} % {i + 200} - g)" for i in range(40))
    assert kernels_of(cluster, f"SELECT {sums} FROM t", "auto") == {
        "interpreted (too many operations to compile)"
    }
    assert kept.take() == []
    inject("no-nvrtc")
    assert kernels_of(cluster, query) == {"interpreted (NVRTC is not installed)"}
    inject("failed-compile")
    assert kernels_of(cluster, "SELECT min(id) FROM t") == {
        "interpreted (compiling failed: see the server log)"
    }


def test_one_kernel_serves_every_constant_and_holds_none(cluster, kept):
    query = """SELECT word, sum(id + {}) FROM t WHERE id BETWEEN {} AND {} AND word NOT LIKE {}
        GROUP BY word ORDER BY word"""
    for mode, *constants in (
        ("generated", 31337, 17, 4242, "'%secret1'"),
        ("auto", -5, 1, 900, "'w_3%'"),
        ("auto", 77, 2000, 2**31 - 2, """'"); } /* \\ #include <x>%'"""),
    ):
        assert kernels_of(cluster, query.format(*constants), mode) == {"generated"}
    [source] = kept.take()
    assert not [text for text in ("31337", "4242", "secret") if text in source]


def test_parameters_of_a_generic_plan_share_a_kernel(cluster, kept):
    with cluster.connect({**db.FORCED, **GENERATED}) as connection:
        connection.execute("SET plan_cache_mode = force_generic_plan")
        connection.execute("PREPARE q(int) AS SELECT count(*) FROM t WHERE id > $1")
        observer = plans.Observer(connection)
        for bound in (10, 4000, -70000):
            answer, found = observer.ask(f"EXECUTE q({bound})")
            assert answer.rows == ((str(5000 - max(bound, 0)),),)
            assert plans.device_kernels(*found) == {"generated"}
    assert len(kept.take()) == 1


def test_a_wait_for_the_compiler_can_be_cancelled(cluster, inject):
    query = "SELECT bit_or(g) FROM t"
    inject("slow-compile")
    with cluster.connect({**db.FORCED, **GENERATED, "statement_timeout": "300ms"}) as connection:
        assert db.ask(connection, query).sqlstate == CANCELED
    assert kernels_of(cluster, query, "interpreted") == {"interpreted"}
    inject("none")
    assert kernels_of(cluster, query) == {"generated"}


@pytest.mark.parametrize(
    "query",
    [
        """SELECT e, count(*), sum(id) FROM t LEFT JOIN LATERAL unnest(tags) e ON true
            GROUP BY e ORDER BY e""",
        """SELECT low, count(*), sum(id) FROM t JOIN bands ON id BETWEEN low AND high
            WHERE NOT EXISTS (SELECT FROM bands b WHERE b.g = t.g AND b.low > t.id)
            GROUP BY low ORDER BY low""",
    ],
    ids=["unnest", "range join"],
)
def test_joins_that_random_programs_lack(cluster, query):
    assert kernels_of(cluster, query) == {"generated"}
