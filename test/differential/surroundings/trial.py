"""A trial is a short script. It is played with and without splitting, and must end alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from harness import db


class Action(Enum):
    """The values are the comments that a printed script has."""

    ASK = ""
    ASK_WRITER = "on a second connection"
    START = "go on when this waits for a lock"
    FINISH = "take the result of the statement that waited"
    RECONNECT = "in a new connection, with the same settings"
    ASK_SHORT_OF_MEMORY = "with RLIMIT_DATA at the backend's VmData plus {headroom} bytes"


@dataclass(frozen=True)
class Step:
    sql: str
    action: Action = Action.ASK
    # Whether ORDER BY leaves no two different rows tied.
    ordered: bool = False
    compared: bool = True
    # An error that either side may raise in place of the answer.
    tolerated: str | None = None
    headroom: int = 0

    def __str__(self) -> str:
        comment = self.action.value.format(headroom=self.headroom)
        return "  -- ".join(filter(None, [self.sql and f"{self.sql};", comment])).strip()


def by_writer(sql: str) -> Step:
    return Step(sql, Action.ASK_WRITER)


@dataclass(frozen=True)
class Trial:
    """Its steps must leave the tables such that a second play gives the same results."""

    steps: Sequence[Step]
    settings: db.Settings = field(default_factory=dict)
    # A query for the values that seen() may be called with, beyond those that stock gave it.
    may_see: str | None = None
    # Whether an error from stock is intended.
    may_fail: bool = False
