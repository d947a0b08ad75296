"""The scalar operations and aggregates that queries are made of.

In a template, {type} is an operand of that type and @name is one of CHOICES[name].
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from random import Random

from differential.values import (
    FLOATS,
    INSTANTS,
    INTEGERS,
    NUMBERS,
    STRINGS,
    TIMESTAMPS,
    TYPES,
    ZONES,
    literals,
    quote,
)

FIELDS = "day week month quarter year decade"
PATTERNS = r"%,,a%,%b,%a%,_,__%,%a%b%,%é_,a,%\%%,%\__,% ,% %,%日_%,s%x %a,%_a,%\\"
CHOICES = {
    "compare": "= <> < <= > >=".split(),
    "not": ["", "NOT"],
    "truth": ["TRUE", "FALSE", "UNKNOWN"],
    "round": ["round", "trunc", "floor", "ceil"],
    "places": "0 1 2 3 7 -1 -2 20".split(),
    "typmod": "12,2 7,1 18,0 30,12 9,-2 20,4".split(),
    "divisor": "2 3 7 10 300 4096 -1 -5".split(),
    "small": "0 1 2 3 5 -1".split(),
    "count": "0 1 2 3 15".split(),
    "sign": ["+", "-"],
    "unit": [quote(unit) for unit in f"milliseconds second minute hour {FIELDS}".split()],
    "date_field": f"{FIELDS} epoch dow isodow doy isoyear".split(),
    "clock_field": "epoch second minute hour milliseconds".split(),
    "zone": [quote(zone) for zone in (*ZONES, "EST", "UTC+3", "MSK", "cest", "Japan")],
    "format": literals(
        "YYYY-MM, YYYY-MM-DD HH24:MI:SS.US, IYYY-IW Dy, FMMonth DDth YYYY BC, HH12 am TZ OF, Q J"
    ),
    "interval_field": "year month day hour minute second quarter".split(),
    "stride": literals("5 minutes, 1 hour, 7 days, 1 day 1 second, 0.000007 seconds"),
    "span": literals("1 day, 1 mon, 90 minutes, 1 year 2 days 3 hours, -13 mons, 24 hours"),
    "origin": literals("2001-01-01, 2024-03-31 02:30, 1900-01-01 00:00:00.5"),
    "pattern": [quote(pattern) for pattern in PATTERNS.split(",")],
    "collation": ['"C"', '"en-x-icu"'],
    "fraction": "0 0.25 0.5 0.5 0.95 1".split(),
    "direction": ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"],
}
OPERAND = re.compile(r"\{(\w+)\}")
Names = tuple[str, ...]


class Kind(Enum):
    """How far stock PostgreSQL's answer for an output is defined."""

    EXACT = auto()
    PICKS = auto()  # one of several equal values (1.0, 1.00), by the order in which rows arrive
    SORTS = auto()  # as PICKS, but after a sort that is not stable
    ROUNDS = auto()  # a float whose rounding depends on that order
    POSITIONAL = auto()  # first or last: ties go by the rows' positions


@dataclass(frozen=True)
class Signature:
    result: str
    template: str
    kind: Kind = Kind.EXACT

    @property
    def operands(self) -> list[str]:
        return OPERAND.findall(self.template)

    @property
    def family(self) -> str:
        """The same for every type, so that an operation on many types is no likelier for that."""
        return OPERAND.sub("{}", self.template)

    def choose(self, rng: Random) -> str:
        """The template with its choices made, and {} for each operand."""
        return re.sub(r"@(\w+)", lambda name: rng.choice(CHOICES[name[1]]), self.family)


def each(result: str, *templates: str, T: Names = ("",), U: Names = ("",)) -> Iterator[Signature]:
    """Puts each of the types in T and U in the place of those letters."""
    for template, t, u in product(templates, T, U):

        def put(text: str, t: str = t, u: str = u) -> str:
            return re.sub(r"\bU\b", u, re.sub(r"\bT\b", t, text))

        yield Signature(put(result), put(template))


ALL = tuple(TYPES)
EXACT_NUMBERS = (*INTEGERS, "numeric")
ORDERED = (*NUMBERS, *INSTANTS, *STRINGS, "interval", "mood")
ARITHMETIC = ("{T} + {U}", "{T} - {U}", "{U} - {T}", "{T} * {U}", "{T} / nullif({U}, 0)")


def comparisons() -> Iterator[Signature]:
    yield from each("bool", "{T} @compare {T}", "{T} IS @not NULL", T=ALL)
    yield from each("bool", "{T} IS @not DISTINCT FROM {T}", "{T} @not IN ({T}, {T}, {T})", T=ALL)
    yield from each("bool", "{T} @not BETWEEN {T} AND {T}", T=ORDERED)
    yield from each("bool", "{T} = ANY (ARRAY[{T}, {T}])", T=ORDERED)
    yield from each("bool", "{T} @compare ALL (ARRAY[{T}, {T}])", T=ORDERED)
    yield from each("bool", "{T} @not IN (0, 1, 2, 3, 5, 8, 13, 21, 34, -1)", T=NUMBERS)
    yield from each("bool", "{T} @not IN (1, 2.5, NULL)", T=NUMBERS)
    yield from each("bool", "{T} @not IN ('a', 'b', '', 'A', 'é', 'ab', 'z ', ' ', '1')", T=STRINGS)
    for group in (NUMBERS, INSTANTS, STRINGS):
        yield from each("bool", "({T}) @compare {U}", T=group, U=group)


def logic() -> Iterator[Signature]:
    yield from each("bool", "{bool} AND {bool}", "{bool} OR {bool}", "NOT {bool}")
    yield from each("bool", "{bool} IS @not @truth", "{int4}::bool")
    yield from each("int4", "{bool}::int4")
    yield from each("T", "CASE WHEN {bool} THEN {T} ELSE {T} END", "coalesce({T}, {T})", T=ALL)
    yield from each("T", "CASE {int4} WHEN 1 THEN {T} WHEN {int2} THEN {T} END", T=ORDERED)
    yield from each("T", "nullif({T}, {T})", "greatest({T}, {T})", "least({T}, {T}, {T})", T=ALL)


def numbers() -> Iterator[Signature]:
    for index, name in enumerate(EXACT_NUMBERS):
        narrower = EXACT_NUMBERS[: index + 1]
        yield from each("T", *ARITHMETIC, "{T} % nullif({U}, 0)", T=(name,), U=narrower)
    yield from each("float4", *ARITHMETIC, T=("float4",), U=("float4",))
    yield from each("float8", *ARITHMETIC, T=("float8",), U=NUMBERS)
    yield from each("T", "-{T}", "abs({T})", "{T} / {T}", "{T} / (@divisor)::T", T=NUMBERS)
    yield from each("T", "mod({T}, {T})", "{T} % (@divisor)::T", T=EXACT_NUMBERS)
    yield from each("T", "{T} & {T}", "{T} | {T}", "{T} # {T}", T=INTEGERS)
    yield from each("T", "{U}::T", T=NUMBERS, U=NUMBERS)
    yield from each("T", "@round({T})", "sign({T})", T=("float8", "numeric"))
    yield from each("numeric", "round({numeric}, @places)", "trunc({numeric}, @places)")
    yield from each("numeric", "@round({numeric} / @divisor)", "@round({numeric} / {numeric})")
    yield from each("numeric", "{T}::numeric(@typmod)", T=EXACT_NUMBERS)
    yield from each("float8", "sqrt(abs({float8}))")


def strings() -> Iterator[Signature]:
    yield from each("bool", "{T} @not LIKE @pattern", T=STRINGS)
    yield from each("bool", "{text} ILIKE @pattern", "{text} ~ '^[ab]+.?$'", "{text} LIKE {text}")
    yield from each("bool", "{T} @compare {T} COLLATE @collation", T=STRINGS)
    yield from each("int4", "length({T})", "octet_length({T})", T=STRINGS)
    yield from each("text", "substring({text} FROM @small FOR @count)", "substr({text}, @small)")
    yield from each("text", "substr({text}, {int4}, {int4})", "lower({text})", "{text} || {text}")
    yield from each("text", "{T}::text", T=("bpchar", "int4", "numeric", "mood"))
    yield from each("text", "{mood}::varchar::text")
    yield from each("text", "{jsonb} ->> 's'", "{text}::varchar(2)::text")
    yield from each("int4", "({jsonb} ->> 'n')::int4")
    yield from each("bpchar", "{text}::bpchar", "{bpchar}::char(3)")


def times() -> Iterator[Signature]:
    yield from each("T", "{U}::T", T=INSTANTS, U=INSTANTS)
    yield from each("T", "date_trunc(@unit, {T})", "date_bin(@stride, {T}, @origin)", T=TIMESTAMPS)
    yield from each("T", "{T} @sign interval @span", "{T} @sign {interval}", T=TIMESTAMPS)
    yield from each("timestamptz", "date_trunc(@unit, {timestamptz}, @zone)")
    yield from each("timestamptz", "{timestamp} AT TIME ZONE @zone", "date_trunc(@unit, {date})")
    yield from each("timestamp", "{timestamptz} AT TIME ZONE @zone", "{date} @sign interval @span")
    yield from each("date", "{date} @sign {int4}", "{int4} + {date}")
    yield from each("int4", "{date} - {date}")
    yield from each("interval", "{T} - {T}", T=TIMESTAMPS)
    yield from each("interval", "{interval} @sign {interval}", "-{interval}", "{interval} * 2")
    yield from each("numeric", "extract(@date_field FROM {T})", T=INSTANTS)
    yield from each("numeric", "extract(@clock_field FROM {T})", T=(*TIMESTAMPS, "interval"))
    yield from each("numeric", "floor(extract(epoch FROM {T}) / 300) * 300", T=INSTANTS)
    yield from each("float8", "date_part('@date_field', {T})", T=INSTANTS)
    yield from each("float8", "date_part('@clock_field', {T})", T=(*INSTANTS, "interval"))
    yield from each("interval", "age({T}, {T})", T=INSTANTS)
    yield from each("numeric", "extract(@interval_field FROM {interval})")
    yield from each("float8", "date_part('@interval_field', age({T}, {T}))", T=TIMESTAMPS)
    yield from each("text", "to_char({T}, @format)", T=INSTANTS)
    yield from each("text", "to_char({T} AT TIME ZONE @zone, @format)", T=TIMESTAMPS)
    yield from each("timestamptz", "{timestamp} AT TIME ZONE {zone_name}")
    yield from each("timestamp", "{timestamptz} AT TIME ZONE {zone_name}")
    yield from each("timestamp", "{timestamptz} AT TIME ZONE coalesce({zone_name}, @zone)")
    yield from each("bool", "{T} @compare current_date - interval @span", T=INSTANTS)


def aggregates() -> Iterator[Signature]:
    def of(kind: Kind, signatures: Iterator[Signature]) -> Iterator[Signature]:
        return (Signature(one.result, one.template, kind) for one in signatures)

    spreads = ("var_pop({T})", "var_samp({T})", "stddev_pop({T})", "stddev_samp({T})")
    pairs = (
        "corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_sxx regr_sxy regr_avgy"
    )
    yield from each("int8", "count(*)", "regr_count({float8}, {float8})")
    yield from each("int8", "count({T})", T=ALL)
    yield from each("int8", "sum({T})", T=("int2", "int4"))
    yield from each("numeric", "sum({T})", T=("int8", "numeric"))
    yield from each("numeric", "avg({T})", *spreads, T=EXACT_NUMBERS)
    yield from each("interval", "sum({interval})", "avg({interval})")
    yield from each("bool", "bool_and({bool})", "bool_or({bool})")
    yield from each("T", "bit_and({T})", "bit_or({T})", "bit_xor({T})", T=INTEGERS)
    yield from of(Kind.PICKS, each("T", "min({T})", "max({T})", T=ORDERED))
    yield from of(Kind.ROUNDS, each("T", "sum({T})", T=FLOATS))
    yield from of(Kind.ROUNDS, each("float8", "avg({T})", *spreads, T=FLOATS))
    for name in pairs.split():
        yield Signature("float8", f"{name}({{float8}}, {{float8}})", Kind.ROUNDS)
    yield from of(Kind.SORTS, each("int8", "count(DISTINCT {T})", T=ALL))
    yield from of(Kind.SORTS, each("int8", "sum(DISTINCT {T})", T=("int2", "int4")))
    yield from of(Kind.SORTS, each("numeric", "sum(DISTINCT {T})", T=("int8", "numeric")))
    yield from of(Kind.SORTS, each("numeric", "avg(DISTINCT {T})", T=EXACT_NUMBERS))
    within = "(@fraction) WITHIN GROUP (ORDER BY {T} @direction)"
    yield from of(Kind.SORTS, each("T", f"percentile_disc{within}", T=ORDERED))
    yield from of(Kind.SORTS, each("T", f"percentile_cont{within}", T=("float8", "interval")))
    for name in ("split_exec.first", "split_exec.last"):
        yield from of(Kind.POSITIONAL, each("T", f"{name}({{T}})", T=ALL))
        ordered = f"{name}({{T}} ORDER BY {{U}} @direction)"
        yield from of(Kind.POSITIONAL, each("T", ordered, T=ALL, U=ORDERED))


OPERATIONS = [*comparisons(), *logic(), *numbers(), *strings(), *times()]
AGGREGATES = list(aggregates())
