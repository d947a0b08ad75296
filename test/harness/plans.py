"""Finds SplitExec nodes in plans, so that a test can tell a split query from a refused one."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import psycopg

from harness.db import Answer, Connection, ask, configure, scalar

Node = dict[str, Any]


def explain(connection: Connection, query: str, options: str = "ANALYZE") -> Node:
    """The top node of EXPLAIN's plan."""
    plan: Node = scalar(connection, f"EXPLAIN ({options}, FORMAT JSON) {query}")[0]["Plan"]
    return plan


def walk(plan: Node) -> Iterator[Node]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from walk(child)


def is_split(node: Node) -> bool:
    return node.get("Custom Plan Provider") == "SplitExec"


def split_nodes(*plans: Node) -> list[Node]:
    """The SplitExec nodes, less those that EXPLAIN ANALYZE shows never ran."""
    nodes = (node for plan in plans for node in walk(plan))
    return [node for node in nodes if is_split(node) and node.get("Actual Loops") != 0]


def subplans(*plans: Node) -> list[Node]:
    """The subqueries that are run or probed for each row."""
    nodes = (node for plan in plans for node in walk(plan))
    return [node for node in nodes if node.get("Parent Relationship") == "SubPlan"]


def reruns(*plans: Node) -> list[str]:
    """Leaves out the CPU's redoing a slow emulator's rows, which depends on the machine's load."""
    causes = (str(node["Rerun"]) for node in split_nodes(*plans) if "Rerun" in node)
    return [cause for cause in causes if "device was too slow" not in cause]


def pipelines(*plans: Node) -> list[Node]:
    return [pipeline for node in split_nodes(*plans) for pipeline in node.get("Pipelines", ())]


def device_kernels(*plans: Node) -> set[str]:
    return {kernel for each in pipelines(*plans) for kernel in each.get("Device Kernel", ())}


def spilled_kilobytes(*plans: Node) -> int:
    return sum(pipeline["Spilled"] for pipeline in pipelines(*plans))


def worker_pages(*plans: Node) -> int:
    return sum(pipeline.get("Worker Pages", 0) for pipeline in pipelines(*plans))


def coverage(*plans: Node) -> Counter[str]:
    """Counts 1 for each part of the extension that the plans reached."""
    nodes = split_nodes(*plans)
    reached = {
        "split": bool(nodes),
        "rerun": bool(reruns(*plans)),
        "device": any(node.get("Device Rows") for node in nodes),
        "generated": "generated" in device_kernels(*plans),
        "interpreted": bool(device_kernels(*plans) - {"generated"}),
        "cached": any(node.get("Cached Pages") for node in nodes),
        "workers": worker_pages(*plans) > 0,
        **{node["Terminal"]: True for node in nodes},
    }
    return Counter(name for name, hit in reached.items() if hit)


class Observer:
    """Gets an answer and its plans from one execution, through auto_explain.

    That reaches plans inside functions, cursors and EXECUTE. A statement that fails has no plan.
    The server's other notices and warnings gather in `notices`.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.notices: set[str] = set()
        self._plans: list[Node] = []
        connection.execute("LOAD 'auto_explain'")
        options = {
            "analyze": "on",
            "timing": "off",
            "nested_statements": "on",
            "format": "json",
            "level": "notice",
            "min_duration": 0,
        }
        configure(connection, {f"auto_explain.log_{key}": value for key, value in options.items()})
        connection.add_notice_handler(self._on_notice)

    def _on_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        _, found, text = (notice.message_primary or "").partition(" plan:\n")
        if found:
            self._plans.append(json.loads(text)["Plan"])
        else:
            self.notices.add(f"{notice.severity}: {notice.message_primary}")

    def ask(self, query: str) -> tuple[Answer, list[Node]]:
        self._plans = []
        answer = ask(self.connection, query)
        plans, self._plans = self._plans, []
        return answer, plans
