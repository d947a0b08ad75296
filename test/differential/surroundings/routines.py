"""Trials that run the node inside PL/pgSQL and SQL functions, whose plans are cached."""

from differential.surroundings.places import PARALLEL
from differential.surroundings.selects import SelectMaker
from differential.surroundings.trial import Step, Trial

BODIES = (
    "RETURN QUERY {select};",
    "RETURN QUERY EXECUTE $query${select}$query$ USING $1;",
    "FOR r IN {select} LOOP RETURN NEXT r; END LOOP;",
    "FOR r IN {select} LOOP RETURN NEXT r; EXIT WHEN r.v > 20; END LOOP;",
    "{select} INTO r; RETURN NEXT r;",
    "r.v := (SELECT count(*) FROM ({select}) q); RETURN NEXT r;",
    """OPEN c SCROLL FOR {select}; FETCH LAST FROM c INTO r; RETURN NEXT r;
    FETCH PRIOR FROM c INTO r; RETURN NEXT r; CLOSE c;""",
    """BEGIN FOR r IN {select} LOOP RETURN NEXT r; PERFORM 1 / (r.k % 2); END LOOP;
    EXCEPTION WHEN division_by_zero THEN RETURN QUERY {select}; END;""",
)


def routine(maker: SelectMaker) -> Trial:
    maker.expressions.parameters = ("$1",)
    select = maker.select(ordered=True)
    if maker.chance(0.2):
        language, body = "sql", select.sql
    else:
        statements = maker.rng.choice(BODIES).replace("{select}", select.sql)
        language, body = "plpgsql", f"DECLARE r result; c refcursor; BEGIN {statements} END"
    create = f"""CREATE OR REPLACE FUNCTION routine(int) RETURNS SETOF result
    {maker.pick("STABLE", "VOLATILE")} LANGUAGE {language} AS $body$ {body} $body$"""
    call = maker.pick(
        f"SELECT o.k, r.* FROM {maker.outer_rows()}, routine(o.k) r",
        f"SELECT o.k, routine(o.k) FROM {maker.outer_rows()}",
        "SELECT f.k, count(*), max(r.v) FROM fact f JOIN routine(4) r USING (k) GROUP BY 1",
    )
    mode = maker.pick("force_generic_plan", "auto")
    return Trial([Step(create), Step(call)], {"plan_cache_mode": mode})


def parallel_mode(maker: SelectMaker) -> Trial:
    """The function is called below a Gather, by the leader and its worker, or above one."""
    maker.expression_chance = 0.3
    maker.expressions.parameters = ("$1",)
    create = f"""CREATE OR REPLACE FUNCTION digest(int) RETURNS int STABLE LANGUAGE plpgsql
    PARALLEL {maker.pick("SAFE", "RESTRICTED")} AS $body$ BEGIN RETURN {maker.scalar()}; END $body$"""
    # Without the OFFSET this would be split itself, and have no Gather.
    call = "SELECT id, digest(k) FROM fact WHERE id + 0 <= 3 OFFSET 0"
    steps = [Step(create), Step(f"EXPLAIN {call}", compared=False), Step(call)]
    return Trial(steps, PARALLEL)
