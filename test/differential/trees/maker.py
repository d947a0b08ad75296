"""Builds scans, joins, groupings and sorts on top of one another."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from differential.signatures import CHOICES
from differential.trees import expressions
from differential.trees.expressions import Function, call, condition, exact
from differential.trees.query import Column, Precision, Query, Relation, Select
from differential.trees.schema import KEY_TYPES, LARGE, Table

MAX_JOIN_ROWS = 200_000
JOINS = ("JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
SEMI_JOINS = ("EXISTS", "NOT EXISTS")
RANGE_WIDTHS = {
    "int4": "1",
    "numeric": "0.25",
    "float8": "0.25",
    "timestamptz": "interval '1 hour'",
}
ELEMENT_TYPES = ("int4", "int8", "text", "text", "uuid", "bool", "timestamptz")
COUNT = Column("count(*)", "int8")
Pair = tuple[Column, Column]


class NoJoinKeyError(Exception):
    """Two relations have no keys in common on which their join is sure to stay small."""


def matched_rows(left: Relation, right: Relation, keys: Pair) -> int:
    """An upper bound."""
    return min(left.max_rows * right.repeats(keys[1]), right.max_rows * left.repeats(keys[0]))


class TreeMaker:
    """Makes one query."""

    def __init__(self, rng: Random, tables: Sequence[Table]) -> None:
        self.rng = rng
        self.tables = {table.name: table for table in tables}
        # What a select list, a filter or an aggregate's argument may apply to a column, and how often.
        self.functions: Sequence[Function] = (*expressions.STRICT, *expressions.NOT_STRICT)
        self.function_chance = 0.2
        self.joins_on_expressions = False
        self._aliases = 0
        self._ctes: list[str] = []
        self._parts: list[Select] = []

    def finish(self, select: Select) -> Query:
        return Query(select, tuple(self._ctes), tuple(self._parts))

    def _alias(self) -> str:
        self._aliases += 1
        return f"t{self._aliases}"

    def _perhaps_computed(self, column: Column) -> Column:
        applies = any(column.type in function.accepts for function in self.functions)
        if applies and self.rng.random() < self.function_chance:
            return call(self.rng, self.functions, [column])
        return column

    def _sample(self, columns: Sequence[Column], count: int) -> list[Column]:
        return self.rng.sample(columns, min(count, len(columns)))

    # Relations

    def scan(self, *names: str) -> Relation:
        """Of one of the named tables, or of a large one."""
        relation = self.tables[self.rng.choice(names or LARGE)].scan(self._alias())
        return self.filtered(relation, chance=0.2)

    def filtered(self, relation: Relation, chance: float) -> Relation:
        if self.rng.random() >= chance:
            return relation
        test = condition(self.rng, self._perhaps_computed(self.rng.choice(relation.columns)))
        return replace(relation, filters=(*relation.filters, test))

    def _named(self, item: str, select: Select) -> Relation:
        alias = self._alias()
        columns = (
            replace(each, sql=f"{alias}.o{n}", is_from_subquery=True)
            for n, each in enumerate(select.outputs)
        )
        return Relation(f"{item} {alias}", tuple(columns), select.source.max_rows)

    def subquery(self, select: Select) -> Relation:
        self._parts.append(select)
        return self._named(f"({select})", select)

    def cte(self, select: Select, readers: int) -> list[Relation]:
        """PostgreSQL materializes a CTE that is read twice without being told."""
        name = self._alias()
        keyword = "MATERIALIZED " if readers == 1 or self.rng.random() < 0.3 else ""
        self._ctes.append(f"{name} AS {keyword}({select})")
        self._parts.append(select)
        return [self._named(name, select) for _ in range(readers)]

    def set_operation(self, operator: str, selects: Sequence[Select]) -> Relation:
        """The selects' columns must agree in type."""
        self._parts += selects
        outputs = tuple(
            Column(
                "",
                alike[0].type,
                is_key=all(each.is_key for each in alike),
                has_few_values=all(each.has_few_values for each in alike),
                precision=Precision.ANY_SCALE if alike[0].type == "numeric" else Precision.EXACT,
            )
            for alike in zip(*(select.outputs for select in selects), strict=True)
        )
        rows = Relation("", (), sum(select.source.max_rows for select in selects))
        sql = f" {operator} ".join(f"({select})" for select in selects)
        return self._named(f"({sql})", Select(rows, outputs))

    def _without_filters(self, relation: Relation) -> Relation:
        return self.subquery(self.projection(relation)) if relation.filters else relation

    def _join_keys(self, left: Relation, right: Relation, max_rows: int) -> Pair:
        pairs = [
            (ours, theirs)
            for ours in left.columns
            for theirs in right.columns
            if ours.is_key and theirs.is_key and ours.type == theirs.type
            if matched_rows(left, right, (ours, theirs)) <= max_rows
        ]
        if not pairs:
            raise NoJoinKeyError
        return self.rng.choice(pairs)

    def _join_conditions(
        self, left: Relation, right: Relation, keys: Pair, extra_chance: float
    ) -> list[str]:
        rng = self.rng
        is_computed = self.joins_on_expressions and rng.random() < 0.4
        form = "md5({}::text)" if is_computed else "{}"
        conditions = [" = ".join(form.format(key.sql) for key in keys)]
        pairs = [
            (a, b) for a in exact(left.columns) for b in exact(right.columns) if a.type == b.type
        ]
        second_keys = [(a, b) for a, b in pairs if a.has_few_values and b.has_few_values]
        if second_keys and rng.random() < extra_chance / 2:
            conditions.append(" = ".join(key.sql for key in rng.choice(second_keys)))
        numbers = [(a, b) for a, b in pairs if a.type in expressions.NUMBERS]
        if numbers and rng.random() < extra_chance:
            operator = rng.choice((" <> ", " <> ", " < ", " >= "))
            conditions.append(operator.join(each.sql for each in rng.choice(numbers)))
        if rng.random() < extra_chance / 3:
            conditions.append(condition(rng, rng.choice((*left.columns, *right.columns))))
        return conditions

    def join(
        self, left: Relation, right: Relation, kinds: Sequence[str] = JOINS, is_lookup: bool = False
    ) -> Relation:
        """A look-up matches a left row once at most, and seldom has further conditions."""
        kind = self.rng.choice(kinds)
        if kind in ("RIGHT JOIN", "FULL JOIN"):
            left, right = self._without_filters(left), self._without_filters(right)
        unique = replace(right, columns=tuple(c for c in right.columns if right.repeats(c) <= 1))
        keys = self._join_keys(left, unique if is_lookup else right, MAX_JOIN_ROWS)
        extra_chance = 0.05 if is_lookup else 0.3
        if kind == "FULL JOIN" and "JOIN" in left.sql + right.sql:
            # The keys may be mostly NULL. Stock is quick then only by a merge, on equalities alone.
            extra_chance = 0
        on = [*self._join_conditions(left, right, keys, extra_chance), *right.filters]

        def multiplied(side: Relation, matches: int) -> list[Column]:
            return [replace(c, repeats=side.repeats(c) * max(matches, 1)) for c in side.columns]

        columns = multiplied(left, right.repeats(keys[1])) + multiplied(
            right, left.repeats(keys[0])
        )
        max_rows = left.max_rows if is_lookup else matched_rows(left, right, keys)
        max_rows += left.max_rows * (kind in ("LEFT JOIN", "FULL JOIN") and not is_lookup)
        max_rows += right.max_rows * (kind in ("RIGHT JOIN", "FULL JOIN"))
        sql = f"({left.sql} {kind} {right.sql} ON {' AND '.join(on)})"
        joined = Relation(sql, tuple(columns), max_rows, left.filters)
        self._parts.append(Select(joined, (COUNT,)))
        return joined

    def semi_join(self, left: Relation, right: Relation) -> Relation:
        """Stock tests every pair of a row that finds no match, so these are bounded as joins are."""
        keys = self._join_keys(left, right, MAX_JOIN_ROWS)
        on = self._join_conditions(left, right, keys, 0.7)
        inner = replace(right, filters=(*on, *right.filters))
        test = f"{self.rng.choice(SEMI_JOINS)} (SELECT {inner})"
        return replace(left, filters=(*left.filters, test))

    def range_join(self, points: Relation, ranges: Relation) -> Relation:
        """Stock tests every pair, so one side must be small. Either may be the outer one."""
        rng = self.rng
        type = rng.choice(tuple(RANGE_WIDTHS))
        point = rng.choice([c for c in points.columns if c.type == type and "hot" not in c.sql])
        start = rng.choice([c for c in ranges.columns if c.type == type and "hot" not in c.sql])
        width = f"{RANGE_WIDTHS[type]} * ({ranges.columns[0].sql} % {rng.choice((2, 9, 40))} - 1)"
        stop = f"{start.sql} + {width}"
        upper = f"{point.sql} {rng.choice(('<', '<='))} {stop}"
        on = [f"{start.sql} {rng.choice(('<', '<='))} {point.sql}", upper]
        if rng.random() < 0.3:
            on.append(f"({points.columns[0].sql} + {ranges.columns[0].sql}) % 3 > 0")
        rng.shuffle(on)
        left, right = rng.sample((points, ranges), 2)
        kind = rng.choice(("JOIN", "LEFT JOIN", *SEMI_JOINS))
        if kind in SEMI_JOINS:
            inner = replace(right, filters=(*on, *right.filters))
            return replace(left, filters=(*left.filters, f"{kind} (SELECT {inner})"))
        sql = f"({left.sql} {kind} {right.sql} ON {' AND '.join((*on, *right.filters))})"
        columns = (replace(each, repeats=None) for each in (*left.columns, *right.columns))
        return Relation(sql, tuple(columns), MAX_JOIN_ROWS, left.filters)

    def unnest(self, source: Relation) -> Relation:
        """The array is made of a row's values, in one of several shapes."""
        rng = self.rng
        type = rng.choice(ELEMENT_TYPES)
        alike = [
            each for each in source.columns if each.type == type and not each.sql.endswith(".word")
        ]
        one, other = (rng.choice(alike).sql for _ in range(2))
        array = (
            f"CASE {source.columns[0].sql} % 6 WHEN 0 THEN NULL WHEN 1 THEN '{{}}'"
            f" WHEN 2 THEN ARRAY[[{one}, NULL], [{other}, {one}]] ELSE ARRAY[{one}, {other}] END"
        )
        element = Column(self._alias(), type, is_key=type in KEY_TYPES)
        test = condition(rng, element) if rng.random() < 0.3 else "true"
        join = f"{rng.choice(('JOIN', 'LEFT JOIN'))} unnest({array}) {element.sql} ON {test}"
        columns = (
            *(replace(each, repeats=4 * source.repeats(each)) for each in source.columns),
            element,
        )
        return Relation(f"({source.sql} {join})", columns, 4 * source.max_rows, source.filters)

    # Select lists

    def projection(self, source: Relation) -> Select:
        """Keeps keys of every type, so that the result can be joined."""
        keys = [c for c in source.columns if c.is_key]
        kept = [
            each
            for type in KEY_TYPES
            for each in self._sample([key for key in keys if key.type == type], 1)
        ]
        kept += self._sample([key for key in keys if source.repeats(key) <= 1], 1)
        others = [self._perhaps_computed(each) for each in self._sample(source.columns, 3)]
        return Select(source, (*kept, *others, call(self.rng, self.functions, source.columns)))

    def aggregate(self, source: Relation, functions: Sequence[Function]) -> Column:
        rng = self.rng
        operands = source.columns
        if rng.random() < self.function_chance:
            operands = tuple(call(rng, self.functions, source.columns) for _ in range(3))
        result = call(rng, functions, operands)
        if rng.random() < 0.1:
            test = condition(rng, rng.choice(source.columns))
            return replace(result, sql=f"{result.sql} FILTER (WHERE {test})")
        return result

    def join_key(self, source: Relation) -> list[Column]:
        """Group keys that give a result that can be joined."""
        keys = self._sample([each for each in source.columns if each.is_key], 1)
        if not keys:
            raise NoJoinKeyError
        return keys

    def many_keys(self, source: Relation, types: Sequence[str] = expressions.ALL) -> list[Column]:
        columns = exact(source.columns)
        first = self._sample([c for c in columns if c.type in types and not c.has_few_values], 1)
        return [
            *first,
            *map(self._perhaps_computed, self._sample(columns, self.rng.choice((0, 0, 1)))),
        ]

    def few_keys(self, source: Relation) -> list[Column]:
        """None, if the source has nothing coarse."""
        computed = (call(self.rng, self.functions, source.columns) for _ in range(3))
        coarse = [each for each in (*source.columns, *computed) if each.has_few_values]
        return self._sample(coarse, self.rng.choice((0, 1, 1, 2)))

    def _as_group_keys(self, keys: Sequence[Column]) -> list[Column]:
        return [replace(key, repeats=1) if len(keys) == 1 else key for key in exact(keys)]

    def grouped(
        self, source: Relation, keys: Sequence[Column], aggregates: Sequence[Column] = ()
    ) -> Select:
        """Adds random aggregates to those given."""
        rng = self.rng
        keys = self._as_group_keys(keys)
        drawn = [self.aggregate(source, expressions.AGGREGATES) for _ in range(rng.randint(1, 3))]
        # PostgreSQL does not compute a subquery's outputs that nothing reads.
        inner = [each for each in source.columns if each.is_from_subquery and not each.is_key]
        digests = [call(rng, expressions.DIGESTS, [each]) for each in self._sample(inner, 6)]
        having = []
        if keys and rng.random() < 0.3:
            having.append(condition(rng, rng.choice((COUNT, *drawn))))
        outputs = (*keys, *aggregates, *map(self._perhaps_computed, drawn), *digests)
        if not keys:
            # A function may have dropped the only aggregate, and with it the grouping.
            outputs = (COUNT, *outputs)
        return Select(
            source, outputs, group_by=tuple(key.sql for key in keys), having=tuple(having)
        )

    def distinct(self, source: Relation, keys: Sequence[Column]) -> Select:
        return Select(source, tuple(self._as_group_keys(keys)), is_distinct=True)

    def summary(self, source: Relation) -> Select:
        """Few rows, which depend on all of the source's."""
        return self.grouped(source, self.few_keys(source), [COUNT])

    def rows(self, source: Relation, first: Sequence[Column] = ()) -> Select:
        others = self._sample(source.columns, self.rng.randint(1, 3))
        return Select(source, (*first, *map(self._perhaps_computed, others)))

    def sorted(self, select: Select, indexes: Sequence[int], limit: str = "") -> Select:
        order = tuple((index, self.rng.choice(CHOICES["direction"])) for index in indexes)
        return replace(select, order=order, limit=limit)

    def top_groups(self, select: Select, limit: int) -> Select:
        """The group keys come last in the order, so that no two rows tie."""
        keys = range(len(select.group_by))
        ranks = [n for n, c in enumerate(select.outputs) if n not in keys and c in exact([c])]
        return self.sorted(select, [*ranks[:1], *keys], f"LIMIT {limit}")
