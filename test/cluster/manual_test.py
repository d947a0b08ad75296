"""Runs the manual's examples, and checks its reference tables against the server."""

import os
import re
import subprocess
from collections import Counter
from functools import partial

import psycopg
import pytest

from harness import db, manual, plans
from harness.cluster import another_cluster, wait_until

PAGE = manual.page("what-is-split")
SHAPES, REFUSED = manual.examples("what-is-split")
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


def test_the_rolling_out_page_runs_and_its_alert_fires():
    settings = {
        "shared_preload_libraries": "split_exec,pg_stat_statements",
        "split_exec.device_service": "",
    }
    enable, report, alert, suspend, resume, prewarm = manual.sql_blocks("rolling-out")
    with another_cluster(settings) as cluster, cluster.connect() as admin:

        def run(script):
            for statement in script.strip().rstrip(";").split(";"):
                result = admin.execute(statement)
            return result.fetchall() if result.description else None

        run(manual.sql_blocks("what-is-split")[0] + "CREATE EXTENSION pg_stat_statements;" + enable)
        run("ALTER ROLE reporting LOGIN; GRANT pg_monitor, pg_read_all_data TO reporting")
        assert run(prewarm)[0][0] > 0
        with psycopg.connect(user="reporting", port=cluster.port, autocommit=True) as reporter:
            reporter.execute("SELECT sum(amount) FROM sales")
            [(executions, *_, mismatches, query)] = run(report)
            assert (executions, mismatches, query) == (1, 0, "SELECT sum(amount) FROM sales")
            assert reporter.execute(alert).fetchall() == []
            for script, state in ((suspend, "on"), (resume, "off")):
                run(script)
                shown = "SELECT current_setting('split_exec.suspended') = %s"
                wait_until(partial(db.scalar, reporter, shown, state), "it reloads")

            run(
                "CREATE TABLE odd AS SELECT 'NaN'::numeric AS n; SET split_exec.enabled = on; SET split_exec.force = on"
            )
            run("SELECT sum(n) FROM odd;" * 100)
            assert reporter.execute(alert).fetchall() == [("many executions redo their work",)]


@pytest.mark.parametrize("others", ["", "pg_stat_statements", '"$libdir/auto_explain", pg_prewarm'])
def test_the_manuals_commands_keep_other_preloaded_libraries(others):
    def follow(page):
        [script] = re.findall(r"psql <<'END'\n(.*?)^END", manual.page(page), re.M | re.S)
        subprocess.run(
            ["psql", "-Xq", "-p", str(cluster.port)], input=script, text=True, check=True
        )
        cluster.stop()
        cluster.start()
        with cluster.connect() as connection:
            return db.scalar(connection, "SHOW shared_preload_libraries")

    with another_cluster({"shared_preload_libraries": others}) as cluster:
        assert follow("../README") == f"{others}, split_exec".removeprefix(", ")
        assert follow("installation") == others


def test_the_demo_has_a_window_over_a_split_join_and_rollup(database):
    with db.connect(database) as connection:
        connection.execute("DROP EXTENSION split_exec")
    environment = os.environ | {"PGDATABASE": database, "SCALE": "0.02"}
    shown = subprocess.check_output("demo", env=environment, text=True)
    stock, first, second = re.findall(r"^ +maker .*?rows\)", shown, re.M | re.S)
    assert stock == first == second
    assert re.search(r"Window.*SplitExec.*Inner Join: .*Grouping Sets: ", shown, re.DOTALL)


def test_every_link_leads_to_a_page_and_a_heading():
    for page in (manual.TOP / "README.md", *manual.TOP.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text()
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
            assert anchor in anchors | {""}, f"{page.name} links to {file}#{anchor}"


def test_explain_has_the_listed_keys(sales):
    # Some keys would depend on what earlier tests left in the cache and on the card.
    db.configure(sales, {**db.FORCED, "split_exec.use_cache": "off"})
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


@pytest.mark.parametrize(
    "view", ["stats", "statements", "refusals", "cache", "cached_columns", "devices"]
)
def test_a_view_has_the_listed_columns(sales, view):
    section = REFERENCE.split(f"\n## {view}\n")[1].split("\n## ")[0]
    columns = sales.execute(f"TABLE split_exec.{view}").description
    assert first_column(section) == {column.name for column in columns}
