"""Memory runs out while the backend evaluates an expression for the arms."""

import pytest

from harness import db, plans
from harness.cluster import Process

OUT_OF_MEMORY = "53200"
KILOBYTE = 2**10
SPLIT = {
    **db.FORCED,
    "split_exec.threads": 1,
    "split_exec.device_share": 0,
    "split_exec.use_cache": "off",
}
SETUP = """
CREATE TABLE t AS SELECT i AS id, md5(i::text) AS s FROM generate_series(1, 60000) i;
CREATE SEQUENCE calls;
CREATE FUNCTION fails_once(n int, code text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    IF n = 77 AND nextval('calls') = 1 THEN RAISE 'once' USING ERRCODE = code; END IF;
    RETURN n;
END $$;
VACUUM ANALYZE t;
"""


@pytest.fixture(scope="module")
def texts():
    with db.scratch_database("out_of_memory") as database:
        db.psql(database, SETUP)
        yield database


@pytest.mark.parametrize(
    "query",
    ["SELECT sum(length(upper(s))) FROM t", "SELECT count(*) FROM t WHERE to_hex(id) LIKE '%a'"],
    ids=["text", "integer"],
)
def test_an_allocation_fails_as_a_memo_grows(texts, query, soak):
    with db.connect(texts, db.STOCK) as connection:
        expected = db.ask(connection, query)
    for room in range(0, 16_000, 100 if soak else 800):
        with db.connect(texts, SPLIT) as connection:
            assert plans.split_nodes(plans.explain(connection, query, "COSTS OFF"))
            backend = Process(connection.info.backend_pid)
            backend.limit("data", backend.data_bytes() + room * KILOBYTE)
            answer = db.ask(connection, query)
            assert answer == expected or answer.sqlstate == OUT_OF_MEMORY, (room, answer)
            if answer != expected:
                backend.limit("data", "unlimited")
                assert db.ask(connection, query) == expected


@pytest.mark.parametrize("code", [OUT_OF_MEMORY, "53100", "58030", "XX001"])
def test_an_error_that_is_not_the_datas_fault_is_not_retried(texts, code):
    query = f"SELECT sum(fails_once(id, '{code}')) FROM t WHERE id < 100"
    for settings in (db.STOCK, SPLIT):
        with db.connect(texts, settings) as connection:
            connection.execute("ALTER SEQUENCE calls RESTART")
            assert db.ask(connection, query).sqlstate == code
            nodes = plans.split_nodes(plans.explain(connection, query))
            assert bool(nodes) == (settings is SPLIT)
