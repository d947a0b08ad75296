"""Loads tables, runs a tree with and without splitting, and gives a verdict."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from differential.judge import SPLIT, Verdict
from differential.reasons import missing_reason
from differential.trees.compare import difference
from differential.trees.query import Query
from differential.trees.schema import PRELUDE, Table
from differential.values import quote
from harness import db, plans
from harness.server_settings import NO_EXTRA_MEMORY, server_settings

MAX_THREADS = 4
# The default allows only as many threads as there are cores.
SERVER: db.Settings = {**NO_EXTRA_MEMORY, "split_exec.max_threads": MAX_THREADS}
# Estimates are poor above a subquery, and one nested loop over these tables takes minutes.
NO_NESTED_LOOPS: db.Settings = {"enable_nestloop": "off"}
STOCK: db.Settings = {
    **db.STOCK,
    **NO_NESTED_LOOPS,
    "work_mem": "256MB",
    "statement_timeout": "60s",
}
# Expressions that an outer join must fill with NULL can leave no side that the arms may scan.
KNOWN_LIMITS = re.compile("nullable side of an outer join|joins must start from|must fill one of")
PIPELINE_BREAKERS = ("Hash Join", "Merge Join", "Nested Loop", "Aggregate", "Group", "Unique")


@dataclass(frozen=True)
class Case:
    tables: tuple[Table, ...]
    query: Query
    settings: db.Settings

    @property
    def used_tables(self) -> list[Table]:
        sql = str(self.query)
        return [table for table in self.tables if re.search(rf"\b{table.name} t\d", sql)]

    def __str__(self) -> str:
        """A script for psql, in a new database."""
        statements = [
            "CREATE EXTENSION split_exec",
            *(f"ALTER SYSTEM SET {name} = {value}" for name, value in SERVER.items()),
            "SELECT pg_reload_conf()",
            PRELUDE.rstrip(";\n"),
            *(statement for table in self.used_tables for statement in table.script()),
            *(
                f"SET {name} = {quote(value)}"
                for name, value in {**SPLIT, **NO_NESTED_LOOPS, **self.settings}.items()
            ),
            str(self.query),
            *(f"ALTER SYSTEM RESET {name}" for name in SERVER),
            "SELECT pg_reload_conf()",
        ]
        return "\n".join(f"{statement};" for statement in statements)


def is_one_node(plan: plans.Node) -> bool:
    """Whether a single split node did all the joining and grouping."""
    ran = (node for node in plans.walk(plan) if node["Actual Loops"])
    by_stock = any(node["Node Type"] in PIPELINE_BREAKERS for node in ran)
    return len(plans.split_nodes(plan)) == 1 and not by_stock


def is_folded(plan: plans.Node) -> bool:
    """Whether a condition without columns was false, which leaves nothing to split."""
    nodes = list(plans.walk(plan))
    is_gated = any("One-Time Filter" in node and not node["Actual Rows"] for node in nodes)
    return is_gated or not any("Relation Name" in node or plans.is_split(node) for node in nodes)


class Judge:
    def __init__(self, stock: db.Connection, split: db.Connection) -> None:
        self.stock = stock
        self.split = split
        self.observer = plans.Observer(split)
        # Only the query's own plan is wanted, not one for each call of a function.
        db.configure(split, {"auto_explain.log_nested_statements": "off"})
        self.loaded: dict[str, Table] = {}

    def load(self, case: Case) -> None:
        for table in case.used_tables:
            if self.loaded.get(table.name) == table:
                continue
            self.stock.execute(f"DROP TABLE IF EXISTS {table.name}")
            for statement in table.script():
                self.stock.execute(statement)
            self.loaded[table.name] = table

    def _counters(self) -> Counter[str]:
        """They are the cluster's, so nothing else may run split queries meanwhile."""
        query = "SELECT spills, reruns_memory FROM split_exec.stats"
        spills, reruns = self.stock.execute(query).fetchall()[0]
        return Counter({"spilled": spills, "for memory": reruns})

    def _is_rightly_refused(self, sql: str) -> bool:
        reasons = self.split.execute("SELECT reason FROM split_exec.check_split(%s)", [sql])
        return any(KNOWN_LIMITS.search(reason or "") for (reason,) in reasons)

    def _ask_stock(self, sql: str) -> db.Answer:
        """A full hash join tests each NULL key of one side against each of the other's."""
        avoid = "SET LOCAL enable_hashjoin = off; " if "FULL JOIN" in sql else ""
        return db.ask(self.stock, avoid + sql)

    def judge(self, case: Case) -> Verdict:
        self.load(case)
        sql = str(case.query)
        db.configure(self.split, case.settings)
        before = self._counters()
        ours, executed = self.observer.ask(sql)
        reached = plans.coverage(*executed) + Counter((self._counters() - before).keys())
        reached["one node"] = any(map(is_one_node, executed))
        is_split = reached["split"] and not plans.subplans(*executed)
        reached["unsplit"] = not (
            is_split or any(map(is_folded, executed)) or self._is_rightly_refused(sql)
        )
        reached["with rows"] = bool(ours.rows)
        if files := self.stock.execute("SELECT name FROM pg_ls_tmpdir()").fetchall():
            return Verdict(reached, f"temporary files remain: {files}")
        if not reached["split"] and not ours.sqlstate and (why := missing_reason(self.split, sql)):
            return Verdict(reached, why)
        expected = self._ask_stock(sql)
        problem = difference(case.query.select, expected, ours)
        return Verdict(reached, problem and f"{problem}\nstock: {expected}\nsplit: {ours}")


@contextmanager
def open_judge() -> Iterator[Judge]:
    with server_settings(SERVER), db.scratch_database("trees") as database:
        db.psql(database, PRELUDE)
        with (
            db.connect(database, STOCK) as stock,
            db.connect(database, {**SPLIT, **NO_NESTED_LOOPS}) as split,
        ):
            yield Judge(stock, split)
