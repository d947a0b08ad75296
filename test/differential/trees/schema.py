"""Tables that SQL generates, so that a script with 100,000 rows stays a page long.

Every table has each type of key in three distributions: unique, with duplicates, and with one hot
value. All come from the same small integers, so that any two keys of a type join.
"""

from dataclasses import dataclass, replace
from random import Random

from differential.trees.query import Column, Relation

LARGE = ("a", "b", "c")
SMALL = "small"
EMPTY = "empty"
# A prime above any table's size, so that multiplying by it permutes the rows.
SCATTER = 1_000_003
PRELUDE = """CREATE FUNCTION scramble(n int8) RETURNS int8 IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
AS $$ BEGIN RETURN coalesce(n # 21845, -5); END $$;
CREATE FUNCTION tag(t text) RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql
AS $$ BEGIN RETURN '<' || t || '>'; END $$;
"""
KEY_TYPES = {
    "int4": "{0}",
    # Some are short, and the others differ only after a long prefix.
    "text": "repeat('a shared prefix ', {0} % 3) || {0}",
    "uuid": "md5({0}::text)::uuid",
    "numeric": "({0} * 0.25)::numeric(12, 2)",
}
WORDS = "(ARRAY['a', 'B', 'é', 'A', 'Z', 'b', 'ß', '_x', '日本', 'E', ''])"
ICU = 'COLLATE "en-x-icu"'
# Each is made of a random integer or NULL. Floats are quarters, so their sums are exact in any order.
PAYLOADS = {
    Column("g", "int4", has_few_values=True): "{0} % 3",
    Column("word", "text", has_few_values=True): f"{WORDS}[1 + {{0}} % 11] {ICU}",
    Column("flag", "bool", has_few_values=True): "{0} % 2 = 0",
    Column("n", "int4"): "{0} % 2000 - 500",
    Column("big", "int8"): "{0}::int8 * 3",
    Column("price", "numeric"): "({0} % 100000 * 0.01)::numeric(10, 2)",
    Column("ratio", "float8"): "({0} % 4000)::float8 / 4",
    Column("at", "timestamptz"): "timestamptz '2024-01-01 UTC' + {0} % 500000 * interval '1 min'",
    Column(
        "name", "text"
    ): f"({WORDS}[1 + {{0}} % 11] || {WORDS}[1 + {{0}} % 7] || {{0}} % 997) {ICU}",
    Column("ip", "inet"): "CASE {0} % 5 WHEN 0 THEN inet '::1' ELSE '10.0.0.0' END + {0} % 30000",
    Column("doc", "jsonb"): "to_jsonb(ARRAY[{0} % 20000, 1]) -> ({0} % 50 / 49)"
    " || jsonb_build_object('n', {0} % 2)",
}


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    duplicates: int
    hot_percent: int
    null_percent: int
    is_partitioned: bool

    def _random(self, salt: str) -> str:
        return f"(hashtext('{self.name}.{salt}' || id) & 2147483647)"

    def _numbers(self) -> dict[str, str]:
        """The integers behind the columns."""
        unique = f"(id::int8 * {SCATTER} % {max(self.rows, 1)})::int4"
        numbers = {
            "unique": unique,
            "repeated": f"{unique} / {self.duplicates}",
            "hot": f"CASE WHEN {self._random('heat')} % 100 < {self.hot_percent} THEN 7 ELSE id END",
            **{column.sql: self._random(column.sql) for column in PAYLOADS},
        }
        return {
            name: f"CASE WHEN {self._random(f'no {name}')} % 100 >= {self.null_percent} THEN {sql} END"
            for name, sql in numbers.items()
        }

    def _definitions(self) -> dict[Column, str]:
        repeats = {"unique": 1, "repeated": self.duplicates, "hot": None}
        keys = {
            Column(f"{kind}_{type}", type, repeats[kind], is_key=True): sql.format(f"{kind}_n")
            for kind in repeats
            for type, sql in KEY_TYPES.items()
        }
        payloads = {column: sql.format(f"{column.sql}_n") for column, sql in PAYLOADS.items()}
        return {Column("id", "int4", 1, is_key=True): "id", **keys, **payloads}

    def scan(self, alias: str) -> Relation:
        columns = (replace(each, sql=f"{alias}.{each.sql}") for each in self._definitions())
        return Relation(f"{self.name} {alias}", tuple(columns), self.rows)

    def script(self) -> list[str]:
        name, view = self.name, f"{self.name}_rows"
        columns = ",\n  ".join(f"{sql} AS {each.sql}" for each, sql in self._definitions().items())
        numbers = ",\n  ".join(f"{sql} AS {each}_n" for each, sql in self._numbers().items())
        source = f"SELECT id, {numbers}\nFROM generate_series(0, {self.rows - 1}) id OFFSET 0"
        statements = [f"CREATE VIEW {view} AS SELECT {columns}\nFROM ({source}) numbers"]
        if self.is_partitioned:
            statements.append(f"CREATE TABLE {name} (LIKE {view}) PARTITION BY hash (id)")
            statements += [
                f"CREATE TABLE {name}_{n} PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
                for n in range(2)
            ]
        else:
            statements.append(f"CREATE TABLE {name} (LIKE {view})")
        return [
            *statements,
            f"INSERT INTO {name} SELECT * FROM {view}",
            f"DROP VIEW {view}",
            "SET default_statistics_target = 10",
            f"VACUUM ANALYZE {name}",
        ]


def random_tables(rng: Random, scale: float) -> tuple[Table, ...]:
    sizes = {
        "a": rng.randint(40_000, 60_000),
        "b": rng.randint(20_000, 40_000),
        "c": rng.randint(20_000, 25_000),
        SMALL: rng.choice((10, 300, 3000)),
        EMPTY: 0,
    }
    return tuple(
        Table(
            name,
            round(rows * scale) if rows > 10 else rows,
            duplicates=rng.choice((2, 3)),
            hot_percent=rng.choice((10, 30, 60)),
            null_percent=rng.choice((0, 2, 2, 8)),
            is_partitioned=rng.random() < 0.15,
        )
        for name, rows in sizes.items()
    )
