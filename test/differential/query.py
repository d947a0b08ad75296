"""A query as a tree that can be shrunk, and its SQL: as it is tested, and as the oracle asks it.

The oracle's form pins down what stock PostgreSQL leaves open. It breaks ties by heap position,
hashes its groups where it can, and brings the inputs of float aggregates, to be summed exactly.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from differential.schema import FACT
from differential.signatures import Kind
from differential.values import quote

HEAP_ORDER = f"{FACT}.tableoid, {FACT}.ctid"
# Whether a condition rules a row out without an error. An error in another condition is then
# one that "cannot affect the result".
RULES_OUT = """CREATE FUNCTION rules_out(condition text, tables text[], rows text[])
RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
    passes bool;
BEGIN
    EXECUTE format('SELECT %s FROM %s', condition, (
        SELECT string_agg(format('(SELECT ($1[%s]::%I).*) %2$I', n, name), ', ')
        FROM unnest(tables) WITH ORDINALITY u (name, n))) INTO passes USING rows;
    RETURN passes IS NOT TRUE;
EXCEPTION WHEN data_exception OR feature_not_supported THEN
    RETURN false;
END $$;
"""


@dataclass(frozen=True)
class Node:
    type: str
    template: str
    operands: tuple["Node", ...] = ()

    def __str__(self) -> str:
        return f"({self.template.format(*self.operands)})" if self.operands else self.template

    def descendants(self) -> Iterator["Node"]:
        for operand in self.operands:
            yield operand
            yield from operand.descendants()


@dataclass(frozen=True)
class Output:
    """A column of the result. For an aggregate, `node` is the call."""

    node: Node
    kind: Kind = Kind.EXACT
    is_aggregate: bool = False
    filter: Node | None = None
    direction: str | None = None  # set for a key of ORDER BY
    having: str | None = None  # a test of this aggregate, such as "> 3"

    @property
    def has_own_order(self) -> bool:
        return "ORDER BY" in self.node.template

    def skipping_nulls(self) -> "Output":
        """A first or last that does not compute the sort keys of the rows that it skips."""
        if self.kind is not Kind.POSITIONAL:
            return self
        present = f"CASE WHEN {self.filter or 'true'} THEN {self.node.operands[0]} IS NOT NULL END"
        return replace(self, filter=Node("bool", present))

    def _filtered(self, call: str) -> str:
        return f"{call} FILTER (WHERE {self.filter})" if self.filter else call

    def sql(self, tie_break: str = "") -> str:
        if not self.is_aggregate:
            return str(self.node)
        call = self.node.template.format(*self.node.operands)
        if self.kind is Kind.POSITIONAL and tie_break:
            joint = "," if self.has_own_order else " ORDER BY"
            call = f"{call[:-1]}{joint} {tie_break})"
        return self._filtered(call)

    def inputs(self) -> str:
        arguments = ", ".join(f"({operand})::float8" for operand in self.node.operands)
        return self._filtered(f"array_agg(ARRAY[{arguments}])")


@dataclass(frozen=True)
class Join:
    kind: str  # JOIN, LEFT JOIN, RIGHT JOIN, EXISTS or NOT EXISTS
    table: str
    conditions: tuple[Node, ...]

    @property
    def is_filter(self) -> bool:
        return "EXISTS" in self.kind

    def __str__(self) -> str:
        on = " AND ".join(map(str, self.conditions))
        if self.is_filter:
            return f"{self.kind} (SELECT FROM {self.table} WHERE {on})"
        return f"{self.kind} {self.table} ON {on}"


@dataclass(frozen=True)
class Query:
    shape: str  # "rows", "groups" (totals, if it has no key) or "distinct"
    outputs: tuple[Output, ...]
    joins: tuple[Join, ...] = ()
    filters: tuple[Node, ...] = ()
    limit: str = ""
    wrapper: str = "{}"

    @property
    def tables(self) -> list[str]:
        return [FACT, *(join.table for join in self.joins if not join.is_filter)]

    @property
    def is_rescanned(self) -> bool:
        return "LATERAL" in self.wrapper

    @property
    def in_heap_order(self) -> bool:
        """Whether the oracle's plan meets the rows of a group in heap order."""
        sorts = any(output.kind in (Kind.SORTS, Kind.POSITIONAL) for output in self.outputs)
        return not self.joins and not sorts

    @property
    def order_keys(self) -> list[int]:
        """The outputs that the result is sorted on. A limit on groups needs a total order."""
        outputs = list(enumerate(self.outputs))
        keys = [index for index, output in outputs if output.direction is not None]
        if self.limit and self.shape != "rows":
            keys += [i for i, output in outputs if i not in keys and not output.is_aggregate]
        return keys

    def without_idle_order_keys(self) -> "Query":
        """No two groups tie on all their keys, so a sort on later aggregates decides nothing."""
        outputs = list(self.outputs)
        for index in reversed(self.order_keys):
            if not outputs[index].is_aggregate:
                break
            outputs[index] = replace(outputs[index], direction=None)
        return replace(self, outputs=tuple(outputs))

    def _among_contenders(self, key_count: int) -> str:
        """A condition that drops the rows that lose a top-k on its first keys alone."""
        row = f"ROW({', '.join(f'{table}.id' for table in self.tables)})::text"
        keys = [self.outputs[key] for key in self.order_keys[:key_count]]
        order = ", ".join(f"coalesce({key.node}) {key.direction}" for key in keys)
        wanted = sum(map(int, re.findall(r"\d+", self.limit)))
        fetch = f"ORDER BY {order} FETCH FIRST {wanted} ROWS WITH TIES"
        return f"{row} IN (SELECT {row} {self._source(lazy=True)} {fetch})"

    def _source(self, lazy: bool, deciding_keys: int = 0) -> str:
        conditions = [str(condition) for condition in self.filters]
        infallible = [str(join) for join in self.joins if join.is_filter]
        infallible += [f"{FACT}.id % 3 <> n"] if self.is_rescanned else []
        if lazy and conditions:
            rows = ", ".join(f"{table}::text" for table in self.tables)
            tests = [f"({condition}) IS NOT TRUE" for condition in infallible] + [
                f"rules_out({quote(condition)}, ARRAY{self.tables}, ARRAY[{rows}])"
                for condition in conditions
            ]
            conditions = [
                f"CASE WHEN {' OR '.join(tests)} THEN false ELSE {' AND '.join(conditions)} END"
            ]
        conditions += infallible
        conditions += [self._among_contenders(deciding_keys)] if deciding_keys else []
        joins = "".join(f" {join}" for join in self.joins if not join.is_filter)
        return f"FROM {FACT}{joins}" + clause("WHERE", conditions, " AND ")

    def sql(self, oracle: bool = False, lazy: bool = False, deciding_keys: int = 0) -> str:
        """The lazy oracle leaves out the errors that a split plan may leave out."""
        ids = ", ".join(f"{table}.id" for table in self.tables)
        tie_break = ids if self.joins else HEAP_ORDER if oracle else ""
        columns = [
            (each.skipping_nulls() if lazy else each).sql(tie_break) for each in self.outputs
        ]
        having = [
            f"{column} {output.having}"
            for column, output in zip(columns, self.outputs, strict=True)
            if output.having
        ]
        order = [f"{key + 1} {self.outputs[key].direction or ''}" for key in self.order_keys]
        if self.shape == "rows" and tie_break and (self.limit or not self.joins):
            order.append(tie_break)
        if lazy and self.shape == "rows":
            # PostgreSQL computes volatile outputs after the sort, for the rows it returns.
            for index in set(range(len(columns))) - set(self.order_keys):
                columns[index] = f"CASE WHEN random() < 2 THEN {columns[index]} END"
        if oracle:
            columns += [output.inputs() for output in self.outputs if output.kind is Kind.ROUNDS]

        distinct = "DISTINCT " if self.shape == "distinct" else ""
        named = ", ".join(f"{column} AS o{index}" for index, column in enumerate(columns))
        sql = f"SELECT {distinct}{named} {self._source(lazy, deciding_keys)}"
        if self.shape == "groups":
            keys = [str(i + 1) for i, output in enumerate(self.outputs) if not output.is_aggregate]
            sql += clause("GROUP BY", keys) + clause("HAVING", having, " AND ")
        if oracle and self.shape != "rows":
            sql = f"SELECT * FROM ({sql} OFFSET 0) unsorted"
        return self.wrapper.format(f"{sql}{clause('ORDER BY', order)} {self.limit}".rstrip())


def clause(keyword: str, items: list[str], separator: str = ", ") -> str:
    return f" {keyword} {separator.join(items)}" if items else ""
