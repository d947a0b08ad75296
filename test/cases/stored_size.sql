-- Functions that look at how a value is stored see the stored value.
CREATE TABLE doc AS SELECT i AS id, repeat('a', 5000) AS body FROM generate_series(1, 300) i;
VACUUM ANALYZE doc;
-- queries
SELECT id, pg_column_size(body), pg_column_compression(body) FROM doc WHERE id < 2 ORDER BY id; -- split
SELECT max(pg_column_size(body)), max(pg_column_compression(body)) FROM doc; -- split
SELECT pg_column_size(body), count(*) FROM doc GROUP BY body;
SELECT pg_column_size(b.body) FROM doc a JOIN doc b USING (id) ORDER BY a.id LIMIT 2;
WITH x AS MATERIALIZED (SELECT body FROM doc WHERE id % 5 = 0) SELECT sum(pg_column_size(body)) FROM x;
