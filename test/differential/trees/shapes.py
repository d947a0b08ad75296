"""The shapes of tree that are tested, by name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from differential.trees import expressions, ordered
from differential.trees.expressions import condition, exact
from differential.trees.maker import COUNT, NoJoinKeyError, TreeMaker
from differential.trees.query import Column, Query, Relation, Select
from differential.trees.schema import EMPTY, LARGE, SMALL, Table
from differential.trees.sublinks import sublinks

OUTER_JOINS = ("LEFT JOIN", "RIGHT JOIN", "FULL JOIN")


SET_OPERATIONS = ("UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL")


def reduced(maker: TreeMaker, source: Relation) -> Select:
    """Groups, distinct rows or the top groups, with a key to join them on."""
    keys = maker.join_key(source)
    choice = maker.rng.random()
    if choice < 0.25:
        return maker.distinct(source, keys + maker.few_keys(source))
    groups = maker.grouped(source, keys)
    return maker.top_groups(groups, maker.rng.choice((5, 3000))) if choice < 0.4 else groups


def either_way(maker: TreeMaker, one: Relation, other: Relation) -> tuple[Relation, Relation]:
    return (one, other) if maker.rng.random() < 0.5 else (other, one)


def nested_groups(maker: TreeMaker) -> Select:
    source = maker.scan()
    for _ in range(maker.rng.randint(1, 2)):
        select = maker.grouped(source, maker.many_keys(source))
        source = maker.filtered(maker.subquery(select), chance=0.2)
    if maker.rng.random() < 0.3:
        return maker.grouped(source, maker.many_keys(source))
    return maker.summary(source)


def grouped_join(maker: TreeMaker) -> Select:
    other = maker.scan()
    if maker.rng.random() < 0.4:
        other = maker.subquery(reduced(maker, other))
    groups = maker.subquery(reduced(maker, maker.scan()))
    return maker.summary(maker.join(*either_way(maker, groups, other)))


def nullable_side(maker: TreeMaker) -> Select:
    """What the subquery computes must be NULL in the rows that the outer join adds."""
    usual = maker.functions, maker.function_chance
    maker.functions, maker.function_chance = expressions.NOT_STRICT, 0.8
    source = maker.scan()
    is_grouped = maker.rng.random() < 0.5
    inner = maker.subquery(
        maker.grouped(source, maker.join_key(source)) if is_grouped else maker.projection(source)
    )
    maker.functions, maker.function_chance = usual
    kind = maker.rng.choice(OUTER_JOINS)
    sides = (inner, maker.scan()) if kind == "RIGHT JOIN" else (maker.scan(), inner)
    return maker.summary(maker.join(*sides, [kind]))


def cte(maker: TreeMaker) -> Select:
    rng = maker.rng
    source = maker.scan()
    select = reduced(maker, source) if rng.random() < 0.7 else maker.projection(source)
    first, *others = maker.cte(select, readers=rng.choice((1, 2, 2)))
    if not others:
        return maker.summary(maker.join(first, maker.scan()) if rng.random() < 0.5 else first)
    second = maker.filtered(others[0], chance=0.5)
    if rng.random() < 0.4:
        second = maker.subquery(maker.grouped(second, maker.join_key(second)))
    return maker.summary(maker.join(first, second))


def shared_cte(maker: TreeMaker) -> Select:
    """Both readers restrict the same column, which may or may not be a group key."""
    rng = maker.rng
    source = maker.scan()
    (few,) = (each for each in source.columns if each.sql.endswith(".g"))
    keys = [*maker.join_key(source), few]
    select = maker.grouped(source, keys, [COUNT])
    select = replace(select, outputs=(replace(keys[0], repeats=4), *select.outputs[1:]))
    place = rng.choice((1, 1, 2))
    tests = ("{} = 1", "{} IN (0, 2)", "{} > 1", "{} <> 2", "{} IS NULL", "{} < 1 + 1")
    first, second = maker.cte(select, readers=2)
    joined = maker.join(first, second)
    filters = (rng.choice(tests).format(each.columns[place].sql) for each in (first, second))
    return maker.summary(replace(joined, filters=(*joined.filters, *filters)))


def join(maker: TreeMaker) -> Select:
    joined = maker.join(maker.scan(), maker.scan(), ("JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN"))
    if maker.rng.random() < 0.3:
        return maker.top_groups(maker.grouped(joined, maker.join_key(joined)), 100)
    return maker.summary(joined)


def full_join(maker: TreeMaker) -> Select:
    joined = maker.join(maker.scan(), maker.scan(*LARGE, SMALL), ["FULL JOIN"])
    if maker.rng.random() < 0.3:
        joined = maker.join(*either_way(maker, joined, maker.scan()))
    return maker.summary(maker.filtered(joined, chance=0.2))


def semi_join(maker: TreeMaker) -> Select:
    rng = maker.rng
    left = maker.scan(*LARGE, SMALL)
    for _ in range(rng.choice((1, 1, 2))):
        right = maker.scan(*LARGE, SMALL)
        if rng.random() < 0.2:
            right = maker.subquery(reduced(maker, right))
        elif rng.random() < 0.2:
            right = maker.join(right, maker.scan(), is_lookup=True)
        left = maker.semi_join(left, right)
    return maker.summary(maker.join(left, maker.scan()) if rng.random() < 0.2 else left)


def bushy(maker: TreeMaker) -> Select:
    left, right = (
        maker.join(maker.scan(), maker.scan(*LARGE, SMALL), is_lookup=maker.rng.random() < 0.7)
        for _ in range(2)
    )
    return maker.summary(maker.join(left, right))


def long_chain(maker: TreeMaker) -> Select:
    """Most joins are outer ones, or no row would get through them all."""
    joined = maker.scan("c")
    for _ in range(maker.rng.randint(9, 14)):
        is_inner = maker.rng.random() < 0.3
        side = maker.scan("a") if is_inner else maker.scan("c", SMALL, SMALL)
        known = len(joined.columns)
        joined = maker.join(joined, side, ["JOIN" if is_inner else "LEFT JOIN"], is_lookup=True)
        if side.max_rows < joined.max_rows:
            # This side is mostly NULL, so a later join on it would match little.
            sparse = (replace(each, is_key=False) for each in joined.columns[known:])
            joined = replace(joined, columns=(*joined.columns[:known], *sparse))
    # So that the answer shows how many rows each join matched.
    ids = [Column(f"count({c.sql})", "int8") for c in joined.columns if c.sql.endswith(".id")]
    return maker.grouped(joined, maker.few_keys(joined), ids)


def empty_side(maker: TreeMaker) -> Select:
    rng = maker.rng
    empty = maker.scan(EMPTY, *LARGE)
    # The planner cannot tell that no row passes.
    empty = replace(empty, filters=(f"{empty.columns[0].sql} % 2 = 2",))
    if rng.random() < 0.4:
        empty = maker.subquery(reduced(maker, empty))
    other = maker.scan()
    if rng.random() < 0.3:
        other = maker.join(other, maker.scan(), is_lookup=True)
    combine = maker.semi_join if rng.random() < 0.3 else maker.join
    return maker.summary(combine(*either_way(maker, empty, other)))


def backend(maker: TreeMaker) -> Select:
    """Expressions that the arms lack, below and above joins and subqueries."""
    maker.functions, maker.function_chance = expressions.BACKEND, 0.5
    maker.joins_on_expressions = True
    source = maker.filtered(maker.scan("b", "c"), chance=0.3)
    is_grouped = maker.rng.random() < 0.5
    tree = maker.subquery(reduced(maker, source) if is_grouped else maker.projection(source))
    if maker.rng.random() < 0.7:
        tree = maker.join(*either_way(maker, tree, maker.scan("c", SMALL)))
    tree = maker.filtered(tree, chance=0.4)
    return maker.grouped(tree, maker.many_keys(tree)) if is_grouped else maker.summary(tree)


def distincts(maker: TreeMaker) -> Select:
    rng = maker.rng
    source = maker.join(maker.scan(), maker.scan()) if rng.random() < 0.25 else maker.scan()
    count = rng.randint(2, 4)
    aggregates = [maker.aggregate(source, expressions.DISTINCT_AGGREGATES) for _ in range(count)]
    aggregates.append(maker.aggregate(source, expressions.PLAIN_AGGREGATES))
    keys = maker.many_keys(source) if rng.random() < 0.3 else maker.few_keys(source)
    return maker.grouped(source, keys, aggregates)


def grouping_sets(maker: TreeMaker) -> Select:
    rng = maker.rng
    source = maker.scan("c")
    if rng.random() < 0.25:
        source = maker.join(source, maker.scan("c", SMALL), ("JOIN", "LEFT JOIN"), is_lookup=True)
    if rng.random() < 0.1:
        source = replace(source, filters=(f"{source.columns[0].sql} % 2 = 2",))
    drawn = exact((*maker.few_keys(source), *maker.many_keys(source)))
    # A constant key is refused.
    varying = {
        key.sql: replace(key, repeats=None) for key in drawn if re.search(r"t\d+\.", key.sql)
    }
    keys = list(varying.values())[:3]
    names = [key.sql for key in keys or maker.join_key(source)]
    subsets = (", ".join(rng.sample(names, rng.randint(0, len(names)))) for _ in range(2))
    listed = ", ".join(names)
    sets = rng.choice(
        (
            f"ROLLUP ({listed})",
            f"CUBE ({listed})",
            f"{names[0]}, ROLLUP ({listed})",
            f"GROUPING SETS ({listed}, {', '.join(f'({each})' for each in subsets)})",
        )
    )
    functions = (*expressions.PLAIN_AGGREGATES, *expressions.DISTINCT_AGGREGATES)
    aggregates = [maker.aggregate(source, functions) for _ in range(rng.randint(1, 3))]
    grouping = Column(f"grouping({listed})", "int4", has_few_values=True)
    having = [condition(rng, rng.choice((grouping, *aggregates)))] if rng.random() < 0.3 else []
    select = Select(source, (*keys, grouping, *aggregates), group_by=(sets,), having=tuple(having))
    return maker.summary(maker.subquery(select)) if rng.random() < 0.5 else select


def many_groups(maker: TreeMaker) -> Select:
    rng = maker.rng
    source = maker.scan()
    keys = maker.many_keys(source, [rng.choice(("text", "text", "uuid", "inet", "jsonb", "int4"))])
    if rng.random() < 0.2:
        return maker.distinct(source, keys)
    groups = maker.grouped(source, keys)
    return maker.top_groups(groups, rng.choice((10, 5000))) if rng.random() < 0.3 else groups


def branches(maker: TreeMaker) -> list[Select]:
    """Each selects the same columns of some table, a key first, or a NULL in place of one."""
    rng = maker.rng
    columns = maker.scan().columns
    keys = [n for n, each in enumerate(columns) if each.is_key and each.repeats]
    places = [rng.choice(keys), *rng.sample(range(len(columns)), rng.randint(0, 3))]
    places = places[1:] if len(places) > 1 and rng.random() < 0.2 else places
    selects = []
    for names in (LARGE, *[(*LARGE, SMALL, EMPTY)] * rng.randint(1, 2)):
        source = maker.scan(*names)
        outputs = [source.columns[n] for n in places]
        if rng.random() < 0.2:
            source = maker.join(source, maker.scan(), ("JOIN", "LEFT JOIN"), is_lookup=True)
        if len(outputs) > 1 and rng.random() < 0.2:
            outputs[-1] = replace(outputs[-1], sql=f"NULL::{outputs[-1].type}")
        selects.append(Select(source, tuple(outputs), is_distinct=rng.random() < 0.2))
    return selects


def union_all(maker: TreeMaker) -> Select:
    source = maker.set_operation("UNION ALL", branches(maker))
    source = maker.filtered(source, chance=0.2)
    if maker.rng.random() < 0.4:
        source = maker.join(*either_way(maker, source, maker.scan()))
    if maker.rng.random() < 0.3:
        return maker.grouped(source, maker.many_keys(source))
    return maker.summary(source)


def set_operation(maker: TreeMaker) -> Select:
    rng = maker.rng
    selects = branches(maker)
    source = maker.set_operation(rng.choice(SET_OPERATIONS), selects)
    if rng.random() < 0.3:
        inputs = [Select(source, source.columns), rng.choice(selects)]
        source = maker.set_operation(rng.choice((*SET_OPERATIONS, "UNION ALL")), inputs)
    source = maker.filtered(source, chance=0.2)
    if rng.random() < 0.3:
        source = maker.join(*either_way(maker, source, maker.scan()))
    return maker.summary(source)


def range_join(maker: TreeMaker) -> Select:
    few = maker.scan(SMALL, SMALL, SMALL, EMPTY)
    few = replace(few, filters=(*few.filters, f"{few.columns[0].sql} < 40"))
    return maker.summary(maker.range_join(*either_way(maker, maker.scan("c"), few)))


def unnest(maker: TreeMaker) -> Select:
    """The backend computes nothing from an element, so it is only a key or a plain argument."""
    rng = maker.rng
    source = maker.unnest(maker.scan("c", SMALL))
    element = source.columns[-1]
    if rng.random() < 0.3:
        source = maker.join(source, maker.scan("c"), ("JOIN", "LEFT JOIN"), is_lookup=True)
    source = replace(source, columns=tuple(c for c in source.columns if c.sql != element.sql))
    if rng.random() < 0.7:
        return maker.grouped(source, [element])
    counts = [Column(f"count({kind}{element.sql})", "int8") for kind in ("", "DISTINCT ")]
    return maker.grouped(source, maker.few_keys(source), counts)


def sorted_rows(maker: TreeMaker, limit: str) -> Select:
    """A collated key stands anywhere in the order. Under a limit, only equal rows tie."""
    rng = maker.rng
    source = maker.scan()
    collated = rng.choice([c for c in source.columns if c.sql.endswith((".name", ".word"))])
    if rng.random() < 0.2:
        source = maker.join(source, maker.scan(), ("JOIN", "LEFT JOIN"), is_lookup=True)
    select = maker.rows(source, [collated])
    outputs = exact(select.outputs)
    rng.shuffle(outputs)
    keys = len(outputs) if limit else rng.randint(outputs.index(collated) + 1, len(outputs))
    return maker.sorted(replace(select, outputs=tuple(outputs)), range(keys), limit)


def top_k(maker: TreeMaker) -> Select:
    rng = maker.rng
    limit = f"LIMIT {rng.choice((1, 10, 100, 10_000))}{rng.choice(('', '', ' OFFSET 500'))}"
    return sorted_rows(maker, limit)


def distinct_on(maker: TreeMaker) -> Select:
    """Every output is a sort key, so the rows that tie are alike."""
    rng = maker.rng
    source = maker.join(maker.scan(), maker.scan()) if rng.random() < 0.25 else maker.scan()
    keys = exact(maker.many_keys(source) if rng.random() < 0.7 else maker.few_keys(source))
    keys = keys or maker.join_key(source)
    others = (*maker.few_keys(source), *maker.rows(source).outputs)
    outputs = tuple({each.sql: each for each in (*keys, *exact(others))}.values())
    limit = rng.choice(("", "", "", "LIMIT 300"))
    select = maker.sorted(Select(source, outputs), range(len(outputs)), limit)
    select = replace(select, distinct_on=len({key.sql for key in keys}))
    return maker.summary(maker.subquery(select)) if rng.random() < 0.4 and not limit else select


def only_rows(maker: TreeMaker) -> Select:
    """What an outer join must fill with NULL may keep the stock plan, and here with no reason."""
    maker.functions = expressions.STRICT
    source = maker.filtered(maker.scan(), chance=0.8)
    choice = maker.rng.random()
    if choice < 0.2:
        source = maker.semi_join(source, maker.scan())
    elif choice < 0.7:
        source = maker.join(source, maker.scan("c", SMALL))
    return maker.rows(maker.filtered(source, chance=0 if source.filters else 1))


@dataclass(frozen=True)
class Shape:
    make: Callable[[TreeMaker], Select]
    # Whether most of its queries hold more than a tiny work_mem.
    should_spill: bool = True

    def query(self, rng: Random, tables: Sequence[Table]) -> Query:
        while True:
            maker = TreeMaker(rng, tables)
            try:
                return maker.finish(self.make(maker))
            except NoJoinKeyError:
                continue


SHAPES = {
    "nested_groups": Shape(nested_groups),
    "grouped_join": Shape(grouped_join),
    "nullable_side": Shape(nullable_side),
    "cte": Shape(cte),
    "shared_cte": Shape(shared_cte),
    "join": Shape(join),
    "full_join": Shape(full_join),
    "semi_join": Shape(semi_join),
    "range_join": Shape(range_join, should_spill=False),
    "unnest": Shape(unnest, should_spill=False),
    "sublinks": Shape(sublinks),
    "bushy": Shape(bushy),
    "long_chain": Shape(long_chain),
    "empty_side": Shape(empty_side, should_spill=False),
    "backend": Shape(backend),
    "distincts": Shape(distincts),
    "grouping_sets": Shape(grouping_sets),
    "many_groups": Shape(many_groups),
    "distinct_on": Shape(distinct_on),
    "union_all": Shape(union_all),
    "set_operation": Shape(set_operation),
    "windows": Shape(ordered.windows),
    "group_windows": Shape(ordered.group_windows),
    "top_ranks": Shape(ordered.top_ranks, should_spill=False),
    "collected": Shape(ordered.collected),
    "sort": Shape(lambda maker: sorted_rows(maker, limit="")),
    "top_k": Shape(top_k, should_spill=False),
    "only_rows": Shape(only_rows, should_spill=False),
}
