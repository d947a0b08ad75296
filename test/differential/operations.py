"""Each scalar operation against PostgreSQL's own function, on tame and on wild operands.

The operation is a group key, so the arms must compute it. One bad row makes a whole query fail or
rerun, which would hide the other rows' answers; so such a query is halved until that row is alone.
"""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from differential.judge import SPLIT
from differential.signatures import OPERATIONS, Signature
from differential.values import DECLARED_TYPES, PRELUDE, TYPES, ZONES, Type
from harness import db, plans

MOST_OPERANDS = max(len(signature.operands) for signature in OPERATIONS)
TAME_ROWS = 100
WILD_ROWS = 400
LEAST_COMPUTED_FRACTION = 0.9
DATE_STYLES = ("ISO, MDY", "SQL, DMY", "German", "Postgres, MDY")


def column_name(type: Type, position: int) -> str:
    return f"c{DECLARED_TYPES.index(type)}_{position}"


@dataclass
class Checker:
    stock: db.Connection
    observer: plans.Observer
    rng: Random
    totals: Counter[str] = field(default_factory=Counter)

    def _cell(self, type: Type, row: int) -> str:
        wildness = 0.6 * (row >= TAME_ROWS)
        value = "NULL" if self.rng.random() < 0.04 else type.value(self.rng, wildness)
        return f"{value}::{type.declared}"

    def load(self) -> None:
        columns = [(type, at) for type in DECLARED_TYPES for at in range(MOST_OPERANDS)]
        names = ", ".join(column_name(*column) for column in columns)
        rows = ", ".join(
            f"({row}, {', '.join(self._cell(type, row) for type, _ in columns)})"
            for row in range(TAME_ROWS + WILD_ROWS)
        )
        self.stock.execute("DROP TABLE IF EXISTS t")
        self.stock.execute(f"CREATE TABLE t (id, {names}) AS VALUES {rows}")
        self.stock.execute("VACUUM ANALYZE t")

    def expressions(self, signature: Signature) -> Iterator[tuple[str, list[str]]]:
        """With a column for each operand, then with one column and constants."""
        rng = self.rng
        columns = [
            column_name(rng.choice([type for type in DECLARED_TYPES if type.name == name]), at)
            for at, name in enumerate(signature.operands)
        ]
        yield signature.choose(rng).format(*columns), columns
        if len(columns) > 1:
            kept = rng.randrange(len(columns))
            operands = [f"({TYPES[name].value(rng, 0.2)}::{name})" for name in signature.operands]
            operands[kept] = columns[kept]
            yield signature.choose(rng).format(*operands), [columns[kept]]

    def first_wrong_row(self, expression: str, rows: range) -> tuple[int, str] | None:
        where = f"id BETWEEN {rows[0]} AND {rows[-1]}"
        query = f"SELECT id, {expression} FROM t WHERE {where} GROUP BY 1, 2 ORDER BY 1"
        ours, executed = self.observer.ask(query)
        expected = db.ask(self.stock, query)
        reached = plans.coverage(*executed)
        if len(rows) > 1 and (ours != expected or ours.sqlstate or reached["rerun"]):
            middle = len(rows) // 2
            wrong = self.first_wrong_row(expression, rows[:middle])
            wrong = wrong or self.first_wrong_row(expression, rows[middle:])
            if wrong or ours == expected or (ours.sqlstate and expected.sqlstate):
                return wrong
        if ours != expected or (expected.sqlstate or "").startswith("42"):
            return rows[0], f"{query}\nstock: {expected}\nsplit: {ours}"
        outcome = "rerun" if reached["rerun"] else "computed" if reached["split"] else "refused"
        self.totals["errors" if ours.sqlstate else outcome] += len(rows)
        return None

    def check(self, signature: Signature, tame_rows: int, wild_rows: int) -> None:
        for expression, columns in self.expressions(signature):
            start = TAME_ROWS + self.rng.randint(0, WILD_ROWS - wild_rows)
            for rows in (range(tame_rows), range(start, start + wild_rows)):
                if wrong := self.first_wrong_row(expression, rows):
                    row, problem = wrong
                    shown = ", ".join(f"pg_typeof({name}), {name}" for name in columns)
                    operands = db.ask(self.stock, f"SELECT {shown} FROM t WHERE id = {row}")
                    print(f"==== {signature.template} on {str(operands.rows[0])[:400]}\n{problem}")
                    self.totals["mismatches"] += 1
                    return


def run(options: Namespace) -> bool:
    rng = Random(options.seed)
    rounds, tame_rows, wild_rows = (8, TAME_ROWS, 30) if options.thorough else (1, 20, 3)
    signatures = [each for each in OPERATIONS if options.matching in each.template]
    with (
        db.scratch_database("operations") as database,
        db.connect(database, db.STOCK) as stock,
        db.connect(database, SPLIT) as split,
    ):
        stock.execute(PRELUDE)
        checker = Checker(stock, plans.Observer(split), rng)
        for _ in range(rounds):
            checker.load()
            for signature in signatures:
                zone, share = rng.choice(ZONES), rng.choice(options.shares)
                times = {"timezone": zone, "DateStyle": rng.choice(DATE_STYLES)}
                db.configure(stock, times)
                db.configure(split, {**times, "split_exec.device_share": share})
                before = checker.totals["mismatches"]
                checker.check(signature, tame_rows, wild_rows)
                if checker.totals["mismatches"] > before:
                    print(f"with {times}, at share {share}\n")
    totals = checker.totals
    counts = ", ".join(f"{count} {name}" for name, count in totals.most_common())
    print(f"{len(signatures)} operations; of their values, {counts}")
    answered = totals["computed"] + totals["rerun"] + totals["refused"]
    return not totals["mismatches"] and totals["computed"] > LEAST_COMPUTED_FRACTION * answered
