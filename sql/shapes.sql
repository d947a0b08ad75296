-- Each terminal, and each kind of join.
SELECT * FROM compare('SELECT grade, paid, sum(amount) FROM sales GROUP BY 1, 2 ORDER BY 1, 2');
SELECT * FROM compare('SELECT item, avg(units) FROM sales GROUP BY 1 HAVING sum(amount) > 124000 ORDER BY 1');
SELECT * FROM compare('SELECT DISTINCT store, grade FROM sales ORDER BY 1, 2');
SELECT * FROM compare('SELECT receipt, sum(amount) FROM sales GROUP BY 1 ORDER BY 1');
SELECT * FROM compare('SELECT due, sum(amount) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5');
SELECT * FROM compare('SELECT * FROM sales ORDER BY units DESC NULLS LAST, sold LIMIT 10 OFFSET 3');
SELECT * FROM compare('SELECT item, sold FROM sales WHERE store = 3 ORDER BY item NULLS FIRST, sold DESC');

SELECT * FROM compare('SELECT region, sum(amount) FROM sales JOIN stores USING (store) GROUP BY 1 ORDER BY 1');
SELECT * FROM compare('SELECT region, count(*) FROM sales LEFT JOIN stores USING (store) GROUP BY 1 ORDER BY 1');
SELECT * FROM compare($$SELECT region, count(*), count(sold)
    FROM stores t LEFT JOIN sales s ON s.store = t.store AND s.store < 9 GROUP BY 1 ORDER BY 1$$);
SELECT * FROM compare('SELECT sum(amount) FROM sales WHERE store IN (SELECT store FROM stores)');
SELECT * FROM compare('SELECT sum(amount) FROM sales s WHERE NOT EXISTS (SELECT FROM stores WHERE store = s.store)');

-- A rescan with a new parameter.
SELECT * FROM compare('SELECT i, (SELECT sum(amount) FROM sales WHERE store <= i) FROM generate_series(1, 4) i');

-- The stock join, which the rerun takes, is a parallel one.
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
CREATE TABLE rates AS SELECT i AS store, CASE WHEN i = 3 THEN 'NaN' ELSE i::numeric END AS factor
FROM generate_series(1, 20000) i;
ANALYZE rates;
SELECT * FROM compare('SELECT sum(factor), count(*) FROM sales JOIN rates USING (store) WHERE units > (SELECT 2)');
