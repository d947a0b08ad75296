"""A split query detoasts no more than a stock plan does."""

import pytest

from harness import db
from harness.reader import Reader

TABLES = """
CREATE TABLE mail (id int, g int, body text, short text);
ALTER TABLE mail ALTER body SET STORAGE EXTERNAL;
INSERT INTO mail SELECT i, i % 50,
    CASE i % 100 WHEN 2 THEN NULL WHEN 3 THEN '' ELSE repeat(md5(i::text), 300) END, 's' || i % 3
    FROM generate_series(1, 1000) i;
CREATE TABLE packed AS SELECT id, g, body || '' AS body, short FROM mail;
CREATE TABLE many AS SELECT i % 10 * 100 + 1 AS id, i FROM generate_series(1, 20000) i;
CREATE TABLE rare (id int, body text, short text);
ALTER TABLE rare ALTER body SET STORAGE EXTERNAL;
INSERT INTO rare SELECT i, repeat(md5(i::text), CASE WHEN i = 9 THEN 99999 ELSE 1 END), 's' || i % 3
    FROM generate_series(1, 20000) i;
VACUUM ANALYZE;
"""
TOAST_BLOCKS = """SELECT sum(pg_stat_get_xact_blocks_fetched(reltoastrelid))::int FROM pg_class
    WHERE relname IN ('mail', 'rare')"""
QUERIES = [
    "SELECT count(*) FROM {} WHERE body <> ''",
    "SELECT count(*) FROM {} WHERE body IN ('a', '') OR body IS NOT DISTINCT FROM 'b'",
    "SELECT count(*) FROM {} WHERE coalesce(body, '') = ''",
    "SELECT count(nullif(body, '')), count(body), sum(octet_length(body)) FROM {}",
    "SELECT sum(CASE body WHEN '' THEN 1 END) FROM {}",
    "SELECT count(DISTINCT substr(body, 1, 2)) FROM {}",
    "SELECT avg(length(body)) FROM {} WHERE g = 1",
    "SELECT sum(length(body)) FILTER (WHERE g = 1) FROM {}",
    "SELECT count(*) FROM {} WHERE g > 1 OR body LIKE '%ab%'",
    "SELECT body, count(*) FROM {} WHERE g = 1 GROUP BY 1",
    "SELECT id, body FROM {} WHERE g = 1 ORDER BY id LIMIT 3",
    "SELECT count(body), sum(octet_length(body)) FROM many LEFT JOIN {} USING (id)",
    "SELECT sum(length(body)) FROM many JOIN {} USING (id) WHERE i < 20",
    "SELECT body, count(*) FROM many LEFT JOIN {} USING (id) WHERE i < 20 GROUP BY 1",
]


@pytest.fixture(scope="module")
def tables():
    with db.scratch_database("toast") as database:
        db.psql(database, TABLES)
        yield database


@pytest.fixture
def reader(tables):
    with db.connect(tables) as connection:
        yield Reader(connection)


def toast_blocks(reader, query, enabled):
    reader.run("BEGIN", f"SET LOCAL split_exec.enabled = {enabled}")
    before = reader.scalar(TOAST_BLOCKS)
    reader.run(query)
    blocks = reader.scalar(TOAST_BLOCKS) - before
    reader.run("COMMIT")
    return blocks


@pytest.mark.parametrize(
    "query",
    [*(query.format("mail") for query in QUERIES), "SELECT count(*) FROM rare WHERE body <> ''"],
)
def test_it_reads_no_more_of_the_toast_table_than_stock(reader, query):
    reader.run("SELECT split_exec.evict()", "SET max_parallel_workers_per_gather = 0")
    assert toast_blocks(reader, query, "on") <= toast_blocks(reader, query, "off")
    reader.warm(query)


@pytest.mark.parametrize("query", QUERIES)
def test_compressed_values_give_the_same_answers(reader, query):
    reader.warm(query.format("packed"))


@pytest.mark.parametrize("table", ["mail", "packed", "rare"])
def test_only_the_toasted_column_is_left_to_the_backend(reader, table):
    assert reader.warm(f"SELECT count(*) FROM {table} WHERE body <> '' AND short <> 's1'").heap == 0
    assert len(reader.backend_columns) == 1 and "body" in reader.backend_columns[0]


def test_rows_of_an_aborted_column_are_not_sampled(reader):
    reader.run(
        "CREATE TABLE changed (body text)",
        "BEGIN; ALTER TABLE changed ADD n int8",
        "INSERT INTO changed SELECT 'a', -4 FROM generate_series(1, 2000); ROLLBACK",
        "ALTER TABLE changed ADD note text, ADD more text",
        "INSERT INTO changed VALUES ('a', 'b')",
    )
    reader.check("SELECT count(*) FROM changed WHERE note <> ''")
    assert not reader.backend_columns
