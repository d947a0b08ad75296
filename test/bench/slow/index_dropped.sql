-- A selective index on pages that are not cached, or with a bound that is known only at run time.
CREATE TABLE t AS SELECT i AS id, (hashint4(i) & 2147483647) % 200 AS tenant, i % 5 AS status, (i % 9000 * 0.01)::numeric(12, 2) AS total,
    timestamptz '2020-01-01 UTC' + i * interval '7 s' AS at, repeat('x', 60) AS note FROM generate_series(1, 1000000) i;
CREATE INDEX ON t (tenant);
CREATE INDEX ON t (id);
VACUUM ANALYZE;
UPDATE t SET status = 1 WHERE (hashint4(id + 7) & 2147483647) % 20 = 0;
ANALYZE;
-- queries
SELECT status, sum(total) FROM t WHERE tenant = 7 GROUP BY 1 ORDER BY 1;
SELECT to_char(at, 'YYYY-MM'), sum(total) FROM t WHERE tenant < 2 GROUP BY 1 ORDER BY 1;
SELECT sum(total) FROM t WHERE id > (SELECT max(id) - 10 FROM t);
SELECT sum((SELECT sum(total) FROM t WHERE id < g)) FROM generate_series(1, 50) g;
