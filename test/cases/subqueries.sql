-- A decorrelated subquery keeps its value over no rows, its NULLs, and its equality's types and collation.
CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE TABLE a AS SELECT i AS id, nullif(i % 40, 3) AS k, nullif(i % 7, 2) AS v, (i % 11 * 1.5)::numeric(6, 2) AS price,
    (ARRAY['x', 'X', 'y', 'w', NULL])[1 + i % 5]::varchar(5) AS s, round(i % 9, i % 3) AS n, (i % 5 - 2)::real / 2 AS f,
    (enum_range(NULL::mood))[1 + i % 4] AS m, date '2024-01-01' + i % 30 AS day FROM generate_series(1, 300) i;
CREATE TABLE b AS SELECT i AS id, nullif(i % 30 + 15, 20)::int8 AS k, CASE WHEN i % 30 <> 4 AND i % 90 <> 7 THEN i % 4 END AS v,
    (i % 13 * 1.25)::numeric(6, 2) AS price, (ARRAY['x', 'X', 'Y', NULL])[1 + i % 4] AS s, round(i % 6, i % 4) AS n,
    (ARRAY['0', '-0', '0.5', 'NaN'])[1 + i % 4]::float8 AS f, (enum_range(NULL::mood))[2 + i % 3] AS m,
    date '2024-01-20' + i % 20 AS day FROM generate_series(1, 400) i;
CREATE TABLE c AS SELECT id, s COLLATE any_case AS s FROM b;
CREATE TABLE nothing (k int, v int);
CREATE VIEW counted AS SELECT a.*, (SELECT count(*) FROM b WHERE b.k = a.k) AS matches FROM a;
ANALYZE;
-- queries
SELECT k, count(*) FROM a WHERE price < (SELECT 0.9 * avg(price) FROM b WHERE b.k = a.k) GROUP BY k ORDER BY k; -- joined
SELECT count(*), sum(id) FROM a WHERE (SELECT count(*) FROM b WHERE a.k = b.k) = 0; -- joined
SELECT count(*), sum(id) FROM a WHERE (SELECT sum(v) FROM b WHERE b.k = a.k) IS NULL; -- joined
SELECT id, (SELECT count(v) + coalesce(max(v), -1) * a.v FROM b WHERE b.k = a.k AND b.v = a.v AND a.id > 20) FROM a ORDER BY id; -- joined
SELECT id, (SELECT count(DISTINCT s) FROM b WHERE b.k = a.k AND b.k = a.id) FROM a ORDER BY id; -- joined
SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k GROUP BY b.k) FROM a ORDER BY 2 DESC, id LIMIT 200; -- joined
SELECT id, (SELECT coalesce(sum(v), 0) FROM b WHERE b.s = a.s GROUP BY b.s ORDER BY b.s LIMIT 1) FROM a ORDER BY id; -- joined
SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k HAVING count(v) < 13) FROM a ORDER BY id; -- joined
SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k LIMIT 0), (SELECT count(*) FROM b WHERE b.k = a.k OFFSET 1) FROM a WHERE id BETWEEN 14 AND 18 ORDER BY id;
SELECT id, (SELECT count(*) FROM nothing n WHERE n.k = a.k), (SELECT min(v) FROM nothing n WHERE n.k = a.k) FROM a ORDER BY id; -- joined
SELECT id, (SELECT count(*) FROM b WHERE b.n = a.n), (SELECT count(*) FROM b WHERE b.f = a.f), (SELECT max(day) FROM b WHERE b.m = a.m) FROM a ORDER BY id; -- joined
SELECT id, (SELECT count(*) FROM b WHERE b.s = a.s COLLATE any_case), (SELECT count(*) FROM c WHERE c.s = a.s COLLATE "C") FROM a WHERE id BETWEEN 14 AND 18 ORDER BY id; -- split
SELECT id, (SELECT count(*) FROM c WHERE c.s = a.s COLLATE "C" GROUP BY c.s), (SELECT count(*) FROM c WHERE c.s = a.s GROUP BY c.s) FROM a WHERE id BETWEEN 14 AND 18 ORDER BY id; -- split
SELECT id, (SELECT count(*) FROM b WHERE b.day = a.day::timestamp), (SELECT count(*) FROM b WHERE b.k > a.k) FROM a WHERE id BETWEEN 14 AND 18 ORDER BY id;
SELECT count(*) FROM a WHERE (SELECT count(*) FROM b WHERE (b.k = a.k AND v = 1) OR (b.k = a.k AND s LIKE 'x%')) > 5; -- joined
SELECT sum((SELECT count(*) FROM b WHERE b.k = a.k)), count(*) FILTER (WHERE k IN (SELECT k FROM b)) FROM a GROUP BY v ORDER BY v; -- joined
SELECT k, (SELECT count(*) FROM b WHERE b.k = a.k), (SELECT sum(a.v) FROM b WHERE b.id = a.k) FROM a WHERE k IN (1, 16) GROUP BY k ORDER BY k;
SELECT matches, count(*) FROM counted GROUP BY 1 ORDER BY 1; -- joined
SELECT b.id, matches FROM b LEFT JOIN counted ON counted.id = b.id AND counted.id IN (1, 15) WHERE b.id < 20 ORDER BY 1;
SELECT count(*) FROM a FULL JOIN b USING (id) WHERE 3 > (SELECT count(*) FROM b i WHERE i.k = id AND i.v = b.v); -- joined
WITH t AS (SELECT k, v, sum(price) AS total FROM a GROUP BY k, v) SELECT count(*) FROM t WHERE total > (SELECT avg(total) * 1.2 FROM t u WHERE u.v = t.v); -- joined
SELECT count(*) FROM a WHERE id IN (SELECT b.id FROM b WHERE price > (SELECT avg(price) FROM a i WHERE i.k = b.k)); -- joined
SELECT count(*) FROM a WHERE 5 < (SELECT count(*) FROM b WHERE b.k = a.k AND price > (SELECT avg(price) FROM b i WHERE i.v = b.v)); -- joined
SELECT count(*) FROM a WHERE id = 15 AND 2 < (SELECT count(*) FROM b WHERE b.k = a.k AND 0 < (SELECT count(*) FROM b i WHERE i.id = b.id AND i.v = a.v));
SELECT count(*), sum(id) FROM a WHERE EXISTS (SELECT FROM b WHERE b.k = a.k AND v = 1) OR NOT EXISTS (SELECT 1 / 0 FROM b WHERE b.s = a.s LIMIT 1); -- joined
SELECT count(*), sum(id) FROM a WHERE v = 1 OR EXISTS (SELECT FROM b JOIN c USING (id) WHERE b.k = a.k AND b.day < current_date - 1); -- joined
SELECT id, EXISTS (SELECT FROM b WHERE b.k = a.k AND a.v > 1), EXISTS (SELECT FROM nothing n WHERE n.k = a.k) FROM a ORDER BY id; -- joined
SELECT id, EXISTS (SELECT count(*) FROM b WHERE b.k = a.k), EXISTS (SELECT FROM b WHERE b.k = a.k OFFSET 13) FROM a WHERE id BETWEEN 14 AND 18 ORDER BY id;
SELECT count(*), sum(id) FROM a WHERE v = 1 OR (k, v) IN (SELECT k, v FROM b); -- joined
SELECT count(*), sum(id) FROM a WHERE v = 1 OR k IN (SELECT k FROM b GROUP BY k HAVING count(v) > 13); -- joined
SELECT count(*), sum(id) FROM a WHERE k NOT IN (SELECT k FROM b); -- joined
SELECT count(*), sum(id) FROM a WHERE k NOT IN (SELECT k FROM b WHERE k IS NOT NULL); -- joined
SELECT count(*), sum(id) FROM a WHERE k NOT IN (SELECT k FROM nothing); -- joined
SELECT count(*), sum(id) FROM a WHERE v NOT IN (SELECT v FROM b WHERE b.k = a.k); -- joined
SELECT count(*), sum(id) FROM a WHERE v <> ALL (SELECT v FROM b WHERE b.k = a.k) OR id < 5; -- joined
SELECT id, v IN (SELECT v FROM b WHERE b.k = a.k), k IN (SELECT k FROM b), s NOT IN (SELECT s FROM b WHERE a.v = 1) FROM a ORDER BY id; -- joined
SELECT id, k IN (SELECT k FROM b) FROM a WHERE k IN (SELECT k FROM b) OR v = 1 ORDER BY id; -- joined
SELECT id, (k, v) NOT IN (SELECT k, v FROM b), v > ALL (SELECT v FROM b), k IN (SELECT k FROM b ORDER BY id LIMIT 3) FROM a ORDER BY id;
SELECT count(*) FROM a WHERE k NOT IN (SELECT v FROM b WHERE v > 0 UNION SELECT id FROM c WHERE id > 30); -- split
WITH t AS (SELECT DISTINCT k FROM b WHERE k > 30) SELECT count(*), sum(id) FROM a WHERE k NOT IN (SELECT k FROM t); -- joined
WITH t AS (SELECT k, count(*) FROM b WHERE k > 0 GROUP BY k) SELECT count(*) FROM a JOIN t ON t.k = id WHERE a.k NOT IN (SELECT DISTINCT k FROM t); -- joined
SELECT count(*) FROM a WHERE id NOT IN (SELECT id FROM b WHERE k NOT IN (SELECT k FROM a WHERE k < 30)); -- joined
SELECT g, (SELECT count(*) FROM a WHERE v = g AND k NOT IN (SELECT k FROM b WHERE k > 0)) FROM generate_series(1, 3) g ORDER BY g; -- joined
