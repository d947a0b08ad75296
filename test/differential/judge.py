"""Loads a schema, runs a query with and without splitting, and gives a verdict."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from differential.compare import Comparison
from differential.query import RULES_OUT, Query
from differential.reasons import missing_reason
from differential.schema import DIMENSIONS, FACT, Schema
from differential.signatures import Kind
from differential.values import PRELUDE, quote
from harness import db, plans

HASHED: db.Settings = {**db.STOCK, "enable_sort": "off", "work_mem": "256MB"}
# Which error comes first, if any does, differs among these.
OTHER_STOCK_PLANS = (
    (),
    ("sort",),
    ("hashagg",),
    ("hashjoin", "nestloop"),
    ("hashjoin", "mergejoin"),
    ("mergejoin", "nestloop"),
)
SPLIT: db.Settings = {**db.FORCED, "statement_timeout": "60s"}


@dataclass(frozen=True)
class Case:
    schema: Schema
    query: Query
    settings: db.Settings

    def __str__(self) -> str:
        """In the form of the files in test/cases."""
        setup = [f"{statement};" for statement in self.schema.script()]
        settings = {"timezone": self.schema.zone, **self.settings}
        sets = [f"SET {name} = {quote(value)};" for name, value in settings.items()]
        return "\n".join([*setup, "-- queries", *sets, f"{self.query.sql()};"])


@dataclass(frozen=True)
class Verdict:
    reached: Counter[str]
    problem: str | None = None


class Judge:
    def __init__(self, stock: db.Connection, split: db.Connection) -> None:
        self.stock = stock
        self.split = split
        self.observer = plans.Observer(split)
        self.loaded: Schema | None = None

    def load(self, schema: Schema) -> None:
        if schema is self.loaded:
            return
        self.loaded = None
        self.stock.execute(f"DROP TABLE IF EXISTS {', '.join([FACT, *DIMENSIONS])} CASCADE")
        for statement in schema.script():
            self.stock.execute(statement)
        db.configure(self.split, {"timezone": schema.zone})
        self.loaded = schema

    def _other_stock_answers(self, query: Query) -> Iterator[db.Answer]:
        for disabled in OTHER_STOCK_PLANS:
            sets = "".join(f"SET LOCAL enable_{name} = off; " for name in disabled)
            yield db.ask(self.stock, f"SET LOCAL enable_sort = on; {sets}{query.sql()}")

    def _judge_error(self, query: Query, expected: db.Answer, ours: db.Answer) -> str | None:
        if expected == ours or ours in self._other_stock_answers(query):
            return None
        # The case's own settings may give another join order, which the rerun shares.
        if ours == db.ask(self.split, f"SET LOCAL split_exec.enabled = off; {query.sql()}"):
            return None
        # An index scan computes the outputs in sorted order too.
        if query.shape == "rows" and ours == db.ask(self.stock, query.sql(lazy=True)):
            return None
        # A hashed aggregate raises the errors of groups past the limit too.
        if query.shape != "rows" and query.limit:
            return self._judge_error(replace(query, limit=""), expected, ours)
        return "no stock plan raises this error"

    def _judge_omitted_error(self, query: Query, ours: db.Answer) -> str | None:
        def answers() -> Iterator[db.Answer]:
            yield db.ask(self.stock, query.sql(oracle=True, lazy=True))
            if query.shape == "rows" and query.limit:
                for keys in range(1, len(query.order_keys)):
                    yield db.ask(self.stock, query.sql(oracle=True, lazy=True, deciding_keys=keys))
            yield from self._other_stock_answers(query)
            if query.shape == "groups" and query.limit:
                yield from self._other_stock_answers(query.without_idle_order_keys())

        comparison = Comparison(query, by_stock=True)
        if any(not each.sqlstate and not comparison.difference(each, ours) for each in answers()):
            return None
        return "an error that affects the result was left out"

    def _is_planned_split(self, query: Query) -> bool:
        plan = db.ask(self.split, f"EXPLAIN {query.sql()}")
        return "(SplitExec)" in str(plan.rows)

    def judge(self, case: Case) -> Verdict:
        self.load(case.schema)
        query = case.query
        db.configure(self.split, case.settings)
        ours, executed = self.observer.ask(query.sql())
        reached = plans.coverage(*executed)
        if ours.sqlstate:
            reached = Counter(error=1, split=self._is_planned_split(query))
        elif not reached["split"]:
            return Verdict(reached, missing_reason(self.split, query.sql()))

        expected = db.ask(self.stock, query.sql(oracle=True))
        reached["with rows"] = bool(ours.rows)
        if overflow_depends_on_order(query, expected, ours) and (ours.sqlstate or reached["rerun"]):
            problem = None
        elif ours.sqlstate:
            problem = self._judge_error(query, expected, ours)
        elif expected.sqlstate:
            reached["omitted error"] = 1
            problem = self._judge_omitted_error(query, ours)
        else:
            by_stock = bool(reached["rerun"]) or any(map(stock_node_decides, executed))
            problem = Comparison(query, by_stock).difference(expected, ours)
        return Verdict(reached, problem and f"{problem}\nstock: {expected}\nsplit: {ours}")


def overflow_depends_on_order(query: Query, *answers: db.Answer) -> bool:
    """Stock's running sums may overflow in one order of the rows, and not in another."""
    messages = {
        "interval out of range"
        if output.node.type == "interval"
        else "value out of range: overflow"
        for output in query.outputs
        if output.kind is Kind.ROUNDS or (output.is_aggregate and output.node.type == "interval")
    }
    return any(answer.message in messages for answer in answers)


def stock_node_decides(plan: plans.Node) -> bool:
    """Whether a stock node above a split one sorts its rows or aggregates them."""
    if plans.is_split(plan) or not plans.split_nodes(plan):
        return False
    decides = plan["Node Type"] in ("Sort", "Incremental Sort", "Aggregate", "Unique", "Group")
    return decides or any(map(stock_node_decides, plan.get("Plans", ())))


@contextmanager
def open_judge(name: str) -> Iterator[Judge]:
    with db.scratch_database(name) as database:
        db.psql(database, PRELUDE + RULES_OUT)
        with db.connect(database, HASHED) as stock, db.connect(database, SPLIT) as split:
            yield Judge(stock, split)
