"""Random places, policies, failures and concurrent writes around split nodes."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from random import Random

from differential.surroundings import fixture
from differential.surroundings.judge import SPLIT, Finding, Judge
from differential.surroundings.kinds import KINDS
from differential.surroundings.selects import SelectMaker
from differential.surroundings.session import set_commands
from differential.surroundings.tally import MIN_SPLIT_FRACTION, Tally
from differential.surroundings.trial import Trial
from harness import db

# The emulator is slow, and what surrounds the node is the same for both arms.
DEVICE_CHANCE = 0.05
WORKERS_CHANCE = 0.15
PLANNER_SWITCHES = ("hashjoin", "mergejoin", "nestloop", "hashagg", "material", "memoize", "sort")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--split", type=int, default=2000, help="how many split trials")
    parser.add_argument(
        "--kinds",
        nargs="+",
        choices=KINDS,
        default=list(KINDS),
        metavar="KIND",
        help=f"only these, of: {', '.join(KINDS)}",
    )
    parser.add_argument("--trial", type=int, help="only this trial of each kind, on one seed")
    parser.add_argument(
        "--keep-going",
        action="store_true",
        help="print the first finding of each sort, and count the others",
    )


def random_settings(rng: Random, shares: Sequence[float]) -> db.Settings:
    uses_device = rng.random() < DEVICE_CHANCE or 0 not in shares
    settings: dict[str, object] = {
        "split_exec.device_share": rng.choice([s for s in shares if s] or [0])
        if uses_device
        else 0,
        "split_exec.use_cache": rng.choice(("on", "on", "off")),
        "split_exec.batch_rows": rng.choice((0, 0, 7)),
        "split_exec.threads": rng.choice((1, 1, 2, 3)),
        "work_mem": rng.choice(("64kB", "4MB", "4MB")),
    }
    if rng.random() < 0.3:
        settings |= {f"enable_{name}": "off" for name in rng.sample(PLANNER_SWITCHES, 2)}
    if rng.random() < WORKERS_CHANCE:
        settings |= db.WORKERS
    return settings


def script(tables: list[str], settings: db.Settings, trial: Trial) -> str:
    """In the form of the files in test/cases."""
    setup = [fixture.PRELUDE.strip(), *(f"{statement};" for statement in tables)]
    sets = [f"{command};" for command in set_commands({**SPLIT, **settings})]
    return "\n".join([*setup, "-- queries", *sets, *map(str, trial.steps)])


def report(where: str, finding: Finding, script: str) -> None:
    print(f"==== {finding.summary}: differential surroundings {where}")
    print("If it needs what earlier trials cached, repeat this run from that seed.")
    print(f"{finding.details}\n---- The script:\n{script}\n")


def run_seed(judge: Judge, seed: int, options: Namespace, tally: Tally) -> None:
    """Each trial has a generator of its own, so that it can be repeated alone."""
    rng = Random(seed)
    tables = fixture.tables(rng, judge.version)
    judge.load(tables)
    deck = [(kind, number) for kind in options.kinds for number in range(KINDS[kind].per_seed)]
    rng.shuffle(deck)
    for kind, number in deck:
        if options.trial not in (None, number):
            continue
        started = time.monotonic()
        maker = SelectMaker(Random(f"{seed} {kind} {number}"), judge.version)
        trial = KINDS[kind].make(maker)
        settings = {
            **random_settings(maker.rng, options.shares),
            **maker.settings,
            **trial.settings,
        }
        verdict = judge.judge(trial, settings)
        tally.add(kind, verdict, maker.expressions.nodes_used, time.monotonic() - started)
        if verdict.finding and tally.findings[kind, verdict.finding.summary] == 1:
            where = f"--seed {seed} --kinds {kind} --trial {number}"
            report(where, verdict.finding, script(tables, settings, trial))
        if is_over(options, tally):
            return


def is_over(options: Namespace, tally: Tally) -> bool:
    total = tally.total
    is_hopeless = total["trials"] * MIN_SPLIT_FRACTION > options.split
    has_failed = total["findings"] and not options.keep_going
    return bool(total["split"] >= options.split or is_hopeless or has_failed)


def run(options: Namespace) -> bool:
    with db.scratch_database("surroundings") as database:
        db.psql(database, fixture.PRELUDE)
        with closing(Judge(database)) as judge:
            tally = Tally(judge.version)
            for seed in count(options.seed):
                run_seed(judge, seed, options, tally)
                if is_over(options, tally) or options.trial is not None:
                    break
    print(f"Seeds {options.seed} to {seed}:\n{tally}")
    return bool(tally.total["split"]) and not tally.findings and not tally.gaps()
