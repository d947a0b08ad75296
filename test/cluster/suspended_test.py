"""split_exec.suspended outranks roles, sessions and plans that already exist."""

from harness import db, plans
from harness.cluster import wait_until
from harness.server_settings import server_settings

QUERY = "SELECT sum(i) FROM t"
SUM = ((str(sum(range(1, 5001))),),)


def wait_for(connection, state):
    wait_until(lambda: db.scalar(connection, "SHOW split_exec.suspended") == state, "it reloads")


def is_split(connection, query):
    assert db.ask(connection, query).rows == SUM
    return bool(plans.split_nodes(plans.explain(connection, query)))


def test_one_reload_stops_all_splitting_and_another_resumes_it(database, connection):
    connection.execute(f"""
        CREATE TABLE t AS SELECT generate_series(1, 5000) AS i;
        ALTER ROLE CURRENT_USER IN DATABASE {database} SET split_exec.enabled = on;
        ALTER ROLE CURRENT_USER IN DATABASE {database} SET split_exec.force = on;
        CREATE FUNCTION total() RETURNS bigint SET split_exec.enabled = on RETURN ({QUERY})""")
    with db.connect(database) as session:
        session.execute(f"PREPARE report AS {QUERY}")
        assert is_split(session, "EXECUTE report")
        assert db.ask(session, "SELECT total()").rows == SUM
        session.execute(f"BEGIN; DECLARE opened CURSOR FOR {QUERY}")
        with server_settings({"split_exec.suspended": "on"}):
            wait_for(session, "on")
            connection.execute("SELECT split_exec.reset_stats()")
            assert db.ask(session, "FETCH opened").rows == SUM
            session.execute("COMMIT; SET split_exec.on_refusal = error")
            assert db.ask(session, "SELECT total()").rows == SUM
            assert not is_split(session, "EXECUTE report")
            assert not db.ask(session, "SELECT max(ctid) FROM t").sqlstate
            with db.connect(database, db.FORCED) as new:
                assert not is_split(new, QUERY)
                assert db.ask(new, "SET split_exec.suspended = off").sqlstate == "55P02"
            assert db.scalar(connection, "SELECT queries FROM split_exec.stats") == 0
        wait_for(session, "off")
        assert is_split(session, "EXECUTE report")
