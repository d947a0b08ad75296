"""EXPLAIN ANALYZE's "Pipelines" have all their keys, and figures that agree with each other."""

import re

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, SMALL

ROWS = {"facts": 30_000, "keys": 20_000}
TABLES = f"""
CREATE TABLE facts AS SELECT i AS id, hashint4(i % 25000) AS k FROM generate_series(1, {ROWS["facts"]}) i;
CREATE TABLE keys AS SELECT hashint4(i) AS k, i % 7 AS g FROM generate_series(1, {ROWS["keys"]}) i;
VACUUM ANALYZE;
"""
QUERY = """SELECT n, count(*) FROM (SELECT g, id / 2, count(*) AS n FROM facts JOIN keys USING (k)
    WHERE id > 10 GROUP BY 1, 2) s GROUP BY n"""
COUNTS = {"Pipeline", "Rows In", "Rows on Device", "Rows Out", "Memory", "Spilled"}
TIMES = {"Elapsed", "Elapsed on Device", "Elapsed on Host"}
ALWAYS = {"Source", "Sinks", *COUNTS}
ON_DEVICE = {"Device Kernel", "Batches Sent", "Records Received", "Kernel Time"}
SOMETIMES = {"Steps", "Runtime Filters", "Batches", "Manifest Pages", "Tables Sent", "Tables Kept"}
# Times are rounded to the microsecond.
ROUNDING = 0.01


@pytest.fixture(scope="module")
def tables(no_extra_memory):
    with db.scratch_database("explain_pipelines") as database:
        db.psql(database, TABLES)
        yield database


def explained(database, settings, options="ANALYZE"):
    with db.connect(database, {**HOST_ONLY, **settings}) as connection:
        [node] = plans.split_nodes(plans.explain(connection, QUERY, options))
    return node


@pytest.fixture(
    scope="module",
    params=[{}, SMALL, {"split_exec.device_share": 0.5}],
    ids=["in memory", "spilled", "both arms"],
)
def node(tables, request):
    return explained(tables, request.param)


def test_every_key_is_present(node):
    assert len(node["Pipelines"]) >= 3
    for number, pipeline in enumerate(node["Pipelines"], 1):
        on_device = ON_DEVICE if pipeline["Rows on Device"] else set()
        assert pipeline.keys() - SOMETIMES == ALWAYS | TIMES | on_device
        assert pipeline["Pipeline"] == number and pipeline["Sinks"]
        assert all(pipeline[key] >= 0 for key in COUNTS | TIMES)


def test_each_pipeline_but_the_last_is_read_by_a_later_one(node):
    read = set()
    for pipeline in node["Pipelines"]:
        inputs = " ".join([pipeline["Source"], *pipeline.get("Steps", ())])
        numbers = {int(number) for number in re.findall(r"pipeline (\d+)", inputs)}
        assert all(number < pipeline["Pipeline"] for number in numbers)
        read |= numbers
    assert read == set(range(1, len(node["Pipelines"])))


def test_rows_flow_from_sinks_to_sources(node):
    given = {f"pipeline {each['Pipeline']}": each["Rows Out"] for each in node["Pipelines"]} | ROWS
    for pipeline in node["Pipelines"]:
        assert pipeline["Rows on Device"] <= pipeline["Rows In"] == given[pipeline["Source"]]
    assert node["Pipelines"][-1]["Rows Out"] == node["Actual Rows"]


def test_the_nodes_figures_cover_its_pipelines(node):
    [scan] = [each for each in node["Pipelines"] if each["Source"] == "facts"]
    assert node["Device Rows"] == scan["Rows on Device"]
    assert node["Device Rows"] + node["Host Rows"] == scan["Rows In"]
    assert 0 < max(each["Memory"] for each in node["Pipelines"]) <= node["Peak Memory"]
    assert sum(each["Elapsed"] for each in node["Pipelines"]) <= node["Wall Time"] + ROUNDING
    for each in node["Pipelines"]:
        assert max(each["Elapsed on Device"], each["Elapsed on Host"]) <= each["Elapsed"] + ROUNDING
        assert each["Elapsed on Device"] > 0 or not each["Rows on Device"]


def test_only_a_partitioned_join_has_batches(tables):
    assert not any("Batches" in each for each in explained(tables, {})["Pipelines"])
    pipelines = explained(tables, SMALL)["Pipelines"]
    [join] = [each for each in pipelines if "Batches" in each]
    [probe] = [each for each in pipelines if each["Sinks"] == ["hash partitions"]]
    assert join["Batches"] > 1 and join["Source"] == f"pipeline {probe['Pipeline']}"
    assert probe["Spilled"] > 0


def test_options_leave_out_times_and_pipelines(tables):
    untimed = explained(tables, {}, "ANALYZE, TIMING OFF")["Pipelines"]
    assert untimed and all(each.keys() - SOMETIMES == ALWAYS for each in untimed)
    assert "Pipelines" not in explained(tables, {}, "COSTS OFF")
