"""Window functions, and aggregates that depend on the order of their rows."""

from dataclasses import replace

from differential.signatures import CHOICES
from differential.trees import expressions
from differential.trees.expressions import ALL, Function, call, condition, exact
from differential.trees.maker import TreeMaker
from differential.trees.query import Column, Precision, Relation, Select
from differential.trees.schema import SMALL

RANKS = tuple(Function(f"{name}()", ALL, "int8") for name in ("rank", "dense_rank"))
ROW_NUMBER = Function("row_number()", ALL, "int8")
# Peers share these results, unless the frame counts rows.
OVER_PEERS = (
    *RANKS,
    Function("percent_rank()", ALL, "float8", Precision.ROUNDED),
    Function("cume_dist()", ALL, "float8", Precision.ROUNDED),
    *(each for each in expressions.PLAIN_AGGREGATES if "float8" not in each.accepts),
    Function("min({})", ("int4", "int8", "timestamptz")),
    Function("sum({})", ("float8",)),
)
OVER_ROWS = (
    ROW_NUMBER,
    Function("ntile(7)", ALL, "int4", has_few_values=True),
    *(
        Function(template, ALL)
        for template in (
            "lag({})",
            "lead({})",
            "lag({}, 700)",
            "lead({0}, 2, {0})",
            "first_value({})",
            "last_value({})",
            "nth_value({}, 3)",
        )
    ),
)
TOTALS = (
    Function("count(*)", ALL, "int8"),
    Function("sum({})", ("int8", "numeric"), "numeric"),
    Function("max({})", ("int4", "timestamptz")),
)
PEER_FRAMES = ("", "", "", "RANGE CURRENT ROW", "GROUPS BETWEEN CURRENT ROW AND CURRENT ROW")
# A stock plan takes quadratic time for a long frame whose start moves.
ROW_FRAMES = (
    "ROWS UNBOUNDED PRECEDING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING",
    "ROWS 6 PRECEDING",
    "ROWS BETWEEN 2 FOLLOWING AND 5 FOLLOWING",
    "ROWS BETWEEN 3 PRECEDING AND 3 FOLLOWING",
    "ROWS BETWEEN 3 PRECEDING AND 3 FOLLOWING EXCLUDE CURRENT ROW",
    "GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
)
# Each is a digest, so that the answer stays short. ORDER stands for an order without ties.
COLLECTED = (
    Function("md5(string_agg({}::text, ',' ORDER))", ALL, "text"),
    Function("md5(array_agg({} ORDER)::text)", ALL, "text"),
    Function("md5((jsonb_agg({} ORDER) FILTER (WHERE ID % 3 > 0))::text)", ALL, "text"),
    Function("(array_agg({} ORDER))[2]", ALL),
    Function("md5(array_agg(DISTINCT {})::text)", ALL, "text"),
    Function("md5(string_agg(DISTINCT {0}, '' ORDER BY {0} DESC))", ("text",)),
    Function("mode() WITHIN GROUP (ORDER BY {})", ALL),
    Function("mode() WITHIN GROUP (ORDER BY {} DESC) FILTER (WHERE ID % 3 > 0)", ALL),
)


def with_unique_column(maker: TreeMaker) -> tuple[Relation, Column]:
    choice = maker.rng.random()
    source = maker.scan()
    if choice < 0.2:
        source = maker.subquery(maker.grouped(source, maker.join_key(source)))
    unique = source.columns[0]
    if choice > 0.7:
        source = maker.join(source, maker.scan("c", SMALL), ("JOIN", "LEFT JOIN"), is_lookup=True)
    return replace(source, columns=tuple(exact(source.columns))), exact([unique])[0]


def order_by(maker: TreeMaker, keys: list[Column]) -> str:
    listed = (f"{key.sql} {maker.rng.choice(CHOICES['direction'])}" for key in keys)
    return f"ORDER BY {', '.join(listed)}"


def window(maker: TreeMaker, source: Relation, unique: Column | None) -> str:
    """With the unique column, no two rows are peers."""
    rng = maker.rng
    keys = exact(maker.many_keys(source) if rng.random() < 0.5 else maker.few_keys(source))
    order = [rng.choice(source.columns), *([unique] if unique else [])]
    partition = f"PARTITION BY {', '.join(key.sql for key in keys)} " if keys else ""
    return partition + order_by(maker, order)


def over(column: Column, definition: str) -> Column:
    return replace(column, sql=f"{column.sql} OVER ({definition})", is_from_subquery=False)


def windows(maker: TreeMaker) -> Select:
    rng = maker.rng
    source, unique = with_unique_column(maker)
    outputs = [unique, rng.choice(source.columns)]
    for _ in range(rng.choice((1, 1, 2))):
        has_peers = rng.random() < 0.4
        definition = window(maker, source, None if has_peers else unique)
        functions = OVER_PEERS if has_peers else (*OVER_PEERS, *OVER_ROWS, *OVER_ROWS)
        for _ in range(rng.randint(1, 2)):
            frame = rng.choice(PEER_FRAMES if has_peers else (*PEER_FRAMES, *ROW_FRAMES))
            drawn = [call(rng, functions, source.columns) for _ in range(rng.randint(1, 2))]
            outputs += [over(each, f"{definition} {frame}") for each in drawn]
    select = Select(source, tuple(outputs))
    if rng.random() < 0.5:
        return select
    return maker.summary(maker.filtered(maker.subquery(select), chance=0.2))


def group_windows(maker: TreeMaker) -> Select:
    """Windows, and perhaps a sort, over the groups of their own query."""
    rng = maker.rng
    source = maker.scan()
    if rng.random() < 0.3:
        source = maker.join(source, maker.scan("c", SMALL), ("JOIN", "LEFT JOIN"), is_lookup=True)
    select = maker.grouped(source, exact(maker.join_key(source)))
    groups = replace(source, columns=tuple(exact(select.outputs)))
    unique, outputs = groups.columns[0], list(groups.columns)
    for _ in range(rng.randint(1, 3)):
        order = order_by(maker, [rng.choice(groups.columns), unique])
        partition = rng.choice(("", f"PARTITION BY length({unique.sql}::text) "))
        drawn = call(rng, (*OVER_PEERS, *OVER_ROWS), groups.columns)
        outputs.append(over(drawn, f"{partition}{order} {rng.choice(('', *ROW_FRAMES[:4]))}"))
    select = replace(select, outputs=tuple(outputs))
    if rng.random() < 0.3:
        return maker.summary(maker.subquery(select))
    return maker.sorted(select, [1, 0], "LIMIT 200") if rng.random() < 0.4 else select


def top_ranks(maker: TreeMaker) -> Select:
    rng = maker.rng
    source, unique = with_unique_column(maker)
    if rng.random() < 0.25:
        total = over(call(rng, TOTALS, source.columns), "")
        select = Select(source, (rng.choice(source.columns), unique, total))
        return maker.sorted(select, range(2), f"LIMIT {rng.choice((1, 25, 5000))}")
    function = rng.choice((ROW_NUMBER, *RANKS))
    definition = window(maker, source, unique if function is ROW_NUMBER else None)
    rank = over(call(rng, [function], [unique]), definition)
    ranked = maker.subquery(Select(source, (rank, unique, rng.choice(source.columns))))
    test = rng.choice(("{} <= 3", "{} = 1", "{} < 200", "2 >= {}")).format(ranked.columns[0].sql)
    if rng.random() < 0.1:
        test += f" AND {condition(rng, ranked.columns[2])}"
    ranked = replace(ranked, filters=(test,))
    return maker.summary(ranked) if rng.random() < 0.3 else Select(ranked, ranked.columns)


def collected(maker: TreeMaker) -> Select:
    rng = maker.rng
    source, unique = with_unique_column(maker)
    aggregates = []
    for _ in range(rng.randint(1, 3)):
        drawn = call(rng, COLLECTED, source.columns)
        order = order_by(maker, [*rng.sample(source.columns, rng.randint(0, 1)), unique])
        sql = drawn.sql.replace(" ORDER)", f" {order})").replace(
            "ID", f"length({unique.sql}::text)"
        )
        aggregates.append(replace(drawn, sql=sql))
    keys = maker.many_keys(source) if rng.random() < 0.5 else maker.few_keys(source)
    select = maker.grouped(source, keys, aggregates)
    return maker.summary(maker.subquery(select)) if rng.random() < 0.3 else select
