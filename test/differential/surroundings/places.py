"""Trials that put the node in each place of a single SELECT."""

from itertools import pairwise

from differential.surroundings.expressions import BOOLEAN, INTEGER, TEXT
from differential.surroundings.selects import JOINS, RARE_JOINS, SelectMaker, Source
from differential.surroundings.trial import Step, Trial

MAX_NESTED_CTES = 30
# Fewer, so that a planner whose time doubles with each level fails without exhausting memory.
MAX_NESTED_SUBQUERIES = 8
PARALLEL = {
    "max_parallel_workers_per_gather": 1,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
}


def expression(maker: SelectMaker) -> Trial:
    maker.expression_chance = maker.rng.choice((0.2, 0.4))
    return Trial([maker.select().step()])


def null_extended(maker: SelectMaker) -> Trial:
    """An expression over an outer join's missing side need not be NULL."""
    how = maker.pick("LEFT JOIN", "LEFT JOIN", "RIGHT JOIN")
    source = Source("fact")
    source.join(how, "dim", maker.pick("{d}.id % 2 = 0", "f.k > 3"))
    type = maker.pick(INTEGER, TEXT, BOOLEAN)
    nullable = source.scopes[1 if how == "LEFT JOIN" else 0]
    value = maker.expressions.make(type, nullable, maker.rng.choice((1, 1, 2)))
    if type == BOOLEAN and maker.chance(0.4):
        source.conditions.append(maker.pick(value, f"NOT {value}"))
    sql = maker.pick(
        f"SELECT {value}, count(*) {source} GROUP BY 1",
        f"SELECT count({value}), count(DISTINCT {value}) {source}",
        f"SELECT {value}, f.id, d1.id {source} ORDER BY 2, 3",
    )
    return Trial([Step(sql)])


def prepared(maker: SelectMaker) -> Trial:
    maker.expression_chance = 0.25
    maker.expressions.parameters = ("$1", "$2")
    select = maker.select()
    steps = [Step(f"PREPARE p (int, int) AS {select}")]
    for _ in range(2):
        values = ", ".join(maker.pick("0", "2", "5", "8", "30", "NULL") for _ in range(2))
        steps.append(Step(f"EXECUTE p ({values})", ordered=select.ordered))
    mode = maker.pick("force_generic_plan", "force_generic_plan", "force_custom_plan")
    return Trial([*steps, Step("DEALLOCATE ALL")], {"plan_cache_mode": mode})


def table_function(maker: SelectMaker) -> str:
    columns = "COLUMNS k int PATH '{0}', v int PATH '{0}', s text PATH '{0}', n numeric PATH '{1}'"
    if maker.version >= 17 and maker.chance(0.5):
        in_parentheses = columns.format("$", "$.none").replace("COLUMNS ", "COLUMNS (")
        return f"JSON_TABLE(jsonb '[1, 2, 5]', '$[*]' {in_parentheses}))"
    return f"XMLTABLE('/r/e' PASSING xml '<r><e>1</e><e>4</e></r>' {columns.format('.', 'none')})"


def join(maker: SelectMaker) -> Trial:
    """The node has subqueries as its sides, or is itself a side of a stock join."""
    grouped = f"({maker.select(shapes=('totals', 'groups', 'top-k'))})"
    source = Source(grouped if maker.chance(0.25) else maker.pick("fact", "parts"))
    for _ in range(maker.rng.randint(1, 2)):
        side = table_function(maker) if maker.chance(0.05) else maker.pick(maker.side(), grouped)
        maker.join(source, side, JOINS + RARE_JOINS)
    return Trial([maker.select(source).step()])


def above(maker: SelectMaker) -> Trial:
    """Stock nodes above the split one: they rescan it, mark and restore, or stop early."""
    select = maker.select()
    forms = [
        f"({select}) {maker.pick('UNION', 'UNION ALL', 'EXCEPT', 'INTERSECT ALL')} ({maker.select()})",
        f"SELECT * FROM (SELECT *, rank() OVER (ORDER BY k, v) FROM ({select}) q) w WHERE rank < 4",
        f"SELECT k, s, grouping(k, s), sum(n) FROM ({select}) q GROUP BY ROLLUP (k, s)",
        f"SELECT q.*, x.id FROM dim x {maker.pick('', 'LEFT', 'FULL')} JOIN ({select}) q USING (k)",
        f"SELECT q.*, x.id FROM dim x JOIN ({select}) q ON q.v > x.v + 30",
        f"SELECT id FROM dim WHERE k {maker.pick('IN', 'NOT IN', '> ALL')} (SELECT k FROM ({select}) q)",
        f"SELECT k, generate_series(1, v % 3) FROM ({select}) q",
        f"SELECT count(*) FROM (SELECT FROM ({select}) q LIMIT 2) l",
        f"SELECT f.k, grouping(f.k), sum(count(*)) OVER (ORDER BY f.k) {maker.source()} GROUP BY f.k",
    ]
    if maker.version >= 16:
        forms.append(f"SELECT JSON_ARRAYAGG(v ORDER BY v)::text FROM ({select}) q")
    return Trial([Step(maker.rng.choice(forms))])


def with_cte(maker: SelectMaker, body: str, source: Source) -> str:
    mode = maker.pick("MATERIALIZED ", "MATERIALIZED ", "NOT MATERIALIZED ", "")
    return f"WITH c AS {mode}({body}) {maker.select(source)}"


def cte(maker: SelectMaker) -> Trial:
    body = maker.select(shapes=("totals", "groups", "top-k")).sql
    if maker.chance(0.4):
        body = f"SELECT * FROM {maker.side()} x"
    source = maker.source(sides=["c"] * maker.rng.randint(1, 2), joins=0)
    if maker.chance(0.3):
        source.conditions.append(f"f.v >= (SELECT {maker.pick('min(k)', 'count(*)')} FROM c)")
    return Trial([Step(with_cte(maker, body, source))])


def recursive(maker: SelectMaker) -> Trial:
    """The working table changes under the node at each level."""
    maker.rerun_chance = 0.5
    number = maker.pick("n", "unfit")
    step = "f.v % 10 AS k, w.depth + 1 AS depth FROM fact f JOIN walk w ON w.k = f.k"
    step += f" WHERE w.depth < 3 AND f.{number} <> {maker.pick('1.5', '(SELECT 2.5)')}"
    form = maker.pick("distinct", "top-k", "level", "lateral")
    if form == "distinct":
        term = f"SELECT DISTINCT {step}"
    elif form == "top-k":
        term = f"(SELECT {step} ORDER BY f.{number} DESC, f.id LIMIT 4)"
    elif form == "level":
        select = maker.select(maker.source(sides=["level"], joins=0), shapes=("groups",))
        term = f"""(WITH level AS (SELECT k, depth AS v, 'w'::text AS s, 1.0 AS n FROM walk)
            SELECT q.k, l.v + 1 FROM ({select}) q, (SELECT max(v) AS v FROM level) l WHERE l.v < 3)"""
    else:
        maker.expressions.parameters = ("w.k",)
        term = f"SELECT {maker.scalar()} % 10, w.depth + 1 FROM walk w WHERE w.depth < 3"
    union = maker.pick("UNION", "UNION ALL")
    walk = f"walk (k, depth) AS (SELECT {maker.rng.randint(1, 4)}, 0 {union} {term})"
    return Trial([Step(f"WITH RECURSIVE {walk} SELECT * FROM walk")])


def rescanned(maker: SelectMaker, outer_rows: str, select: str) -> Trial:
    """Runs a query once for each outer row."""
    rows = f"SELECT q::text FROM ({select}) q"
    sql = maker.pick(
        f"SELECT o.k, q.* FROM {outer_rows}, LATERAL ({select}) q",
        f"SELECT o.k, q.* FROM {outer_rows} LEFT JOIN LATERAL ({select}) q ON q.k <> o.k",
        f"SELECT o.k, ARRAY({rows} ORDER BY 1) FROM {outer_rows}",
        f"SELECT o.k, o.k + 1 IN (SELECT k FROM ({select}) q) FROM {outer_rows}",
        f"SELECT o.k FROM {outer_rows} WHERE EXISTS ({rows} WHERE q.v > o.k OFFSET 0)",
    )
    return Trial([Step(sql)])


def correlated_select(maker: SelectMaker, condition: str = "true") -> str:
    """The outer row reaches the node directly, or through a side, a CTE or an InitPlan.

    In the condition, {v} is an integer of the last relation that is joined.
    """
    maker.expressions.parameters = ("o.k",)
    near = f"SELECT * FROM dim WHERE k {maker.pick('<', '<>', '>=')} o.k"
    form = maker.pick("direct", "side", "cte", "initplan")
    sides = {"side": [f"({near}{maker.pick('', ' OFFSET 0')})"], "cte": ["c"]}
    source = maker.source(sides=sides.get(form, ()), joins=int(maker.chance(0.2)))
    source.conditions.append(condition.format(v=source.scopes[-1].integers[-1]))
    if form == "initplan":
        source.conditions.append(f"f.v > (SELECT count(*) FROM ({near}) x)")
    return with_cte(maker, near, source) if form == "cte" else maker.select(source).sql


def correlated(maker: SelectMaker) -> Trial:
    return rescanned(maker, maker.outer_rows(), correlated_select(maker))


def nested(maker: SelectMaker) -> Trial:
    """Each node is a side of the next."""

    def level(side: str) -> str:
        number = "unfit" if maker.chance(0.05) else "n"
        outputs = f"f.k, (count(*) + max(d.v))::int AS v, max(f.{number}) AS n"
        return f"SELECT {outputs} FROM fact f JOIN {side} d ON d.k = f.k GROUP BY f.k"

    if maker.chance(0.5):
        sql = level("dim")
        for _ in range(maker.rng.randrange(1, MAX_NESTED_SUBQUERIES)):
            sql = level(f"({sql})")
        return Trial([Step(sql)])
    names = ["dim", *(f"c{index}" for index in range(maker.rng.randint(2, MAX_NESTED_CTES)))]
    ctes = (f"{name} AS MATERIALIZED ({level(side)})" for side, name in pairwise(names))
    return Trial([Step(f"WITH {', '.join(ctes)} SELECT * FROM {names[-1]}")])


def row_locks(maker: SelectMaker) -> Trial:
    strength = maker.pick("UPDATE", "SHARE", "NO KEY UPDATE", "KEY SHARE")
    lock = f"FOR {strength}{maker.pick('', '', ' SKIP LOCKED', ' NOWAIT')}"
    locked = (
        f"SELECT k, v, s, n FROM dim {maker.pick('', 'WHERE v > 9 ', 'ORDER BY id LIMIT 4 ')}{lock}"
    )
    form = maker.pick("side", "side", "cte", "above")
    if form == "side":
        return Trial([maker.select(maker.source(sides=[f"({locked})"])).step()])
    if form == "cte":
        return Trial([Step(with_cte(maker, locked, maker.source(sides=["c"])))])
    join = f"dim x JOIN ({maker.select(shapes=('groups', 'totals'))}) q USING (k)"
    return Trial([Step(f"SELECT x.id, q.* FROM {join} FOR {strength} OF x")])


def gather(maker: SelectMaker) -> Trial:
    """A Gather is in a side of the node, above it, or beside it."""
    maker.expression_chance = 0.05
    # These are never split, so they keep their parallel scans.
    side = maker.pick(
        "(SELECT DISTINCT ON (k) k, v, s, n FROM fact WHERE v > 5 ORDER BY k, id)",
        "(SELECT DISTINCT ON (k) k, k AS v, 'a'::text AS s, 1.0 AS n FROM parts WHERE s LIKE 'a%')",
        "(SELECT k, cardinality(array_agg(v)) AS v, min(s) AS s, min(n) AS n FROM fact GROUP BY k)",
    )
    form = maker.pick("below", "below", "above", "beside")
    source = maker.source(sides=[side] * (form == "below"), joins=0)
    source.conditions.append(
        maker.pick("f.v > (SELECT 3)", "f.v > extract(year FROM now()) - 9000", "md5(f.s) > '1'")
    )
    sql = maker.select(source).sql
    settings: dict[str, object] = {**PARALLEL, "parallel_leader_participation": maker.chance(0.7)}
    if form == "above":
        settings["debug_parallel_query" if maker.version >= 16 else "force_parallel_mode"] = "on"
        sql = f"SELECT x.id, q.* FROM dim x JOIN ({sql}) q USING (k)"
    if form == "beside":
        sql = f"({sql}) UNION ALL SELECT * FROM {side} x"
    steps = [Step(sql)]
    if maker.chance(0.4):
        steps = [Step(f"CREATE TABLE made AS {sql}"), Step("TABLE made"), Step("DROP TABLE made")]
    return Trial([Step(f"EXPLAIN {sql}", compared=False), *steps], settings)
