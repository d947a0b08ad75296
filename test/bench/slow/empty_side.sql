-- An inner join's side is empty.
CREATE TABLE reasons AS SELECT i AS reason, 'reason ' || i AS name FROM generate_series(1, 10) i;
CREATE UNLOGGED TABLE sales AS SELECT i AS id, (i % 997 * 0.25)::numeric(7, 2) AS amount FROM generate_series(1, 2000000) i;
CREATE UNLOGGED TABLE returns AS SELECT i * 10 AS id, 1 + i % 10 AS reason FROM generate_series(1, 200000) i;
VACUUM ANALYZE;
-- queries
SET work_mem = '64MB';
SET max_parallel_workers_per_gather = 0;
SELECT sum(amount) FROM sales JOIN returns USING (id) JOIN reasons USING (reason) WHERE name = 'reason 28';
