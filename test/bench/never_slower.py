"""Times queries against the aim that a split plan is never much slower than the stock one."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import answers, report
from harness import db, plans

SETTINGS: db.Settings = {"jit": "off", "max_parallel_workers_per_gather": db.CORES}
STOCK: db.Settings = {**SETTINGS, "split_exec.enabled": "off"}
SPLIT: db.Settings = {**SETTINGS, "split_exec.enabled": "on"}
AIM = "the first run within 2 × stock + 10 ms, and later ones within 1.3 × stock + 3 ms"
CASES = Path(__file__).parent / "slow"
RUN_NUMBERS = itertools.count(1000)


@dataclass(frozen=True)
class Outcome:
    """Times in milliseconds."""

    name: str
    stock: float
    first: float
    later: float
    plan: str
    is_right: bool

    @property
    def excess(self) -> float:
        """The larger of the two times, each as a share of what the aim allows."""
        return max(self.first / (2 * self.stock + 10), self.later / (1.3 * self.stock + 3))

    @property
    def is_ruinous(self) -> bool:
        return max(self.first, self.later) > 3 * self.stock + 10


def timed(connection: db.Connection, sql: str) -> tuple[float, db.Answer]:
    started = time.perf_counter()
    result = connection.pgconn.exec_(sql.encode())
    return (time.perf_counter() - started) * 1000, db.read_answer(result)


def compare(name: str, sql: str, stock: db.Connection, split: db.Connection, runs: int) -> Outcome:
    """The two take turns, so that a change in load affects both. `$run` is new at each turn."""
    stock_times, split_times = [], []
    is_right = True
    for _ in range(1 + runs):
        text = sql.replace("$run", str(next(RUN_NUMBERS)))
        stock_time, expected = timed(stock, text)
        split_time, answer = timed(split, text)
        stock_times.append(stock_time)
        split_times.append(split_time)
        is_right &= not expected.sqlstate and answers.same_rows(expected.rows, answer)
    plan = plans.explain(split, text, "ANALYZE, TIMING OFF")
    kind = "rerun" if plans.reruns(plan) else "split" if plans.split_nodes(plan) else "stock"
    return Outcome(name, min(stock_times), split_times[0], min(split_times[1:]), kind, is_right)


def print_outcomes(title: str, outcomes: Sequence[Outcome], shown: int) -> list[str]:
    """Shows the worst. Returns what went wrong."""
    worst = sorted(outcomes, key=lambda each: -each.excess)[:shown]
    report.print_table(
        title,
        ["query", "plan", "stock", "first", "later", "first/stock", "later/stock", "aim"],
        [
            [
                *(each.name, each.plan, each.stock, each.first, each.later),
                *(each.first / each.stock, each.later / each.stock),
                "met" if each.excess <= 1 else "missed",
            ]
            for each in worst
        ],
    )
    met = sum(each.excess <= 1 for each in outcomes)
    print(f"\n{met} of {len(outcomes)} ({met / len(outcomes):.1%}) meet the aim: {AIM}.")
    print(f"{sum(each.is_ruinous for each in outcomes)} take over 3 × stock + 10 ms.")
    print(f"The arms answer {sum(each.plan == 'split' for each in outcomes)}.")
    return [f"{each.name}: wrong answer" for each in outcomes if not each.is_right]


def run_case(path: Path, runs: int) -> list[Outcome]:
    """A case has its tables, and below `-- queries` one statement a line."""
    setup, statements = path.read_text().split("-- queries\n")
    outcomes: list[Outcome] = []
    with db.scratch_database("slow") as database:
        db.psql(database, setup)
        with db.connect(database, STOCK) as stock, db.connect(database, SPLIT) as split:
            for sql in statements.splitlines():
                if sql.startswith("SET "):
                    stock.execute(sql)
                    split.execute(sql)
                else:
                    name = f"{path.stem} {len(outcomes) + 1}"
                    outcomes.append(compare(name, sql, stock, split, runs))
    return outcomes


def known_cases(names: Sequence[str] | None, runs: int) -> list[str]:
    """Kinds of query in which a split plan can easily lose."""
    paths = [path for path in sorted(CASES.glob("*.sql")) if not names or path.stem in names]
    if unknown := set(names or ()) - {path.stem for path in paths}:
        return [f"slow has no case {', '.join(unknown)}"]
    outcomes = [outcome for path in paths for outcome in run_case(path, runs)]
    return print_outcomes("slow: times in ms", outcomes, len(outcomes))
