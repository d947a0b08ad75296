"""The kinds of trial, and how many of each a seed has. The slow ones are rare."""

from collections.abc import Callable
from dataclasses import dataclass

from differential.surroundings import (
    concurrency,
    cursors,
    evaluation,
    failures,
    places,
    routines,
    writes,
)
from differential.surroundings.selects import SelectMaker
from differential.surroundings.trial import Trial


@dataclass(frozen=True)
class Kind:
    make: Callable[[SelectMaker], Trial]
    per_seed: int
    # What some of its trials must reach, by the judge's name for it, besides being split.
    goal: str = "split"


KINDS = {
    kind.make.__name__: kind
    for kind in (
        Kind(places.expression, 200),
        Kind(places.null_extended, 100),
        Kind(places.prepared, 30),
        Kind(places.join, 50),
        Kind(places.above, 40),
        Kind(places.cte, 40),
        Kind(places.recursive, 30, "rerun"),
        Kind(places.correlated, 50, "rerun"),
        Kind(places.nested, 4),
        Kind(places.row_locks, 25),
        Kind(places.gather, 8, "gather"),
        Kind(cursors.cursor, 60, "rerun"),
        Kind(cursors.definer_cursor, 15),
        Kind(routines.routine, 20),
        Kind(routines.parallel_mode, 8, "gather"),
        Kind(writes.write, 30),
        Kind(writes.own_writes, 6),
        Kind(evaluation.policy, 70, "seen"),
        Kind(evaluation.ruled_out, 70, "seen"),
        Kind(evaluation.untaken, 30),
        Kind(evaluation.domain, 30, "error"),
        Kind(evaluation.volatile, 40, "rerun"),
        Kind(failures.rerun, 50, "rerun"),
        Kind(failures.rescan_memory, 2, "rerun"),
        Kind(failures.allocation, 2, "error"),
        Kind(concurrency.snapshot, 5),
        Kind(concurrency.write_skew, 3, "error"),
    )
}
