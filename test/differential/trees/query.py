"""A query's parts and their SQL, with what the generator must know to build on them."""

from dataclasses import dataclass
from enum import Enum, auto

from differential.query import clause


class Precision(Enum):
    """How far two plans agree on a value's text. Only an exact one may be a key."""

    EXACT = auto()
    ANY_SCALE = auto()  # they agree, but equal values may be shown differently: 1.0 and 1.00
    ROUNDED = auto()  # a float whose last digits depend on the order of the rows


@dataclass(frozen=True)
class Column:
    sql: str
    type: str
    # The most rows that share a value other than NULL, if known. It bounds a join's size.
    repeats: int | None = None
    # Whether it has values in common with other tables' keys of its type.
    is_key: bool = False
    has_few_values: bool = False
    is_from_subquery: bool = False
    precision: Precision = Precision.EXACT


@dataclass(frozen=True)
class Relation:
    """An item of FROM, and the conditions that it needs in WHERE."""

    sql: str
    columns: tuple[Column, ...]
    max_rows: int
    filters: tuple[str, ...] = ()

    def repeats(self, column: Column) -> int:
        return min(column.repeats or self.max_rows, self.max_rows)

    def __str__(self) -> str:
        return f"FROM {self.sql}{clause('WHERE', list(self.filters), ' AND ')}"


@dataclass(frozen=True)
class Select:
    source: Relation
    outputs: tuple[Column, ...]
    is_distinct: bool = False
    group_by: tuple[str, ...] = ()
    having: tuple[str, ...] = ()
    order: tuple[tuple[int, str], ...] = ()  # each is an output's index and a direction
    limit: str = ""
    distinct_on: int = 0  # how many of the leading sort keys

    def __str__(self) -> str:
        named = ", ".join(f"{output.sql} AS o{index}" for index, output in enumerate(self.outputs))
        order = [f"{index + 1} {direction}".rstrip() for index, direction in self.order]
        keys = ", ".join(str(index + 1) for index, _ in self.order[: self.distinct_on])
        distinct = f"DISTINCT ON ({keys}) " if keys else "DISTINCT " * self.is_distinct
        return (
            f"SELECT {distinct}{named} {self.source}"
            f"{clause('GROUP BY', list(self.group_by))}{clause('HAVING', list(self.having), ' AND ')}"
            f"{clause('ORDER BY', order)} {self.limit}".rstrip()
        )


@dataclass(frozen=True)
class Query:
    select: Select
    ctes: tuple[str, ...] = ()
    # Its subqueries, and a count of each of its joins: what a failure may be narrowed to.
    parts: tuple[Select, ...] = ()

    def __str__(self) -> str:
        return f"{clause('WITH', list(self.ctes))} {self.select}".lstrip()
