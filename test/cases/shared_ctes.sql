-- A CTE that is read several times keeps every row that one of its readers could see.
CREATE TABLE t AS SELECT i AS id, i % 40 AS k, nullif(i % 5, 4) AS y, i % 7 AS v, (ARRAY['a', 'b', NULL])[1 + i % 3]::varchar(4) AS s FROM generate_series(1, 3000) i;
CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE w AS SELECT i AS id, (ARRAY['a', 'A', 'b', 'B'])[1 + i % 4] COLLATE any_case AS s, (ARRAY['a', 'a ', 'b'])[1 + i % 3]::bpchar AS c FROM generate_series(1, 600) i;
ANALYZE;
-- queries
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT a.k, a.sum, b.sum FROM c a JOIN c b ON a.k = b.k - 1 WHERE a.y = 1 AND b.y = 1 + 1 ORDER BY 1; -- split
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT count(*), sum(b.sum) FROM c a JOIN c b ON a.k < b.k WHERE a.y = 1; -- split
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT count(*) FROM c a LEFT JOIN c b ON a.k = b.k - 1 WHERE a.y = 1 AND b.y IS NULL; -- split
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT count(*) FROM c a FULL JOIN c b ON a.k = b.k - 2 WHERE a.y < 2 AND b.y IN (2, 3); -- split
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT count(*) FROM c a LEFT JOIN c b ON a.k = b.k - 2 WHERE a.y = 1 AND b.y <> ALL ('{}'::int[]); -- split
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT count(*), (SELECT max(sum) FROM c) FROM c a JOIN c b USING (k) WHERE a.y = 1 AND b.y = 1; -- split
WITH c AS (SELECT k, y, sum(v) FROM t GROUP BY 1, 2) SELECT count(*) FROM c a WHERE a.y = 1 AND NOT EXISTS (SELECT FROM c b WHERE b.y = 2 AND b.k = a.k + 6); -- split
WITH c AS (SELECT k, y, rank() OVER (ORDER BY sum(v), k) AS r FROM t GROUP BY 1, 2) SELECT a.r, b.r FROM c a JOIN c b ON a.k = b.k - 1 WHERE a.y = 1 AND b.y = 2 ORDER BY 1; -- split
WITH c AS (SELECT k, y, count(*) FROM t GROUP BY 1, 2 ORDER BY 1 LIMIT 12) SELECT a.k, b.k FROM c a, c b WHERE a.y = 1 AND b.y = 2 ORDER BY 1, 2; -- split
WITH c AS (SELECT y, s, count(*) FROM t GROUP BY ROLLUP (1, 2)) SELECT a.y, a.count, b.count FROM c a JOIN c b USING (y) WHERE a.s = 'a' AND b.s = 'b' ORDER BY 1; -- split
WITH c(n, m) AS (SELECT k, 1 FROM t GROUP BY k UNION ALL SELECT v, 2 FROM t GROUP BY v), d AS (SELECT n FROM c WHERE m = 2) SELECT count(*) FROM c JOIN d USING (n) WHERE m = 1; -- split
SELECT g, (WITH c AS (SELECT k, y FROM t WHERE v < g GROUP BY 1, 2) SELECT count(*) FROM c a, c b WHERE a.y = g AND b.y = 2) FROM generate_series(0, 3) g; -- split
WITH c AS (SELECT k, y FROM t GROUP BY 1, 2) SELECT (WITH c AS (SELECT 9 AS y) SELECT count(*) FROM c), count(*) FROM c a, c b WHERE a.y = 1 AND b.y = 2; -- split
WITH c AS (SELECT id, s, row_number() OVER (PARTITION BY s ORDER BY id) AS n FROM w) SELECT max(a.n), max(b.n) FROM c a JOIN c b USING (id) WHERE a.s = 'A' COLLATE "C" AND b.s = 'A' COLLATE "C"; -- split
WITH c AS (SELECT id, c, count(*) OVER (PARTITION BY c) AS n FROM w) SELECT max(a.n), max(b.n) FROM c a, c b WHERE a.c LIKE 'a_' AND b.c LIKE 'b'; -- split
