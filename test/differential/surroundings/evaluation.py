"""Trials of which rows an expression is evaluated for, and how often."""

from differential.surroundings.fixture import (
    BARRIER_VIEWS,
    FORBIDDEN_KEY,
    PROTECTED_TABLES,
    READER,
)
from differential.surroundings.selects import SelectMaker, Source
from differential.surroundings.trial import Step, Trial

# A plain error, one that asks for a retry, and a data exception.
ERROR_CODES = ("'P0001'", "'40001'", "'22012'")
# A hash join reads each side once, to its end, if neither is empty.
HASH_JOINS_ONLY = {"enable_hashjoin": "on", "enable_mergejoin": "off", "enable_nestloop": "off"}


def policy(maker: SelectMaker) -> Trial:
    """A hidden row reaches no function of the query."""
    relation = maker.pick(*PROTECTED_TABLES, *BARRIER_VIEWS)
    is_side = maker.chance(0.3)
    source = Source("fact") if is_side else maker.source(relation)
    if is_side:
        maker.join(source, relation, ("JOIN", "LEFT JOIN", "RIGHT JOIN"))
    alias = "d1" if is_side else "f"
    call = maker.pick("seen({}.id)", "length(seen({}.id)::text)").format(alias)
    in_filter = maker.chance(0.6)
    if in_filter:
        source.conditions.insert(0, f"{call} {maker.pick('> 0', '% 2 = 0', 'IS NOT NULL')}")
    probe = f"length(lower({alias}.s))" if in_filter and maker.chance(0.7) else call
    return Trial(
        [maker.select(source, probe=probe).step()],
        {"role": READER, "app.tenant": maker.pick("", "1", "4", "7", "99")},
        may_see=f"SELECT id FROM {relation} UNION ALL SELECT NULL",
    )


def ruled_out(maker: SelectMaker) -> Trial:
    """A user's function is not called for a row that a WHERE, a join, a CASE or a FILTER drops."""
    source = Source(maker.pick("fact", "parts"))
    guard = maker.pick("WHERE", "join", "join", "side", "CASE", "FILTER")
    alias = "f"
    if guard == "side" or (guard != "join" and maker.chance(0.4)):
        source.join(maker.pick("JOIN", "LEFT JOIN"), "dim")
        alias = "d1" if guard == "side" else maker.pick("f", "d1")
    key = "f.k" if guard == "side" else f"{alias}.k"
    # Each is false or NULL for the forbidden key.
    allowed = maker.pick(
        f"{key} <> {FORBIDDEN_KEY}",
        f"nullif({key}, {FORBIDDEN_KEY}) >= 0",
        f"{key}::text !~ '{FORBIDDEN_KEY}'",
        f"{key} > (SELECT {FORBIDDEN_KEY})",
        f"({key} < {FORBIDDEN_KEY} OR plus({key}) > {FORBIDDEN_KEY + 2})",
    )
    raises = maker.chance(0.5)
    call = f"picky({alias}.k, {maker.pick(*ERROR_CODES)})" if raises else f"seen({alias}.id)"
    if guard == "join":
        how = maker.pick("JOIN", "RIGHT JOIN", "EXISTS", "IN", "NOT EXISTS")
        test = "=" if how == "NOT EXISTS" else "<>"
        fence = maker.pick("", " OFFSET 0")
        source.join(how, f"(SELECT * FROM dim WHERE k {test} {FORBIDDEN_KEY}{fence})")
    elif guard in ("WHERE", "side"):
        source.conditions.append(allowed)
    if guard == "FILTER":
        sql = f"SELECT f.v % 3, sum({call}) FILTER (WHERE {allowed}), count(*) {source} GROUP BY 1"
        return Trial([Step(sql)])
    if guard == "CASE":
        call = maker.pick(
            f"CASE WHEN {allowed} THEN {call} END",
            f"CASE WHEN ({allowed}) IS NOT TRUE THEN 0 ELSE {call} END",
            f"coalesce(CASE WHEN ({allowed}) IS NOT TRUE THEN 0 END, {call})",
        )
    # Stock's own calls may be fewer than these: it can stop early under a LIMIT.
    may_see = None if raises else f"SELECT {call.replace('seen', '')} {source}"
    return Trial([maker.select(source, probe=call).step()], may_see=may_see)


def untaken(maker: SelectMaker) -> Trial:
    """A call that has no column argument is not made early, as if it were a constant."""
    call = f"untouchable({maker.pick(*ERROR_CODES)})"
    call = maker.pick(call, call, f"(SELECT {call})", f"{call} + f.v", "1 / (SELECT 0)")
    source = maker.source()
    probe = maker.pick(
        f"CASE WHEN f.id < 0 THEN {call} ELSE f.v END",
        f"CASE WHEN coalesce(f.id, 1) > 0 THEN f.k ELSE {call} END",
        f"coalesce(f.id, f.k, 0 * length(concat(f.s)), {call})",
    )
    if maker.chance(0.15):
        source.conditions.append("f.id < 0")
        probe = f"f.v + {call}"
    return Trial([maker.select(source, probe=probe).step()])


def domain(maker: SelectMaker) -> Trial:
    """A domain checks the NULLs that an outer join adds."""
    source = Source("fact")
    maker.join(source, maker.pick("dim", maker.side()), ("LEFT JOIN", "RIGHT JOIN", "JOIN"))
    column = maker.pick("d1.k", "d1.k", "d1.v", "f.k", "f.id")
    if maker.chance(0.4):
        source.conditions.append(maker.pick(f"{column} < 8", "f.id <= 4", "f.k IS NOT NULL"))
    probe = f"{column}::{maker.pick('required', 'known', 'small', 'loose')}::int"
    shapes = ("totals", "groups", "distinct", "sort")
    return Trial([maker.select(source, probe=probe, shapes=shapes).step()], may_fail=True)


def volatile(maker: SelectMaker) -> Trial:
    """Counts the calls, in places where every stock plan makes the same number."""
    call = "nextval('calls')"
    totals = f"count(*), max(f.{maker.pick('n', 'unfit', 'unfit')})"
    joined = f"SELECT {totals}, sum(d.v) FROM fact f {maker.pick('JOIN', 'LEFT JOIN')}"
    numbered = f"SELECT k, {call} AS v FROM dim"
    # The join has this condition too, so that a first attempt may lack its value.
    where = maker.pick("true", "f.id > (SELECT 1)")
    sql = maker.pick(
        f"{joined} ({numbered}) d USING (k) WHERE {where}",
        f"WITH d AS ({numbered}) {joined} d USING (k) WHERE {where}",
        f"{joined} (SELECT k, (SELECT {call} + 0 * k) AS v FROM dim OFFSET 0) d USING (k)",
        f"SELECT {totals} FROM fact f JOIN dim d USING (k) WHERE (SELECT {call} + 0 * d.k) < 20",
        f"SELECT {totals} FROM fact f WHERE (SELECT {call} + 0 * f.id) > 0",
        f"SELECT {totals} FROM fact f WHERE v > (SELECT {call})",
        f"SELECT {totals}, sum(CASE WHEN id < 0 THEN (SELECT {call}) ELSE v END) FROM fact f",
        f"SELECT {totals}, sum((SELECT {call} + 0 * f.id)) FROM fact f",
        f"SELECT k, {totals}, {call} > 0 FROM fact f GROUP BY k",
        f"SELECT k, {totals} FROM fact f GROUP BY k HAVING {call} + count(*) > 0",
        f"SELECT id, {call} FROM fact ORDER BY {maker.pick('n', 'unfit')}, id LIMIT 5",
        f"SELECT count({call}) FROM ({maker.select()}) q",
        f"SELECT (SELECT max(unfit) FROM fact WHERE k <> o.k AND v > (SELECT {call} + o.k))"
        " FROM (VALUES (1), (2), (5)) o (k)",
    )
    steps = ("SELECT setval('calls', 1)", sql, "SELECT currval('calls')")
    return Trial([*map(Step, steps)], HASH_JOINS_ONLY)
