-- A UNION ALL of facts joined to dimensions.
CREATE TABLE days AS SELECT i AS day, date '1900-01-01' + i AS d FROM generate_series(1, 73000) i;
CREATE TABLE stores AS SELECT i AS store, 'store ' || i AS name FROM generate_series(1, 3) i;
CREATE TABLE sales AS SELECT 36000 + i % 1800 AS day, 1 + i % 3 AS store, (i % 997 * 0.25)::numeric(7, 2) AS amount FROM generate_series(1, 860000) i;
CREATE TABLE returns AS SELECT * FROM sales LIMIT 86000;
ALTER TABLE days ADD PRIMARY KEY (day);
ALTER TABLE stores ADD PRIMARY KEY (store);
VACUUM ANALYZE;
-- queries
SET work_mem = '64MB';
SET max_parallel_workers_per_gather = 0;
SELECT name, sum(sold), sum(returned) FROM (SELECT day, store, amount AS sold, 0::numeric(7, 2) AS returned FROM sales UNION ALL SELECT day, store, 0::numeric(7, 2), amount FROM returns) u JOIN days USING (day) JOIN stores USING (store) WHERE d BETWEEN '2000-08-23' AND '2000-09-06' GROUP BY name ORDER BY 1;
