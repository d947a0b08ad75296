"""The benchmark tells a wrong answer from another order of ties, and survives a timeout."""

import pytest

from bench import report
from bench.datasets import Dataset
from bench.measure import Trial
from harness import db

DATASET = Dataset("saas", 0.003)
SETTINGS = {"work_mem": "4MB", "split_exec.force": "on"}
TIES = """SELECT * FROM (VALUES (1, 'a'), (1, 'b'), (1, NULL), (2, 'c'), (3, 'd'), (3, 'e'), (4, 'f'))
    v (key, other) ORDER BY key LIMIT 5"""
SLEEPS = "SELECT count(*) FROM accounts, pg_sleep(60)"


@pytest.fixture(scope="module", autouse=True)
def loaded():
    DATASET.prepare()


@pytest.mark.parametrize(
    ("rows", "is_right"),
    [
        ("1a 1b 1 2c 3d", True),
        ("1 1b 1a 2c 3e", True),
        ("1a 1b 2c 1 3d", False),
        ("1a 1a 1 2c 3d", False),
        ("1a 1b 1 2c 4f", False),
        ("1a 1b 1 2c", False),
    ],
)
def test_ties(rows, is_right):
    answer = db.Answer(tuple((row[0], row[1:] or None) for row in rows.split()), (23, 25))
    assert Trial(DATASET, "ties", TIES, SETTINGS, 1).is_right(answer) == is_right


@pytest.mark.parametrize(("rows", "is_right"), [("1 2", True), ("2 1", True), ("2 2", False)])
def test_any_order_is_right_without_order_by(rows, is_right):
    query = "SELECT * FROM (VALUES (1), (2) ORDER BY 1) v"
    answer = db.Answer(tuple((row,) for row in rows.split()), (23,))
    assert Trial(DATASET, "unordered", query, SETTINGS, 1).is_right(answer) == is_right


def test_timeout(capsys):
    trial = Trial(DATASET, "sleeps", SLEEPS, {**SETTINGS, "statement_timeout": "300ms"}, 1)
    for mode in ("stock", "warm", "duckdb"):
        trial.measure(mode)
    assert trial.timed_out == ["stock", "warm"]
    assert trial.times == {"stock": 300, "warm": 300}
    report.print_times("title", [trial])
    report.print_summary([trial])
    assert "warm, done in 5 s | 0 of 1" in " ".join(capsys.readouterr().out.split())


def test_duckdb_stands_in_for_stock():
    query = "SELECT plan, avg(mrr), count(*) / 7 FROM accounts GROUP BY 1 ORDER BY 1"
    trial = Trial(DATASET, "averages", query, SETTINGS, 1)
    trial.expected = None
    with db.connect(DATASET.database, db.STOCK) as stock:
        assert trial.is_right(db.ask(stock, query))
        assert not trial.is_right(db.ask(stock, query.replace("mrr", "mrr + 0.01")))
    assert trial.remarks == {"checked against DuckDB"}


def test_saas_answers():
    queries = DATASET.queries("saas_queries.sql")
    trials = [Trial(DATASET, name, sql, SETTINGS, 1) for name, sql in queries.items()]
    for trial in trials:
        trial.measure("warm")
    assert {trial.name: trial.problems for trial in trials if trial.problems} == {}
    assert sum(map(report.is_split, trials)) >= 55
