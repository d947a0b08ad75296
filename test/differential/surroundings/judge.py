"""Plays a trial with and without splitting, and says how the outcomes differ."""

from collections import Counter
from dataclasses import dataclass

import psycopg

from differential.surroundings.session import Outcome, Session
from differential.surroundings.trial import Step, Trial
from harness import db
from harness.cluster import wait_until

STOCK: db.Settings = {**db.STOCK, "statement_timeout": "30s"}
SPLIT: db.Settings = {**STOCK, **db.FORCED}
# These are the cluster's, so nothing else may split while the tester runs. Unlike auto_explain they
# cost next to nothing, leave the execution as it is, and reach into parallel workers.
COUNTERS = {
    "split": "queries",
    "rerun": "reruns",
    "device": "device_queries",
    "cached": "cached_pages",
}


@dataclass(frozen=True)
class Finding:
    # Few enough to sum up by.
    summary: str
    details: str = ""


@dataclass(frozen=True)
class Verdict:
    reached: Counter[str]
    finding: Finding | None = None


def difference(step: Step, expected: db.Answer, ours: db.Answer) -> str | None:
    if not step.compared or (
        step.tolerated and step.tolerated in (expected.sqlstate, ours.sqlstate)
    ):
        return None
    if expected.sqlstate != ours.sqlstate:
        return f"{ours.sqlstate or 'an answer'} where stock has {expected.sqlstate or 'an answer'}"
    if expected == ours:
        return None
    if expected.types != ours.types:
        return "the types differ"
    if Counter(expected.rows) != Counter(ours.rows):
        return "the rows differ"
    return "the order differs" if step.ordered else None


class Judge:
    def __init__(self, database: str) -> None:
        self.database = database
        self._connect()
        self.version = self.stock.connection.info.server_version // 10000

    def _connect(self) -> None:
        self.stock = Session(self.database, STOCK)
        self.split = Session(self.database, SPLIT)
        self.writer = Session(self.database, STOCK)
        counters = f"SELECT {', '.join(COUNTERS.values())} FROM split_exec.stats"
        self.writer.connection.execute(f"PREPARE counters AS {counters}")
        self.counts = self._read_counters()

    def close(self) -> None:
        for session in (self.stock, self.split, self.writer):
            session.connection.close()

    def _recover(self) -> None:
        """After a crash the server goes on accepting connections for a moment, and then ends them."""

        def is_back() -> bool:
            self.close()
            try:
                self._connect()
                self.writer.ask("SELECT pg_sleep(0.2)")
            except psycopg.OperationalError:
                return False
            return True

        wait_until(is_back, "the server has restarted")
        for what in ("TABLE", "MATERIALIZED VIEW"):
            self.writer.ask(f"DROP {what} IF EXISTS made")

    def _read_counters(self) -> db.Row:
        return self.writer.ask("EXECUTE counters").rows[0]

    def load(self, statements: list[str]) -> None:
        for statement in statements:
            self.writer.connection.execute(statement)

    def _reached(self, trial: Trial, expected: Outcome, ours: Outcome) -> Counter[str]:
        before, self.counts = self.counts, self._read_counters()
        reached = {
            name: old != new for name, old, new in zip(COUNTERS, before, self.counts, strict=True)
        }
        steps = list(zip(trial.steps, expected.answers, ours.answers, strict=True))
        reached["error"] = any(answer.sqlstate for answer in ours.answers)
        reached["seen"] = bool(ours.seen)
        reached["gather"] = any(not s.compared and "Gather" in str(a.rows) for s, _, a in steps)
        reached["invalid"] = not trial.may_fail and any(
            answer.sqlstate not in (None, step.tolerated)
            for step, answer, _ in steps
            if step.compared
        )
        return Counter(name for name, hit in reached.items() if hit)

    def _compare(self, trial: Trial, expected: Outcome, ours: Outcome) -> Finding | None:
        for step, stock, split in zip(trial.steps, expected.answers, ours.answers, strict=True):
            if summary := difference(step, stock, split):
                return Finding(summary, f"{step}\nstock: {stock}\nsplit: {split}")
        if warnings := ours.warnings - expected.warnings:
            return Finding("a warning", "\n".join(sorted(warnings)))
        unexpected = ours.seen - expected.seen
        if unexpected and trial.may_see:
            unexpected -= {value or "<NULL>" for (value,) in self.stock.ask(trial.may_see).rows}
        if unexpected:
            return Finding("a function saw what it must not", f"It saw {sorted(unexpected)}.")
        return None

    def judge(self, trial: Trial, settings: db.Settings) -> Verdict:
        """Stock has the same settings, so that both start from the same stock plan."""
        playing = self.split
        try:
            self.split.configure(settings)
            ours = self.split.play(trial, self.writer, injects_faults=True)
            playing = self.stock
            self.stock.configure({**settings, **db.STOCK})
            expected = self.stock.play(trial, self.writer, injects_faults=False)
            return Verdict(
                self._reached(trial, expected, ours), self._compare(trial, expected, ours)
            )
        except psycopg.OperationalError as error:
            summary = f"{'stock' if playing is self.stock else 'split'} lost its connection"
            last_words = playing.connection.pgconn.error_message.decode(errors="replace")
            self._recover()
            return Verdict(Counter(), Finding(summary, f"{error}\n{last_words}"))
