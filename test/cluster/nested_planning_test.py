"""Planning follows the size of the query: it does not double with each nested subquery."""

import pytest

from harness import db, plans
from harness.reader import Reader

DEPTH = 5
SETUP = """
CREATE TABLE t AS SELECT i % 100 AS x, i % 7 AS y FROM generate_series(1, 2000) i;
CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql
AS $$ BEGIN RAISE NOTICE 'planned'; RETURN 0; END $$;
VACUUM ANALYZE t;
"""
# The planner folds the call whenever it plans the innermost query.
INNERMOST = "SELECT x, count(*) AS c FROM t WHERE y >= planned() GROUP BY 1"
LEVELS = {
    "join": "SELECT x, sum(y) + max(c) AS c FROM t JOIN ({}) s USING (x) GROUP BY 1",
    "cte": "WITH s AS ({}) SELECT x, sum(y) + max(c) AS c FROM t JOIN s USING (x) GROUP BY 1",
    "materialized cte": """WITH s AS MATERIALIZED ({})
        SELECT x, sum(y) + max(c) AS c FROM t JOIN s USING (x) GROUP BY 1""",
    "semijoin": "SELECT x, count(*) AS c FROM t WHERE x IN (SELECT x FROM ({}) s) GROUP BY 1",
    "initplan": "SELECT x, count(*) AS c FROM t WHERE y < (SELECT max(c) FROM ({}) s) GROUP BY 1",
}


def nested(level, depth):
    return LEVELS[level].format(nested(level, depth - 1)) if depth else INNERMOST


def planning(database, query, settings):
    """How often the innermost query was planned, and the size of the plan with its hidden parts."""
    with db.connect(database, settings) as connection:
        # This leaves the function's own statement planned.
        connection.execute("SELECT planned()")
        db.configure(connection, {"client_min_messages": "log", "log_min_messages": "fatal"})
        connection.execute("SET debug_pretty_print = off; SET debug_print_plan = on")
        notices = []
        connection.add_notice_handler(
            lambda notice: notices.append((notice.message_primary, notice.message_detail))
        )
        connection.execute(f"PREPARE nested AS {query}; EXPLAIN EXECUTE nested")
    [size] = [len(detail) for message, detail in notices if message == "plan:"]
    return notices.count(("planned", None)), size


@pytest.mark.parametrize("level", LEVELS)
def test_a_subquery_is_planned_once(database, connection, level):
    db.psql(database, SETUP)
    shallow, deep = nested(level, DEPTH), nested(level, 2 * DEPTH)
    stock_calls, _ = planning(database, deep, db.STOCK)
    calls, size = planning(database, deep, db.FORCED)
    assert calls == stock_calls > 0
    # Twice the depth makes twice the plan; doubling at each level would make it 32 times.
    assert size < 3 * planning(database, shallow, db.FORCED)[1]
    Reader(connection).check(deep)
    db.configure(connection, db.FORCED)
    nodes = plans.split_nodes(plans.explain(connection, deep))
    assert sum(1 + len(node.get("Subqueries", ())) for node in nodes) > 2 * DEPTH
