"""Interrupts a running query, and measures how long the answer takes."""

import os
import select
import signal
import time
from dataclasses import dataclass

from harness import db
from harness.cluster import Process


@dataclass(frozen=True)
class Interruption:
    answer: db.Answer
    seconds: float
    cpu_seconds: float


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
    cpu_before, before = backend.cpu_seconds(), time.perf_counter()
    os.kill(backend.pid, signal.SIGINT)
    select.select([connection.fileno()], [], [])
    seconds = time.perf_counter() - before
    return Interruption(receive(connection), seconds, backend.cpu_seconds() - cpu_before)


def time_out_after(connection: db.Connection, query: str, delay: float) -> db.Answer:
    milliseconds = max(1, round(delay * 1000))
    answer = db.ask(connection, f"SET LOCAL statement_timeout = {milliseconds}; {query}")
    # PostgreSQL hands a timeout that fires after a statement's last check to the next statement.
    db.ask(connection, "SELECT")
    return answer
