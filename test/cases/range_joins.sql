-- A join on a lower and an upper bound finds every pair, whichever side has the bounds and however the ranges overlap.
CREATE TABLE p AS SELECT i AS id, nullif(i * 37 % 500, 74) AS x, (i * 37 % 500 / 4.0)::numeric(8, 2) AS n, i * 37 % 500 / 3.0 AS wide,
    CASE i WHEN 5 THEN 'NaN' WHEN 6 THEN '-Infinity' WHEN 7 THEN '-0' ELSE i * 37 % 500 / 4.0 END::float8 AS f,
    CASE i WHEN 8 THEN 'infinity' WHEN 9 THEN '-infinity' ELSE timestamptz '2024-03-01 UTC' + i * interval '47 min' END AS at,
    date '2024-03-01' + i % 40 AS day, 's' || i % 5 AS s,
    CASE i % 300 WHEN 0 THEN 9223372036854775807 WHEN 1 THEN -9223372036854775808 ELSE i END AS edge
FROM generate_series(1, 900) i;
-- Nested, overlapping, equal, empty and reversed ranges, some with a NULL end.
CREATE TABLE r AS SELECT i AS id, nullif(lo, 26) AS lo, CASE WHEN i % 17 > 0 THEN lo + (ARRAY[0, 1, 3, -2, 9, 0, 2, 120])[1 + i % 8] END AS hi, 'r' || i % 4 AS s
FROM generate_series(1, 90) i, LATERAL (SELECT i % 80 * 13 % 600 - 26 AS lo) l;
CREATE TABLE ends (lo int8, hi int8);
INSERT INTO ends VALUES (-9223372036854775808, 9223372036854775807), (9223372036854775807, 9223372036854775807),
    (-9223372036854775808, -9223372036854775808), (5, 9223372036854775807), (-9223372036854775808, 5);
CREATE TABLE nothing (LIKE r);
CREATE FUNCTION told(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', n; RETURN n; END $$;
ANALYZE;
-- queries
SELECT r.id, count(*), sum(p.id) FROM p JOIN r ON x BETWEEN lo AND hi GROUP BY 1 ORDER BY 1; -- split
SELECT r.s, count(*), sum(p.id), sum(r.id) FROM p LEFT JOIN r ON lo < x AND hi > x GROUP BY 1 ORDER BY 1; -- split
SELECT r.id, count(*), sum(p.id) FROM r LEFT JOIN p ON x >= lo AND x < hi AND p.id % 3 <> r.id % 3 GROUP BY 1 ORDER BY 1; -- split
SELECT s, count(*), sum(id) FROM p WHERE EXISTS (SELECT FROM r WHERE x > lo AND x <= hi AND (r.id + p.id) % 5 = 0) GROUP BY 1 ORDER BY 1; -- split
SELECT s, count(*), sum(id) FROM p WHERE NOT EXISTS (SELECT FROM r WHERE x BETWEEN lo AND hi) GROUP BY 1 ORDER BY 1; -- split
SELECT s, count(*), sum(id) FROM r WHERE EXISTS (SELECT FROM p WHERE x > lo AND x < hi) GROUP BY 1 ORDER BY 1; -- split
SELECT s, count(*), sum(id) FROM r WHERE NOT EXISTS (SELECT FROM p WHERE x BETWEEN lo AND hi AND p.id < r.id * 9) GROUP BY 1 ORDER BY 1; -- split
SELECT count(*), sum(p.id * g) FROM p JOIN generate_series(-5, 520, 7) g ON g BETWEEN x - 5 AND x + 5; -- split
SELECT g, count(r.id), sum(r.id) FROM generate_series(-30, 700, 11) g LEFT JOIN r ON lo <= g AND (hi IS NULL OR g < hi) GROUP BY 1 ORDER BY 1; -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON (x >= lo OR lo IS NULL) AND (hi IS NULL OR x <= hi); -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON x >= lo AND (x IS NULL OR x <= hi) AND (lo IS NULL OR x <= hi + 9); -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON x >= lo AND x < coalesce(hi, 400); -- split
SELECT count(*), sum(p.id) FROM p JOIN ends ON edge BETWEEN lo AND hi; -- split
SELECT count(*), sum(p.id) FROM p JOIN ends ON edge > lo AND edge < hi; -- split
SELECT count(*), sum(lo % 7) FROM ends WHERE EXISTS (SELECT FROM p WHERE edge > lo AND edge <= hi); -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON n > lo * 0.2 AND n < hi * 0.2501; -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON wide > lo / 3.0 - 1e-16 AND wide < hi / 3.0 + 1e-16; -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON f >= (lo / 4.0)::float4 AND f <= coalesce(hi / 4.0::float8, 'NaN'); -- split
SET LOCAL timezone = 'America/New_York';
SELECT d, count(p.id), sum(n) FROM generate_series(timestamptz '2024-02-28', '2024-04-02', '1 day') d LEFT JOIN p ON at >= d AND at < d + interval '1 day' GROUP BY d ORDER BY d; -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON at >= date '2024-03-01' + lo / 20 AND at < timestamp '2024-03-01' + hi * interval '2 hours'; -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON day > date '2024-03-01' + lo / 20 AND day < timestamp '2024-03-01' + hi * interval '2 hours'; -- split
SELECT count(*), sum(p.id * r.id) FROM p JOIN r ON day > date '2024-03-01' + lo / 20 AND day < timestamptz '2024-03-01' + hi * interval '2 hours'; -- split
SELECT count(*), count(lo) FROM p LEFT JOIN nothing ON x BETWEEN lo AND hi; -- split
SELECT count(*), count(x) FROM r LEFT JOIN p ON x BETWEEN hi + 200 AND lo; -- split
SELECT count(*), sum(b.id), max(upper(p.s) COLLATE "C") FROM p LEFT JOIN r a ON x BETWEEN a.lo AND a.hi RIGHT JOIN r b ON a.hi BETWEEN b.lo AND b.hi AND lower(p.s) <> b.s; -- split
SELECT p.id, r.id, r.s FROM p JOIN r ON x BETWEEN lo AND hi ORDER BY r.s DESC, p.id, r.id LIMIT 20; -- split
SELECT count(*) FROM p JOIN r ON x >= lo AND x <= hi + 2147483600; -- split
SELECT count(*) FROM p JOIN r ON x >= lo + 9000 AND x <= told(hi) + 9000; -- split
SELECT count(*) FROM p JOIN r ON x >= lo + 9000 AND x <= hi + 9000 + (SELECT told(count(*)::int) FROM r); -- split
SELECT g, (SELECT count(*) FROM p JOIN r ON x BETWEEN lo - g AND lo + g) FROM generate_series(-1, 1) g ORDER BY g; -- split
