"""Checks that a query which is not split says why, in check_split and on_refusal alike."""

import re

import psycopg

from harness import db, plans

# Under split_exec.force, and for a plan that scans a table, these cannot be the cause.
FALSE_CAUSES = re.compile("lost on cost|so few rows|reads no table|only combines|replaced its plan")


def missing_reason(connection: db.Connection, query: str) -> str | None:
    """What is wrong with the query's reasons, if it is not split. Splitting must be forced."""
    notices: set[str] = set()

    def note(notice: psycopg.errors.Diagnostic) -> None:
        if notice.sqlstate == "0A000":
            notices.add(notice.message_primary or "")

    check = "SELECT reason FROM split_exec.check_split(%s) WHERE reason IS NOT NULL"
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL statement_timeout = 0")
        reasons = {reason for (reason,) in connection.execute(check, [query])}
        connection.execute("SET LOCAL split_exec.on_refusal = notice")
        connection.add_notice_handler(note)
        plan = plans.explain(connection, query, "VERBOSE")
        connection.remove_notice_handler(note)
    if plans.split_nodes(plan):
        return None

    has_table = any(
        "Relation Name" in node and node["Schema"] == "public" for node in plans.walk(plan)
    )
    # A part that a false condition has cut from the plan may still have been planned as split.
    if not reasons and any(node.get("One-Time Filter") == "false" for node in plans.walk(plan)):
        return None
    if not reasons:
        return "it is not split, and check_split gives no reason"
    if has_table and all(FALSE_CAUSES.search(reason) for reason in reasons):
        return f"it is not split, and no reason is true: {reasons}"
    if has_table and not (notices and notices <= reasons):
        return f"it is not split, and on_refusal says {notices} where check_split says {reasons}"
    return None
