"""Random queries, until enough of them have been split."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import count
from random import Random

import psycopg

from differential.generate import QueryMaker, random_settings
from differential.judge import Case, Judge, open_judge
from differential.schema import SchemaMaker
from differential.shrink import shrink, smaller_cases

# The tester proves little if most queries are refused, or answered by the rerun.
LEAST_SPLIT_FRACTION = 0.6
MOST_RERUN_FRACTION = 0.25


def cases_of(seed: int, options: Namespace) -> Iterator[Case]:
    """One seed gives one schema and its queries."""
    maker = SchemaMaker(Random(seed))
    schema = maker.schema()
    queries = QueryMaker(maker, schema)
    for _ in range(options.per_seed):
        yield Case(schema, queries.query(), random_settings(maker.rng, options.shares))


def report(judge: Judge, case: Case, problem: str) -> None:
    print(f"{case.query.sql()}\n{problem}\n")
    smallest = shrink(case, lambda candidate: bool(judge.judge(candidate).problem), smaller_cases)
    print(f"Shrunk to:\n{smallest}\n{judge.judge(smallest).problem}\n")


def run_seed(judge: Judge, seed: int, options: Namespace, totals: Counter[str]) -> None:
    for number, case in enumerate(cases_of(seed, options)):
        try:
            verdict = judge.judge(case)
        except psycopg.OperationalError:
            print(f"Seed {seed}, query {number} lost its connection, with {case.settings}")
            raise
        totals.update(verdict.reached, queries=1)
        if verdict.problem:
            totals["mismatches"] += 1
            print(f"==== Seed {seed}, query {number}, with {case.settings}")
            report(judge, case, verdict.problem)
            return


def run(options: Namespace) -> bool:
    totals: Counter[str] = Counter()
    with open_judge("differential") as judge:
        for seed in count(options.seed):
            run_seed(judge, seed, options, totals)
            enough = totals["split"] >= options.split
            hopeless = totals["queries"] * LEAST_SPLIT_FRACTION > options.split
            if enough or hopeless or totals["mismatches"] >= options.most_failures:
                break
    print(
        f"Seeds {options.seed} to {seed}:", ", ".join(f"{n} {k}" for k, n in totals.most_common())
    )
    if totals["mismatches"]:
        return False
    if not enough or totals["rerun"] > MOST_RERUN_FRACTION * totals["split"]:
        print("Too few queries were answered by the arms.")
        return False
    return True
