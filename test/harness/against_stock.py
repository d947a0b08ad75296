"""Runs a query split, checks its answer against stock PostgreSQL's, and gives the plan that ran."""

from collections import Counter

from harness import db, plans

HOST_ONLY: db.Settings = {**db.FORCED, "split_exec.device_share": 0, "split_exec.threads": 2}
SMALL: db.Settings = {"work_mem": "64kB"}


def checked_plan(database: str, query: str, settings: db.Settings | None = None) -> plans.Node:
    """The rows' order counts if the query has an ORDER BY outside all parentheses."""
    with db.connect(database, db.STOCK) as stock:
        expected = db.ask(stock, query)
    with db.connect(database, {**HOST_ONLY, **(settings or {})}) as split:
        answer, executed = plans.Observer(split).ask(query)
    _, has_order, rest = query.rpartition("ORDER BY")
    is_ordered = has_order and rest.count("(") == rest.count(")")
    difference = f"split: {answer}\nstock: {expected}"

    assert not expected.sqlstate and answer.types == expected.types, difference
    assert Counter(answer.rows) == Counter(expected.rows), difference
    assert not is_ordered or answer.rows == expected.rows, difference
    return executed[-1]


def checked_node(database: str, query: str, settings: db.Settings | None = None) -> plans.Node:
    """The plan's only split node, which the arms have answered."""
    plan = checked_plan(database, query, settings)
    nodes = plans.split_nodes(plan)

    assert len(nodes) == 1, plan
    for block in (*nodes, *nodes[0].get("Subqueries", ())):
        assert "Rerun" not in block, block["Rerun"]
    return nodes[0]
