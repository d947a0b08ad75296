"""Subqueries, CTEs and joins of any shape run in one node, with no stock operator in between."""

import pytest

from harness import db, plans
from harness.against_stock import HOST_ONLY, SMALL, checked_node, checked_plan

ORDERS = 20_000
TABLES = f"""
CREATE TABLE orders AS SELECT i AS id, nullif(i * 7 % 1100, 5) AS customer, i % 90 AS product,
    (i % 997 * 0.25)::numeric(8, 2) AS total, 'note ' || i % 333 AS note,
    CASE WHEN i = {ORDERS - 5} THEN 'NaN' ELSE i::numeric END AS odd
FROM generate_series(1, {ORDERS}) i;
CREATE TABLE customers AS SELECT i AS id, i % 25 AS region, 'name ' || i AS name,
    CASE WHEN i = 700 THEN 'NaN' ELSE i::numeric END AS odd FROM generate_series(100, 1299) i;
CREATE TABLE regions AS SELECT i AS id, 'zone ' || i % 4 AS zone FROM generate_series(0, 19) i;
VACUUM ANALYZE;
"""
STOCK_OPERATORS = {"Aggregate", "Group", "Unique", "Hash Join", "Merge Join", "Nested Loop"}
SPENDING = "SELECT customer, count(*) AS n, sum(total) AS spent FROM orders GROUP BY customer"

OVER_SUBQUERIES = {
    "aggregate over aggregate": f"SELECT n, count(*), max(spent) FROM ({SPENDING}) s GROUP BY n",
    "three levels": f"""SELECT sum(m), max(n) FROM
        (SELECT n, count(*) AS m FROM ({SPENDING}) s GROUP BY n) t""",
    "text keys": """SELECT note, max(n) FROM
        (SELECT note, product, count(*) AS n FROM orders GROUP BY 1, 2) s GROUP BY note""",
    "join to a grouped subquery": f"""SELECT region, sum(spent), sum(n)
        FROM customers c JOIN ({SPENDING}) s ON s.customer = c.id GROUP BY region""",
    "grouped CTE read twice": f"""WITH s AS ({SPENDING})
        SELECT a.n, sum(b.spent) FROM s a JOIN s b ON b.customer = a.customer + 1 GROUP BY a.n""",
    "plain CTE read twice": """WITH s AS (SELECT id, product, total FROM orders WHERE id % 3 > 0)
        SELECT a.product, sum(b.total) FROM s a JOIN s b ON b.id = a.id + 1 GROUP BY a.product""",
    "subquery's HAVING": f"SELECT count(*), sum(spent) FROM ({SPENDING} HAVING sum(total) > 2200) s",
    "subquery's select list": """SELECT bucket, sum(spread), count(*) FROM
        (SELECT customer % 7 + count(*) AS bucket, max(total) - min(total) AS spread
         FROM orders GROUP BY customer) s GROUP BY bucket""",
    "sorted groups": f"""SELECT name, spent FROM customers c JOIN ({SPENDING}) s ON s.customer = c.id
        ORDER BY spent DESC, c.id LIMIT 20""",
}
TWELVE_JOINS = " ".join(f"JOIN regions r{i} ON r{i}.id = (o.id + {i}) % 21" for i in range(12))
JOINS = {
    "bushy": """SELECT zone, count(*), sum(total) FROM orders o
        LEFT JOIN (customers c JOIN regions r ON r.id = c.region) ON c.id = o.customer GROUP BY zone""",
    "twelve joins": f"SELECT r0.zone, r11.zone, count(*) FROM orders o {TWELVE_JOINS} GROUP BY 1, 2",
    "full join": """SELECT region, count(*), count(o.id), sum(total)
        FROM orders o FULL JOIN customers c ON c.id = o.customer GROUP BY region""",
}
TREES = {**OVER_SUBQUERIES, **JOINS}


@pytest.fixture(scope="module")
def shop():
    with db.scratch_database("tree") as database:
        db.psql(database, TABLES)
        yield database


def stock_operators(plan):
    return {node["Node Type"] for node in plans.walk(plan)} & STOCK_OPERATORS


def subquery_reruns(node):
    return [block for block in node["Subqueries"] if "Rerun" in block]


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("name", TREES)
def test_a_tree_is_one_node(shop, name, share):
    plan = checked_plan(shop, TREES[name], {"split_exec.device_share": share})
    [node] = plans.split_nodes(plan)
    assert not stock_operators(plan)
    assert "Rerun" not in node and not node.get("Plans")
    assert name in JOINS or (node["Subqueries"] and not subquery_reruns(node))


@pytest.mark.parametrize("name", ["grouped CTE read twice", "plain CTE read twice"])
def test_a_cte_is_computed_once(shop, name):
    node = checked_node(shop, TREES[name])
    assert [pipeline["Source"] for pipeline in node["Pipelines"]].count("orders") == 1


@pytest.mark.parametrize("name", ["aggregate over aggregate", "text keys"])
def test_the_device_reads_a_subquerys_result(shop, name):
    node = checked_node(shop, TREES[name], {"split_exec.device_share": 1})
    last = node["Pipelines"][-1]
    assert last["Source"].startswith("pipeline")
    assert last["Rows on Device"] > 0


def test_a_subquery_reruns_and_its_parent_does_not(shop):
    query = """SELECT n, count(*) FROM (SELECT customer, count(*) AS n FROM orders
        GROUP BY customer HAVING sum(odd) > 180000) s GROUP BY n"""
    [node] = plans.split_nodes(checked_plan(shop, query))
    assert "Rerun" not in node
    assert len(subquery_reruns(node)) == 1


def test_a_parent_reruns_over_its_subquerys_result(shop):
    query = f"""SELECT region, sum(odd), sum(spent)
        FROM customers c JOIN ({SPENDING}) s ON s.customer = c.id GROUP BY region"""
    plan = checked_plan(shop, query)
    node = plans.split_nodes(plan)[0]
    assert "NaN" in node["Rerun"]
    assert not subquery_reruns(node)
    assert not [scan for scan in plans.walk(plan) if scan.get("Relation Name") == "orders"]


@pytest.mark.parametrize(
    "tree",
    [
        """SELECT max(n) FROM
            (SELECT count(*) AS n FROM orders WHERE product < g GROUP BY customer) s""",
        f"SELECT sum(spent) FROM ({SPENDING}) s WHERE customer % 5 < g",
        f"SELECT sum(spent * g) FROM ({SPENDING}) s",
        f"SELECT count(*) FROM ({SPENDING} HAVING sum(total) > 700 * g) s",
        f"""SELECT sum(spent) FROM customers c JOIN ({SPENDING}) s ON s.customer = c.id
            WHERE c.id < 300 * g""",
        """WITH s AS (SELECT customer, count(*) AS n FROM orders WHERE product < 9 * g GROUP BY 1)
            SELECT sum(a.n * b.n) FROM s a JOIN s b ON b.customer = a.customer + 7""",
    ],
    ids=["subquery", "pushed down", "parent", "having", "other side", "CTE"],
)
def test_a_correlated_tree_follows_its_parameter(shop, tree):
    plan = checked_plan(shop, f"SELECT g, ({tree}) FROM unnest('{{2, 0, 4, 4, 1}}'::int[]) g")
    [node] = [node for node in plans.split_nodes(plan) if "Subqueries" in node]
    assert node["Actual Loops"] == 5
    assert not plans.reruns(plan) and not subquery_reruns(node)


def test_a_rescanned_tree_gives_its_rows_again(shop):
    query = f"""SELECT g, g * 400 > ALL (SELECT count(*) FROM ({SPENDING}) s GROUP BY n)
        FROM generate_series(0, 3) g"""
    node = checked_node(shop, query, {"enable_material": "off"})
    assert node["Actual Loops"] == 4


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("keys", ["", "GROUP BY product"])
def test_distinct_aggregates_read_the_table_once(shop, keys, share):
    query = f"""SELECT count(DISTINCT customer), sum(DISTINCT total), count(DISTINCT note), sum(id)
        FROM orders {keys}"""
    node = checked_node(shop, query, {"split_exec.device_share": share})
    [scan] = [pipeline for pipeline in node["Pipelines"] if pipeline["Source"] == "orders"]
    assert node["Passes"] == 1
    assert scan["Rows In"] == ORDERS and len(scan["Sinks"]) > 1
    assert (scan["Rows on Device"] > 0) == (share > 0)


@pytest.mark.parametrize(
    "query",
    [
        *(
            TREES[name]
            for name in ("three levels", "grouped CTE read twice", "plain CTE read twice")
        ),
        "SELECT count(DISTINCT customer), count(DISTINCT note) FROM orders",
    ],
    ids=["three levels", "grouped CTE", "plain CTE", "distinct"],
)
def test_a_tree_counts_as_one_scan(shop, query):
    counts = "SELECT seq_scan, seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'orders'"
    with db.connect(shop, HOST_ONLY) as connection, connection.transaction():
        assert plans.split_nodes(plans.explain(connection, query))
        assert connection.execute(counts).fetchall() == [(1, ORDERS)]


def test_a_ctes_filter_reads_the_same_cte(shop):
    query = (
        f"WITH s AS ({SPENDING}) SELECT count(*) FROM s WHERE spent > (SELECT avg(spent) FROM s)"
    )
    plan = checked_plan(shop, query)
    assert plans.split_nodes(plan) and not plans.reruns(plan)


def test_a_subquery_reruns_at_every_other_rescan(shop):
    tree = """SELECT sum(s) FROM (SELECT customer, sum(CASE WHEN g % 2 = 0 THEN odd ELSE total END) s
        FROM orders GROUP BY customer) q JOIN orders USING (customer)"""
    plan = checked_plan(shop, f"SELECT g, ({tree}) FROM generate_series(1, 7) g", SMALL)
    [node] = [node for node in plans.split_nodes(plan) if "Subqueries" in node]
    assert node["Actual Loops"] == 7 and subquery_reruns(node)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_semi_join_tries_the_latest_match_first(shop, share):
    """Each customer's earlier orders would divide by zero, and so cause a rerun."""
    query = f"""SELECT count(*) FROM orders a WHERE EXISTS (SELECT FROM orders b
        WHERE b.customer = a.customer AND a.id / (b.id / {ORDERS // 2}) >= 0)"""
    checked_node(shop, query, {"split_exec.device_share": share})
