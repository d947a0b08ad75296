"""Trials in which a second connection writes. Each play starts from a new copy of the table."""

from differential.surroundings.selects import SelectMaker, Source
from differential.surroundings.trial import Action, Step, Trial, by_writer

LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
SERIALIZATION_FAILURE = "40001"
# Truncation would wait for the reader's lock.
VACUUM = "VACUUM (TRUNCATE false) live"
WRITES = (
    "UPDATE live SET v = v + 1, s = 'new' WHERE id % 3 = 0",
    "UPDATE live SET k = 9 - k WHERE id % 7 = 0",
    "DELETE FROM live WHERE id % 4 = 1",
    "INSERT INTO live (id, k, v, s, n) SELECT id + 1000, k, v, s, n FROM live",
    "BEGIN; DELETE FROM live; ROLLBACK",
    VACUUM,
)
BACKFILL = """UPDATE live SET k = coalesce(k, 0), v = coalesce(v, 0), s = coalesce(s, ''),
    n = coalesce(n, 0.0); ALTER TABLE live ALTER k SET NOT NULL, ALTER v SET NOT NULL,
    ALTER s SET NOT NULL, ALTER n SET NOT NULL"""
DDL = (
    BACKFILL,
    BACKFILL,
    "ALTER TABLE live DROP v, ADD v int NOT NULL DEFAULT 7",
    "ALTER TABLE live DROP s, ADD s text",
    "ALTER TABLE live ALTER v TYPE int USING v + 1",
    "UPDATE live SET v = 0 WHERE v > 30; ALTER TABLE live ADD CHECK (v <= 35)",
    "CREATE INDEX ON live (k)",
    "TRUNCATE live; INSERT INTO live SELECT id, k, v, s, n FROM dim",
    "VACUUM FULL live",
)


def new_table(fillfactor: int) -> list[Step]:
    create = f"""DROP TABLE IF EXISTS live;
    CREATE TABLE live WITH (fillfactor = {fillfactor}) AS SELECT id, k, v, s, n FROM fact"""
    return [by_writer(create), by_writer("VACUUM ANALYZE live")]


def snapshot(maker: SelectMaker) -> Trial:
    """DDL comes before the reader has locked the table, and writes come at any time."""
    rng = maker.rng

    def query() -> Step:
        source = maker.source("live") if maker.chance(0.7) else maker.source("dim", ["live"], 0)
        return maker.select(source).step()

    cached = query()
    steps = [*new_table(rng.choice((10, 100))), cached]
    steps.append(Step(f"BEGIN ISOLATION LEVEL {rng.choice(LEVELS)}; SELECT 1"))
    if maker.chance(0.7):
        steps.append(by_writer(rng.choice(DDL)))
    for _ in range(2):
        steps += [by_writer(write) for write in rng.sample(WRITES, rng.randint(0, 2))]
        steps += [cached, query()]
    return Trial([*steps, Step("COMMIT"), by_writer(VACUUM), cached])


def write_skew(maker: SelectMaker) -> Trial:
    """Each transaction reads what the other writes, so under SERIALIZABLE one must fail.

    The writer commits while the reader is held in gate(), reading its join's other side.
    """
    level = maker.pick(*LEVELS, "SERIALIZABLE", "SERIALIZABLE")
    begin = f"BEGIN ISOLATION LEVEL {level}"
    source = Source("live")
    side = f"(SELECT * FROM dim WHERE gate(k){maker.pick('', ' OFFSET 0')})"
    source.join(maker.pick("JOIN", "LEFT JOIN", "EXISTS"), side)
    sql = f"SELECT count(*), sum(f.v) {source}"
    write = maker.pick(
        "INSERT INTO live VALUES (0, 1, 1, 'new', 1.0)",
        # This row is too long for any page that the table has.
        "INSERT INTO live VALUES (0, 1, 1, repeat('x', 1500), 1.0)",
        "UPDATE live SET v = v + 1 WHERE id = 1",
        "DELETE FROM live WHERE id = 2",
    )
    steps = [
        *new_table(10),
        by_writer("ALTER TABLE live ALTER s SET STORAGE PLAIN; DELETE FROM sink"),
        Step(sql),
        by_writer("SELECT pg_advisory_lock(1)"),
        Step(begin),
        Step(sql, Action.START),
        by_writer(f"{begin}; SELECT count(*) FROM sink; {write}; COMMIT"),
        by_writer("SELECT pg_advisory_unlock(1)"),
        Step("", Action.FINISH, tolerated=SERIALIZATION_FAILURE),
        # Which statement fails depends on the plan. Whether the row is there in the end does not.
        Step("INSERT INTO sink (id) VALUES (1)", compared=False),
        Step("COMMIT", compared=False),
        Step("SELECT id FROM sink"),
    ]
    return Trial(steps)
