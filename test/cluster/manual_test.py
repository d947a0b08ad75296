"""Runs the manual's examples, and checks its reference tables against the server."""

import re
from collections import Counter

import pytest

from harness import db, manual, plans

PAGE = manual.page("what-is-split")
SHAPES, REFUSED = (
    [
        (query.replace(r"\|", "|"), note)
        for query, note in re.findall(
            r"^\| `((?:SELECT|WITH|UPDATE) .+?)` \| (.+?) \|", part, re.MULTILINE
        )
    ]
    for part in PAGE.split("## What is refused")
)
CONDITIONS = re.findall(r"\| `([^`]+)` \|$", PAGE.split("**Correlated")[1].split("##")[0], re.M)
REFERENCE = manual.page("settings-and-views")


@pytest.fixture(scope="module")
def sales():
    with db.scratch_database("manual") as name:
        db.psql(name, manual.sql_blocks("what-is-split")[0])
        with db.connect(name) as connection:
            yield connection


def first_column(text):
    """The names in backquotes that begin the rows of a text's tables."""
    cells = re.findall(r"^\| (`.+?`) \|", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall("`(.+?)`", cell)}


def test_the_readme_gives_a_split_plan(database):
    (script,) = manual.sql_blocks("../README")
    *steps, explain = script.strip().rstrip(";").split(";")
    with db.connect(database) as connection:
        connection.execute("DROP EXTENSION split_exec")
        for step in steps:
            connection.execute(step)
        assert "Custom Scan (SplitExec)" in db.scalar(connection, explain)


@pytest.mark.parametrize(("query", "terminal"), SHAPES)
def test_a_shape_is_split_as_listed(sales, query, terminal):
    db.configure(sales, db.STOCK)
    stock = db.ask(sales, query)
    db.configure(sales, db.FORCED)
    nodes = plans.split_nodes(plans.explain(sales, query))
    assert {node["Terminal"] for node in nodes} == {terminal}
    assert Counter(db.ask(sales, query).rows) == Counter(stock.rows)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_correlated_subquery_becomes_a_join(sales, condition):
    query = f"SELECT count(*) FROM sales WHERE receipt < 2 AND ({condition})"
    db.configure(sales, db.STOCK)
    stock = db.ask(sales, query)
    db.configure(sales, db.FORCED)
    plan = plans.explain(sales, query)
    assert plans.split_nodes(plan) and not plans.subplans(plan)
    assert db.ask(sales, query) == stock


@pytest.mark.parametrize(("query", "fragment"), REFUSED)
def test_a_refusal_gives_the_listed_reason(sales, query, fragment):
    db.configure(sales, db.FORCED)
    assert not plans.split_nodes(plans.explain(sales, query, "COSTS"))
    reasons = "SELECT string_agg(reason, ' ') FROM split_exec.check_split(%s) WHERE NOT splittable"
    assert fragment in db.scalar(sales, reasons, query)


@pytest.mark.parametrize("page", ["cache", "explain", "gpu", "settings-and-views", "tuning"])
def test_a_page_runs(sales, page):
    blocks = manual.sql_blocks(page)
    assert blocks
    db.configure(sales, db.FORCED)
    with sales.transaction(force_rollback=True):
        # client_test.py joins the real view, on a server that preloads it.
        sales.execute(
            "CREATE TABLE pg_stat_statements"
            "(userid oid, dbid oid, queryid int8, query text, total_exec_time float8)"
        )
        for block in blocks:
            sales.execute(block)


def test_explain_has_the_listed_keys(sales):
    db.configure(sales, db.FORCED)
    lines = sales.execute(manual.sql_blocks("explain")[0]).fetchall()
    shown = set(re.findall(r"  ([A-Z][A-Za-z ]+): ", "\n".join(line for (line,) in lines)))
    page = manual.page("explain")
    assert shown - {"Buffers"} == set(re.findall(r"  ([A-Z][A-Za-z ]+): ", page))
    assert shown - {"Buffers"} <= first_column(page)


def test_every_setting_is_listed_with_its_default(sales):
    listed = dict(re.findall(r"^\| `(split_exec\.\w+)` \| (.+?) \|", REFERENCE, re.MULTILINE))
    defaults = "SELECT name, boot_val FROM pg_settings WHERE name LIKE 'split_exec.%'"
    actual = dict(sales.execute(defaults).fetchall())
    spelled = {"split_exec.device_service": "the installed one", "split_exec.device_timeout": "10s"}
    assert listed == actual | spelled


@pytest.mark.parametrize("view", ["stats", "statements", "refusals", "devices"])
def test_a_view_has_the_listed_columns(sales, view):
    section = REFERENCE.split(f"\n## {view}\n")[1].split("\n## ")[0]
    columns = sales.execute(f"TABLE split_exec.{view}").description
    assert first_column(section) == {column.name for column in columns}
