"""Judges float aggregates against exact arithmetic, since stock's own depend on the rows' order."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

# Sums are rounded once. The other statistics round a few more times.
TOLERANCE = Fraction(1, 10**9)
TINY = Fraction(1, 10**300)


@dataclass(frozen=True)
class Moments:
    """The means of y and x, and the sums of products of deviations from them."""

    n: int
    y: Fraction
    x: Fraction
    yy: Fraction
    xy: Fraction
    xx: Fraction


def root(value: Fraction) -> Fraction:
    return Fraction((Decimal(value.numerator) / value.denominator).sqrt())


STATISTICS: dict[str, Callable[[Moments], Fraction]] = {
    "avg": lambda m: m.y,
    "var_pop": lambda m: m.yy / m.n,
    "var_samp": lambda m: m.yy / (m.n - 1),
    "stddev_pop": lambda m: root(m.yy / m.n),
    "stddev_samp": lambda m: root(m.yy / (m.n - 1)),
    "corr": lambda m: m.xy / root(m.xx * m.yy),
    "covar_pop": lambda m: m.xy / m.n,
    "covar_samp": lambda m: m.xy / (m.n - 1),
    "regr_slope": lambda m: m.xy / m.xx,
    "regr_intercept": lambda m: m.y - m.x * m.xy / m.xx,
    "regr_r2": lambda m: m.xy**2 / (m.xx * m.yy) if m.yy else m.xx / m.xx,
    "regr_sxx": lambda m: m.xx,
    "regr_sxy": lambda m: m.xy,
    "regr_avgy": lambda m: m.y,
}
# A NaN or an infinity in their other argument does not reach these.
ONLY_ARGUMENT = {"regr_avgy": 0, "regr_sxx": 1}


def moments(rows: list[list[float]]) -> Moments:
    ys = [Fraction(row[0]) for row in rows]
    xs = [Fraction(row[-1]) for row in rows]
    n = len(rows)
    y, x = sum(ys, Fraction()) / n, sum(xs, Fraction()) / n

    def products(left: list[Fraction], right: list[Fraction]) -> Fraction:
        return sum(map(Fraction.__mul__, left, right), Fraction())

    yy, xy, xx = products(ys, ys), products(xs, ys), products(xs, xs)
    return Moments(n, y, x, yy - n * y * y, xy - n * x * y, xx - n * x * x)


def exact_statistic(name: str, rows: list[list[float]]) -> Fraction | None:
    try:
        return STATISTICS[name](moments(rows))
    except ZeroDivisionError:
        return None


def to_single(value: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded


def is_rounded_sum(rows: list[list[float]], ours: float, is_single: bool) -> bool:
    total = sum((Fraction(row[0]) for row in rows), Fraction())
    if not is_single:
        return ours == float(total)
    # Rounding through a double may land on the wrong side of a tie, so the nearer neighbour wins.
    near = float(total)
    sides = (near, math.nextafter(near, math.inf), math.nextafter(near, -math.inf))
    return to_single(ours) == min(map(to_single, sides), key=lambda s: abs(Fraction(s) - total))


def is_right(name: str, type: str, inputs: str | None, stock: str | None, ours: str | None) -> bool:
    """`inputs` is the text of an array that has a row of arguments for each input row."""
    cells = (row.split(",") for row in re.findall(r"\{([^{}]*)\}", inputs or ""))
    rows = [[float(cell) for cell in row] for row in cells if "NULL" not in row]
    if name in ONLY_ARGUMENT:
        rows = [[row[ONLY_ARGUMENT[name]]] for row in rows]
    if rows and ours is None and stock is not None and name in STATISTICS:
        # Stock's rounding can give a constant some variance. An infinity is no constant.
        finite = [[c if math.isfinite(c) else i + 0.3 for c in row] for i, row in enumerate(rows)]
        return exact_statistic(name, finite) is None
    if not rows or not all(math.isfinite(cell) for row in rows for cell in row):
        return stock == ours
    if ours is None or stock is None or not math.isfinite(float(ours) + float(stock)):
        return stock == ours
    if name == "sum":
        is_zero = float(ours) == float(stock) == 0
        return stock == ours if is_zero else is_rounded_sum(rows, float(ours), type == "float4")
    if stock == ours:
        return True
    exact = exact_statistic(name, rows)
    if exact is None:
        return False
    # An intercept is a difference, so it has the absolute error of its terms.
    scale = max(abs(exact), abs(moments(rows).y)) if name == "regr_intercept" else abs(exact)
    stock_error = abs(Fraction(float(stock)) - exact)
    return abs(Fraction(float(ours)) - exact) <= max(stock_error, scale * TOLERANCE, TINY)
