"""Compares every case file with serial stock PostgreSQL, under each way of running it split.

A file's first line says what it pins. The part above "-- queries" runs once, in a new database.
Below it, each line is a statement; they run in one transaction that is rolled back, and a failed
one is undone alone. A file marked "-- row-order" pins which of several equal values is shown, as a
hash aggregate shows it. A query that keeps its stock plan passes trivially, so most files must
also be seen to split, and a statement that ends in "-- split" must split every time. One that
ends in "-- joined" must also have no subplan left. A cursor's plan is seen when it is closed.

A split run may send no notice or warning that stock does not. How often each is sent is free,
since a function that reports its argument may be called more or less often.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import db, plans
from harness.server_settings import NO_EXTRA_MEMORY, server_settings

LEAST_SPLIT_FRACTION = 0.85
TABLES = """SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
    WHERE relkind IN ('r', 'm') AND relnamespace = 'public'::regnamespace"""


@dataclass(frozen=True)
class Outcome:
    """What one statement did."""

    answer: db.Answer
    notices: frozenset[str]
    executed: list[plans.Node]
    lacks_split: bool


def variants(shares: list[float]) -> Iterator[tuple[db.Settings, bool]]:
    """Settings, and whether to VACUUM first, which lets the cache fill.

    The uncached variants lead, so that they meet the dead rows that the setup left.
    """
    for cache in ("off", "on"):
        for share in shares:
            for sizes in ({}, db.TINY):
                settings = {"split_exec.device_share": share, "split_exec.use_cache": cache}
                yield {**settings, **sizes}, cache == "on"
    yield {**db.WORKERS, "split_exec.device_share": 0, "split_exec.use_cache": "off"}, False


def run_statement(observer: plans.Observer, statement: str) -> Outcome:
    connection = observer.connection
    observer.notices.clear()
    connection.execute("SAVEPOINT statement")
    answer, executed = observer.ask(statement)
    # Warnings of leaked references come here.
    connection.execute("ROLLBACK TO statement" if answer.sqlstate else "RELEASE statement")
    notices = frozenset(observer.notices)
    must_join = statement.endswith("-- joined")
    must_split = must_join or statement.endswith("-- split")
    shown = executed
    # A failed statement reports no plan.
    if must_split and answer.sqlstate and statement.startswith("SELECT"):
        shown = [plans.explain(connection, statement, "COSTS OFF")]
    is_split = plans.split_nodes(*shown) and not (must_join and plans.subplans(*shown))
    return Outcome(answer, notices, executed, must_split and not is_split)


def play(
    database: str, statements: list[str], settings: db.Settings, vacuum: bool = False
) -> list[Outcome]:
    with db.connect(database) as connection:
        if vacuum:
            connection.execute(f"VACUUM (INDEX_CLEANUP on) {db.scalar(connection, TABLES)}")
        db.configure(connection, settings)
        observer = plans.Observer(connection)
        connection.execute("BEGIN")
        outcomes = [run_statement(observer, statement) for statement in statements]
        connection.execute("ROLLBACK")
    return outcomes


def difference(stock: Outcome, split: Outcome) -> str | None:
    if stock.answer != split.answer:
        return f"stock: {stock.answer}\nsplit: {split.answer}"
    if extra := split.notices - stock.notices:
        return "\n".join(["only the split run sent:", *sorted(extra)[:5]])
    return "it was not split" if split.lacks_split else None


def check_file(path: Path, shares: list[float]) -> tuple[bool, Counter[str]]:
    """Whether every answer was stock's, and the most statements that reached each part."""
    setup, queries = path.read_text().split("\n-- queries\n")
    statements = queries.splitlines()
    row_order = {"enable_sort": "off"} if "\n-- row-order\n" in setup else {}
    reached: Counter[str] = Counter()
    wrong: set[int] = set()
    with db.scratch_database("cases") as database:
        db.psql(database, setup)
        expected = play(database, statements, {**db.STOCK, **row_order})
        for variant, vacuum in variants(shares):
            settings = {**db.FORCED, **row_order, **variant}
            outcomes = play(database, statements, settings, vacuum)
            reached |= sum((plans.coverage(*each.executed) for each in outcomes), Counter[str]())
            for index, (stock, split) in enumerate(zip(expected, outcomes, strict=True)):
                if index not in wrong and (problem := difference(stock, split)):
                    wrong.add(index)
                    print(f"\n{path.name} with {variant}\n{statements[index]}\n{problem}\n")
    verdict = "FAILED" if wrong else "ok"
    counts = ", ".join(f"{reached[part]} {part}" for part in ("split", "rerun", "device", "cached"))
    print(f"{path.stem:30} {verdict:6} {len(statements):2} statements: {counts}")
    return not wrong, reached


def main() -> int:
    parser = argparse.ArgumentParser(prog="cases", description=__doc__)
    parser.add_argument("names", nargs="*", help="files to run, without .sql (default: all)")
    parser.add_argument("--shares", nargs="+", type=float, default=db.SHARES)
    options = parser.parse_args()
    folder = Path(__file__).parent
    paths = [folder / f"{name}.sql" for name in options.names] or sorted(folder.glob("*.sql"))

    with server_settings(NO_EXTRA_MEMORY):
        results = [check_file(path, options.shares) for path in paths]
    checks = [equal for equal, _ in results]
    files = Counter(part for _, reached in results for part in reached)
    print(
        f"Of {len(paths)} files, {files['split']} were split, {files['device']} reached the "
        f"device and {files['cached']} read the cache."
    )
    if not options.names:
        checks.append(files["split"] >= LEAST_SPLIT_FRACTION * len(paths))
        checks.append(files["cached"] > 0)
        checks.append(files["workers"] > 0 or db.CORES == 1)
        checks.append(files["device"] > 0 or not any(options.shares))
    print(f"cases: {checks.count(True)} passed, {checks.count(False)} failed")
    return 0 if all(checks) else 1


sys.exit(main())
