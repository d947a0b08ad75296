"""Counts what the trials reached and found, for each kind."""

from collections import Counter, defaultdict

from differential.surroundings.expressions import node_types
from differential.surroundings.judge import Verdict
from differential.surroundings.kinds import KINDS
from differential.table import tally_lines

COLUMNS = ("trials", "split", "rerun", "cached", "device", "error", "invalid", "findings")
# The tester proves little about a kind that is mostly refused, or whose SQL stock rejects.
MIN_SPLIT_FRACTION = 0.25
MAX_INVALID_FRACTION = 0.05
# With fewer trials than these, a miss may be chance.
MIN_TRIALS_FOR_A_GOAL = 20
MIN_TRIALS_FOR_ALL_NODES = 500


class Tally:
    def __init__(self, version: int) -> None:
        self.by_kind: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.total: Counter[str] = Counter()
        self.findings: Counter[tuple[str, str]] = Counter()
        self.nodes_never_split = node_types(version)

    def add(self, kind: str, verdict: Verdict, nodes: set[str], seconds: float) -> None:
        for counts in (self.by_kind[kind], self.total):
            counts.update(verdict.reached, trials=1, findings=bool(verdict.finding))
        self.seconds[kind] += seconds
        if verdict.finding:
            self.findings[kind, verdict.finding.summary] += 1
        if verdict.reached["split"]:
            self.nodes_never_split -= nodes

    def gaps(self) -> list[str]:
        """What the run was meant to cover, and did not."""
        gaps = []
        for kind, counts in self.by_kind.items():
            trials, goal = counts["trials"], KINDS[kind].goal
            if trials < MIN_TRIALS_FOR_A_GOAL:
                continue
            if counts["split"] < MIN_SPLIT_FRACTION * trials:
                gaps.append(f"{kind}: too few trials were split")
            if counts["invalid"] > MAX_INVALID_FRACTION * trials:
                gaps.append(f"{kind}: stock rejects too many trials")
            if not counts[goal]:
                gaps.append(f'{kind}: no trial reached "{goal}"')
        expression_trials = self.by_kind.get("expression", Counter())["trials"]
        if expression_trials >= MIN_TRIALS_FOR_ALL_NODES and self.nodes_never_split:
            gaps.append(f"expression: never split with {', '.join(sorted(self.nodes_never_split))}")
        return gaps

    def __str__(self) -> str:
        rows = [*sorted(self.by_kind.items()), ("all", self.total)]
        lines = tally_lines("kind", COLUMNS, rows, self.seconds, widths=(15, 9))
        lines += [f"{kind}: {what} ({n})" for (kind, what), n in sorted(self.findings.items())]
        return "\n".join(lines + self.gaps())
