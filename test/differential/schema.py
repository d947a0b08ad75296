"""Random tables: a large one, t, and small ones to join it with. Every table has an int4 id."""

from dataclasses import dataclass, replace
from random import Random

from differential.values import DECLARED_TYPES, STRINGS, TYPES, ZONES, Type, quote

FACT = "t"
DIMENSIONS = ("d", "e", "f")
POOL_SIZE = 8
RANGE_BOUNDS = ("0", "40", "160", "MAXVALUE")
PARTS = len(RANGE_BOUNDS) - 1
# Most reports are about these, so they come up more often than the others.
COMMON_TYPES = ("int4", "int4", "int8", "numeric", "numeric", "float8", "text", "text")
Row = tuple[str, ...]


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    clauses: str

    def __str__(self) -> str:
        return f"{self.name} {self.type.declared}{self.clauses}"


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    layout: str = "plain"  # or "range", "hash" or "inherits"
    fillfactor: int = 100
    history: tuple[str, ...] = ()  # statements that run after the rows are in

    def _create(self) -> list[str]:
        """Parts are made in the order they are scanned, so tableoid and ctid give heap order."""
        name, storage = self.name, f"WITH (fillfactor = {self.fillfactor})"
        columns = ", ".join(map(str, self.columns))
        if self.layout == "plain":
            return [f"CREATE TABLE {name} ({columns}) {storage}"]
        method = "" if self.layout == "inherits" else f" PARTITION BY {self.layout} (id)"
        statements = [f"CREATE TABLE {name} ({columns}){method}"]
        for part in range(PARTS):
            child = f"{name}_{part}"
            shuffled = ", ".join(map(str, self.columns[part:] + self.columns[:part]))
            statements.append(f"CREATE TABLE {child} ({shuffled}) {storage}")
            bounds = {
                "range": f"FROM ({RANGE_BOUNDS[part]}) TO ({RANGE_BOUNDS[part + 1]})",
                "hash": f"WITH (MODULUS {PARTS}, REMAINDER {part})",
            }.get(self.layout)
            attach = f"ALTER TABLE {name} ATTACH PARTITION {child} FOR VALUES {bounds}"
            statements.append(attach if bounds else f"ALTER TABLE {child} INHERIT {name}")
        return statements

    def script(self) -> list[str]:
        statements = self._create()
        targets = [self.name]
        if self.layout == "inherits":
            targets += [f"{self.name}_{part}" for part in range(PARTS)]
        names = ", ".join(column.name for column in self.columns)
        casts = ", ".join(f"{column.name}::{column.type.declared}" for column in self.columns)
        for index, target in enumerate(targets):
            if rows := self.rows[index :: len(targets)]:
                values = ",\n  ".join(f"({', '.join(row)})" for row in rows)
                source = f"(VALUES\n  {values}) v ({names})"
                statements.append(f"INSERT INTO {target} ({names}) SELECT {casts} FROM {source}")
        return [*statements, *self.history]

    def keeping(self, names: set[str]) -> "Table":
        kept = [index for index, column in enumerate(self.columns) if column.name in names]
        rows = tuple(tuple(row[index] for index in kept) for row in self.rows)
        return replace(self, columns=tuple(self.columns[index] for index in kept), rows=rows)


@dataclass(frozen=True)
class Schema:
    tables: tuple[Table, ...]
    zone: str

    def script(self) -> list[str]:
        statements = [statement for table in self.tables for statement in table.script()]
        return [f"SET timezone = {quote(self.zone)}", *statements]


class SchemaMaker:
    """Tables and constants draw on one pool of values, so that keys join and filters match."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.wildness = rng.choice((0, 0, 0, 0, 0.002, 0.002, 0.03, 0.3))
        # One collation beside the default: two would conflict.
        self.collation = rng.choice(("", ' COLLATE "C"', ' COLLATE "en-x-icu"'))
        self.pool = {
            name: [each.value(rng, 0) for _ in range(POOL_SIZE)] for name, each in TYPES.items()
        }

    def constant(self, name: str) -> str:
        rng = self.rng
        if rng.random() < 0.02:
            return f"NULL::{name}"
        fresh = TYPES[name].value(rng, self.wildness + 0.02)
        return f"{rng.choice(self.pool[name]) if rng.random() < 0.6 else fresh}::{name}"

    def _cells(self, type: Type, count: int, nulls: float) -> list[str]:
        rng = self.rng
        pool = self.pool[type.name][: rng.choice((1, 2, 4, 4, *(POOL_SIZE,) * 4))]
        if self.wildness and type.wild and rng.random() < 0.2:
            pool = [*pool, rng.choice(type.wild)]
        from_pool = rng.choice((0, 0.5, 0.9, 1, 1))
        run = rng.choice((1, 1, 1, 5, 60))
        cells: list[str] = []
        while len(cells) < count:
            cell = rng.choice(pool) if rng.random() < from_pool else type.value(rng, self.wildness)
            cells += ["NULL" if rng.random() < nulls else cell] * rng.randint(1, run)
        return cells[:count]

    def _column(self, name: str, count: int) -> tuple[Column, list[str]]:
        rng = self.rng
        wanted = rng.choice((*COMMON_TYPES, *TYPES))
        type = rng.choice([each for each in DECLARED_TYPES if each.name == wanted])
        nulls = rng.choice((0.5, 0.97, *(0, 0, 0.02, 0.1) * 4))
        clauses = self.collation if wanted in STRINGS and rng.random() < 0.7 else ""
        clauses += " NOT NULL" if nulls == 0 and rng.random() < 0.5 else ""
        return Column(name, type, clauses), self._cells(type, count, nulls)

    def _sorted_key(self, count: int) -> list[str]:
        """Ascending but for a few rows, as COPY leaves sorted input."""
        rng = self.rng
        width = rng.choice((1, 3, 40))
        strays = rng.choice((0, 0, 0.01, 0.05))
        rows = (rng.randint(0, row) if rng.random() < strays else row for row in range(count))
        return [str(row // width) for row in rows]

    def _history(self, name: str, columns: list[Column]) -> tuple[str, ...]:
        rng = self.rng
        altered = rng.choice(columns[2:])
        default = f"{altered.type.value(rng, 0)}::{altered.type.declared}"
        add = f"ADD COLUMN {altered} DEFAULT {default}"
        options = (
            (0.2, f"ALTER TABLE {name} DROP COLUMN {altered.name}, {add}"),
            (0.2, f"DELETE FROM {name} WHERE id % {rng.choice((2, 7, 50))} = 1"),
            (0.2, f"UPDATE {name} SET k = k + 1 WHERE id % {rng.choice((3, 40))} = 0"),
            (0.85, f"VACUUM (INDEX_CLEANUP on) {name}"),
            (0.2, f"UPDATE {name} SET k = k WHERE id % {rng.choice((17, 200))} = 2"),
            (0.9, f"ANALYZE {name}"),
        )
        return tuple(statement for chance, statement in options if rng.random() < chance)

    def _table(self, name: str, count: int, width: int) -> Table:
        made = [
            (Column("id", TYPES["int4"], " NOT NULL"), [str(row) for row in range(count)]),
            (Column("k", TYPES["int4"], ""), self._sorted_key(count)),
            *(self._column(f"c{index}", count) for index in range(width)),
        ]
        columns = [column for column, _ in made]
        rows = tuple(zip(*(cells for _, cells in made), strict=True))
        return Table(name, tuple(columns), rows, history=self._history(name, columns))

    def schema(self) -> Schema:
        rng = self.rng
        count = rng.choice((0, 1, 9, 1100, 1100, 2100, *(65, 130, 250, 250, 400, 700) * 4))
        fact = replace(
            self._table(FACT, count, 16),
            layout=rng.choice(("plain",) * 9 + ("range", "hash", "inherits")),
            fillfactor=rng.choice((10, 10, 30, 100)),
        )
        sizes = (0, 1, *(5, 12, 12, 30) * 5)
        small = (self._table(name, rng.choice(sizes), 8) for name in DIMENSIONS)
        return Schema((fact, *small), rng.choice(ZONES))
