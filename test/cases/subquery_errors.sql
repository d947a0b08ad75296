-- Decorrelating reaches no row, group or table that stock would not. Key 99 has the values that fail, and no row of a has it.
CREATE TABLE a AS SELECT i AS id, i % 20 AS k, i % 5 AS v, 'row ' || i AS s FROM generate_series(1, 20) i;
CREATE TABLE b AS SELECT i AS id, i % 10 AS k, 1 + i % 4 AS v, i::float8 AS f, i::numeric AS n, 'r%' AS s, '1' COLLATE "POSIX" AS p,
    B'1'::varbit AS bits, interval '1 day' AS span FROM generate_series(1, 50) i;
INSERT INTO b VALUES (0, 99, 0, 1e308, 9e131071, 'r\', 'x', B'11', '178000000 years'), (-1, 99, -2147483648, 1e308, 9e131071, 'r\', 'x', B'1', '178000000 years');
CREATE TABLE zeros AS SELECT 0 AS v;
CREATE INDEX ON a (id);
CREATE INDEX ON b (k);
CREATE VIEW ratios AS SELECT k, 100 / v AS ratio FROM b;
CREATE VIEW maxima AS SELECT id, (SELECT max(v) FROM b WHERE b.k = a.k) AS most FROM a;
CREATE FUNCTION seen(n int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'saw %', n; RETURN n; END $$;
CREATE SEQUENCE calls;
ANALYZE;
-- queries
SELECT count(*) FROM a WHERE v < (SELECT sum(100 / v) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT sum(v * 2) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT sum(v / -1) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT sum(-v) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT sum(v::int8 * 2 % 7 / 2) FROM b WHERE b.k = a.k); -- joined
SELECT count(*) FROM a WHERE v < (SELECT sum(f) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT avg(n) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT max(p::int) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE (SELECT sum(span) FROM b WHERE b.k = a.k) IS NULL;
SELECT count(*) FROM a WHERE (SELECT bit_or(bits) FROM b WHERE b.k = a.k) IS NULL;
SELECT count(*) FROM a WHERE v < (SELECT max(ratio) FROM ratios r WHERE r.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT count(*) FROM b WHERE b.k = a.k AND 'row' LIKE b.s);
SELECT count(*) FROM a WHERE v < (SELECT count(*) FROM b WHERE b.k = a.k AND b.k = 99 AND b.s LIKE 'r\');
SELECT count(*) FROM a WHERE v < (SELECT max(seen(v)) FROM b WHERE b.k = a.k);
SELECT count(*) FROM a WHERE v < (SELECT count(*) FROM b WHERE b.k = a.k AND v > (SELECT i.v FROM b i WHERE i.k = b.id + 99));
SELECT count(*) FROM a WHERE id > 0 OR k IN (SELECT 100 / v FROM b);
SELECT count(*) FROM a WHERE id > 0 OR k IN (SELECT k FROM b WHERE p < s COLLATE "C" AND span < now() + interval '300000 years' - now());
SELECT count(*) FROM a WHERE v = 0 OR EXISTS (SELECT FROM b WHERE b.k = 10 / a.v);
SELECT count(*) FROM (SELECT v, 10 / v AS k FROM a) s WHERE v = 0 OR k IN (SELECT k FROM b);
SELECT id, (SELECT max(v) FROM b WHERE b.k = a.k GROUP BY b.v) FROM a ORDER BY id;
SELECT count(*) FROM a WHERE (SELECT 100 / max(v) FROM b WHERE b.k = a.k) > 30; -- joined
SELECT count(*) FROM a WHERE v = (SELECT min(v) - 1 FROM b WHERE b.k = a.k); -- joined
SELECT count(*) FROM a JOIN b USING (id) WHERE b.v > 1 AND (SELECT 9 / count(*) FROM b i WHERE i.k = a.v) = 0; -- joined
SELECT count(*) FROM a WHERE (SELECT count(*) FROM b WHERE b.k = a.k) > 0 AND (SELECT 100 / count(*) FROM b WHERE b.k = a.k) > 1; -- joined
SELECT count(*) FROM a WHERE (SELECT 100 / count(*) FROM b WHERE b.k = a.k) > 1; -- joined
SELECT count(*) FROM a WHERE v NOT IN (SELECT v FROM zeros) AND 10 / v > 2; -- joined
SELECT count(*) FROM a WHERE v NOT IN (SELECT v FROM zeros) AND seen(v) > 2; -- joined
SELECT count(*) FROM a WHERE v NOT IN (SELECT v FROM zeros) AND 10 / v > 2 AND 20 / v > 3;
SELECT count(*) FROM a WHERE k NOT IN (SELECT v FROM zeros) AND NOT (10 / v > 2 OR v = 0);
SELECT count(*) FROM (SELECT v FROM a WHERE v NOT IN (SELECT v FROM zeros)) s WHERE 10 / v > 2;
SELECT v, count(*) FROM a WHERE v NOT IN (SELECT v FROM zeros) GROUP BY v HAVING 10 / v > 2 ORDER BY v;
SELECT count(*), sum(r) FROM b LEFT JOIN (SELECT id, coalesce(10 / v, 0) AS r FROM a WHERE v NOT IN (SELECT v FROM zeros)) s USING (id);
SELECT count(*) FROM a, generate_series(1, 10 / v) WHERE v NOT IN (SELECT v FROM zeros);
WITH t AS (SELECT v FROM a WHERE v NOT IN (SELECT v FROM zeros)) SELECT (SELECT count(*) FROM t WHERE 10 / v > 2);
SELECT count(*) FROM maxima WHERE 100 / most > 30;
SELECT id, CASE WHEN k < 10 THEN (SELECT 100 / count(*) FROM b WHERE b.k = a.k) END FROM a WHERE 30 / id > 2 ORDER BY id; -- joined
SELECT id, (SELECT 100 / count(*) FROM b WHERE b.k = a.k) FROM a ORDER BY k, id LIMIT 5; -- split
SELECT id, CASE WHEN id < 0 THEN 1 / coalesce((SELECT NULL + max(v) FROM b WHERE b.k = a.k), 0) END FROM a ORDER BY id;
SELECT id, CASE WHEN false THEN (SELECT count(*) FROM b WHERE b.k = a.k AND v > 1 / 0) END FROM a ORDER BY id; -- split
SELECT count(*) FROM a WHERE 0 < (SELECT count(*) FROM b WHERE b.k = a.k AND nextval('calls') > 0) AND setval('calls', 1) = 1;
