"""Connections, and answers as the server printed them.

Values stay text, so that a numeric's display scale and a float's last digit are compared too.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import pq
from psycopg.sql import SQL, Identifier

Connection = psycopg.Connection[tuple[Any, ...]]
Settings = Mapping[str, object]
Row = tuple[str | None, ...]

STOCK: Settings = {"split_exec.enabled": "off", "max_parallel_workers_per_gather": 0, "jit": "off"}
FORCED: Settings = {**STOCK, "split_exec.enabled": "on", "split_exec.force": "on"}
TINY: Settings = {"split_exec.batch_rows": 7, "work_mem": "64kB"}
# Every scan of the heap gets parallel workers, and the leader leaves all its pages to them.
WORKERS: Settings = {
    "max_parallel_workers_per_gather": 2,
    "min_parallel_table_scan_size": 0,
    "parallel_setup_cost": 0,
    "parallel_leader_participation": "off",
    "parallel_tuple_cost": 1e6,  # so that there is no Gather
}
CORES = len(os.sched_getaffinity(0))
SHARES = (0, 0.13, 0.5, 0.87, 1)


@dataclass(frozen=True)
class Answer:
    """A statement's rows and column types, or its error."""

    rows: tuple[Row, ...] = ()
    types: tuple[int, ...] = ()
    sqlstate: str | None = None
    message: str = field(default="", compare=False)

    def __str__(self) -> str:
        if self.sqlstate:
            return f"ERROR {self.sqlstate}: {self.message}"
        shown = 12
        lines = [str(row)[:300] for row in self.rows[:shown]]
        return "\n".join([f"{len(self.rows)} rows of types {self.types}", *lines])


def connect(
    dbname: str | None = None, settings: Settings | None = None, port: int | None = None
) -> Connection:
    """Opens an autocommit connection that prepares nothing behind the caller's back."""
    connection = psycopg.connect(dbname=dbname, port=port, autocommit=True, prepare_threshold=None)
    configure(connection, settings or {})
    return connection


def configure(connection: Connection, settings: Settings) -> None:
    calls = ", ".join(["set_config(%s, %s, false)"] * len(settings))
    connection.execute(f"SELECT {calls}", [str(part) for pair in settings.items() for part in pair])


def scalar(connection: Connection, query: str, *parameters: object) -> Any:
    return connection.execute(query, parameters or None).fetchall()[0][0]


def ask(connection: Connection, query: str) -> Answer:
    """Runs a query. An SQL error is an answer; a lost connection raises."""
    result = connection.pgconn.exec_(query.encode())
    if connection.pgconn.status != pq.ConnStatus.OK:
        raise psycopg.OperationalError(f"connection lost in: {query}")
    return read_answer(result)


def read_answer(result: pq.abc.PGresult) -> Answer:
    if sqlstate := result.error_field(pq.DiagnosticField.SQLSTATE):
        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b""
        return Answer(sqlstate=sqlstate.decode(), message=message.decode(errors="replace"))

    def cell(row: int, column: int) -> str | None:
        value = result.get_value(row, column)
        return None if value is None else value.decode(errors="backslashreplace")

    columns = range(result.nfields)
    rows = tuple(tuple(cell(row, column) for column in columns) for row in range(result.ntuples))
    return Answer(rows, tuple(result.ftype(column) for column in columns))


def psql(dbname: str, script: str, /, **variables: object) -> None:
    """Runs a script in autocommit, and raises at its first error."""
    options = [f"--set={name}={value}" for name, value in variables.items()]
    command = ["psql", "-Xq", "--set=ON_ERROR_STOP=1", "-o", "/dev/null", *options, "-d", dbname]
    subprocess.run(command, input=script, text=True, check=True)


def drop_database(name: str) -> None:
    with connect() as admin:
        admin.execute(SQL("DROP DATABASE IF EXISTS {} (FORCE)").format(Identifier(name)))


def create_database(name: str, options: str = "") -> None:
    drop_database(name)
    with connect() as admin:
        create = SQL("CREATE DATABASE {} TEMPLATE template0 {}")
        admin.execute(create.format(Identifier(name), SQL(options)))


@contextmanager
def scratch_database(name: str, options: str = "") -> Iterator[str]:
    """A new database that has the extension."""
    create_database(name, options)
    with connect(name) as connection:
        connection.execute("CREATE EXTENSION split_exec")
    yield name
    drop_database(name)
