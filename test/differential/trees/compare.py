"""Decides whether a tree's rows are stock's: equal as text, but for the last digits of some floats."""

import math
from collections import Counter, defaultdict

from differential.trees.query import Precision, Select
from harness.db import Answer, Row

RELATIVE_TOLERANCE = 1e-9
# Stock's variance of equal values may be a little above zero.
ABSOLUTE_TOLERANCE = 1e-6


def is_close(stock: str | None, ours: str | None) -> bool:
    if stock is None or ours is None:
        return stock == ours
    return math.isclose(
        float(stock), float(ours), rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
    )


def unmatched_row(select: Select, expected: Answer, ours: Answer) -> Row | None:
    rounded = [n for n, each in enumerate(select.outputs) if each.precision is Precision.ROUNDED]

    def identity(row: Row) -> Row:
        return tuple(cell for index, cell in enumerate(row) if index not in rounded)

    stock_rows, our_rows = Counter(expected.rows), Counter(ours.rows)
    unmatched: defaultdict[Row, list[Row]] = defaultdict(list)
    for row in (stock_rows - our_rows).elements():
        unmatched[identity(row)].append(row)
    for row in (our_rows - stock_rows).elements():
        twins = unmatched[identity(row)]
        twin = next((t for t in twins if all(is_close(t[n], row[n]) for n in rounded)), None)
        if twin is None:
            return row
        twins.remove(twin)
    return None


def difference(select: Select, expected: Answer, ours: Answer) -> str | None:
    if expected.sqlstate or ours.sqlstate:
        return "no query here should raise an error"
    if expected.types != ours.types:
        return "the types differ"
    if len(expected.rows) != len(ours.rows):
        return "the number of rows differs"
    for index, _ in select.order:
        if [row[index] for row in expected.rows] != [row[index] for row in ours.rows]:
            return "the sort keys differ"
    row = unmatched_row(select, expected, ours)
    return None if row is None else f"stock has no row {row}"
