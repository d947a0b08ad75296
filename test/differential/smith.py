"""sqlsmith's queries with splitting forced, for crashes, internal errors and missing reasons.

sqlsmith calls any function that it finds, so its queries run as a plain user who may only read.
It seldom aggregates, so most of them run beneath an aggregate, a join or a top-k.
"""

import subprocess
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from random import Random

import psycopg

from differential.judge import Judge, open_judge
from differential.reasons import missing_reason
from differential.schema import SchemaMaker
from harness import db, plans

QUERIES_PER_SCHEMA = 500
READER = "sqlsmith_reader"
FORMS = (
    "{}",
    "SELECT count(*), max(o::text) FROM ({}) s (o)",
    "SELECT t.k, count(*) FROM t JOIN ({}) s (o) ON t.id = length(o::text) GROUP BY 1",
    "SELECT t.id FROM t WHERE EXISTS ({}) ORDER BY t.k DESC LIMIT 3",
)
LIMITS: db.Settings = {
    "statement_timeout": "100ms",
    "default_transaction_read_only": "on",
    "role": READER,
}


def generated(database: str, seed: int, count: int) -> Iterator[str]:
    options = [f"--target=dbname={database}", f"--seed={seed}", f"--max-queries={count}"]
    command = ["sqlsmith", "--dry-run", "--exclude-catalog", *options]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return (query for query in output.split(";\n") if query.lower().startswith(("select", "with")))


def check_reason(split: db.Connection, query: str, totals: Counter[str]) -> None:
    problem = missing_reason(split, query)
    totals["unexplained" if problem else "explained"] += 1
    if problem:
        print(f"==== {problem}\n{query}\n")


def run_seed(judge: Judge, seed: int, options: Namespace, totals: Counter[str]) -> None:
    rng = Random(seed)
    schema = SchemaMaker(rng).schema()
    judge.load(schema)
    judge.stock.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {READER}")
    database = judge.stock.info.dbname
    with db.connect(database, {**db.STOCK, **LIMITS}) as stock, db.connect(database) as split:
        observer = plans.Observer(split)
        db.configure(split, {**db.FORCED, **LIMITS})
        for inner in generated(database, seed, min(options.count, QUERIES_PER_SCHEMA)):
            query = rng.choice(FORMS).format(inner)
            db.ask(split, f"SET split_exec.device_share = {rng.choice(options.shares)}")
            try:
                answer, executed = observer.ask(query)
            except psycopg.OperationalError:
                print(f"Seed {seed} lost its connection.")
                raise
            totals.update(plans.coverage(*executed), queries=1, errors=bool(answer.sqlstate))
            if (answer.sqlstate or "").startswith("XX") and db.ask(stock, query) != answer:
                totals["internal errors"] += 1
                print(f"==== Seed {seed}\n{query}\n{answer}\n")
            if not answer.sqlstate and not plans.split_nodes(*executed):
                check_reason(split, query, totals)


def run(options: Namespace) -> bool:
    totals: Counter[str] = Counter()
    with db.connect() as admin:
        admin.execute(f"DROP ROLE IF EXISTS {READER}; CREATE ROLE {READER}")
    with open_judge("sqlsmith") as judge:
        for start in range(0, options.count, QUERIES_PER_SCHEMA):
            run_seed(judge, options.seed + start // QUERIES_PER_SCHEMA, options, totals)
    print(", ".join(f"{count} {name}" for name, count in totals.most_common()))
    return totals["split"] > 0 and not totals["internal errors"] and not totals["unexplained"]
