"""Random queries over a schema, and random settings to run them under."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random

from differential.query import Join, Node, Output, Query
from differential.schema import DIMENSIONS, FACT, Schema, SchemaMaker
from differential.signatures import AGGREGATES, CHOICES, OPERATIONS, Kind, Signature
from differential.values import INSTANTS, NUMBERS, STRINGS, TYPES
from harness import db

WRAPPERS = (
    *("{}",) * 16,
    "SELECT * FROM ({}) inside",
    "WITH kept AS MATERIALIZED ({}) SELECT * FROM kept",
    "SELECT again.* FROM generate_series(0, 2) n, LATERAL ({}) again",
)
JOIN_KINDS = (
    "JOIN",
    "JOIN",
    "JOIN",
    "LEFT JOIN",
    "LEFT JOIN",
    "RIGHT JOIN",
    "EXISTS",
    "NOT EXISTS",
)
Families = list[list[Signature]]


def families(signatures: Iterable[Signature]) -> Families:
    grouped = defaultdict(list)
    for signature in signatures:
        grouped[signature.family, signature.kind].append(signature)
    return list(grouped.values())


OPERATIONS_OF = {name: families(op for op in OPERATIONS if op.result == name) for name in TYPES}
PLAIN_AGGREGATES = families(
    each for each in AGGREGATES if each.family in ("count(*)", "sum({})", "avg({})", "max({})")
)
ALL_AGGREGATES = families(AGGREGATES)


def comparable(left: str, right: str) -> bool:
    return left == right or any({left, right} <= {*kin} for kin in (NUMBERS, INSTANTS, STRINGS))


class QueryMaker:
    def __init__(self, maker: SchemaMaker, schema: Schema) -> None:
        self.rng = maker.rng
        self.maker = maker
        self.columns: dict[str, list[Node]] = defaultdict(list)
        self.cells: dict[Node, set[str]] = {}
        for table in schema.tables:
            for index, column in enumerate(table.columns):
                node = Node(column.type.name, f"{table.name}.{column.name}")
                self.columns[table.name].append(node)
                self.cells[node] = {row[index].strip("'") for row in table.rows} - {"NULL"}
        self.scope: list[Node] = []

    def _constant(self, type: str) -> Node:
        constant = self.maker.constant(type)
        return Node(type, f"(SELECT {constant})" if self.rng.random() < 0.05 else f"({constant})")

    def _call(self, choices: Families, depth: int) -> tuple[Signature, Node]:
        """Prefers operand types that a column has, and a column as the first operand."""
        rng = self.rng
        present = {column.type for column in self.scope}
        for _ in range(5):
            signature = rng.choice(rng.choice(choices))
            if present.issuperset(signature.operands[:1]):
                break
        operands = tuple(
            self._constant(type) if index and rng.random() < 0.5 else self._typed(type, depth)
            for index, type in enumerate(signature.operands)
        )
        return signature, Node(signature.result, signature.choose(rng), operands)

    def _typed(self, type: str, depth: int) -> Node:
        rng = self.rng
        columns = [column for column in self.scope if column.type == type]
        if depth > 0 and (not columns or rng.random() < 0.5):
            return self._call(OPERATIONS_OF[type], depth - 1)[1]
        return rng.choice(columns) if columns else self._constant(type)

    def _depth(self) -> int:
        return self.rng.choice((0, 0, 0, 1, 1, 2, 3))

    def _expression(self) -> Node:
        return self._typed(self.rng.choice(self.scope).type, self._depth())

    def _compared(self, left: Node, right: Node) -> Node:
        return Node("bool", f"{{}} {self.rng.choice(CHOICES['compare'])} {{}}", (left, right))

    def _comparison(self) -> Node:
        column = self.rng.choice(self.scope)
        return self._compared(column, self._constant(column.type))

    def _condition(self) -> Node:
        """Many random conditions hold for no row, so some are negated or widened."""
        rng = self.rng
        if rng.random() < 0.35:
            condition = self._comparison()
        else:
            condition = self._call(OPERATIONS_OF["bool"], self._depth())[1]
        template = rng.choice(("", "", "{} IS NOT TRUE", "{} OR t.id % 4 = 0"))
        return Node("bool", template, (condition,)) if template else condition

    def _join(self, table: str, is_first: bool) -> Join:
        """Only the first join may match many rows, which keeps the result small."""
        rng = self.rng
        theirs = self.columns[table]
        pairs = [(a, b) for a in self.scope for b in theirs if comparable(a.type, b.type)]
        matching = [(a, b) for a, b in pairs if not self.cells[a].isdisjoint(self.cells[b])]
        by_id = [pair for pair in matching if pair[1] is theirs[0]] or [(self.scope[1], theirs[0])]
        many = is_first and matching and rng.random() < 0.7
        keys = [rng.choice(matching if many else by_id)]
        if rng.random() < 0.2:
            keys.append(rng.choice(matching or pairs))
        conditions = [Node("bool", "{} = {}", pair) for pair in keys]
        if rng.random() < 0.3:
            conditions.append(self._compared(*rng.choice(pairs)))
        outer_scope, self.scope = self.scope, [*self.scope, *theirs]
        if rng.random() < 0.2:
            conditions.append(self._comparison())
        join = Join(rng.choice(JOIN_KINDS), table, tuple(conditions))
        if join.is_filter:
            self.scope = outer_scope
        return join

    def _aggregate(self) -> Output:
        rng = self.rng
        choices = PLAIN_AGGREGATES if rng.random() < 0.5 else ALL_AGGREGATES
        signature, call = self._call(choices, self._depth())
        output = Output(call, signature.kind, is_aggregate=True)
        if rng.random() < 0.15:
            output = replace(output, filter=self._condition())
        if rng.random() < 0.05 and signature.kind is not Kind.ROUNDS:
            test = f"{rng.choice(CHOICES['compare'])} {self.maker.constant(call.type)}"
            output = replace(output, having=test)
        return output

    def _group_key(self) -> Output:
        sorted_key = self.columns[FACT][1]
        return Output(sorted_key if self.rng.random() < 0.15 else self._expression(), Kind.PICKS)

    def _ordered(self, outputs: list[Output], most_keys: int) -> tuple[Output, ...]:
        self.rng.shuffle(outputs)
        for index, output in enumerate(outputs[:most_keys]):
            if output.kind is not Kind.ROUNDS:
                outputs[index] = replace(output, direction=self.rng.choice(CHOICES["direction"]))
        return tuple(outputs)

    def _limit(self) -> str:
        rng = self.rng
        count = rng.choice(("0", "(SELECT 5)", "5000", *("1", "3", "10", "100") * 3))
        return f"LIMIT {count}{rng.choice(('', '', '', ' OFFSET 2', ' OFFSET 40'))}"

    def query(self) -> Query:
        rng = self.rng
        self.scope = self.columns[FACT]
        tables = DIMENSIONS[: rng.choice((0, 0, 0, 0, 0, 0, 1, 1, 2, 3))]
        joins = tuple(self._join(table, table == tables[0]) for table in tables)
        filters = tuple(self._condition() for _ in range(rng.choice((0, 0, 0, 1, 1, 1, 2, 3))))
        shape = rng.choice(("groups",) * 7 + ("rows", "rows", "distinct"))
        if shape == "rows":
            outputs = [Output(self._expression()) for _ in range(rng.randint(1, 4))]
            order_keys = rng.randint(1, 3)
        else:
            key_count = rng.choice((0, 0, 1, 1, 1, 2, 3)) or shape == "distinct"
            outputs = [self._group_key() for _ in range(key_count)]
            outputs += [self._aggregate() for _ in range(rng.randint(1, 3) * (shape == "groups"))]
            order_keys = rng.choice((0, 0, 1, 2)) if key_count else 0
        limit = self._limit() if order_keys and rng.random() < 0.6 else ""
        ordered = self._ordered(outputs, order_keys)
        return Query(shape, ordered, joins, filters, limit, rng.choice(WRAPPERS))


def random_settings(rng: Random, shares: Sequence[float]) -> db.Settings:
    return {
        "split_exec.device_share": rng.choice(shares),
        "split_exec.use_cache": rng.choice(("on", "on", "off")),
        "split_exec.batch_rows": rng.choice((0, 0, 0, 1, 7, 64)),
        "split_exec.threads": rng.choice((0, 0, 1, 3)),
        "work_mem": rng.choice(("4MB", "4MB", "64kB")),
        # So that a scan sometimes has workers, or a join's other side a parallel plan.
        "parallel_leader_participation": "off",
        "max_parallel_workers_per_gather": rng.choice((0, 0, 0, 0, 1)),
        "min_parallel_table_scan_size": 0,
        "parallel_setup_cost": 0,
        "parallel_tuple_cost": 0,
    }
