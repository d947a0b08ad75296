-- What EXPLAIN shows of a plan, and what a refusal says.
SET split_exec.enabled = on;
SET split_exec.force = on;
EXPLAIN (COSTS OFF) SELECT sum(amount) FROM sales WHERE paid AND store < 10;
EXPLAIN (COSTS OFF)
SELECT region, avg(amount) FROM sales JOIN stores USING (store)
WHERE region <> 'region 1' GROUP BY region HAVING count(*) > 9;
EXPLAIN (COSTS OFF) SELECT item FROM sales ORDER BY amount DESC NULLS LAST, sold LIMIT 3;
EXPLAIN (COSTS OFF) SELECT item FROM sales ORDER BY item COLLATE "C" DESC;

\set VERBOSITY sqlstate
SELECT sum(units / (store - 1)) FROM sales;
SELECT count(*) FROM sales WHERE store = ANY (ARRAY[store, 1 / (store - 1)]);
SET split_exec.on_refusal = error;
SELECT sum(amount * random()) FROM sales;
\set VERBOSITY default
SET split_exec.on_refusal = notice;
SELECT sum(pg_column_size(s)) > 0 AS has_rows FROM sales s;

-- Turning it off reaches a prepared statement.
RESET split_exec.on_refusal;
PREPARE total AS SELECT sum(amount) FROM sales;
EXPLAIN (COSTS OFF) EXECUTE total;
SET split_exec.enabled = off;
SET max_parallel_workers_per_gather = 0;
EXPLAIN (COSTS OFF) EXECUTE total;
