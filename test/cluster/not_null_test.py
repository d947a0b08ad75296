"""A column that the catalog calls NOT NULL may have NULLs in the rows that a query sees."""

import pytest

from harness import db, plans
from harness.reader import Reader

TABLES = """
CREATE TABLE t AS SELECT i AS id, CASE WHEN i % 2 = 0 THEN i END AS x,
    CASE WHEN i % 2 = 0 THEN 'a' END AS s FROM generate_series(1, 10) i;
CREATE TABLE keys AS SELECT i AS x FROM generate_series(0, 2000) i;
ANALYZE t, keys"""
QUERIES = [
    "SELECT count(x), avg(x), count(s), min(x), count(DISTINCT x) FROM t",
    "SELECT count(*) FROM t WHERE coalesce(x, -1) = -1",
    "SELECT x, count(*) FROM t GROUP BY x",
    "SELECT s, count(*) FROM t GROUP BY s",
    "SELECT x FROM t ORDER BY x + 0 LIMIT 6",
    "SELECT x FROM t ORDER BY x DESC, id LIMIT 6",
    "SELECT count(*), count(s) FROM keys JOIN t USING (x)",
    "SELECT count(*), count(t.x) FROM keys JOIN t ON t.id = keys.x",
]
BACKFILL = "UPDATE t SET x = -id, s = '' WHERE x IS NULL"
SET_NOT_NULL = "ALTER TABLE t ALTER x SET NOT NULL, ALTER s SET NOT NULL"
NOT_VALID = """ALTER TABLE t ADD CONSTRAINT has_x NOT NULL x NOT VALID,
    ADD CONSTRAINT has_s NOT NULL s NOT VALID"""
VALIDATE = "ALTER TABLE t VALIDATE CONSTRAINT has_x, VALIDATE CONSTRAINT has_s"
# What another connection commits after the reader's snapshot, and what the reader then does.
CHANGES = {
    "backfill": ([BACKFILL, SET_NOT_NULL], []),
    "delete": (["DELETE FROM t WHERE x IS NULL", SET_NOT_NULL], []),
    "primary key": ([BACKFILL, "ALTER TABLE t ADD PRIMARY KEY (x, s)"], []),
    "by the reader": ([BACKFILL], [SET_NOT_NULL]),
    "not valid": ([NOT_VALID], []),
    "validated": ([NOT_VALID, BACKFILL, VALIDATE], []),
    "validated by the reader": ([NOT_VALID, BACKFILL], [VALIDATE]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_old_snapshot_sees_its_nulls(database, connection, server_major, change):
    others, own = CHANGES[change]
    if NOT_VALID in others and server_major < 18:
        pytest.skip("NOT NULL can be NOT VALID from PostgreSQL 18")
    connection.execute(TABLES)
    with db.connect(database) as old:
        reader = Reader(old)
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT")
        for statement in others:
            connection.execute(statement)
        reader.run(*own)
        assert reader.scalar("SELECT sum(num_nulls(x)) FROM t") == 5
        for query in QUERIES:
            reader.check(query)


def test_a_statement_sees_the_nulls_that_its_own_function_removed(connection):
    """A stable function has its caller's snapshot, even in READ COMMITTED."""
    connection.execute(f"""{TABLES};
        CREATE FUNCTION migrate() RETURNS void LANGUAGE plpgsql
        AS $$ BEGIN {BACKFILL}; {SET_NOT_NULL}; END $$;
        CREATE FUNCTION counted() RETURNS bigint STABLE LANGUAGE plpgsql
        AS $$ BEGIN RETURN (SELECT count(x) FROM t); END $$""")
    observer = plans.Observer(connection)
    for settings in (db.STOCK, db.FORCED):
        with connection.transaction(force_rollback=True):
            db.configure(connection, settings)
            connection.execute("DISCARD PLANS")
            answer, executed = observer.ask("SELECT migrate(), counted()")
            assert answer.rows == (("", "5"),)
    assert plans.split_nodes(*executed)
