"""Decides whether a split query's rows are the oracle's, allowing only what may differ."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import takewhile

from differential import floats
from differential.query import Output, Query
from differential.signatures import Kind
from harness.db import Answer, Row

SECONDS_IN = {"year": 360 * 86_400, "mon": 30 * 86_400, "day": 86_400}


def interval_seconds(text: str) -> Decimal:
    total = Decimal()
    for count, unit in re.findall(r"([-+]?\d+) (year|mon|day)", text):
        total += int(count) * SECONDS_IN[unit]
    for sign, hours, minutes, seconds in re.findall(r"(-?)(\d+):(\d+):([\d.]+)", text):
        total += (-1 if sign else 1) * (int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds))
    return total


def by_value(text: str | None, type: str) -> Hashable:
    """The same for values that are equal but shown differently."""
    if text is None or text == "NaN":
        return text
    if type in ("numeric", "float4", "float8"):
        return Decimal(text)
    if type == "interval" and "infinity" not in text:
        return interval_seconds(text)
    return text.rstrip(" ") if type == "bpchar" else text


@dataclass(frozen=True)
class Comparison:
    query: Query
    # A stock node did part of the work, so ties and float sums fall as they do in some stock plan.
    by_stock: bool

    def _may_break_ties(self, output: Output) -> bool:
        """Stock's sort inside an aggregate is not stable."""
        return self.by_stock and output.kind is Kind.POSITIONAL and output.has_own_order

    def _identity(self, row: Row) -> tuple[Hashable, ...]:
        """A row, less what is allowed to differ."""
        ordered = self.query.in_heap_order and not self.by_stock
        loose = (Kind.SORTS,) if ordered else (Kind.SORTS, Kind.PICKS)
        return tuple(
            by_value(cell, output.node.type) if output.kind in loose else cell
            for cell, output in zip(row, self.query.outputs, strict=False)
            if output.kind is not Kind.ROUNDS and not self._may_break_ties(output)
        )

    def _sort_keys(self, rows: Sequence[Row]) -> object:
        outputs = self.query.outputs
        settled = takewhile(lambda k: not self._may_break_ties(outputs[k]), self.query.order_keys)
        keys = [(key, outputs[key].node.type) for key in settled]
        sequence = [tuple(by_value(row[key], type) for key, type in keys) for row in rows]
        return Counter(sequence) if self.query.is_rescanned else sequence

    def _floats_agree(self, expected: Row, ours: Row) -> bool:
        outputs = self.query.outputs
        rounded = [index for index, output in enumerate(outputs) if output.kind is Kind.ROUNDS]
        for index, inputs in zip(rounded, expected[len(outputs) :], strict=False):
            call = outputs[index].node
            name = call.template.partition("(")[0]
            if not floats.is_right(name, call.type, inputs, expected[index], ours[index]):
                return False
        return True

    def difference(self, expected: Answer, ours: Answer) -> str | None:
        query = self.query
        if expected.types[: len(ours.types)] != ours.types:
            return "the types differ"
        if len(expected.rows) != len(ours.rows):
            return "the number of rows differs"
        if self._sort_keys(expected.rows) != self._sort_keys(ours.rows):
            return "the sort keys differ"
        if query.shape == "rows" and not query.joins:
            if not self.by_stock:
                return None if expected.rows == ours.rows else "the rows, or their ties, differ"
            if query.limit:
                return None

        unmatched: dict[Hashable, list[Row]] = {}
        for row in expected.rows:
            unmatched.setdefault(self._identity(row), []).append(row)
        for row in ours.rows:
            twins = unmatched.get(self._identity(row), [])
            if not twins:
                return f"stock has no row {row}"
            twin = next((t for t in twins if self.by_stock or self._floats_agree(t, row)), None)
            if twin is None:
                return f"a float in {row} is not the exact result, rounded"
            twins.remove(twin)
        return None
