"""Counts what the queries of each shape reached, and says what they should have."""

from collections import Counter, defaultdict

from differential.queries import MOST_RERUN_FRACTION
from differential.table import tally_lines
from differential.trees.shapes import SHAPES

COLUMNS = (
    "queries",
    "split",
    "one node",
    "spilled",
    "rerun",
    "for memory",
    "device",
    "workers",
    "with rows",
    "failed",
)
# With fewer queries than these, that none spilled may be chance.
MIN_QUERIES_FOR_A_SPILL = 8
MIN_QUERIES_FOR_WORKERS = 100


class Tally:
    def __init__(self, each_shape_spills: bool) -> None:
        self.each_shape_spills = each_shape_spills
        self.by_shape: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.total: Counter[str] = Counter()

    def add(self, shape: str, reached: Counter[str], failed: bool, seconds: float) -> None:
        for counts in (self.by_shape[shape], self.total):
            counts.update(reached, queries=1, failed=failed)
        self.seconds[shape] += seconds

    def gaps(self) -> list[str]:
        gaps = []
        for shape, counts in self.by_shape.items():
            if counts["unsplit"]:
                gaps.append(f"{shape}: {counts['unsplit']} not split")
            if counts["for memory"]:
                gaps.append(f"{shape}: {counts['for memory']} rerun for memory")
            is_due = SHAPES[shape].should_spill and counts["queries"] >= MIN_QUERIES_FOR_A_SPILL
            if self.each_shape_spills and is_due and not counts["spilled"]:
                gaps.append(f"{shape}: none spilled")
        if self.total["queries"] >= MIN_QUERIES_FOR_WORKERS and not self.total["workers"]:
            gaps.append("no query had parallel workers")
        if self.total["rerun"] > MOST_RERUN_FRACTION * self.total["split"]:
            gaps.append("too few queries were answered by the arms")
        return gaps

    def __str__(self) -> str:
        rows = [*self.by_shape.items(), ("all", self.total)]
        lines = tally_lines("shape", COLUMNS, rows, self.seconds, widths=(14, 11))
        return "\n".join(lines + self.gaps())
