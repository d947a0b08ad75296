"""Random expressions and aggregates that raise no error, and whose results no plan can change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from differential.trees.query import Column, Precision

INTEGERS = ("int4", "int8")
EXACT_NUMBERS = (*INTEGERS, "numeric")
NUMBERS = (*EXACT_NUMBERS, "float8")
ORDERED = (*NUMBERS, "text", "timestamptz", "inet")
ALL = (*ORDERED, "bool", "uuid", "jsonb")


@dataclass(frozen=True)
class Function:
    template: str
    accepts: Sequence[str]
    result: str | None = None  # by default the operand's type
    precision: Precision = Precision.EXACT
    has_few_values: bool = False


STRICT = (
    Function("({} % 10)", INTEGERS, has_few_values=True),
    Function("({} / 3)", INTEGERS),
    Function("({} * 2 + 1)", ("int4", "numeric", "float8")),
    Function("round({}, 1)", ("numeric",)),
    Function("length({})", ("text",), "int4", has_few_values=True),
    Function("substring({}, 1, 3)", ("text",)),
    Function("date_trunc('day', {})", ("timestamptz",)),
)
# These are not NULL for a NULL, so it matters on which side of an outer join they are computed.
NOT_STRICT = (
    Function("coalesce({}, -1)", (*INTEGERS, "float8")),
    Function("coalesce({}, 0)", ("numeric",), precision=Precision.ANY_SCALE),
    Function("coalesce({}, 'none')", ("text",)),
    Function("({} IS NULL)", ALL, "bool", has_few_values=True),
    Function("CASE WHEN {} IS NULL THEN 1 ELSE 2 END", ALL, "int4", has_few_values=True),
    Function("(41 + 0)", ALL, "int4", has_few_values=True),
)
BACKEND = (
    Function("md5({}::text)", ALL, "text"),
    Function("to_char({}, 'FM000000000000')", EXACT_NUMBERS, "text"),
    Function("to_char({}, 'YYYY-MM-DD HH24')", ("timestamptz",), "text"),
    Function("upper({})", ("text",)),
    Function("concat({}, '!')", ALL, "text"),
    Function("host({})", ("inet",), "text"),
    Function("({} ->> 0)", ("jsonb",), "text"),
    Function("scramble({})", INTEGERS, "int8"),
    Function("tag({})", ("text",)),
)
PLAIN_AGGREGATES = (
    Function("count(*)", ALL, "int8"),
    Function("count({})", ALL, "int8"),
    Function("sum({})", ("int4",), "int8"),
    Function("sum({})", ("int8", "numeric"), "numeric"),
    Function("sum({})", ("float8",)),
    Function("avg({})", EXACT_NUMBERS, "numeric", Precision.ANY_SCALE),
    Function("avg({})", ("float8",), precision=Precision.ROUNDED),
    Function("var_samp({})", ("int4",), "numeric", Precision.ANY_SCALE),
    Function("stddev_pop({})", ("int4", "numeric"), "numeric", Precision.ANY_SCALE),
    Function("var_pop({})", ("float8",), precision=Precision.ROUNDED),
    Function("min({})", ORDERED),
    Function("max({})", ORDERED),
    Function("min({})", ("text",)),
    Function("max({})", ("text",)),
    Function("bool_or({})", ("bool",), has_few_values=True),
    Function("bit_xor({})", INTEGERS),
)
PERCENTILES = (
    Function("percentile_disc(0.5) WITHIN GROUP (ORDER BY {})", (*NUMBERS, "timestamptz")),
    Function(
        "percentile_cont(0.9) WITHIN GROUP (ORDER BY {})",
        ("int4", "float8"),
        "float8",
        Precision.ROUNDED,
    ),
)
DISTINCT_AGGREGATES = (
    *(Function("count(DISTINCT {})", ALL, "int8"),) * 3,
    Function("sum(DISTINCT {})", ("int8", "numeric"), "numeric"),
    Function("avg(DISTINCT {})", EXACT_NUMBERS, "numeric", Precision.ANY_SCALE),
)
AGGREGATES = (*PLAIN_AGGREGATES, *PERCENTILES, *DISTINCT_AGGREGATES)
# One for each type, to read a column that nothing else may.
DIGESTS = (
    Function("sum({})", ("int4",), "int8"),
    Function("sum({})", ("int8", "numeric"), "numeric"),
    Function("sum({})", ("float8",)),
    Function("max({})", ("text", "timestamptz", "inet")),
    Function("count({})", ("bool", "uuid", "jsonb"), "int8"),
)
# These neither choose among equal values nor magnify a float's last digit.
TOLERANT = {
    Precision.ANY_SCALE: ("count({})", "sum({})", "avg({})"),
    Precision.ROUNDED: ("count({})", "sum({})", "avg({})", "min({})", "max({})"),
}
TESTS = {
    "int4": ("{} % 4 <> 2", "{} % 4 <> 3", "{} > 0"),
    "int8": ("{} % 4 <> 2", "{} % 4 <> 3", "{} > 0"),
    "numeric": ("{} > 20", "{} < 900"),
    "float8": ("{} > 20", "{} < 900"),
    "text": ("{} NOT LIKE '%1'", "length({}) <> 4"),
    "timestamptz": ("{} > '2024-03-01 UTC'",),
    "bool": ("{} IS NOT FALSE",),
}


def exact(columns: Sequence[Column]) -> list[Column]:
    """The columns in a form that may be a key. A rounded float has none."""
    return [
        replace(column, sql=f"round({column.sql}, 3)", repeats=None, precision=Precision.EXACT)
        if column.precision is Precision.ANY_SCALE
        else column
        for column in columns
        if column.precision is not Precision.ROUNDED
    ]


def call(rng: Random, functions: Sequence[Function], columns: Sequence[Column]) -> Column:
    """One of the functions of one of the columns; of a constant, if none of them suits."""
    for function in rng.sample(functions, len(functions)):
        as_they_are = [c for c in columns if function.template in TOLERANT.get(c.precision, ())]
        operands = [c for c in (*as_they_are, *exact(columns)) if c.type in function.accepts]
        if operands:
            operand = rng.choice(operands)
            result = function.result or operand.type
            inherits = result == operand.type and operand.precision is not Precision.EXACT
            return Column(
                function.template.format(operand.sql),
                result,
                has_few_values=function.has_few_values,
                precision=operand.precision if inherits else function.precision,
            )
    return call(rng, functions, [Column("1::int4", "int4")])


def condition(rng: Random, column: Column) -> str:
    """A test that many rows pass."""
    tests = () if column.precision is Precision.ROUNDED else TESTS.get(column.type, ())
    test = rng.choice(tests or ("{} IS NOT NULL",)).format(column.sql)
    return f"({test} OR {column.sql} IS NULL)" if tests and rng.random() < 0.3 else test
