"""Times one query in each mode, and checks every answer against stock PostgreSQL's.

A time is the best of several runs, in milliseconds, from sending the query to having its rows.
"""

import hashlib
import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import duckdb

from bench.datasets import Dataset
from harness import db
from harness.db import CORES
from harness.plans import Node, Observer, explain

FLOAT_TYPES = (700, 701)
FLOAT_TOLERANCE = 1e-9
# Stock's plans are slow and steady, so the best of them is run at most this often.
STOCK_REPEATS = 2
UPDATED_PAGE_STRIDE = 100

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

    @cached_property
    def expected(self) -> list[db.Row]:
        """Stock's answer. The data never changes, so it is kept for later runs."""
        path = self.dataset.derived / f"{hashlib.sha256(self.sql.encode()).hexdigest()}.json"
        if not path.exists():
            with db.connect(self.dataset.database, STOCK_PLANS[0]) as connection:
                answer, _ = self._execute(connection)
            if answer.sqlstate:
                raise RuntimeError(f"{self.name} fails in stock PostgreSQL: {answer}")
            path.write_text(json.dumps(answer.rows))
        return [tuple(row) for row in json.loads(path.read_text())]

    def measure(self, mode: str) -> None:
        if mode == "stock":
            self.times[mode] = self._time_stock()
        elif mode == "duckdb":
            self.times[mode] = self._time_duckdb()
        else:
            self.times[mode] = self._time_split(mode)

    def run(self, connection: db.Connection, mode: str) -> float:
        answer, elapsed = self._execute(connection)
        if not same_rows(self.expected, answer):
            self.complain(f"{mode}: {answer if answer.sqlstate else 'WRONG ANSWER'}")
        return elapsed

    def complain(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def _time_stock(self) -> float:
        def best(settings: db.Settings, repeats: int) -> float:
            with self.connect({**settings, "split_exec.enabled": "off"}) as connection:
                return min(self.run(connection, "stock") for _ in range(repeats))

        tried = [best(settings, 1) for settings in STOCK_PLANS]
        self.stock_settings = STOCK_PLANS[tried.index(min(tried))]
        if self.repeats == 1:
            return min(tried)
        return min(*tried, best(self.stock_settings, min(self.repeats, STOCK_REPEATS)))

    def _time_split(self, mode: str) -> float:
        with self.connect_split(mode) as connection:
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

    def _time_duckdb(self) -> float:
        copy = f"COPY ({self.sql}) TO '/dev/null' (FORMAT csv, USE_TMP_FILE false)"
        times = []
        with duckdb.connect(self.dataset.duckdb_file(), True, {"threads": CORES}) as peer:
            for _ in range(self.repeats + 1):
                started = time.perf_counter()
                written = peer.execute(copy).fetchall()[0][0]
                times.append((time.perf_counter() - started) * 1000)
        if written != len(self.expected):
            self.complain(f"duckdb: {written} rows for stock's {len(self.expected)}")
        return min(times)


def same_rows(expected: list[db.Row], answer: db.Answer) -> bool:
    """Equal as text, but for the rounding of floats, which differs between stock plans too."""

    def same(stock: str | None, ours: str | None, type_oid: int) -> bool:
        if stock is None or ours is None or type_oid not in FLOAT_TYPES:
            return stock == ours
        return math.isclose(float(stock), float(ours), rel_tol=FLOAT_TOLERANCE)

    if answer.sqlstate or len(expected) != len(answer.rows):
        return False
    return all(
        stock == ours or all(map(same, stock, ours, answer.types))
        for stock, ours in zip(expected, answer.rows, strict=True)
    )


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
