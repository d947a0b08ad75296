-- unnest gives every element of each row's array, whatever the array's shape, element type and stored form.
CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE DOMAIN words AS varchar(9)[];
CREATE TABLE t AS SELECT i AS id, i % 9 AS g,
    CASE i % 8 WHEN 0 THEN NULL WHEN 1 THEN '{}' WHEN 2 THEN '{NULL,NULL}' WHEN 3 THEN '{{a,NULL,é},{"",B,abcde}}'
        WHEN 4 THEN '[-3:-2]={x,a}' ELSE ARRAY['t' || i % 11, repeat('y', i % 6), nullif('n' || i % 3, 'n0')] END::text[] COLLATE "en-x-icu" AS tags,
    CASE i % 5 WHEN 0 THEN '{}' WHEN 1 THEN '{{{1},{NULL}},{{-2147483648},{4}}}' WHEN 2 THEN NULL ELSE ARRAY[i % 7, -i, NULL, i % 7] END::int[] AS nums,
    ARRAY[-i % 5, NULL, 3]::int2[] AS shorts, ARRAY[i * -4294967296, NULL, 1] AS longs, ARRAY[i % 2 = 0, NULL, true] AS flags,
    ARRAY[i % 8 / 4.0, NULL, 'NaN']::float4[] AS singles, ARRAY[i % 8 / -4.0, '-Infinity']::float8[] AS doubles,
    ARRAY[md5((i % 6)::text), NULL, md5('')]::uuid[] AS ids, ARRAY[date '1999-12-25' + i % 12, 'infinity'] AS days,
    ARRAY['glad', NULL, (enum_range(NULL::mood))[i % 3]]::mood[] AS moods, ARRAY[4294967295, i % 3]::oid[] AS oids,
    ARRAY['a', 'a  ', 'b' || i % 2]::char(3)[] AS codes, ARRAY['w' || i % 4, 'w']::words AS words,
    ARRAY[inet '10.0.0.0' + i % 3, '::1'] AS ips, ARRAY[i % 4 / 2.0] AS prices, 'a,b' || i % 3 AS csv
FROM generate_series(1, 600) i;
CREATE TABLE long (id int, packed text[], apart text[], holes int[]) PARTITION BY hash (id);
CREATE TABLE long0 PARTITION OF long FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE long1 PARTITION OF long FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE long ALTER apart SET STORAGE EXTERNAL;
INSERT INTO long SELECT i, array_agg('tag ' || j % 5), array_agg(nullif(repeat('z', j % 9), 'zz')), array_agg(nullif(j % 3, 0) * j)
FROM generate_series(1, 4) i, generate_series(1, i * i * 60) j GROUP BY i;
CREATE TABLE d AS SELECT i AS k, 't' || i AS tag, 'name ' || i % 3 AS name, ARRAY[i, i + 1] AS pair FROM generate_series(0, 12) i;
CREATE TABLE nothing (LIKE t);
CREATE FUNCTION told(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', n; RETURN n; END $$;
ANALYZE;
-- queries
SELECT tag, count(*), sum(id) FROM t, unnest(tags) AS tag GROUP BY 1 ORDER BY 1; -- split
SELECT tag, count(*), count(DISTINCT g) FROM t LEFT JOIN LATERAL unnest(tags) AS tag ON true GROUP BY 1 ORDER BY 1; -- split
SELECT g, count(*), count(n), sum(n), min(n) FROM t LEFT JOIN unnest(nums) n ON n > g AND n <> 5 GROUP BY 1 ORDER BY 1; -- split
SELECT count(*), min(tag), max(length(tag)), sum(n) FROM t CROSS JOIN LATERAL unnest(tags) tag, unnest(nums) n WHERE tag LIKE '_%' AND n = g; -- split
SELECT count(*) FROM t, unnest(prices) p; -- split
SELECT s, f, count(*), sum(l) FROM t, unnest(shorts) s, unnest(flags) f, unnest(longs) l GROUP BY 1, 2 ORDER BY 1, 2; -- split
SELECT s, count(*), max(x) FROM t, unnest(singles) s, unnest(doubles) x GROUP BY 1 ORDER BY 1; -- split
SELECT u, min(day), count(*) FILTER (WHERE u < 'c81e728d-9d4c-2f63-6f06-7f89cc14862d') FROM t, unnest(ids) u, unnest(days) day GROUP BY 1 ORDER BY 1; -- split
SELECT m, o, count(*) FROM t, unnest(moods) m, unnest(oids) o GROUP BY 1, 2 ORDER BY 1, 2; -- split
SELECT c, w, ip, count(*) FROM t, unnest(codes) c, unnest(words) w, unnest(ips) ip GROUP BY 1, 2, 3 ORDER BY 1, 2, 3; -- split
SELECT part, count(*) FROM t, unnest(string_to_array(csv, ',')) part GROUP BY 1 ORDER BY 1; -- split
SELECT tag, count(*), sum(id) FROM long, unnest(packed) tag GROUP BY 1 ORDER BY 1; -- split
SELECT unnest(apart), count(*), sum(id) FROM long GROUP BY 1 ORDER BY 1; -- split
SELECT id, count(*), count(n), sum(n) FROM long, unnest(holes) n GROUP BY 1 ORDER BY 1; -- split
SELECT name, count(*), sum(id) FROM t, unnest(tags) e JOIN d ON d.tag = e GROUP BY 1 ORDER BY 1; -- split
SELECT n, count(*) FROM t LEFT JOIN d ON k = id, unnest(pair) n GROUP BY 1 ORDER BY 1; -- split
SELECT k, count(*), count(n), sum(n) FROM (t CROSS JOIN unnest(nums) n) RIGHT JOIN d ON n = k GROUP BY 1 ORDER BY 1; -- split
SELECT tag, sum(times) FROM (SELECT tags, count(*) AS times FROM t GROUP BY 1) s, unnest(tags) tag GROUP BY 1 ORDER BY 1; -- split
SELECT sum(times / n) FROM (SELECT nums, count(*) AS times FROM t GROUP BY 1) s, unnest(nums) n; -- split
SELECT n, sum(CASE WHEN id = 3 THEN 'NaN' ELSE times * 1.0 END) FROM (SELECT id, nums, count(*) AS times FROM t WHERE id < 20 GROUP BY 1, 2) s, unnest(nums) n GROUP BY 1 ORDER BY 1; -- split
SELECT id, tag FROM t, unnest(tags) tag ORDER BY tag DESC, id LIMIT 9; -- split
SELECT g, tag, count(*) FROM t, unnest(tags) tag GROUP BY ROLLUP (g, tag) ORDER BY 1, 2, 3; -- split
SELECT sum(told(id)) FROM t, unnest(nums) n WHERE n = 6; -- split
SELECT count(*), max(tag) FROM nothing, unnest(tags) tag; -- split
SELECT unnest(tags), count(*) FROM t GROUP BY 1 ORDER BY 1; -- split
SELECT unnest(nums) / 100 AS n, name, count(*) FROM t JOIN d ON g = k GROUP BY 1, 2 HAVING count(*) > 1 ORDER BY 3 DESC, 1, 2 LIMIT 7; -- split
SELECT unnest(shorts) + 1, sum(CASE WHEN id = 3 THEN 'NaN' ELSE id * 1.0 END) FROM t GROUP BY 1 ORDER BY 1; -- split
SELECT unnest(holes) % 4, sum(CASE WHEN id = 3 THEN 'NaN' ELSE id * 1.0 END) FROM long GROUP BY 1 ORDER BY 1; -- split
SELECT unnest(ARRAY[1, NULL, 1]), g, count(*) FROM t GROUP BY 1, 2 ORDER BY 1, 2; -- split
SELECT count(*), max(c) FROM (SELECT count(*) AS c FROM t GROUP BY unnest(tags)) s; -- split
SELECT DISTINCT unnest(tags), g FROM t ORDER BY 1, 2; -- split
SELECT unnest(nums) FROM t INTERSECT SELECT k FROM d ORDER BY 1; -- split
SELECT k, (SELECT sum(n) FROM t, unnest(nums || k) n WHERE g = k) FROM d ORDER BY 1; -- split
SELECT unnest(shorts), unnest(days), count(*) FROM t GROUP BY 1, 2 ORDER BY 1, 2;
SELECT unnest(shorts), count(*) FROM t GROUP BY shorts ORDER BY 1, 2;
SELECT place, upper(tag), count(*) FROM t, unnest(tags) WITH ORDINALITY u (tag, place) GROUP BY 1, 2 ORDER BY 1, 2;
SELECT upper(tag), sum(p) FROM t, unnest(tags) tag, unnest(prices) p GROUP BY 1 ORDER BY 1;
