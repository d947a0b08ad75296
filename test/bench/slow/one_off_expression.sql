-- A new search value, or a costly function under a selective filter.
CREATE TABLE t AS SELECT i % 200 AS tenant, jsonb_build_object('page', '/p/' || i % 9001, 'n', i % 101) AS props FROM generate_series(1, 1000000) i;
CREATE INDEX ON t (tenant);
CREATE TABLE loan AS SELECT i % 1000 AS branch, (1 + i * 0.000001)::numeric(10, 6) AS rate FROM generate_series(1, 200000) i;
VACUUM ANALYZE;
-- queries
SELECT count(*) FROM t WHERE tenant = 7 AND props @> '{"n": $run}';
SELECT sum(power(rate, $run.5)) FROM loan WHERE branch = 7;
