"""Checks a split query against stock PostgreSQL, and says where its pages came from."""

from collections import Counter
from typing import NamedTuple

from harness import db, plans

RUNS_TO_PATCH = 8


class Pages(NamedTuple):
    cached: int
    heap: int


class Reader:
    """Between checks its connection has splitting off."""

    def __init__(self, connection: db.Connection, settings: db.Settings | None = None) -> None:
        self.connection = connection
        self.backend_columns: list[str] = []  # of the last check
        self._observer = plans.Observer(connection)
        db.configure(
            connection, {**db.FORCED, "split_exec.device_share": 0, **db.STOCK, **(settings or {})}
        )

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.connection.execute(statement)

    def create(self, table: str, rows: str, kind: str = "", options: str = "") -> None:
        """From 16 on, CREATE TABLE AS leaves empty pages at the end, which are never all-visible."""
        self.run(
            f"CREATE {kind} TABLE {table} {options} AS {rows} WITH NO DATA",
            f"INSERT INTO {table} {rows}",
        )

    def scalar(self, query: str) -> object:
        return db.scalar(self.connection, query)

    def pages_of(self, table: str) -> int:
        size = "SELECT pg_relation_size(%s) / current_setting('block_size')::int"
        return int(db.scalar(self.connection, size, table))

    def check(self, query: str) -> Pages:
        """The query must be split, without a rerun, and give stock's rows in some order."""
        expected = db.ask(self.connection, query)
        assert not expected.sqlstate, str(expected)
        self.run("SET split_exec.enabled = on")
        answer, found = self._observer.ask(query)
        assert not answer.sqlstate, str(answer)
        self.run("SET split_exec.enabled = off")
        assert Counter(answer.rows) == Counter(expected.rows), f"{answer}\nexpected {expected}"
        nodes = plans.split_nodes(*found)
        assert nodes, f"not split: {query}"
        reruns = plans.reruns(*found)
        assert not reruns, reruns
        self.backend_columns = [each for node in nodes for each in node.get("Backend Columns", [])]
        return Pages(*(sum(node[key] for node in nodes) for key in ("Cached Pages", "Heap Pages")))

    def warm(self, query: str) -> Pages:
        """The run after the one that fills the cache, which for an expression is the second."""
        self.check(query)
        if self.backend_columns:
            self.check(query)
        return self.check(query)

    def steady(self, query: str) -> Pages:
        """The first run that reads no heap page, or else a run by which all that can be is cached."""
        for _ in range(RUNS_TO_PATCH):
            if (pages := self.check(query)).heap == 0:
                break
        return pages
