-- What a heap may hold: dead rows, dropped and added columns, TOAST, partitions, nothing.
CREATE TABLE changing WITH (autovacuum_enabled = off) AS SELECT receipt, store, amount, item FROM sales;
VACUUM changing;
\set report 'SELECT store, count(*), sum(amount), max(item) FROM changing GROUP BY 1 ORDER BY 1'
SELECT * FROM compare(:'report');

BEGIN;
DELETE FROM changing WHERE store = 2;
UPDATE changing SET amount = amount + 1 WHERE receipt % 1000 = 0;
SELECT * FROM compare(:'report');
ROLLBACK;
SELECT * FROM compare(:'report');

ALTER TABLE changing DROP receipt, ADD bonus numeric DEFAULT 1.5;
INSERT INTO changing VALUES (99, 1, repeat('long ', 50000), NULL);
SELECT * FROM compare(:'report');
SELECT * FROM compare('SELECT sum(bonus), count(bonus), max(length(item)) FROM changing');

TRUNCATE changing;
SELECT * FROM compare('SELECT count(*), sum(amount) FROM changing');

CREATE TABLE by_store (LIKE sales) PARTITION BY RANGE (store);
CREATE TABLE low_stores PARTITION OF by_store FOR VALUES FROM (0) TO (20);
CREATE TABLE other_stores PARTITION OF by_store DEFAULT;
INSERT INTO by_store TABLE sales;
VACUUM ANALYZE by_store;
SELECT * FROM compare('SELECT grade, sum(amount) FROM by_store GROUP BY 1 ORDER BY 1');
SELECT * FROM compare('SELECT sum(amount) FROM by_store WHERE store < (SELECT 5)');

-- A value that the arms cannot hold gets the rerun.
CREATE TABLE odd AS SELECT amount FROM sales UNION ALL VALUES ('NaN'::numeric);
SELECT * FROM compare('SELECT sum(amount), count(*) FROM odd');

DROP TABLE changing, by_store, odd;

-- The rerun stops at the limit, as a stock plan does, short of the group that divides by zero.
SELECT * FROM compare($$SELECT store, count(DISTINCT item), sum(100 / (store - 40)) FROM sales
    GROUP BY 1 HAVING count(*) > 1 ORDER BY 1 LIMIT 3 OFFSET 1$$);
