-- UNION ALL below a grouping, a join or a sort gives every branch's rows, whatever each one's types, constants and plan.
CREATE TABLE a AS SELECT i AS id, nullif(i % 50, 3) AS k, (i % 997 * 0.25)::numeric(8, 2) AS price, 'a' || nullif(i % 7, 0) AS s,
    ('c' || i % 3)::char(4) AS code, date '2024-01-01' + i % 90 AS day, CASE WHEN i = 77 THEN 'NaN' ELSE i * 0.5 END AS odd
FROM generate_series(1, 4000) i;
CREATE TABLE b (id int8, k int2, price numeric(8, 2), rate numeric(9, 3), s varchar(9), code char(6), at timestamp) PARTITION BY hash (id);
CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE b1 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO b SELECT i, i % 60, i % 89, nullif(i % 5, 0) / 8.0, 'a' || i % 9, 'c' || i % 4, timestamp '2024-01-01' + i * interval '1 hour' FROM generate_series(1, 3000) i;
CREATE TABLE d AS SELECT i AS k, 'name ' || i % 4 AS name FROM generate_series(0, 55) i;
CREATE TABLE nothing (LIKE a);
ANALYZE;
-- queries
SELECT count(*) FROM (SELECT id FROM a UNION ALL SELECT id FROM nothing UNION ALL SELECT k FROM d) u; -- split
SELECT what, date_trunc('month', at), count(*), sum(price), max(s) FROM (SELECT 'a' AS what, day::timestamp AS at, price, s FROM a UNION ALL SELECT 'b', at, price, s::text FROM b) u GROUP BY 1, 2 ORDER BY 1, 2; -- split
SELECT k, sum(x), max(x), count(y), sum(z) FROM (SELECT k, price AS x, NULL::int AS y, k AS z FROM a UNION ALL SELECT k::int, rate, 1, 1 FROM b WHERE id % 3 = 0) u GROUP BY k ORDER BY k; -- split
SELECT name, sum(price), count(DISTINCT s) FROM (SELECT k, price, s FROM a WHERE id > 9 UNION ALL SELECT k::int, 0::numeric(8, 2), name FROM b JOIN d USING (k)) u JOIN d USING (k) GROUP BY ROLLUP (name) ORDER BY 1; -- split
SELECT count(*), count(u.k) FROM a LEFT JOIN (SELECT k FROM d UNION ALL SELECT k + 20 FROM d WHERE k < 9) u ON u.k = a.id; -- split
SELECT k, sum(n), avg(total) FROM (SELECT k, count(*) AS n, sum(price) AS total FROM a GROUP BY k UNION ALL SELECT k::int, count(*), sum(rate) FROM b GROUP BY k HAVING count(*) > 9) u GROUP BY k ORDER BY k; -- split
SELECT s, count(*) FROM (SELECT s FROM a UNION ALL VALUES ('v'), (NULL) UNION ALL SELECT 'one' UNION ALL (SELECT name FROM d ORDER BY k LIMIT 3)) u GROUP BY s ORDER BY s; -- split
SELECT code, count(*) FROM (SELECT code FROM a UNION ALL SELECT code FROM b) u GROUP BY code HAVING count(*) < 900;
SELECT id, s FROM (SELECT id, s FROM a UNION ALL SELECT k, name FROM d) u ORDER BY s DESC, id LIMIT 9; -- split
SELECT k, sum(odd) FROM (SELECT k, price AS odd FROM a UNION ALL SELECT k, odd FROM a UNION ALL SELECT k, 1.0 FROM d) u GROUP BY k ORDER BY k; -- split
SELECT sum(x) FROM (SELECT id AS x FROM a UNION ALL SELECT 1 / (k - 5) FROM d) u; -- split
SELECT sum(1 / (x - 7)) FROM (SELECT id AS x FROM a WHERE id > 3 UNION ALL SELECT k FROM d) u; -- split
SELECT sum(x) FROM (SELECT price::numeric(30, 2) AS x FROM a UNION ALL SELECT (id * 1e20)::numeric(30, 2) FROM a) u; -- split
SELECT g, (SELECT sum(id) FROM (SELECT id, k FROM a WHERE k < g UNION ALL SELECT k, k FROM d) u JOIN d USING (k)) FROM generate_series(1, 4) g ORDER BY g; -- split
SELECT g, (SELECT sum(x) FROM (SELECT k * 1.0 + g AS x FROM d UNION ALL SELECT odd FROM a WHERE k = g) u) FROM generate_series(26, 29) g ORDER BY g; -- split
SELECT sum(id) FROM (SELECT id FROM a WHERE k > (SELECT avg(k) FROM d) UNION ALL SELECT k FROM d) u; -- split
SELECT sum(id) FROM (SELECT id, 1 AS part FROM a UNION ALL SELECT k, 2 FROM d) u WHERE part = 2; -- split
WITH u AS (SELECT k, price FROM a UNION ALL SELECT k, 1.5 FROM d) SELECT count(*), sum(x.price) FROM u x JOIN (SELECT k, max(price) AS top FROM u GROUP BY k) y ON x.k = y.k AND x.price = top; -- split
