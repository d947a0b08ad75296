"""Exits with an error unless a real card computes a split query."""

import sys

from harness import db, plans

with db.scratch_database("require_gpu") as database, db.connect(database) as connection:
    connection.execute("CREATE TABLE t AS SELECT generate_series(1, 100000) AS n")
    db.configure(connection, {**db.FORCED, "split_exec.device_share": 1})
    nodes = plans.split_nodes(plans.explain(connection, "SELECT sum(n) FROM t"))
if not nodes:
    sys.exit("gpu-check: a forced query was not split")
if nodes[0]["Device"].startswith("emulated") or not nodes[0]["Device Rows"] or "Rerun" in nodes[0]:
    sys.exit(f"gpu-check: no working GPU: {nodes[0]['Device']} {nodes[0].get('Rerun', '')}")
print(f"GPU: {nodes[0]['Device']}")
