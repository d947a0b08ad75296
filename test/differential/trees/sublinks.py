"""Subqueries in expressions, which PostgreSQL runs as subplans and the extension as joins."""

from dataclasses import replace

from differential.trees import expressions
from differential.trees.expressions import condition
from differential.trees.maker import TreeMaker
from differential.trees.query import Column, Relation, Select
from differential.trees.schema import EMPTY, LARGE, SMALL

# Stock scans the subquery's table once for each outer row, unless it can hash the subquery.
FEW_ROWS = 12
AGGREGATES = (*expressions.PLAIN_AGGREGATES, *expressions.DISTINCT_AGGREGATES)


def inner_rows(maker: TreeMaker) -> Relation:
    rows = maker.scan("c", "c", SMALL, EMPTY)
    if maker.rng.random() < 0.2:
        rows = maker.join(rows, maker.scan(SMALL), ("JOIN", "LEFT JOIN"), is_lookup=True)
    return rows


def key_pair(maker: TreeMaker, outer: Relation, inner: Relation) -> tuple[str, str]:
    """An outer and an inner value of one type. Some have few values, and most have NULLs."""
    ours, theirs = maker.rng.choice(
        [
            (ours, theirs)
            for ours in outer.columns
            for theirs in inner.columns
            if ours.type == theirs.type
            if (ours.is_key and theirs.is_key) or (ours.has_few_values and theirs.has_few_values)
        ]
    )
    is_cross_type = ours.type == "int4" and maker.rng.random() < 0.3
    return ours.sql, theirs.sql + "::int8" * is_cross_type


def correlated(maker: TreeMaker, outer: Relation, inner: Relation, keys: int) -> Relation:
    pairs = (key_pair(maker, outer, inner) for _ in range(keys))
    equalities = (" = ".join(maker.rng.sample(pair, 2)) for pair in pairs)
    return replace(inner, filters=(*inner.filters, *equalities))


def scalar_aggregate(maker: TreeMaker, outer: Relation) -> Column:
    """A sum of floats could overflow, and would not be decorrelated."""
    inner = correlated(maker, outer, inner_rows(maker), maker.rng.choice((1, 1, 1, 2)))
    operands = tuple(each for each in inner.columns if each.type != "float8")
    value = maker.aggregate(replace(inner, columns=operands), AGGREGATES)
    having = " HAVING count(*) <> 2" * (maker.rng.random() < 0.2)
    return replace(value, sql=f"(SELECT {value.sql} {inner}{having})")


def membership(maker: TreeMaker, outer: Relation, may_scan_for_each_row: bool) -> Column:
    rng = maker.rng
    inner = inner_rows(maker)
    if rng.random() < 0.4:
        test = f"EXISTS (SELECT {correlated(maker, outer, inner, rng.choice((1, 1, 2)))})"
    else:
        tested, selected = key_pair(maker, outer, inner)
        if rng.random() < 0.5:
            inner = replace(inner, filters=(*inner.filters, f"{selected} IS NOT NULL"))
        keys = rng.randint(0, 1) if may_scan_for_each_row else 0
        test = f"{tested} IN (SELECT {selected} {correlated(maker, outer, inner, keys)})"
    return Column(f"({rng.choice(('', 'NOT '))}{test})", "bool", has_few_values=True)


def sublinks(maker: TreeMaker) -> Select:
    """They are tested in WHERE, or are the outputs of a subquery."""
    rng = maker.rng
    # No function that could fail may stand beside them.
    maker.function_chance = 0
    outer = maker.scan(*LARGE)
    has_few_rows = rng.random() < 0.6
    if has_few_rows:
        outer = replace(outer, filters=(*outer.filters, f"{outer.columns[0].sql} < {FEW_ROWS}"))
    values = [
        scalar_aggregate(maker, outer)
        if has_few_rows and rng.random() < 0.7
        else membership(maker, outer, has_few_rows)
        for _ in range(rng.randint(1, 2))
    ]
    if has_few_rows and rng.random() < 0.6:
        rows = maker.subquery(Select(outer, (outer.columns[0], *values)))
        return maker.summary(rows)
    tests = (
        each.sql if each.type == "bool" and rng.random() < 0.8 else condition(rng, each)
        for each in values
    )
    test = rng.choice((" OR ", " OR ", " AND ")).join(tests)
    return maker.summary(replace(outer, filters=(*outer.filters, f"({test})")))
