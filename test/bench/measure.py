"""Times one query in each mode, and checks every answer against stock PostgreSQL's.

A time is the best of several runs, in milliseconds, from sending the query to having its rows. A
query that meets the suite's statement_timeout counts as taking that long.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

import duckdb
from psycopg.errors import QueryCanceled

from bench import answers
from bench.datasets import Dataset
from harness import db
from harness.db import CORES
from harness.plans import Node, Observer, explain

# Stock's plans are slow and steady, so the best of them is run at most this often.
STOCK_REPEATS = 2
UPDATED_PAGE_STRIDE = 100
WRONG_ANSWER = "WRONG ANSWER"
TIMEOUT_MS = "SELECT setting::float8 FROM pg_settings WHERE name = 'statement_timeout'"

PARALLEL = {"split_exec.enabled": "off", "max_parallel_workers_per_gather": CORES}
FREE_PARALLEL = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "jit": "off"}
STOCK_PLANS: list[db.Settings] = [
    {**PARALLEL, "jit": "off"},
    {**PARALLEL, "jit": "on"},
    {**PARALLEL, **FREE_PARALLEL, "max_parallel_workers_per_gather": max(CORES - 1, 1)},
]
SPLIT_MODES: dict[str, db.Settings] = {
    "heap": {"split_exec.use_cache": "off"},
    "heap1": {"split_exec.use_cache": "off", "split_exec.threads": 1},
    "first": {},
    "warm": {},
    "warm1": {"split_exec.threads": 1},
    "host": {"split_exec.device_share": 0},
    "device": {"split_exec.device_share": 1},
    "updated": {},
}
MODES = ("stock", *SPLIT_MODES, "duckdb")
RUNS_TO_FILL = 2  # an expression is cached when it recurs


@dataclass
class Trial:
    """One query on one data set, and what has been found out about it."""

    dataset: Dataset
    name: str
    sql: str
    settings: db.Settings
    repeats: int
    times: dict[str, float] = field(default_factory=dict)
    plans: dict[str, Node] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    remarks: set[str] = field(default_factory=set)
    # Once stock's best is known, the stock nodes in a split plan get the same settings.
    stock_settings: db.Settings = field(default_factory=lambda: PARALLEL)

    def connect(self, settings: db.Settings) -> db.Connection:
        return db.connect(self.dataset.database, {**settings, **self.settings})

    def connect_split(self, mode: str) -> db.Connection:
        return self.connect(
            {**self.stock_settings, "split_exec.enabled": "on", **SPLIT_MODES[mode]}
        )

    def _directive(self, name: str) -> str:
        """The SQL on the query's "-- setup:" or "-- check:" line, if it has that line."""
        return "".join(re.findall(rf"^-- {name}: (.*)", self.sql, re.MULTILINE))

    @contextmanager
    def set_up(self, connection: db.Connection) -> Iterator[None]:
        """Runs the query's setup, and afterwards undoes both that and the query's writes."""
        setup = self._directive("setup")
        if not setup and not self._directive("check"):
            yield
            return
        with connection.transaction(force_rollback=True):
            if setup:
                connection.execute(setup)
            yield

    def _execute(self, connection: db.Connection) -> tuple[db.Answer, float]:
        with self.set_up(connection):
            started = time.perf_counter()
            result = connection.pgconn.exec_(self.sql.encode())
            elapsed = (time.perf_counter() - started) * 1000
            answer = db.read_answer(result)
            if (check := self._directive("check")) and not answer.sqlstate:
                answer = db.ask(connection, check)
        return answer, elapsed

    def _explain(self, connection: db.Connection) -> Node:
        with self.set_up(connection):
            if self._directive("check"):
                # EXPLAIN shows no plan for REFRESH MATERIALIZED VIEW, but auto_explain does.
                return Observer(connection).ask(self.sql)[1][-1]
            return explain(connection, self.sql)

    def _connect_stock(self, timeout: object) -> db.Connection:
        limits = {"work_mem": self.settings["work_mem"], "statement_timeout": timeout}
        return db.connect(self.dataset.database, {**STOCK_PLANS[0], **limits})

    @cached_property
    def expected(self) -> list[db.Row] | None:
        return self.stock_rows()

    def stock_rows(self) -> list[db.Row] | None:
        """Stock's answer, or None if it timed out. The data never changes, so it is kept."""
        timeout = self.settings.get("statement_timeout", 0)
        key = hashlib.sha256(f"{self.sql}{timeout or ''}".encode()).hexdigest()
        path = self.dataset.derived / f"{key}.json"
        if not path.exists():
            with self._connect_stock(timeout) as connection:
                answer, _ = self._execute(connection)
            if answer.sqlstate not in (None, QueryCanceled.sqlstate):
                raise RuntimeError(f"{self.name} fails in stock PostgreSQL: {answer}")
            path.write_text(json.dumps(None if answer.sqlstate else answer.rows))
        rows = json.loads(path.read_text())
        return None if rows is None else [tuple(row) for row in rows]

    @cached_property
    def _tied_rows(self) -> list[list[db.Row]]:
        assert self.expected
        with self._connect_stock(timeout=0) as connection:
            return answers.tied_rows(connection, self.sql, len(self.expected[0]))

    @cached_property
    def _duckdb_rows(self) -> list[tuple[object, ...]] | None:
        with self.dataset.connect_duckdb() as peer, suppress(duckdb.Error):
            return peer.execute(self.sql).fetchall()
        return None

    def is_right(self, answer: db.Answer) -> bool:
        if self.expected is not None and not answers.is_ordered(self.sql):
            return answers.same_in_any_order(self.expected, answer)
        if self.expected is not None:
            return answers.same_rows(self.expected, answer) or (
                len(answer.rows) == len(self.expected)
                and answers.follows_groups(self._tied_rows, answer.rows)
            )
        if self._duckdb_rows is None:
            self.complain("neither stock nor DuckDB gave an answer to check against")
            return True
        self.remarks.add("checked against DuckDB")
        return answers.same_as_duckdb(self._duckdb_rows, answer)

    def measure(self, mode: str) -> None:
        if mode == "duckdb":
            self._measure_duckdb()
            return
        try:
            self.times[mode] = self._time_stock() if mode == "stock" else self._time_split(mode)
        except QueryCanceled:
            self.timed_out.append(mode)
            with self.connect({}) as connection:
                self.times[mode] = db.scalar(connection, TIMEOUT_MS)
            if not self.times[mode]:
                raise
            if mode != "stock" and not self._directive("check"):
                with self.connect_split(mode) as connection, self.set_up(connection):
                    self.plans[mode] = explain(connection, self.sql, "COSTS OFF")

    def run(self, connection: db.Connection, mode: str) -> float:
        answer, elapsed = self._execute(connection)
        if answer.sqlstate == QueryCanceled.sqlstate:
            raise QueryCanceled(answer.message)
        if answer.sqlstate or not self.is_right(answer):
            self.complain(f"{mode}: {answer if answer.sqlstate else WRONG_ANSWER}")
        return elapsed

    def complain(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def _time_stock(self) -> float:
        def best(settings: db.Settings, repeats: int) -> float:
            with self.connect({**settings, "split_exec.enabled": "off"}) as connection:
                return min(self.run(connection, "stock") for _ in range(repeats))

        # If the first plan times out, the others are not worth the wait.
        tried = {0: best(STOCK_PLANS[0], 1)}
        for index in range(1, len(STOCK_PLANS)):
            with suppress(QueryCanceled):
                tried[index] = best(STOCK_PLANS[index], 1)
        fastest, index = min((ms, index) for index, ms in tried.items())
        self.stock_settings = STOCK_PLANS[index]
        if self.repeats > 1:
            with suppress(QueryCanceled):
                fastest = min(fastest, best(self.stock_settings, min(self.repeats, STOCK_REPEATS)))
        return fastest

    def _time_split(self, mode: str) -> float:
        with self.connect_split(mode) as connection:
            for _ in range(1 if mode.startswith("heap") or mode == "first" else RUNS_TO_FILL):
                self.run(connection, mode)
            if mode == "updated":
                with some_pages_updated(connection):
                    return self._repeat(connection, mode)
            return self._repeat(connection, mode)

    def _repeat(self, connection: db.Connection, mode: str) -> float:
        times = []
        for _ in range(self.repeats):
            if mode == "first":
                connection.execute("SELECT split_exec.evict()")
            times.append(self.run(connection, mode))
        self.plans[mode] = self._explain(connection)
        return min(times)

    def _measure_duckdb(self) -> None:
        """Leaves no time for what DuckDB cannot run. That includes all with a setup or a check."""
        if self._directive("setup") or self._directive("check"):
            return
        copy = f"COPY ({self.sql}) TO '/dev/null' (FORMAT csv, USE_TMP_FILE false)"
        times = []
        with self.dataset.connect_duckdb() as peer:
            try:
                for _ in range(self.repeats + 1):
                    started = time.perf_counter()
                    written = peer.execute(copy).fetchall()[0][0]
                    times.append((time.perf_counter() - started) * 1000)
            except duckdb.Error as error:
                self.remarks.add(f"duckdb: {type(error).__name__}")
                return
        if self.expected is not None and written != len(self.expected):
            self.complain(f"duckdb: {written} rows for stock's {len(self.expected)}")
        self.times["duckdb"] = min(times)


@contextmanager
def some_pages_updated(connection: db.Connection) -> Iterator[None]:
    """Rewrites a row, unchanged, on 1% of the largest table's pages, and undoes that afterwards."""
    table, pages, column = connection.execute(
        """SELECT relname, relpages, attname FROM pg_class JOIN pg_attribute ON attrelid = oid
        WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND attnum = 1
        ORDER BY relpages DESC LIMIT 1"""
    ).fetchall()[0]
    rows = [f"({page},1)" for page in range(0, pages, UPDATED_PAGE_STRIDE)]
    with connection.transaction(force_rollback=True):
        update = f"UPDATE {table} SET {column} = {column} WHERE ctid = ANY (%s::tid[])"
        connection.execute(update, (rows,))
        yield
    connection.execute(f"VACUUM (INDEX_CLEANUP on) {table}")
