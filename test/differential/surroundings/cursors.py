"""Trials that read the node through a cursor."""

from differential.surroundings.fixture import READER
from differential.surroundings.selects import SelectMaker
from differential.surroundings.trial import Step, Trial

FORWARD = ("NEXT", "2", "FORWARD 5", "RELATIVE 2", "ALL")
ANY_DIRECTION = (
    *FORWARD,
    *("PRIOR", "FIRST", "LAST", "BACKWARD 2", "BACKWARD ALL"),
    *("ABSOLUTE 3", "ABSOLUTE -2", "ABSOLUTE 0", "RELATIVE -1", "RELATIVE 0"),
)


def fetches(maker: SelectMaker, scrolls: bool) -> list[Step]:
    steps = []
    for _ in range(maker.rng.randint(1, 4)):
        direction = maker.rng.choice(ANY_DIRECTION if scrolls else FORWARD)
        steps.append(
            Step(f"{maker.pick('FETCH', 'FETCH', 'MOVE')} {direction} FROM c", ordered=True)
        )
    return steps


def cursor(maker: SelectMaker) -> Trial:
    maker.rerun_chance = 0.4
    # Without either word, whether a cursor can go back depends on its plan.
    scroll = maker.pick("SCROLL ", "SCROLL ", "NO SCROLL ", "")
    scrolls = scroll == "SCROLL "
    hold = maker.pick("", "", "WITH HOLD ")
    steps = [Step(f"BEGIN; DECLARE c {scroll}CURSOR {hold}FOR {maker.select(ordered=True)}")]
    if maker.chance(0.2):
        steps += [Step("SAVEPOINT s"), *fetches(maker, scrolls), Step("ROLLBACK TO s")]
    if maker.chance(0.8):
        steps += fetches(maker, scrolls)
    if maker.chance(0.15):
        steps.append(maker.select().step())
    if hold:
        steps += [Step("COMMIT"), *fetches(maker, scrolls)]
    return Trial(
        [*steps, Step("FETCH ALL FROM c", ordered=True), Step("END" if not hold else "CLOSE c")]
    )


def definer_cursor(maker: SelectMaker) -> Trial:
    """The user who fetches may not call the query's function."""
    source = maker.source()
    probe = f"private({maker.rng.choice(maker.rng.choice(source.scopes).integers)})"
    if maker.chance(0.3):
        source.conditions.append(f"{probe} <> 2")
    select = maker.select(source, probe=probe, ordered=True)
    opening = Step(f"BEGIN; SELECT open_as_owner('c', $query${select}$query$)")
    return Trial([opening, *fetches(maker, scrolls=True), Step("END")], {"role": READER})
