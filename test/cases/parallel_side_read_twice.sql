-- A join's other side may have a Gather.
CREATE TABLE fact AS SELECT i % 1000 AS k, i % 50 AS v FROM generate_series(1, 4000) i;
CREATE TABLE a AS SELECT i % 1000 AS k, md5(i::text) AS s FROM generate_series(1, 10000) i;
VACUUM ANALYZE;
-- queries
SET max_parallel_workers_per_gather = 1;
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT count(*) FROM fact JOIN (SELECT DISTINCT ON (k) k FROM a WHERE s LIKE 'ab%') x USING (k) WHERE v > (SELECT 3); -- split
TRUNCATE a;
