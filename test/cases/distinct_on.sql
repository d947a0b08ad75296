-- DISTINCT ON gives each key's first row whole, NULLs included, in the order and collation of the remaining sort keys.
CREATE TABLE t AS SELECT i AS id, nullif(i % 700, 3) AS k, CASE WHEN i % 9 <> 0 THEN hashint4(i) % 20 END AS v,
    CASE WHEN i % 7 <> 0 THEN (ARRAY['a', 'B', 'é', 'A', 'b'])[1 + i % 5] || i % 13 END COLLATE "en-x-icu" AS s,
    round(i % 4, i % 3) AS n, CASE WHEN i = 77 THEN 'NaN' ELSE i * 0.5 END AS odd
FROM generate_series(1, 4000) i;
CREATE TABLE d AS SELECT i AS k, 'name ' || i % 40 AS name FROM generate_series(0, 750) i;
ANALYZE;
-- queries
SELECT DISTINCT ON (k) k, v, s FROM t ORDER BY k, v DESC, id; -- split
SELECT DISTINCT ON (k) s, id FROM t ORDER BY k DESC, s NULLS FIRST, v + 1 DESC NULLS LAST, id DESC; -- split
SELECT DISTINCT ON (n) n, id FROM t ORDER BY n, v, id DESC; -- split
SELECT DISTINCT ON (s, k % 2) upper(s), v FROM t ORDER BY k % 2, s, id DESC LIMIT 7 OFFSET 3; -- split
SELECT DISTINCT ON (k) k, v FROM t ORDER BY k, v LIMIT 5; -- split
SELECT DISTINCT ON (k) k, v FROM t WHERE k = 5 ORDER BY k, v; -- split
SELECT DISTINCT ON (k) k, v FROM t WHERE id % 2 = 2 ORDER BY k, v; -- split
SELECT DISTINCT ON (k) k, odd FROM t ORDER BY k, odd DESC; -- split
SELECT DISTINCT ON (k) k, odd FROM t WHERE k = 77 ORDER BY k, odd DESC; -- split
SELECT DISTINCT ON (k) k FROM t ORDER BY k, 1 / (id - 50); -- split
SELECT DISTINCT ON (name) name, id, s FROM t RIGHT JOIN d USING (k) ORDER BY name, s DESC, id; -- split
SELECT s, count(*), sum(v) FROM (SELECT DISTINCT ON (k) * FROM t ORDER BY k, id DESC) l GROUP BY s ORDER BY s; -- split
SELECT count(*), count(k) FROM (SELECT DISTINCT ON (k) k, v FROM t) l; -- split
