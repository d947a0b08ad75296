"""Trials in which an execution cannot finish in the arms, or leaks or runs out of memory."""

from differential.surroundings.fixture import KEYS, UNFIT_NUMBERS
from differential.surroundings.places import correlated_select, rescanned
from differential.surroundings.selects import SelectMaker
from differential.surroundings.trial import Action, Step, Trial

OUT_OF_MEMORY = "53200"
# The memory left to a query is between these powers of two, in bytes.
HEADROOM_BITS = (17, 24.5)
RESCANS = 600
MAX_GROWTH_BYTES = 32_000
# Built-in functions only, and no regular expression, which has its own SQLSTATE for the failure.
HUNGRY_QUERIES = (
    "SELECT sum(length(upper(s))) FROM large",
    "SELECT count(*), max(reverse(s)) FROM large WHERE md5(s) < '8'",
    "SELECT left(s, 4), sum(n) FROM large GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3",
    "SELECT count(DISTINCT s), percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM large",
    "SELECT id FROM large ORDER BY s OFFSET 19990",
    "SELECT count(*), max(upper(d.s)) FROM large f JOIN large d ON d.id = f.id + 1",
    "SELECT count(*) FROM large f JOIN (SELECT s FROM large OFFSET 5) d USING (s)",
    "SELECT sum(f.n + d.n) FROM large f JOIN (SELECT id, 'NaN' + n AS n FROM large OFFSET 5) d USING (id)",
)


def rerun(maker: SelectMaker) -> Trial:
    """One outer row, at random, brings a parameter that the arms cannot hold."""
    maker.rerun_chance = 0
    rng = maker.rng
    caps = [maker.pick("20.0", "45.5", "1000") for _ in range(rng.randint(2, 5))]
    caps[rng.randrange(len(caps))] = rng.choice(UNFIT_NUMBERS)
    rows = ", ".join(f"({rng.randrange(KEYS)}, '{cap}'::numeric)" for cap in caps)
    condition = maker.pick("f.n * {v} < o.cap", "f.n + o.cap > 40", "f.n + {v} <> o.cap")
    return rescanned(maker, f"(VALUES {rows}) o (k, cap)", correlated_select(maker, condition))


def rescan_memory(maker: SelectMaker) -> Trial:
    """The query's memory is as large after many rescans as after a few, reruns or not."""
    maker.rerun_chance = 0.7
    # Some of stock's own expressions leak.
    maker.expression_chance = 0
    maker.expressions.parameters = ("o.k",)
    scalar = maker.scalar(maker.source("dim", joins=int(maker.chance(0.3))))
    used = "CASE WHEN i % 50 = 0 THEN memory_used() END"
    outer_rows = f"(SELECT i, i % {KEYS} AS k FROM generate_series(1, {RESCANS}) i) o"
    scans = f"SELECT i, {scalar} AS v, {used} AS used FROM {outer_rows} OFFSET 0"
    # An execution that skips the arms holds less, so several readings stand for each end.
    early = "max(used) FILTER (WHERE i BETWEEN 100 AND 200)"
    late = f"min(used) FILTER (WHERE i >= {RESCANS - 100})"
    is_flat = f"{late} - {early} < {MAX_GROWTH_BYTES} AS is_flat"
    sql = f"SELECT sum(v), {is_flat} FROM ({scans}) s"
    return Trial([Step(sql)], {"split_exec.device_share": 0})


def allocation(maker: SelectMaker) -> Trial:
    """The backend is new, since an old one has freed memory to draw on."""
    sql = maker.rng.choice(HUNGRY_QUERIES)
    headroom = int(2 ** maker.rng.uniform(*HEADROOM_BITS))
    steps = [
        Step("", Action.RECONNECT),
        # OpenSSL loses digests for good if memory runs out while it sets up the first one.
        Step("SELECT md5('')"),
        Step(f"EXPLAIN {sql}", compared=False),
        Step(sql, Action.ASK_SHORT_OF_MEMORY, tolerated=OUT_OF_MEMORY, headroom=headroom),
        Step(sql),
    ]
    # On a table of this size the emulator, or tiny batches, would take most of the tester's time.
    settings = {"split_exec.device_share": 0, "split_exec.batch_rows": 0, "work_mem": "16MB"}
    return Trial(steps, {**settings, "enable_hashjoin": "on"})
