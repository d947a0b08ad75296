"""A connection that plays a trial's steps, and notes what the server says on the side."""

from dataclasses import dataclass, field

import psycopg
from psycopg import pq

from differential.surroundings.trial import Action, Step, Trial
from differential.values import quote
from harness import db, interrupt
from harness.cluster import Process, wait_until


@dataclass
class Outcome:
    answers: list[db.Answer] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)
    # The arguments of seen(), as RAISE prints them.
    seen: set[str] = field(default_factory=set)


def set_commands(settings: db.Settings) -> list[str]:
    return [f"SET {name} = {quote(str(value))}" for name, value in settings.items()]


class Session:
    def __init__(self, database: str, base: db.Settings) -> None:
        self.database = database
        self.base = base
        self.outcome = Outcome()
        self._connect()

    def _connect(self) -> None:
        self.connection = db.connect(self.database)
        self.connection.add_notice_handler(self._on_notice)
        self.settings: db.Settings = {}
        self.configure({})

    def _on_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        message = notice.message_primary or ""
        if notice.severity_nonlocalized == "WARNING":
            self.outcome.warnings.add(message)
        elif message.startswith("saw "):
            self.outcome.seen.add(message.removeprefix("saw "))

    def configure(self, settings: db.Settings) -> None:
        """Sends only what differs from the last trial's settings."""
        wanted = {**self.base, **settings}
        resets = [f"RESET {name}" for name in self.settings if name not in wanted]
        changed = {
            name: value for name, value in wanted.items() if self.settings.get(name) != value
        }
        if commands := "; ".join(resets + set_commands(changed)):
            answer = self.ask(commands)
            assert not answer.sqlstate, answer
        self.settings = wanted

    def ask(self, sql: str) -> db.Answer:
        return db.ask(self.connection, sql)

    def _ask_short_of_memory(self, step: Step) -> db.Answer:
        backend = Process(self.connection.info.backend_pid)
        backend.limit("data", backend.data_bytes() + step.headroom)
        answer = self.ask(step.sql)
        backend.limit("data", "unlimited")
        return answer

    def _start(self, sql: str, writer: "Session") -> None:
        pgconn = self.connection.pgconn
        blockers = f"SELECT unnest(pg_blocking_pids({pgconn.backend_pid}))"

        def waits_or_has_ended() -> bool:
            pgconn.consume_input()
            return not pgconn.is_busy() or bool(writer.ask(blockers).rows)

        interrupt.send(self.connection, sql)
        wait_until(waits_or_has_ended, "the statement waits for a lock")

    def _take(self, step: Step, writer: "Session", injects_faults: bool) -> db.Answer:
        match step.action:
            case Action.ASK:
                return self.ask(step.sql)
            case Action.ASK_WRITER:
                return writer.ask(step.sql)
            case Action.FINISH:
                return interrupt.receive(self.connection)
            case Action.ASK_SHORT_OF_MEMORY:
                return self._ask_short_of_memory(step) if injects_faults else self.ask(step.sql)
            case Action.START:
                self._start(step.sql, writer)
            case Action.RECONNECT if injects_faults:
                settings = self.settings
                self.connection.close()
                self._connect()
                self.configure(settings)
        return db.Answer()

    def play(self, trial: Trial, writer: "Session", injects_faults: bool) -> Outcome:
        outcome = self.outcome = Outcome()
        outcome.answers = [self._take(step, writer, injects_faults) for step in trial.steps]
        self.outcome = Outcome()
        if self.connection.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            self.ask("ROLLBACK")
        if any(answer.sqlstate for answer in outcome.answers):
            self.ask("CLOSE ALL; DEALLOCATE ALL")
        return outcome
