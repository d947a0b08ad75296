"""Random trees of joins, groups and sorts under tiny memory budgets."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from itertools import count, islice
from random import Random

import psycopg

from differential.judge import Verdict
from differential.shrink import shrink
from differential.trees.judge import MAX_THREADS, Case, Judge, open_judge
from differential.trees.schema import random_tables
from differential.trees.shapes import SHAPES
from differential.trees.shrink import smaller_cases
from differential.trees.tally import Tally
from harness import db

# The emulator is slow on tables of this size, so the host alone gets most queries.
SHARES = (-1, 0.3, 0.3, 1, *(0,) * 28)
# Launching parallel workers takes longer than most of the queries.
WORKERS_CHANCE = 0.15


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--shares", nargs="+", type=float, default=SHARES)
    parser.add_argument("--split", type=int, default=160, help="how many queries; all must split")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES, metavar="SHAPE")
    parser.add_argument("--scale", type=float, default=1, help="of the tables; 1 is 50,000 rows")
    parser.add_argument("--per-seed", type=int, default=5, help="queries of a shape on each seed")
    parser.add_argument("--number", type=int, help="print and run only this query of each shape")
    parser.add_argument("--max-failures", type=int, default=3)


def random_settings(rng: Random, shares: Sequence[float]) -> db.Settings:
    return {
        "work_mem": rng.choice(("64kB", "64kB", "64kB", "128kB", "256kB", "1MB", "4MB")),
        "split_exec.threads": rng.randint(1, MAX_THREADS),
        "split_exec.batch_rows": rng.choice((0, 0, 0, 0, 7, 64)),
        "split_exec.use_cache": rng.choice(("on", "on", "off")),
        # At 1, PostgreSQL keeps the joins as they are written, bushy or not.
        "join_collapse_limit": rng.choice((8, 8, 8, 1, 20)),
        "split_exec.device_share": rng.choice(shares),
        **db.WORKERS,
        "max_parallel_workers_per_gather": 2 * (rng.random() < WORKERS_CHANCE),
        "parallel_leader_participation": rng.choice(("off", "off", "on")),
    }


def cases(options: Namespace) -> Iterator[tuple[str, str, Case]]:
    """Each comes with its shape and the options that repeat it alone."""
    is_single = options.number is not None
    for seed in [options.seed] if is_single else count(options.seed):
        tables = random_tables(Random(seed), options.scale)
        for number in [options.number] if is_single else range(options.per_seed):
            for shape in options.shapes:
                rng = Random(f"{seed} {shape} {number}")
                query = SHAPES[shape].query(rng, tables)
                case = Case(tables, query, random_settings(rng, options.shares))
                yield (
                    shape,
                    f"--seed {seed} --scale {options.scale} --shapes {shape} --number {number}",
                    case,
                )


def report(judge: Judge, label: str, case: Case, verdict: Verdict) -> None:
    if verdict.problem:
        print(f"==== {label}, with {case.settings}\n{case.query}\n{verdict.problem}\n")
        smallest = shrink(case, lambda each: bool(judge.judge(each).problem), smaller_cases)
        print(f"Shrunk to:\n{smallest}\n{judge.judge(smallest).problem}\n")
    elif verdict.reached["unsplit"]:
        print(f"Not split: {label}")
    elif verdict.reached["for memory"]:
        print(f"Rerun for memory: {label}")


def run(options: Namespace) -> bool:
    tally = Tally(each_shape_spills=options.scale >= 1)
    with open_judge() as judge:
        for shape, label, case in islice(cases(options), options.split):
            if options.number is not None:
                print(f"{case}\n")
            judge.load(case)
            started = time.monotonic()
            try:
                verdict = judge.judge(case)
            except psycopg.OperationalError:
                print(f"==== {label} lost its connection:\n{case}")
                raise
            tally.add(shape, verdict.reached, bool(verdict.problem), time.monotonic() - started)
            report(judge, label, case, verdict)
            if tally.total["failed"] >= options.max_failures:
                break
    print(tally)
    return not tally.total["failed"] and not tally.gaps()
