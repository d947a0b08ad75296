"""Draws reports of any selectivity over random_data.sql, and times each against stock."""

import itertools
import random
from dataclasses import dataclass

from bench import never_slower
from bench.datasets import Dataset
from harness import db

LATER_RUNS = 2
WORST_SHOWN = 15
UPDATE = "UPDATE {} SET status = status WHERE hashint4(id + 7) % 20 = 0"
# For each level of `tags`: its first value, counting down, and the rows that share one.
TAG_LEVELS = ((-1, 30), (-100_000, 1000), (-200_000, 30_000))
SHOPS = 1000
SHAPES = {
    "count": "SELECT count(*) FROM {table} WHERE {condition}",
    "totals": "SELECT sum(total), max(at) FROM {table} WHERE {condition}",
    "groups": "SELECT status, sum(total) FROM {table} WHERE {condition} GROUP BY 1 ORDER BY 1",
    "distinct": "SELECT count(DISTINCT shop) FROM {table} WHERE {condition}",
    "top": "SELECT id, note FROM {table} WHERE {condition} ORDER BY total DESC, id LIMIT 10",
    "months": """SELECT to_char(at, 'YYYY-MM'), avg(total) FROM {table} WHERE {condition}
        GROUP BY 1 ORDER BY 1""",
    "text": "SELECT count(*) FROM {table} WHERE {condition} AND note LIKE 'a%'",
    "join": """SELECT region, sum(total) FROM {table} JOIN shops USING (shop) WHERE {condition}
        GROUP BY 1 ORDER BY 1""",
}


@dataclass(frozen=True, order=True)
class Query:
    table: str
    is_cached: bool
    name: str
    sql: str


def draw_condition(draw: random.Random, rows: int, wanted: int) -> tuple[str, str]:
    """A kind of condition, and one of that kind for about `wanted` of the rows."""
    low = draw.randrange(rows - wanted + 1)
    high = low + wanted - 1
    first_tag, sharing = min(
        TAG_LEVELS, key=lambda level: max(level[1] / wanted, wanted / level[1])
    )
    minute = "timestamptz '2020-01-01 UTC' + {} * interval '1 min'"
    shops = max(SHOPS * wanted // rows, 1)
    conditions = {
        "range": f"id BETWEEN {low} AND {high}",
        "scattered": f"scattered BETWEEN {low} AND {high}",
        "time": f"at BETWEEN {minute.format(low)} AND {minute.format(high)}",
        "tag": f"tags @> ARRAY[{first_tag - low // sharing}]",
        "either": f"(id < {wanted // 2} OR scattered BETWEEN {low} AND {low + wanted // 2})",
        "late range": f"id >= (SELECT {rows - wanted})",
        "late scattered": f"scattered < (SELECT {wanted})",
        "semi join": f"shop IN (SELECT shop FROM shops WHERE rank < {shops})",
    }
    return draw.choice(list(conditions.items()))


def draw_query(draw: random.Random, row_counts: dict[str, int]) -> Query:
    kind, rows = draw.choice(list(row_counts.items()))
    table = kind + draw.choice(["", "_indexed", "_indexed"])
    is_cached = draw.random() < 0.5
    wanted = round(rows ** draw.random())
    condition_name, condition = draw_condition(draw, rows, wanted)
    shape_name, shape = draw.choice(list(SHAPES.items()))
    state = "cached" if is_cached else "uncached"
    name = f"{shape_name}, {condition_name} of {wanted}, {table}, {state}"
    return Query(table, is_cached, name, shape.format(table=table, condition=condition))


def random_queries(count: int, seed: int) -> list[str]:
    dataset = Dataset("random", 1)
    dataset.prepare()
    draw = random.Random(seed)
    outcomes = []
    with (
        db.connect(dataset.database, never_slower.STOCK) as stock,
        db.connect(dataset.database, never_slower.SPLIT) as split,
    ):
        for table in ("unvacuumed", "unvacuumed_indexed"):
            stock.execute(UPDATE.format(table))
        kinds = stock.execute("SELECT name, row_count FROM kinds ORDER BY 1")
        row_counts: dict[str, int] = dict(kinds.fetchall())
        queries = sorted(draw_query(draw, row_counts) for _ in range(count))
        for (table, is_cached), group in itertools.groupby(
            queries, lambda q: (q.table, q.is_cached)
        ):
            if is_cached:
                split.execute("SELECT split_exec.prewarm(%s)", (table,))
            for query in group:
                if not is_cached:
                    split.execute("SELECT split_exec.evict()")
                outcomes.append(
                    never_slower.compare(query.name, query.sql, stock, split, LATER_RUNS)
                )
    title = f"random: the worst of {count} queries from seed {seed}, times in ms"
    return never_slower.print_outcomes(title, outcomes, WORST_SHOWN)
