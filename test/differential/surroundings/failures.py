"""Trials in which an execution cannot finish in the arms, or runs out of memory."""

from differential.surroundings.fixture import KEYS, UNFIT_NUMBERS
from differential.surroundings.places import correlated_select, rescanned
from differential.surroundings.selects import SelectMaker
from differential.surroundings.trial import Action, Step, Trial

OUT_OF_MEMORY = "53200"
# The memory left to a query is between these powers of two, in bytes.
HEADROOM_BITS = (16, 23.5)
# Built-in functions only, and no regular expression, which has its own SQLSTATE for the failure.
HUNGRY_QUERIES = (
    "SELECT sum(length(upper(s))) FROM large",
    "SELECT count(*), max(reverse(s)) FROM large WHERE md5(s) < '8'",
    "SELECT left(s, 4), sum(n) FROM large GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3",
    "SELECT count(DISTINCT s), percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM large",
    "SELECT id FROM large ORDER BY s OFFSET 19990",
    "SELECT count(*), max(upper(d.s)) FROM large f JOIN large d ON d.id = f.id + 1",
    "SELECT count(*) FROM large f JOIN (SELECT s FROM large OFFSET 5) d USING (s)",
)


def rerun(maker: SelectMaker) -> Trial:
    """One outer row, at random, brings a parameter that the arms cannot hold."""
    maker.rerun_chance = 0
    rng = maker.rng
    caps = [maker.pick("20.0", "45.5", "1000") for _ in range(rng.randint(2, 5))]
    caps[rng.randrange(len(caps))] = rng.choice(UNFIT_NUMBERS)
    rows = ", ".join(f"({rng.randrange(KEYS)}, '{cap}'::numeric)" for cap in caps)
    condition = maker.pick("f.n * 1.5 < o.cap", "f.n + o.cap > 40", "f.n + f.v <> o.cap")
    return rescanned(maker, f"(VALUES {rows}) o (k, cap)", correlated_select(maker, condition))


def allocation(maker: SelectMaker) -> Trial:
    """The backend is new, since an old one has freed memory to draw on."""
    sql = maker.rng.choice(HUNGRY_QUERIES)
    headroom = int(2 ** maker.rng.uniform(*HEADROOM_BITS))
    steps = [
        Step("", Action.RECONNECT),
        Step(f"EXPLAIN {sql}", compared=False),
        Step(sql, Action.ASK_SHORT_OF_MEMORY, tolerated=OUT_OF_MEMORY, headroom=headroom),
        Step(sql),
    ]
    # On a table of this size the emulator, or tiny batches, would take most of the tester's time.
    settings = {"split_exec.device_share": 0, "split_exec.batch_rows": 0, "work_mem": "16MB"}
    return Trial(steps, {**settings, "enable_hashjoin": "on"})
