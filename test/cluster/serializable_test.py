"""Write skew is caught when a row arrives on a new page while the split node is starting.

The reader counts big and then writes flag; the writer counts flag and then writes big.
"""

import pytest

from harness import db, interrupt, plans
from harness.cluster import wait_until

CONFLICT = "40001"
# With this fill factor each row of big takes a page.
SETUP = """
CREATE TABLE big (k int, pad char(1500)) PARTITION BY LIST (k);
ALTER TABLE big ALTER pad SET STORAGE PLAIN;
CREATE TABLE ones PARTITION OF big FOR VALUES IN (1) WITH (fillfactor = 10);
CREATE TABLE twos PARTITION OF big FOR VALUES IN (2) WITH (fillfactor = 10);
INSERT INTO big SELECT 1, '' FROM generate_series(1, 300);
CREATE TABLE small AS SELECT generate_series(1, 2) AS k;
CREATE TABLE flag (n bigint);
CREATE FUNCTION gate(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END';
CREATE FUNCTION gated() RETURNS SETOF int STABLE ROWS 1 LANGUAGE plpgsql
AS 'BEGIN PERFORM gate(0); RETURN NEXT 1; END';
VACUUM ANALYZE;
"""
# A query that waits at the gate, and the key of the row that is inserted meanwhile.
READS = {
    "other side's filter": ("SELECT count(*) FROM ones JOIN small s USING (k) WHERE gate(s.k)", 1),
    "child plan": ("SELECT count(*) FROM ones JOIN gated() k USING (k)", 1),
    "subquery": ("SELECT count(*) FROM ones WHERE k = (SELECT gated())", 1),
    "own filter": ("SELECT count(*) FROM ones WHERE gate(k)", 1),
    "empty partition": ("SELECT count(*) FROM big JOIN small s USING (k) WHERE gate(s.k)", 2),
    "later partition": ("SELECT count(*) FROM big WHERE gate(k)", 2),
    "later side": (
        "SELECT count(*) FROM ones o JOIN small s USING (k) LEFT JOIN twos t ON t.k = o.k + 1 WHERE gate(s.k)",
        2,
    ),
}
WAITING = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"


def error_of_write_skew(database, query, key, settings):
    with db.connect(database, settings) as reader, db.connect(database) as writer:
        reader.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        nodes = plans.split_nodes(plans.explain(reader, query, "COSTS OFF"))
        assert bool(nodes) == (settings is db.FORCED)
        writer.execute("SELECT pg_advisory_lock(1)")
        interrupt.send(reader, query)
        wait_until(lambda: db.scalar(writer, WAITING), "the reader is at the gate")
        writer.execute(f"""BEGIN ISOLATION LEVEL SERIALIZABLE;
            SELECT count(*) FROM flag; INSERT INTO big VALUES ({key}, ''); COMMIT""")
        writer.execute("SELECT pg_advisory_unlock(1)")
        read = interrupt.receive(reader)
        return read.sqlstate or db.ask(reader, "INSERT INTO flag VALUES (1); COMMIT").sqlstate


@pytest.mark.parametrize("read", READS)
def test_a_row_on_a_new_page_is_a_conflict(database, read):
    db.psql(database, SETUP)
    # The split run is first, so that it meets the partition while that has no page.
    for settings in (db.FORCED, db.STOCK):
        assert error_of_write_skew(database, *READS[read], settings) == CONFLICT
