"""Random queries of each shape that is split, for the trials to put in their places.

All give (k int, v int, s text, n numeric). Their answers are the same in every plan: there are no
floats, equal numerics have equal scales, and a LIMIT follows a total order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from differential.surroundings.expressions import BOOLEAN, INTEGER, TEXT, ExpressionMaker, Scope
from differential.surroundings.fixture import KEYS
from differential.surroundings.trial import Step

TABLES = ("fact", "dim", "parts")
JOINS = ("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "EXISTS", "NOT EXISTS", "IN")
RARE_JOINS = ("FULL JOIN", "NOT IN")
SHAPES = ("totals", "groups", "groups", "distinct", "top-k", "top-k", "sort")
INTEGER_AGGREGATES = ("max({})", "min({})", "sum({})", "count({})", "count(DISTINCT {})")
COLUMNS = ("k", "v", "s", "n")


def scope_of(relation: str, alias: str) -> Scope:
    return Scope(
        [f"{alias}.k", f"{alias}.v"], [f"{alias}.s"], alias if relation in TABLES else None
    )


@dataclass
class Source:
    """A FROM and a WHERE. The first relation is f, and the joined ones are d1, d2 and so on."""

    table: str
    joins: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    sides: list[Scope] = field(default_factory=list)

    @property
    def scopes(self) -> list[Scope]:
        return [scope_of(self.table, "f"), *self.sides]

    def join(self, how: str, side: str, also: str = "true") -> None:
        """`also` is a further join condition, which calls the side {d}."""
        alias = f"d{len(self.sides) + 1}"
        also = also.replace("{d}", alias)
        if how.endswith("EXISTS"):
            match = f"SELECT FROM {side} {alias} WHERE {alias}.k = f.k AND {also}"
            self.conditions.append(f"{how} ({match})")
        elif how.endswith("IN") and not how.endswith("JOIN"):
            self.conditions.append(f"f.k {how} (SELECT {alias}.k FROM {side} {alias} WHERE {also})")
        else:
            self.joins.append(f"{how} {side} {alias} ON {alias}.k = f.k AND {also}")
            self.sides.append(scope_of(side, alias))

    def __str__(self) -> str:
        where = [f"WHERE {' AND '.join(self.conditions)}"] if self.conditions else []
        return " ".join([f"FROM {self.table} f", *self.joins, *where]).replace(" AND true", "")


@dataclass(frozen=True)
class Select:
    sql: str
    ordered: bool

    def __str__(self) -> str:
        return self.sql

    def step(self) -> Step:
        return Step(self.sql, ordered=self.ordered)


class SelectMaker:
    """Makes the queries of one trial. The trial may change the chances first."""

    def __init__(self, rng: Random, version: int) -> None:
        self.rng = rng
        self.version = version
        self.expressions = ExpressionMaker(rng, version)
        # That an operand is more than a column, and that a query reads a number that makes it rerun.
        self.expression_chance = 0.1
        self.rerun_chance = 0.2
        # What the queries made so far need.
        self.settings: dict[str, object] = {}

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, *choices: str) -> str:
        return self.rng.choice(choices)

    def operand(self, type: str, scopes: Sequence[Scope]) -> str:
        """Mostly over one relation, since few expressions over several are split."""
        scope = self.rng.choice(scopes)
        if self.chance(0.05):
            other = self.rng.choice(scopes)
            scope = Scope([*scope.integers, *other.integers], scope.texts, scope.alias)
        depth = self.rng.choice((1, 1, 2, 3)) if self.chance(self.expression_chance) else 0
        return self.expressions.make(type, scope, depth)

    def side(self) -> str:
        """Something small to join to."""
        if self.chance(0.5):
            return "dim"
        if self.chance(0.3):
            return f"({self.select(self.source('dim', joins=0))})"
        dim = [scope_of("dim", "x")]
        condition, value = self.operand(BOOLEAN, dim), self.operand(INTEGER, dim)
        return self.pick(
            f"(SELECT k, v, s, n FROM dim x WHERE {condition})",
            f"(SELECT k, v, s, n FROM dim x WHERE {condition} OFFSET 0)",
            # Under an outer join these become PlaceHolderVars.
            f"(SELECT k, coalesce({value}, 1) AS v, 'fixed'::text AS s, n FROM dim x)",
            f"(SELECT k, {value} AS v, s, n FROM dim x UNION ALL SELECT 2, 2, 'two', 2.0)",
            "(SELECT DISTINCT ON (k) k, v, s, n FROM dim ORDER BY k, id)",
            "(SELECT k, (rank() OVER (ORDER BY v))::int AS v, s, n FROM dim)",
            "(SELECT i AS k, i * 2 AS v, i::text AS s, i * 0.5 AS n FROM generate_series(2, 6) i)",
            "(SELECT * FROM (VALUES (1, 4, 'a', 0.5), (2, NULL, NULL, NULL)) x (k, v, s, n))",
            "(SELECT x.k, y.v, y.s, x.n FROM dim x LEFT JOIN dim y ON y.id = x.k)",
        )

    def join(self, source: Source, side: str, hows: Sequence[str] = JOINS) -> None:
        extra = self.pick("{d}.v <> f.v", "{d}.v > 10", "f.v < 40", "{d}.n < f.n", "f.s <> {d}.s")
        source.join(self.rng.choice(hows), side, extra if self.chance(0.25) else "true")

    def source(
        self, table: str | None = None, sides: Sequence[str] = (), joins: int | None = None
    ) -> Source:
        """Joins the table to the sides and to so many others."""
        source = Source(table or self.pick("fact", "fact", "fact", "parts"))
        if joins is None:
            joins = self.rng.choice((0, 0, 0, 1) if sides else (0, 0, 0, 1, 1, 2))
        for side in [*sides, *(self.side() for _ in range(joins))]:
            self.join(source, side)
        if self.chance(0.5):
            source.conditions.append(self.operand(BOOLEAN, source.scopes))
        if self.expressions.parameters and self.chance(0.7):
            parameter = self.rng.choice(self.expressions.parameters)
            source.conditions.append(f"f.k {self.pick('=', '<', '<>', '>=')} {parameter}")
        return source

    def _order(self) -> str:
        directions = ("", "", " DESC", " NULLS FIRST")
        keys = (f"{key}{self.rng.choice(directions)}" for key in self.rng.sample(range(1, 5), 4))
        return f" ORDER BY {', '.join(keys)}"

    def _limit(self) -> str:
        counts = [f"abs({parameter})" for parameter in self.expressions.parameters]
        count = self.pick("1", "3", "7", "20", "(SELECT 4)", *counts)
        if count in counts:
            # Stock's incremental sort can crash when it is rescanned with another bound.
            self.settings["enable_incremental_sort"] = "off"
        return f" LIMIT {count}{self.pick('', '', '', ' OFFSET 2')}"

    def _groups(self, source: Source, number: str, probe: str | None, has_key: bool) -> str:
        scopes = source.scopes
        key = self.operand(INTEGER, scopes)
        argument = self.operand(INTEGER, scopes)
        if probe and has_key and self.chance(0.5):
            key = probe
        elif probe:
            argument = probe
        value = self.rng.choice(INTEGER_AGGREGATES).format(argument)
        if not probe and self.chance(0.2):
            value += f" FILTER (WHERE {self.operand(BOOLEAN, scopes)})"
        # The remainder keeps nested sums from overflowing.
        value = f"({value} % 1000)::int"
        text = f"{self.pick('min', 'max')}({self.operand(TEXT, scopes)})"
        total = f"{self.pick('sum', 'min', 'max')}({number})"
        clauses = " GROUP BY 1" if has_key else ""
        if not probe:
            results = [Scope([value, "count(f.k)::int"], [text])]
            if self.chance(0.25):
                clauses += f" HAVING {self.operand(BOOLEAN, results)}"
            value, text = self.operand(INTEGER, results), self.operand(TEXT, results)
        if not has_key:
            key = f"(count(*) % {KEYS})::int"
        return f"SELECT {key} AS k, {value} AS v, {text} AS s, {total} AS n {source}{clauses}"

    def select(
        self,
        source: Source | None = None,
        *,
        probe: str | None = None,
        shapes: Sequence[str] = SHAPES,
        ordered: bool = False,
    ) -> Select:
        """The probe is an integer that every plan evaluates for all of the source's rows."""
        source = source or self.source()
        shape = self.rng.choice(shapes)
        may_rerun = source.table in TABLES and self.chance(self.rerun_chance)
        number = "f.unfit" if may_rerun else "f.n"
        if shape in ("totals", "groups"):
            sql = self._groups(source, number, probe, has_key=shape == "groups")
        else:
            types = (INTEGER, INTEGER, TEXT)
            outputs = [*(self.operand(type, source.scopes) for type in types), number]
            outputs[1] = probe or outputs[1]
            named = ", ".join(
                f"{output} AS {name}" for output, name in zip(outputs, COLUMNS, strict=True)
            )
            sql = f"SELECT {'DISTINCT ' * (shape == 'distinct')}{named} {source}"
        if shape == "top-k" and source.table in TABLES and not source.joins and not probe:
            # The outputs are not sort keys here, so they are computed for the winners only.
            order = f"{number}{self.pick('', ' DESC')}, f.id"
            return Select(f"{sql} ORDER BY {order}{self._limit()}", True)
        ordered = ordered or shape in ("top-k", "sort") or self.chance(0.3)
        is_limited = shape == "top-k" or (ordered and not probe and self.chance(0.2))
        return Select(sql + self._order() * ordered + self._limit() * is_limited, ordered)

    def scalar(self, source: Source | None = None) -> str:
        """A subquery that gives one integer, which depends on all of a query's rows."""
        digest = "sum(hashtext(q::text) & 1023)"
        return f"(SELECT ({digest} % 1000)::int FROM ({self.select(source)}) q)"

    def outer_rows(self) -> str:
        """A relation o whose k is a parameter. Some values repeat, for Memoize and cached results."""
        keys = [*map(str, range(KEYS)), "NULL::int"]
        rows = self.rng.choices(keys, k=self.rng.randint(2, 4))
        return f"(VALUES {', '.join(f'({key})' for key in rows)}) o (k)"
