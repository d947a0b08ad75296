"""The types, and random values of each as SQL.

Tame values are what tables usually hold. Wild ones sit at the limits, and often cause an error or
a rerun, which hides the arms' own answer; so they are dosed separately.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random

PRELUDE = """CREATE TYPE mood AS ENUM ('sad', 'happy', 'calm');
ALTER TYPE mood ADD VALUE 'odd' BEFORE 'happy';
CREATE DOMAIN counted AS int4;
CREATE DOMAIN price AS numeric(12,2);
CREATE DOMAIN label AS text;
CREATE DOMAIN zone_name AS text;
CREATE FUNCTION noise(n int) RETURNS text IMMUTABLE LANGUAGE sql
RETURN (SELECT string_agg(md5(i::text), '') FROM generate_series(1, n) i);
"""
INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
NUMBERS = (*INTEGERS, *FLOATS, "numeric")
TIMESTAMPS = ("timestamp", "timestamptz")
INSTANTS = ("date", *TIMESTAMPS)
STRINGS = ("text", "bpchar")
ZONES = (
    "UTC",
    "Europe/Paris",
    "America/Sao_Paulo",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "America/New_York",
)
# Clock changes of the zones above, leap days, and the ends of ISO years.
NOTABLE_DAYS = [
    datetime.fromisoformat(day)
    for day in """2024-03-31 2024-10-27 2017-10-15 2018-02-18 2024-04-06 2024-10-05 2011-12-30
    2024-03-10 2024-11-03 1986-01-01 2000-01-01 1970-01-01 2024-02-29 1900-02-28 2021-01-03
    2024-12-30 2023-01-31 1911-03-11 2040-03-25""".split()
]
SYLLABLES = ("a", "b", "A", "B", "ab", "z", " ", "é", "ß", "%", "_", "\\", "日本", "1", "😀", "-")


def quote(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def whole(rng: Random, most: int) -> int:
    bound = min(most, rng.choice((3, 10, 10, 130, 300, 40_000, 70_000, most)))
    return rng.randint(-bound if rng.random() < 0.4 else 0, bound)


def decimal(rng: Random) -> str:
    scale = rng.choice((0, 0, 1, 2, 2, 3, 6))
    fraction = rng.choice((0, 10**scale // 2, rng.randrange(10**scale)))
    sign = "-" if rng.random() < 0.3 else ""
    return f"{sign}{abs(whole(rng, 99_998))}" + (f".{fraction:0{scale}}" if scale else "")


def double(rng: Random) -> object:
    if rng.random() < 0.1:
        return rng.choice(("0", "-0", "0.1", "1e-7", "16777217"))
    return rng.choice((whole(rng, 1000) / 2, whole(rng, 100_000) / 100, rng.gauss(0, 1000)))


def moment(rng: Random) -> datetime:
    if rng.random() < 0.6:
        near = timedelta(minutes=30 * rng.randint(-10, 50), microseconds=rng.choice((0, 0, -1, 1)))
        return rng.choice(NOTABLE_DAYS) + near
    return datetime(1960, 1, 1) + timedelta(microseconds=rng.randrange(90 * 365 * 86_400 * 10**6))


def span(rng: Random) -> str:
    if rng.random() < 0.3:
        return rng.choice(("1 mon", "30 days", "720 hours", "1 day", "24 hours", "0", "-1 year"))
    parts = (f"{whole(rng, 30)} mons", f"{whole(rng, 400)} days", f"{decimal(rng)} seconds")
    return " ".join(rng.sample(parts, rng.randint(1, 3)))


def words(rng: Random) -> str:
    prefix = "shared prefix " if rng.random() < 0.15 else ""
    return prefix + "".join(rng.choices(SYLLABLES, k=rng.choice((0, 1, 1, 2, 3, 8, 20))))


def document(rng: Random) -> str:
    return f'{{"n": {whole(rng, 9)}, "s": "{rng.choice("abc")}"}}' if rng.random() < 0.9 else "[]"


def literals(text: str) -> list[str]:
    return [quote(each.strip()) for each in text.split(",")]


def limits(bits: int) -> list[str]:
    powers = [2 ** (width - 1) for width in (8, 9, 16, 17, 32, 33, 54, 64) if width <= bits]
    return [quote(n) for power in powers for n in (power - 1, -power, 1 - power, power // 2)]


@dataclass(frozen=True)
class Type:
    """`name` is the type of an expression; `declared` is how a column spells it."""

    name: str
    declared: str
    tame: Callable[[Random], object]
    wild: Sequence[str] = ()

    def value(self, rng: Random, wildness: float) -> str:
        if self.wild and rng.random() < wildness:
            return rng.choice(self.wild)
        return quote(self.tame(rng))


def plain(name: str, tame: Callable[[Random], object], wild: Sequence[str] = ()) -> Type:
    return Type(name, name, tame, wild)


def fixed(precision: int, scale: int) -> Type:
    most = f"{'9' * precision}e{-scale}"
    wild = literals(f"{most}, -{most}, 1e{-scale}, 5e{precision - scale - 1}, NaN")
    return Type("numeric", f"numeric({precision},{scale})", decimal, wild)


SPECIAL = "NaN, Infinity, -Infinity"
WILD_TEXT = ("repeat('ab', 3000)", "noise(300)", "noise(5)", "repeat('é', 64)", "repeat(' ', 9)")
WILD_TIMESTAMPS = literals(
    """infinity, -infinity, 4714-11-24 23:00 BC, 294276-12-31 01:00, 0001-01-01, 0001-12-31 BC,
    1582-10-10 12:00, 9999-12-31 23:59:59.999999, 2500-03-28 02:30, 1800-01-01"""
)
BASE_TYPES = [
    plain("bool", lambda rng: rng.random() < 0.5),
    plain("int2", lambda rng: whole(rng, 150), limits(16)),
    plain("int4", lambda rng: whole(rng, 40_000), limits(32)),
    plain("int8", lambda rng: whole(rng, 3 * 10**9), limits(64)),
    plain(
        "float4",
        double,
        literals(f"{SPECIAL}, 3.4028235e38, -3e38, 1e-45, 1.1754944e-38, 2147483648, 32767.5"),
    ),
    plain(
        "float8",
        double,
        literals(
            f"""{SPECIAL}, 1.7976931348623157e308, -1e308, 5e-324, 2.2250738585072014e-308, 1e160,
            1e-160, 9223372036854775808, -9223372036854775808, 2147483647.5, 9007199254740993,
            0.49999999999999994, 3.5e38, 1e30, -1e30"""
        ),
    ),
    plain(
        "numeric",
        decimal,
        literals(
            f"""{SPECIAL}, 9223372036854775807, -9223372036854775808, 9223372036854775807.5, 1e18,
            {"9" * 18}, {"9" * 38}, -{"9" * 36}, 1e40, 1e-18, 1e-30, 1e-70, 0.{"3" * 20}, 1e200,
            2147483647.5, -32768.5, 0.00000000000000000000, 12345678901234567890.123456789"""
        ),
    ),
    plain(
        "date",
        lambda rng: moment(rng).date(),
        literals(
            """infinity, -infinity, 4714-11-24 BC, 5874897-12-31, 294276-12-31, 294277-01-01,
            0001-01-01, 0001-12-31 BC, 0005-02-29 BC"""
        ),
    ),
    plain("timestamp", moment, WILD_TIMESTAMPS),
    plain("timestamptz", lambda rng: f"{moment(rng)}{rng.choice(('', '+00'))}", WILD_TIMESTAMPS),
    plain(
        "interval",
        span,
        literals(
            """178000000 years, -178000000 years, 2147483647 days, -2147483647 days,
            2562047788 hours, -2562047788 hours, 1 mon -30 days, 0.000001 seconds"""
        ),
    ),
    plain("text", words, WILD_TEXT),
    plain("bpchar", words, WILD_TEXT),
    plain("uuid", lambda rng: f"{rng.choice('078f') * 16}{rng.getrandbits(64):016x}"),
    plain("mood", lambda rng: rng.choice(("sad", "odd", "happy", "calm"))),
    plain("jsonb", document),
    plain(
        "zone_name",
        lambda rng: rng.choice((*ZONES, "EST", "utc+3", "asia/tokyo")),
        literals("MSK, Nowhere, right/Europe/Paris, UTC+30"),
    ),
]
TYPES = {each.name: each for each in BASE_TYPES}
DECLARED_TYPES = [
    *BASE_TYPES,
    *(fixed(*size) for size in ((7, 2), (15, 2), (18, 0), (18, 6), (19, 4), (38, 10), (6, -1))),
    Type("numeric", "price", decimal),
    Type("int4", "counted", TYPES["int4"].tame, TYPES["int4"].wild),
    Type("timestamp", "timestamp(0)", moment),
    Type("text", "label", words, WILD_TEXT),
    Type("text", "varchar", words, WILD_TEXT),
    Type("text", "varchar(5)", words),
    Type("bpchar", "char(1)", words),
    Type("bpchar", "char(10)", words),
]
