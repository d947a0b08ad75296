"""Interrupts a running query, and measures how long the answer takes."""

import os
import select
import signal
import time
from dataclasses import dataclass

from harness import db
from harness.cluster import Process, wait_until


@dataclass(frozen=True)
class Interruption:
    answer: db.Answer
    seconds: float
    cpu_ticks: int


def send(connection: db.Connection, query: str) -> None:
    connection.pgconn.send_query(query.encode())


def receive(connection: db.Connection) -> db.Answer:
    """The answer to the last statement that ran. A server that ends the connection says why."""
    answers = [db.read_answer(result) for result in iter(connection.pgconn.get_result, None)]
    return next((answer for answer in answers if answer.sqlstate), answers[-1])


def cancel_after(connection: db.Connection, query: str, delay: float) -> Interruption:
    """The signal is the one that pg_cancel_backend sends, without the time it takes to ask."""
    backend = Process(connection.info.backend_pid)
    send(connection, query)
    time.sleep(delay)
    cpu_before, before = backend.cpu_ticks(), time.perf_counter()
    os.kill(backend.pid, signal.SIGINT)
    select.select([connection.fileno()], [], [])
    seconds = time.perf_counter() - before
    return Interruption(receive(connection), seconds, backend.cpu_ticks() - cpu_before)


def cancel_at_work(connection: db.Connection, query: str, cpu_seconds: float) -> Interruption:
    """Cancels once the query has had this much CPU time, so load does not change its phase."""
    backend = Process(connection.info.backend_pid)
    due = backend.cpu_seconds() + cpu_seconds
    send(connection, query)
    wait_until(
        lambda: backend.cpu_seconds() >= due or select.select([connection.fileno()], [], [], 0)[0],
        "the query is at work",
    )
    os.kill(backend.pid, signal.SIGINT)
    # Read after the signal, so that a stall of this process is not charged to the query.
    cpu_before, before = backend.cpu_ticks(), time.perf_counter()
    answer = receive(connection)
    return Interruption(answer, time.perf_counter() - before, backend.cpu_ticks() - cpu_before)


def time_out_after(connection: db.Connection, query: str, delay: float) -> db.Answer:
    milliseconds = max(1, round(delay * 1000))
    answer = db.ask(connection, f"SET LOCAL statement_timeout = {milliseconds}; {query}")
    # PostgreSQL hands a timeout that fires after a statement's last check to the next statement.
    db.ask(connection, "SELECT")
    return answer
