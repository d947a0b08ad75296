-- to_char follows the session's time zone from one query to the next, also once its results are cached.
CREATE TABLE t WITH (fillfactor = 20) AS SELECT id, tz, tz AT TIME ZONE 'UTC' AS ts, (tz AT TIME ZONE 'UTC')::date AS d FROM (
  SELECT i AS id, CASE i WHEN 1 THEN NULL WHEN 2 THEN 'infinity' WHEN 3 THEN '-infinity' WHEN 4 THEN '0044-03-15 12:00+00 BC' WHEN 5 THEN '1883-11-18 17:59:59+00'
    ELSE timestamptz '2021-10-30 12:00+00' + i * interval '47 min' END AS tz FROM generate_series(1, 300) i) x;
ANALYZE;
-- queries
SELECT to_char(tz, 'YYYY-MM-DD BC TZ'), to_char(d, 'Dy OF'), to_char(ts, 'IYYY-IW'), count(*), min(id) FROM t GROUP BY 1, 2, 3 ORDER BY 5; -- split
SET LOCAL TimeZone = 'America/Chicago';
SELECT to_char(tz, 'YYYY-MM-DD BC TZ'), to_char(d, 'Dy OF'), to_char(ts, 'IYYY-IW'), count(*), min(id) FROM t GROUP BY 1, 2, 3 ORDER BY 5; -- split
SELECT count(DISTINCT to_char(date_trunc('day', tz), 'HH24 DD TMMonth')), max(to_char(tz AT TIME ZONE 'Asia/Kathmandu', 'DD HH24:MI:SS')) FROM t; -- split
SET LOCAL TimeZone = 'Pacific/Apia';
SET LOCAL DateStyle = 'SQL, DMY';
SELECT to_char(tz, 'YYYY-MM-DD BC TZ'), to_char(d, 'Dy OF'), to_char(ts, 'IYYY-IW'), count(*), min(id) FROM t GROUP BY 1, 2, 3 ORDER BY 5; -- split
SELECT count(DISTINCT to_char(date_trunc('day', tz), 'HH24 DD TMMonth')), max(to_char(tz AT TIME ZONE 'Asia/Kathmandu', 'DD HH24:MI:SS')) FROM t; -- split
