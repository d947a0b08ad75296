"""Decides whether an answer is right."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from harness import db

FLOAT_TYPES = (700, 701)
NUMERIC_TYPE = 1700
FLOAT_TOLERANCE = 1e-9


def same_rows(
    expected: Sequence[db.Row], answer: db.Answer, rounded_types: Sequence[int] = FLOAT_TYPES
) -> bool:
    """Equal as text, but for the rounding of floats, which differs between stock plans too."""

    def same(stock: str | None, ours: str | None, type_oid: int) -> bool:
        if stock is None or ours is None or type_oid not in rounded_types:
            return stock == ours
        return math.isclose(float(stock), float(ours), rel_tol=FLOAT_TOLERANCE)

    if answer.sqlstate or len(expected) != len(answer.rows):
        return False
    return all(
        stock == ours or all(map(same, stock, ours, answer.types))
        for stock, ours in zip(expected, answer.rows, strict=True)
    )


def same_in_any_order(expected: Sequence[db.Row], answer: db.Answer) -> bool:
    if not answer.sqlstate and Counter(expected) == Counter(answer.rows):
        return True
    ordered = replace(answer, rows=tuple(sorted(answer.rows, key=repr)))
    return same_rows(sorted(expected, key=repr), ordered)


def same_as_duckdb(rows: Sequence[Sequence[object]], answer: db.Answer) -> bool:
    """DuckDB averages and divides decimals as floats, so numerics may be rounded too."""
    texts = [tuple(None if value is None else str(value) for value in row) for row in rows]
    return same_rows(texts, answer, (*FLOAT_TYPES, NUMERIC_TYPE))


def is_ordered(sql: str) -> bool:
    """Whether it has an ORDER BY outside all parentheses."""
    found = 1
    while found:
        sql, found = re.subn(r"--.*|'[^']*'|\([^()']*\)", " ", sql)
    return bool(re.search(r"\bORDER\s+BY\b", sql, re.IGNORECASE))


def tied_rows(stock: db.Connection, sql: str, columns: int) -> list[list[db.Row]]:
    """The rows without the query's LIMIT, in groups that its ORDER BY does not tell apart.

    Ties are broken by all columns, once ascending and once descending. A group ends wherever both
    orders have given the same rows so far. A query that ends otherwise has no groups.
    """
    unlimited = re.sub(r"\bLIMIT\s+\d+\s*$", "", sql, flags=re.IGNORECASE)

    def ordered(direction: str) -> Sequence[db.Row]:
        keys = "".join(f", {column + 1} {direction}" for column in range(columns))
        return db.ask(stock, f"{unlimited}\n{keys}").rows

    groups: list[list[db.Row]] = []
    surplus: Counter[db.Row] = Counter()
    for down, up in zip(ordered("DESC"), ordered("ASC"), strict=False):
        if not surplus:
            groups.append([])
        groups[-1].append(up)
        for row, change in ((up, 1), (down, -1)):
            surplus[row] += change
            if not surplus[row]:
                del surplus[row]
    return groups


def follows_groups(groups: Sequence[Sequence[db.Row]], rows: Sequence[db.Row]) -> bool:
    """Whether rows begin the groups' rows, with any order inside each group."""
    start = 0
    for group in groups:
        if Counter(rows[start : start + len(group)]) - Counter(group):
            return False
        start += len(group)
    return start >= len(rows)
