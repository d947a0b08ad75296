"""The types, functions and tables that the trials use.

Every table and every generated query has the columns k, v, s and n, so any can be another's input.
"""

from random import Random

# A predefined role, so that the tester leaves none behind in the cluster.
READER = "pg_monitor"
KEYS = 10
# picky() raises an error for this value of k.
FORBIDDEN_KEY = 3
PROTECTED_TABLES = ("protected1", "protected2", "protected3")
BARRIER_VIEWS = ("barrier1", "barrier2")
# The arms cannot hold these, so a row that has one makes the node rerun.
UNFIT_NUMBERS = ("NaN", "Infinity", "-Infinity", "1e60")
LARGE_ROWS = 20_000

PRELUDE = f"""
CREATE TYPE pair AS (a int, b text);
CREATE TYPE result AS (k int, v int, s text, n numeric);
CREATE TABLE parent (a int);
CREATE TABLE child (b text) INHERITS (parent);
CREATE DOMAIN loose AS int CHECK (VALUE > -1000000000);
CREATE DOMAIN required AS int NOT NULL;
CREATE DOMAIN known AS int CHECK (VALUE IS NOT NULL);
CREATE DOMAIN small AS int CHECK (VALUE < {KEYS - 1});
CREATE SEQUENCE calls;
CREATE FUNCTION plus(a int, b int DEFAULT 1) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
    AS 'BEGIN RETURN coalesce(a, 7) + b; END';
CREATE FUNCTION inlined(a int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE sql
    AS 'SELECT coalesce(a, 2) - 1';
CREATE FUNCTION steady(a int) RETURNS int STABLE STRICT LANGUAGE plpgsql
    AS 'BEGIN RETURN a % 5; END';
CREATE FUNCTION seen(a int) RETURNS int IMMUTABLE COST 1 LANGUAGE plpgsql
    AS $$ BEGIN RAISE NOTICE 'saw %', a; RETURN a; END $$;
CREATE FUNCTION picky(k int, code text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
    IF k = {FORBIDDEN_KEY} THEN RAISE 'forbidden' USING ERRCODE = code; END IF; RETURN k; END $$;
CREATE FUNCTION untouchable(code text) RETURNS int STABLE LANGUAGE plpgsql
    AS $$ BEGIN RAISE NOTICE 'saw untouchable'; RAISE 'touched' USING ERRCODE = code; END $$;
CREATE FUNCTION gate(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END';
CREATE FUNCTION memory_used() RETURNS numeric LANGUAGE plpgsql
    AS 'BEGIN RETURN (SELECT sum(used_bytes) FROM pg_backend_memory_contexts); END';
CREATE FUNCTION private(a int) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN a / 2; END';
REVOKE EXECUTE ON FUNCTION private FROM PUBLIC;
CREATE FUNCTION open_as_owner(c refcursor, query text) RETURNS refcursor SECURITY DEFINER
    LANGUAGE plpgsql AS 'BEGIN OPEN c SCROLL FOR EXECUTE query; RETURN c; END';
CREATE TABLE large AS SELECT i AS id, i % {KEYS} AS k, i % 997 AS v, md5(i::text) AS s,
    i % 500 * 0.1 AS n FROM generate_series(1, {LARGE_ROWS}) i;
VACUUM ANALYZE large;
"""

TENANT = "nullif(current_setting('app.tenant'), '')::int"
# Each is NULL for some rows, or for all of them.
POLICIES = (
    f"k = {TENANT}",
    f"k <> {TENANT}",
    f"v > (SELECT {TENANT})",
    f"k < {TENANT} OR v % 2 = 0",
    f"k > 2 AND v > {TENANT}",
    f"plus(k, {TENANT}) % 2 = 0",
    "lower(s) <> 'ab'",
    "k IN (SELECT k FROM dim WHERE v > 20)",
    "nullif(k < 5, false)",
)
CONSTANT_POLICIES = ("true", "false", "NULL")


def rows(rng: Random, count: int) -> str:
    def draw(values: int) -> str:
        return f"(hashint4(i + {rng.randrange(10**6)}) & 65535) % {values}"

    def nullable(value: str) -> str:
        """The first rows are whole and have known keys, so that no join on k is empty."""
        return f"CASE WHEN i <= 4 OR {draw(rng.choice((3, 8, 1000)))} > 0 THEN {value} END"

    texts = """ARRAY['', 'a', 'ab', 'AB', 'b c', '12', '[1]', '{"a": 1}', 'été']"""
    unfit = f"'{rng.choice(UNFIT_NUMBERS)}'"
    return f"""SELECT i AS id, {nullable(f"CASE WHEN i <= 4 THEN i ELSE {draw(KEYS)} END")} AS k,
    {nullable(draw(50))} AS v, {nullable(f"({texts})[1 + {draw(9)}]")} AS s,
    {nullable(f"{draw(500)} * 0.1")} AS n,
    CASE WHEN i = {rng.randint(1, count)} THEN {unfit} ELSE {draw(500)} * 0.1 END AS unfit,
    {nullable("ARRAY[i % 3, nullif(i % 4, 0)]")} AS a,
    {nullable("jsonb_build_object('a', i % 4, 'b', ARRAY[i % 3])")} AS j,
    {nullable("ROW(nullif(i % 5, 0), 'p')::pair")} AS p,
    CASE i % 23 WHEN 1 THEN repeat('x', 3000 + i) WHEN 2 THEN repeat(md5(i::text), 90)
        ELSE 'short' END AS body
    FROM generate_series(1, {count}) i"""


def protections(rng: Random) -> list[str]:
    """Each relation has its own range of ids, so that what seen() saw tells the row."""
    statements = []
    for number, table in enumerate(PROTECTED_TABLES, 1):
        statements += [
            f"CREATE TABLE {table} AS SELECT * FROM fact WHERE id <= 40",
            f"UPDATE {table} SET id = id + {1000 * number}",
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY",
        ]
        first = rng.choice(POLICIES + CONSTANT_POLICIES if number == 1 else POLICIES)
        statements.append(f"CREATE POLICY first ON {table} USING ({first})")
        if rng.random() < 0.4:
            mode = rng.choice(("PERMISSIVE", "RESTRICTIVE"))
            second = rng.choice(POLICIES)
            statements.append(f"CREATE POLICY second ON {table} AS {mode} USING ({second})")
    for view, table in zip(BARRIER_VIEWS, ("fact", PROTECTED_TABLES[-1]), strict=True):
        query = f"SELECT * FROM {table} WHERE {rng.choice(POLICIES)}"
        statements.append(f"CREATE VIEW {view} WITH (security_barrier) AS {query}")
    return statements


def tables(rng: Random, version: int) -> list[str]:
    """Statements that replace the last seed's tables. They are small, for throughput."""
    names = ", ".join(("fact", "dim", "parts", "sink", *PROTECTED_TABLES))
    fillfactor = rng.choice((10, 100))
    statements = [
        f"DROP TABLE IF EXISTS {names} CASCADE",
        f"CREATE TABLE fact WITH (fillfactor = {fillfactor}) AS {rows(rng, rng.randint(30, 150))}",
        f"CREATE TABLE dim AS {rows(rng, rng.randint(5, 14))}",
        "CREATE TABLE parts (LIKE fact) PARTITION BY RANGE (k)",
        "CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (4)",
        "CREATE TABLE parts_rest PARTITION OF parts DEFAULT",
        f"ALTER TABLE parts ALTER body SET STORAGE {rng.choice(('EXTERNAL', 'EXTENDED'))}",
        f"INSERT INTO parts {rows(rng, rng.randint(30, 80))}",
        """CREATE TABLE sink (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, k int,
    v int DEFAULT 5, s text, n numeric, a int[], p pair)""",
        "CREATE VIEW sink_view AS SELECT id, k, v, coalesce(v, 0) + 1 AS next FROM sink",
        *protections(rng),
    ]
    generated = f"ALWAYS AS (coalesce(v, 3) * 2) {'VIRTUAL' if version >= 18 else 'STORED'}"
    for table in ("fact", "dim", "parts"):
        statements.append(f"ALTER TABLE {table} ADD twice int GENERATED {generated}")
    indexes = ("UNIQUE INDEX ON dim (id)", "INDEX ON dim (k)", "INDEX ON fact (k)")
    statements += [f"CREATE {index}" for index in indexes if rng.random() < 0.4]
    statements.append(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {READER}")
    return [*statements, f"VACUUM ANALYZE {names}"]
