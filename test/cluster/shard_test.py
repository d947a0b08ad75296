"""The postgres_fdw recipe of docs/shards.md and its queries, on a coordinator and two shards."""

import os
import re

import pytest

from harness import db, manual, plans
from harness.cluster import another_cluster

QUERIES = re.findall(r"^\| `(.+)` \| (.+) \|$", manual.page("shards"), re.MULTILINE)
PUSHED_DOWN = [query for query, sent in QUERIES if sent.startswith("the")]
ROWS = """
INSERT INTO sales SELECT i % 40, i % 101, date '2024-01-01' + i % 366, nullif(i % 9973, 0) * 0.01
FROM generate_series(1, 200000) i;
CREATE TABLE unsharded AS SELECT * FROM sales;
ANALYZE sales;
"""


@pytest.fixture(scope="module")
def shards():
    with another_cluster({}) as first, another_cluster({}) as second:
        yield first, second


@pytest.fixture(scope="module")
def coordinator(shards):
    _, on_shard, on_coordinator = manual.sql_blocks("shards")
    variables = {"password": "unused", "dbname": "postgres"}
    for number, shard in enumerate(shards, 1):
        variables |= {f"host{number}": os.environ["PGHOST"], f"port{number}": shard.port}
        db.psql(f"dbname=postgres port={shard.port}", on_shard, **variables)
    db.create_database("coordinator")
    db.psql("coordinator", on_coordinator + ROWS, **variables)
    for shard in shards:
        with shard.connect() as connection:
            connection.execute("VACUUM ANALYZE sales")
    with db.connect("coordinator") as connection:
        yield connection
    db.drop_database("coordinator")


@pytest.fixture
def halved(coordinator, shards):
    """A coordinator whose shards give half of their pages to the device."""

    def alter_role(change):
        for shard in shards:
            with shard.connect() as connection:
                connection.execute(f"ALTER ROLE coordinator {change}")

    alter_role("SET split_exec.device_share = 0.5")
    with db.connect("coordinator") as connection:
        yield connection
    alter_role("RESET split_exec.device_share")


def statistic(shard, name):
    with shard.connect() as connection:
        return db.scalar(connection, f"SELECT {name} FROM split_exec.stats")


def assert_stock_answer(coordinator, query):
    local = query.replace("sales1", "unsharded").replace("sales2", "unsharded WHERE false")
    expected = db.ask(coordinator, local.replace("sales", "unsharded"))
    answer = db.ask(coordinator, query)
    assert expected.rows
    assert (sorted(answer.rows), answer.types) == (sorted(expected.rows), expected.types)


def describe(remote_sql):
    if re.search(r"\b(sum|count)\(", remote_sql):
        return "the aggregate"
    if "ORDER BY" in remote_sql:
        return "the top-k" if "LIMIT" in remote_sql else "a sort"
    return "a scan"


def foreign_scans(connection, query):
    return [
        node
        for node in plans.walk(plans.explain(connection, query, "VERBOSE"))
        if "Remote SQL" in node
    ]


@pytest.mark.parametrize(("query", "sent"), QUERIES)
def test_the_shards_get_what_the_manual_says(coordinator, query, sent):
    assert {describe(scan["Remote SQL"]) for scan in foreign_scans(coordinator, query)} == {sent}


@pytest.mark.parametrize("query", PUSHED_DOWN)
def test_each_shard_splits_its_part_and_the_answer_is_stock(coordinator, shards, query):
    before = [statistic(shard, "queries") for shard in shards]
    assert_stock_answer(coordinator, query)
    assert [statistic(shard, "queries") - 1 for shard in shards] == before


@pytest.mark.parametrize("query", PUSHED_DOWN)
def test_each_shard_uses_both_arms(halved, shards, query):
    for shard in shards:
        with shard.connect() as connection:
            connection.execute("SELECT split_exec.reset_stats()")
    assert_stock_answer(halved, query)
    for shard in shards:
        assert statistic(shard, "least(device_rows, host_rows)") > 0
        assert statistic(shard, "reruns") == 0


def test_the_shards_work_at_the_same_time(coordinator):
    scans = foreign_scans(coordinator, QUERIES[0][0])
    assert [scan["Async Capable"] for scan in scans] == [True, True]
