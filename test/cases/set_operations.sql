-- UNION, INTERSECT and EXCEPT hold NULLs equal, compare in the result's type and collation, and count duplicates under ALL.
CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE a AS SELECT i AS id, nullif(i % 50, 3) AS k, (ARRAY['x', 'X', 'y', NULL])[1 + i % 4] AS s, round(i % 5, i % 3) AS n,
    CASE WHEN i = 77 THEN 'NaN' ELSE i % 9 * 0.5 END AS odd FROM generate_series(1, 4000) i;
CREATE TABLE b AS SELECT i AS id, nullif(i % 40 + 20, 25) AS k, (ARRAY['x', 'z', NULL])[1 + i % 3] AS s FROM generate_series(1, 3000) i;
CREATE TABLE c AS SELECT s COLLATE any_case AS s FROM a;
CREATE VIEW both_sides AS SELECT k FROM a INTERSECT SELECT k FROM b;
ANALYZE;
-- queries
SELECT k, s FROM a UNION SELECT k, s FROM b ORDER BY 1, 2; -- split
SELECT k, s FROM a INTERSECT SELECT k, s FROM b ORDER BY 1, 2; -- split
SELECT k, k, 1 FROM a EXCEPT SELECT k, k, 1 FROM b WHERE id % 3 = 0 ORDER BY 1; -- split
SELECT k FROM a WHERE id % 2 = 2 INTERSECT SELECT k FROM b; -- split
SELECT k FROM a EXCEPT SELECT k FROM b WHERE id % 2 = 2 ORDER BY 1; -- split
(SELECT k FROM a UNION ALL SELECT k + 100 FROM b) EXCEPT SELECT a.k FROM a JOIN b USING (id) WHERE id < 9 ORDER BY 1; -- split
SELECT k, count(*) FROM (SELECT k FROM a UNION ALL (SELECT k FROM a INTERSECT SELECT k FROM b)) u GROUP BY k ORDER BY k; -- split
SELECT count(*) FROM ((SELECT k FROM a EXCEPT ALL SELECT k FROM b) UNION SELECT 1) u; -- split
SELECT k, count(*) FROM (SELECT k FROM a INTERSECT ALL SELECT k FROM b) u GROUP BY k ORDER BY k; -- split
SELECT count(*) FROM ((SELECT k FROM a ORDER BY id LIMIT 70) UNION SELECT k FROM b) u; -- split
SELECT s COLLATE "C" FROM c UNION SELECT s FROM c ORDER BY 1; -- split
SELECT count(*) FROM (SELECT s FROM c UNION SELECT s FROM b) u; -- split
SELECT count(*) FROM (SELECT n FROM a UNION SELECT k FROM b) u; -- split
SELECT odd, 'c' FROM a EXCEPT SELECT n, 'c' FROM a ORDER BY 1; -- split
SELECT 1 / (k - 7) FROM a UNION SELECT k FROM b; -- split
SELECT count(*) FROM a JOIN (SELECT k FROM a INTERSECT SELECT k FROM b) u USING (k); -- split
SELECT g, (SELECT count(*) FROM (SELECT k % g FROM a UNION SELECT k FROM b) u) FROM generate_series(1, 3) g; -- split
WITH u AS MATERIALIZED (SELECT k FROM a UNION SELECT k FROM b) SELECT k FROM u EXCEPT SELECT k FROM b ORDER BY 1; -- split
(WITH c AS (SELECT k FROM a) SELECT k FROM c INTERSECT SELECT k FROM b) UNION SELECT k FROM b ORDER BY 1; -- split
SELECT k FROM a UNION SELECT k FROM b ORDER BY 1 LIMIT (SELECT 5 INTERSECT SELECT k FROM a); -- split
SELECT k, s FROM a EXCEPT ALL SELECT k, s FROM b ORDER BY 1, 2 LIMIT 900 OFFSET 3; -- split
SELECT k::int2 FROM a INTERSECT ALL SELECT k::numeric FROM b EXCEPT ALL SELECT k::float8 FROM b WHERE id < 99 ORDER BY 1; -- split
SELECT count(*) FROM (SELECT k FROM a EXCEPT SELECT 7) u WHERE 1 / (k - 7) < 5; -- split
SELECT count(*) FROM (SELECT k FROM a INTERSECT ALL SELECT k::int8 FROM b) u WHERE 1 / (k - 7) < 5; -- split
SELECT s::varchar(3) FROM a UNION SELECT s::varchar(9) FROM b UNION ALL SELECT NULL ORDER BY 1; -- split
SELECT count(*) FROM (SELECT s FROM c EXCEPT ALL SELECT s FROM b) u; -- split
WITH t AS (SELECT k FROM a WHERE id < 500) SELECT g FROM generate_series(18, 30) g WHERE g IN (SELECT k FROM t WHERE k <= g EXCEPT SELECT k FROM t WHERE k % 3 = g % 2) ORDER BY 1;
SELECT count(*) FROM (SELECT FROM a INTERSECT ALL SELECT FROM b) u;
SELECT * FROM both_sides ORDER BY 1; -- split
