"""Very large queries and tables are split, or refused with a reason, and never hang or crash."""

from functools import reduce

import pytest

from harness import db, plans

# Far beyond what any of these needs, but short of a planner that takes exponential time.
PATIENCE = {"statement_timeout": "20s"}
MOST_COLUMNS = 1600


def listed(template, count, separator=", "):
    return separator.join(template.format(i=i) for i in range(1, count + 1))


def nested(template, depth):
    return reduce(lambda inner, i: template.format(inner, i=i), range(depth), "id")


def joined(count):
    return "SELECT count(*) FROM t " + listed("JOIN d d{i} ON d{i}.g = (t.g + {i}) % 7", count, " ")


SPLIT = {
    "deep sum": f"SELECT sum({nested('({} + {i})', 200)}) FROM t",
    "deep nullif": f"SELECT sum({nested('nullif({}, {i})', 60)}) FROM t",
    "deep greatest": f"SELECT sum({nested('greatest({}, g, {i})', 60)}) FROM t",
    "deep case": f"SELECT sum({nested('CASE {} WHEN 1 THEN g WHEN {i} THEN 1 ELSE id END', 40)}) FROM t",
    "wide case": f"SELECT sum(CASE id {listed('WHEN {i} THEN g + {i}', 100, ' ')} END) FROM t",
    "many aggregates": f"SELECT {listed('sum(id + {i})', 60)} FROM t",
    "many keys": f"SELECT count(*) FROM t GROUP BY {listed('id % {i}', 40)} ORDER BY 1",
    "many joins": joined(20),
    "integer list": f"SELECT count(*) FROM t WHERE id * 7 IN ({listed('{i}0', 100_000)})",
    "numeric list": f"SELECT count(*) FROM t WHERE n NOT IN ({listed('{i}.5', 100_000)})",
    "text list": f"SELECT count(*) FROM t WHERE s IN ({listed('$${i}3$$', 100_000)})",
    "widest table": "SELECT c1600 % 3, sum(c1), max(c800) FROM wide GROUP BY 1 ORDER BY 1",
    "wide rows": f"SELECT {listed('c{i}', 800)} FROM wide ORDER BY c1599 DESC LIMIT 2",
    "many partitions": "SELECT g, sum(id) FROM parted GROUP BY g ORDER BY g",
}
SPLIT_OR_REFUSED = {
    "deeper sum": f"SELECT sum(id + {listed('{i}', 3000, ' + ')}) FROM t",
    "deeper backend calls": f"SELECT sum({nested('hashint4({} / 2 + 1)', 500)}) FROM t",
    "wider case": f"SELECT sum(CASE id {listed('WHEN {i} THEN g + {i}', 3000, ' ')} END) FROM t",
    "wide or": f"SELECT count(*) FROM t WHERE {listed('id + g = {i}', 3000, ' OR ')}",
    "wide and": f"SELECT count(*) FROM t WHERE {listed('id + g <> {i}0', 1000, ' AND ')}",
    "many patterns": f"SELECT count(*) FROM t WHERE {listed('s LIKE $$%{i}1$$', 400, ' OR ')}",
    "many backend columns": f"SELECT {listed('max(hashint4(id + {i}))', 300)} FROM t",
    "more aggregates": f"SELECT {listed('avg(n + {i})', MOST_COLUMNS)} FROM t",
    "many float sums": f"SELECT {listed('sum(id::float8 + {i})', 250)} FROM t",
    "many distincts": f"SELECT {listed('count(DISTINCT id % {i})', 100)} FROM t",
    "more keys": f"SELECT count(*) FROM t GROUP BY {listed('id % {i}', 600)} ORDER BY 1",
    "many sort keys": f"SELECT id FROM t ORDER BY {listed('id % {i}', 600)} LIMIT 5",
    "more joins": joined(40),
    "many join keys": f"SELECT count(*) FROM t JOIN d ON {listed('t.g % {i} = d.g % {i}', 40, ' AND ')}",
    "list of expressions": f"SELECT count(*) FROM t WHERE id IN ({listed('g + {i}', 2000)})",
    "every column summed": f"SELECT {listed('sum(c{i})', MOST_COLUMNS)} FROM wide",
    "every column sorted": "SELECT * FROM wide ORDER BY c1599",
    "every column distinct": "SELECT count(*) FROM (SELECT DISTINCT * FROM wide) s",
    "largest limit": "SELECT id FROM t ORDER BY n LIMIT 9223372036854775807 OFFSET 990",
    "long pattern": "SELECT count(*) FROM t WHERE s LIKE repeat('%_', 20000) || 'x'",
}


@pytest.fixture(scope="module")
def loaded():
    with db.scratch_database("limits") as database:
        db.psql(
            database,
            f"""CREATE TABLE t AS SELECT i AS id, i % 7 AS g, i * 0.5 AS n, i::text AS s
            FROM generate_series(1, 1000) i;
            CREATE TABLE d AS SELECT generate_series(0, 6) AS g;
            CREATE TABLE wide AS SELECT {listed("i + {i} AS c{i}", MOST_COLUMNS)}
            FROM generate_series(1, 30) i;
            CREATE TABLE parted (id int, g int) PARTITION BY LIST (id);
            {listed("CREATE TABLE part{i} PARTITION OF parted FOR VALUES IN ({i});", 300, " ")}
            INSERT INTO parted SELECT id % 300 + 1, g FROM t;
            VACUUM ANALYZE;""",
        )
        yield database


@pytest.mark.parametrize("name", [*SPLIT, *SPLIT_OR_REFUSED])
def test_large_query(loaded, name):
    query = SPLIT.get(name) or SPLIT_OR_REFUSED[name]
    with db.connect(loaded, db.STOCK) as stock:
        expected = db.ask(stock, query)
    assert not expected.sqlstate, expected
    with db.connect(loaded, {**db.FORCED, **PATIENCE}) as connection:
        for share in (0, 0.5):
            db.configure(connection, {"split_exec.device_share": share})
            assert db.ask(connection, query) == expected
        reasons = "SELECT reason FROM split_exec.check_split(%s) WHERE NOT splittable"
        refusals = [reason for (reason,) in connection.execute(reasons, (query,))]
        if not plans.split_nodes(plans.explain(connection, query, "COSTS OFF")):
            assert name not in SPLIT, refusals
            assert refusals and all(refusals)


def test_an_expression_too_deep_for_the_stack_is_an_error(loaded):
    """Some depth is too much for the extension's recursion and not yet for the parser's."""
    outcomes = set()
    with db.connect(loaded, {**db.FORCED, **PATIENCE, "max_stack_depth": "100kB"}) as connection:
        for depth in range(20, 1000, 20):
            answer = db.ask(connection, f"SELECT sum(id{' + g' * depth}) FROM t WHERE id = 1")
            assert answer.rows == ((str(1 + depth),),) or answer.sqlstate == "54001"
            outcomes.add(answer.sqlstate)
    assert outcomes == {None, "54001"}
