-- Window functions see the partitions, peers and frames that they would in a stock plan, whichever node computes them.
CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
CREATE TABLE t AS SELECT i AS id, nullif(i % 37, 3) AS k, CASE WHEN i % 9 <> 0 THEN hashint4(i) % 20 END AS v,
    CASE WHEN i % 7 <> 0 THEN (ARRAY['a', 'B', 'é', 'A', ''])[1 + i % 5] || repeat('x', i % 3) END COLLATE "en-x-icu" AS s,
    (i % 50 * 0.25)::numeric(8, 2) AS m, round(i % 4, i % 3) AS n, i % 11 / 7.0::float8 AS f, (i % 5)::text::char(3) AS c,
    (enum_range(NULL::mood))[1 + i % 4] AS e, md5((i % 20)::text)::uuid AS u, timestamptz '2024-01-01' + i * 7 % 1000 * interval '1 hour' AS at,
    CASE i % 3 WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775807 - 1 END AS big,
    CASE WHEN i = 77 THEN 'NaN' ELSE i * 0.5 END AS odd
FROM generate_series(1, 1500) i;
CREATE TABLE d AS SELECT i AS k, 'name ' || i % 6 AS name FROM generate_series(0, 40) i;
CREATE FUNCTION loud(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE NOTICE '%', $1; RETURN $1; END $$;
ANALYZE;
-- queries
SELECT id, row_number() OVER w, rank() OVER w, ntile(7) OVER w, ntile(100) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY v DESC, id) ORDER BY id; -- split
SELECT id, rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w FROM t WINDOW w AS (PARTITION BY s, k % 2 ORDER BY n NULLS FIRST) ORDER BY id; -- split
SELECT id, rank() OVER (ORDER BY f, e), cume_dist() OVER (PARTITION BY f), percent_rank() OVER (PARTITION BY id) FROM t ORDER BY id; -- split
SELECT id, lag(s) OVER w, lead(n, 3) OVER w, lag(u, -2) OVER w, lead(c, 0) OVER w, lag(at::date::timestamp) OVER w, lead(v, 2147483647) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY at, id) ORDER BY id; -- split
SELECT id, lag(v, 1, -id) OVER w, lead(s, 2, 'none') OVER w, lag(m, 1, 0) OVER w, lag(v, 1, NULL) OVER w, lag(NULL::text) OVER w FROM t WINDOW w AS (PARTITION BY e ORDER BY id) ORDER BY id; -- split
SELECT id, first_value(s) OVER w, last_value(v) OVER w, nth_value(m, 3) OVER w, count(*) OVER w, sum(v) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) ORDER BY id; -- split
SELECT id, first_value(v) OVER a, last_value(v) OVER a, avg(m) OVER a, count(v) OVER b, sum(big) OVER b, last_value(id) OVER b, sum(v) OVER c, first_value(id) OVER c FROM t WINDOW w AS (PARTITION BY k ORDER BY id), a AS (w ROWS BETWEEN 5 PRECEDING AND 3 PRECEDING), b AS (w ROWS BETWEEN 2 FOLLOWING AND 4 FOLLOWING), c AS (w ROWS BETWEEN 1 PRECEDING AND 3 PRECEDING) ORDER BY id; -- split
SELECT id, sum(n) OVER w, min(v) OVER w, max(at) OVER w, bool_or(v > 17) OVER w, bit_xor(v) OVER w, stddev(m) OVER w, last_value(v) OVER w, count(*) FILTER (WHERE v > 0) OVER w, sum(m) OVER (PARTITION BY k) FROM t WINDOW w AS (PARTITION BY k ORDER BY v) ORDER BY id; -- split
SELECT id, sum(v) OVER a, first_value(v) OVER a, count(*) OVER b, var_pop(v) OVER b FROM t WINDOW a AS (ORDER BY v RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING), b AS (ORDER BY v GROUPS CURRENT ROW) ORDER BY id; -- split
SELECT id, sum(v) OVER (ORDER BY at RANGE interval '5 hours' PRECEDING), count(*) OVER (ORDER BY at GROUPS BETWEEN 1 PRECEDING AND 2 FOLLOWING EXCLUDE TIES) FROM t ORDER BY id; -- split
SELECT id, sum(f) OVER w, min(s) OVER w, sum(n) OVER w, string_agg(s, ',') OVER w, lag(v, v) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY id ROWS 3 PRECEDING) ORDER BY id; -- split
SELECT id, min(v) OVER (ORDER BY id ROWS 3 PRECEDING) FROM t ORDER BY id; -- split
SELECT id, sum(odd) OVER (PARTITION BY k ORDER BY id), rank() OVER (ORDER BY id + 1 DESC) FROM t ORDER BY id; -- split
SELECT id, first_value(loud(id)) OVER (PARTITION BY k ORDER BY id) FROM t ORDER BY id; -- split
SELECT id, first_value(1 / (id - 1000)) OVER (PARTITION BY k ORDER BY id) FROM t ORDER BY id; -- split
SELECT id, ntile(0) OVER (ORDER BY id) FROM t; -- split
SELECT id, nth_value(v, NULL) OVER (ORDER BY id), sum(v) OVER (ORDER BY id ROWS -1 PRECEDING) FROM t;
SELECT id, sum(v) OVER (PARTITION BY k ORDER BY id) FROM t WHERE id % 2 = 2; -- split
SELECT id, name, lag(name) OVER w, rank() OVER w FROM t RIGHT JOIN d USING (k) WINDOW w AS (PARTITION BY name ORDER BY id, k) ORDER BY id, k; -- split
SELECT * FROM (SELECT k, id, s, row_number() OVER (PARTITION BY k ORDER BY v, id) AS r FROM t) x WHERE r <= 3 ORDER BY k, r; -- split
SELECT * FROM (SELECT id, rank() OVER w AS r, dense_rank() OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY m)) x WHERE 4 > r ORDER BY id; -- split
SELECT * FROM (SELECT id, dense_rank() OVER w AS r, rank() OVER w FROM t WINDOW w AS (PARTITION BY s ORDER BY v)) x WHERE r = 2 ORDER BY id; -- split
SELECT id FROM (SELECT id, row_number() OVER (ORDER BY odd DESC) AS r FROM t) x WHERE r < 4 ORDER BY id; -- split
SELECT * FROM (SELECT id, row_number() OVER (ORDER BY id) AS r FROM t) x WHERE r < 0; -- split
SELECT * FROM (SELECT id, row_number() OVER w AS r, lead(id) OVER w, count(*) OVER (PARTITION BY k) FROM t WINDOW w AS (PARTITION BY k ORDER BY id)) x WHERE r <= 2 ORDER BY id; -- split
SELECT * FROM (SELECT id, rank() OVER (PARTITION BY k ORDER BY id) AS a, rank() OVER (PARTITION BY v ORDER BY id) AS b FROM t) x WHERE a <= 5 AND b <= (SELECT 3) ORDER BY id; -- split
SELECT s, next, count(*), sum(gap), sum(total), max(other) FROM (SELECT s, lead(s) OVER w AS next, at - lag(at) OVER w AS gap, sum(m) OVER w AS total, lag(v, 1, 0) OVER w AS other FROM t WINDOW w AS (PARTITION BY u ORDER BY at, id)) x GROUP BY 1, 2 ORDER BY 1, 2; -- split
SELECT k, rank() OVER (ORDER BY total), sum(total) OVER (ORDER BY k) FROM (SELECT k, sum(m) AS total FROM t GROUP BY k) g ORDER BY k; -- split
SELECT id, s, count(*) OVER (), m / sum(m) OVER (), max(v) OVER () FROM t WHERE k > 5 ORDER BY v DESC, id LIMIT 5 OFFSET 2; -- split
SELECT id, count(*) OVER () FROM t WHERE id % 2 = 2 ORDER BY id LIMIT 5; -- split
SELECT id, sum(odd) OVER () FROM t ORDER BY s, id LIMIT 5; -- split
SELECT id, count(*) OVER (ROWS UNBOUNDED PRECEDING) > 0, row_number() OVER () > 0 FROM t ORDER BY id DESC LIMIT 5;
SELECT k, (SELECT sum(r * id) FROM (SELECT id, rank() OVER (ORDER BY v) AS r FROM t WHERE t.k = d.k) x WHERE r <= d.k) FROM d WHERE k < 6 ORDER BY k; -- split
SELECT k, sum(v), sum(sum(m)) OVER (ORDER BY k), rank() OVER (ORDER BY count(*) DESC, k), avg(sum(m)) OVER (PARTITION BY k % 3) FROM t GROUP BY k ORDER BY 1; -- split
SELECT s, k % 2, lag(min(at)) OVER (PARTITION BY k % 2 ORDER BY s), grouping(s) FROM t GROUP BY ROLLUP (s), k % 2 HAVING count(*) > 3 AND (grouping(s) = 1 OR s IS NOT NULL) ORDER BY 1, 2; -- split
SELECT DISTINCT sum(count(*)) OVER (PARTITION BY e) FROM t GROUP BY e, c ORDER BY 1; -- split
SELECT id, max(n) OVER (ORDER BY id), min(n) OVER (PARTITION BY e ORDER BY id DESC), max(f - 1) FILTER (WHERE v > 0) OVER (ORDER BY id) FROM t ORDER BY id; -- split
SELECT id, ntile(4) OVER (ORDER BY v, id), ntile(4) OVER (ORDER BY at, id), row_number() OVER (PARTITION BY s ORDER BY id) FROM t ORDER BY 4, 1 LIMIT 300; -- split
SELECT * FROM (SELECT id, rank() OVER (ORDER BY v, id) AS a, rank() OVER (ORDER BY at, id) AS b FROM t) r WHERE a < 200 AND b < 400 ORDER BY 1; -- split
SELECT name, sum(sum(v)) OVER (ORDER BY name), min(name) OVER () FROM t JOIN d USING (k) GROUP BY name ORDER BY 1; -- split
SELECT id, 10 / (1400 - id), sum(10 / (1400 - id)) OVER (ORDER BY id) FROM t ORDER BY id LIMIT 1; -- split
SELECT * FROM (SELECT id, lag(10 / (1400 - id)) OVER (ORDER BY id) FROM t) w ORDER BY id LIMIT 2; -- split
