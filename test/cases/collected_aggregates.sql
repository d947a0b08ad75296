-- An aggregate without a mergeable state gets the rows, in the order, that it would in a stock plan.
CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
CREATE TABLE t AS SELECT i AS id, nullif(i % 37, 3) AS k, CASE WHEN i % 9 <> 0 THEN hashint4(i) % 20 END AS v,
    CASE WHEN i % 7 <> 0 THEN (ARRAY['a', 'B', 'é', 'A', ''])[1 + i % 5] || repeat('x', i % 3) END COLLATE "en-x-icu" AS s,
    (i % 50 * 0.25)::numeric(8, 2) AS m, round(i % 4, i % 3) AS n, i % 11 / 7.0::float8 AS f, (i % 5)::text::char(3) AS c,
    (enum_range(NULL::mood))[1 + i % 4] AS e, md5((i % 20)::text)::uuid AS u, timestamptz '2024-01-01' + i * 7 % 1000 * interval '1 hour' AS at,
    CASE i % 3 WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775807 - 1 END AS big,
    CASE WHEN i = 77 THEN 'NaN' ELSE i * 0.5 END AS odd
FROM generate_series(1, 1500) i;
CREATE TABLE d AS SELECT i AS k, 'name ' || i % 6 AS name FROM generate_series(0, 40) i;
CREATE FUNCTION mix(int8, int) RETURNS int8 LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN ($1 * 31 + coalesce($2, 7)) % 1000003; END $$;
CREATE AGGREGATE digest(int) (sfunc = mix, stype = int8, initcond = '1');
CREATE FUNCTION positive(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN ASSERT $1 > 0; RETURN $1; END $$;
ANALYZE;
-- queries
SELECT k, string_agg(s, ',' ORDER BY id), array_agg(v ORDER BY id), array_agg(at ORDER BY v DESC NULLS LAST, id), count(*), sum(m) FROM t GROUP BY k ORDER BY k; -- split
SELECT s, c, string_agg(c, s ORDER BY s DESC, id), json_agg(n ORDER BY e, id)::text, jsonb_object_agg(id, u) FROM t GROUP BY s, c ORDER BY s, c; -- split
SELECT s, string_agg(DISTINCT c, '-' ORDER BY c), array_agg(DISTINCT e), array_agg(DISTINCT v % 3 ORDER BY v % 3 DESC) FILTER (WHERE id > 900), count(DISTINCT v) FROM t GROUP BY s ORDER BY s; -- split
SELECT e, mode() WITHIN GROUP (ORDER BY v), mode() WITHIN GROUP (ORDER BY s DESC), mode() WITHIN GROUP (ORDER BY k) FILTER (WHERE v > 18), mode() WITHIN GROUP (ORDER BY n) + 0.000, percentile_disc(0.5) WITHIN GROUP (ORDER BY m) FROM t GROUP BY e ORDER BY e; -- split
SELECT k, digest(v ORDER BY id), digest(DISTINCT v), digest(id ORDER BY id) FILTER (WHERE id < 20), sum(f ORDER BY id) FROM t GROUP BY k HAVING digest(v ORDER BY id) > 1000 ORDER BY k; -- split
SELECT k, rank(5) WITHIN GROUP (ORDER BY v), percentile_cont(k / 40.0) WITHIN GROUP (ORDER BY f), regr_count(DISTINCT v, k) FROM t GROUP BY k ORDER BY k; -- split
SELECT digest(v ORDER BY id), array_agg(DISTINCT k), mode() WITHIN GROUP (ORDER BY u), string_agg('x', ''), count(*) FROM t; -- split
SELECT digest(v), array_agg(DISTINCT k), mode() WITHIN GROUP (ORDER BY u), json_agg(s)::text FROM t WHERE id % 2 = 2; -- split
SELECT k, digest(v) FROM t WHERE id % 2 = 2 GROUP BY k; -- split
SELECT name, jsonb_agg(jsonb_build_object('name', name, 'id', id, 'row', ROW(s, name)) ORDER BY id, k), string_agg(DISTINCT name || c, ',') FROM t RIGHT JOIN d USING (k) GROUP BY name ORDER BY name; -- split
SELECT f, NULL::text, array_agg(positive(v) ORDER BY id) FILTER (WHERE v > 0), array_agg(100 / v ORDER BY id) FILTER (WHERE v <> 0) FROM t GROUP BY 1, 2 ORDER BY 1; -- split
SELECT k, array_agg(positive(v)) FROM t GROUP BY k; -- split
SELECT k, jsonb_object_agg(s, id) FROM t GROUP BY k; -- split
SELECT k, jsonb_object_agg(nullif(k, 30), 1 ORDER BY id) FROM t GROUP BY k ORDER BY k LIMIT 3;
SELECT k, array_agg(odd ORDER BY odd), string_agg(s, (SELECT max(name) FROM d) ORDER BY id) FROM t GROUP BY k ORDER BY k LIMIT 5; -- split
SELECT first, count(*) FROM (SELECT k, (array_agg(s ORDER BY at, id))[1] AS first FROM t GROUP BY k) x GROUP BY 1 ORDER BY 1; -- split
SELECT n + 0.000, array_agg(total ORDER BY k) FROM (SELECT k, n, sum(m) AS total FROM t GROUP BY 1, 2) x GROUP BY n ORDER BY n; -- split
