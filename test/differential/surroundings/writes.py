"""Trials that write what the node gives. They commit, since only a commit warns of leaks."""

from differential.surroundings.selects import SelectMaker
from differential.surroundings.trial import Step, Trial

REFILL = """DELETE FROM sink; SELECT setval('sink_id_seq', 100);
    INSERT INTO sink (id, k, v, s, n) SELECT id, k, v, s, n FROM dim WHERE id <= 4"""
CONTENTS = "SELECT k, v, s, n, a, p FROM sink"


def inserts(maker: SelectMaker) -> str:
    select = maker.select(shapes=("totals", "groups", "top-k"), ordered=True)
    into = "INSERT INTO sink (k, v, s, n)"
    over_own_target = maker.select(maker.source(sides=["sink"], joins=0), shapes=("groups",))
    return maker.pick(
        f"{into} {select}",
        f"{into} {over_own_target}",
        f"INSERT INTO sink (k, a[2], p.b, n) {select} RETURNING k, a, p",
        f"INSERT INTO sink (k, v) VALUES ({maker.scalar()}, DEFAULT), (DEFAULT, 1)",
        f"WITH w AS ({into} {select} RETURNING *) {maker.select(maker.source(sides=['w']))}",
        f"DO $do$ DECLARE r result; BEGIN FOR r IN {select} LOOP"
        f" {into} VALUES (r.*); COMMIT; END LOOP; END $do$",
    )


def changes(maker: SelectMaker) -> str:
    """Each target row matches one row at the most, so the order of the rows does not matter."""
    keyed = f"(SELECT k, max(v) AS v FROM ({maker.select()}) q GROUP BY k) q"
    changed = maker.pick("UPDATE sink SET v = v + 1", "DELETE FROM sink WHERE id > 1")
    over_changed = maker.select(maker.source(sides=["w"]))
    maker.expressions.parameters = ("t.k",)
    scalar = maker.scalar()
    merge = f"""MERGE INTO sink t USING {keyed} ON t.k = q.k WHEN MATCHED THEN UPDATE SET v = {scalar}
    WHEN NOT MATCHED THEN INSERT (k, v) VALUES (q.k, q.v)"""
    forms = [
        f"UPDATE sink t SET v = q.v FROM {keyed} WHERE q.k = t.k",
        f"UPDATE sink t SET v = {scalar}, s = DEFAULT",
        "UPDATE sink t SET (v, n) = (SELECT max(v), sum(unfit) FROM fact WHERE k <= t.k)",
        f"DELETE FROM sink t WHERE t.k IN (SELECT k FROM {keyed})",
        f"DELETE FROM sink t WHERE {scalar} % 2 = 0",
        f"DELETE FROM sink t RETURNING id, {scalar}",
        f"WITH w AS ({changed} RETURNING *) {over_changed}",
        f"INSERT INTO sink AS t (id) VALUES (2), (50) ON CONFLICT (id) DO UPDATE SET v = {scalar}",
        f"""BEGIN; DECLARE c CURSOR FOR SELECT FROM sink WHERE id = 2 FOR UPDATE; MOVE c;
    UPDATE sink t SET p.a = {scalar} WHERE CURRENT OF c; COMMIT""",
        merge,
    ]
    if maker.version >= 17:
        action = "(SELECT count(*) FROM fact WHERE length(s) < length(merge_action()) - 4)"
        forms.append(f"{merge} RETURNING t.k, {action}")
    if maker.version >= 18:
        maker.expressions.parameters = ("old.next", "new.next")
        change = maker.pick("UPDATE sink_view SET v = k", "DELETE FROM sink_view")
        forms.append(f"{change} RETURNING id, {maker.scalar()}")
    return maker.rng.choice(forms)


def write(maker: SelectMaker) -> Trial:
    if maker.chance(0.1):
        what = maker.pick("TABLE", "TEMP TABLE", "MATERIALIZED VIEW")
        steps = [f"CREATE {what} made AS {maker.select()}", "TABLE made"]
        return Trial([*map(Step, steps), Step(f"DROP {what.removeprefix('TEMP ')} made")])
    statement = inserts(maker) if maker.chance(0.4) else changes(maker)
    return Trial([Step(REFILL), Step(statement), Step(CONTENTS)])


def own_writes(maker: SelectMaker) -> Trial:
    """The transaction changes the table that it reads, around a cursor's snapshot."""
    # Where a new row version goes differs between the two plays, so no expression may read ctid.
    maker.expression_chance = 0
    select = maker.select(maker.source("fact"), ordered=True)
    some = f"id % 9 = {maker.rng.randrange(9)}"
    change = maker.pick(
        f"UPDATE fact SET v = v + 1, k = NULL WHERE {some}",
        f"DELETE FROM fact WHERE {some}",
        f"INSERT INTO fact (id, k, v) SELECT -id, k, v FROM fact WHERE {some}",
    )
    steps = [Step(f"BEGIN; DECLARE c CURSOR FOR {select}; SAVEPOINT s; {change}"), select.step()]
    if maker.chance(0.5):
        steps += [Step("ROLLBACK TO s"), select.step()]
    ending = [Step("FETCH ALL FROM c", ordered=True), Step("ROLLBACK"), Step("VACUUM fact")]
    return Trial([*steps, *ending])
