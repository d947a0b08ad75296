-- age and a time zone that a column names, over two tables: month ends, clock changes, NULLs, infinities, BC dates and names of no zone.
CREATE TABLE a (id int, zone varchar(40), born timestamptz);
INSERT INTO a VALUES (0, 'America/Chicago', '2020-01-31 23:30+00'), (1, 'australia/lord_howe', '2020-02-29 00:00+00'), (2, 'CEST', '2021-11-07 06:45+00'),
  (3, 'UTC+3', '2023-03-31 12:00+00'), (4, NULL, NULL), (6, 'Nowhere', '0044-03-15 BC'), (7, 'MSK', 'infinity');
CREATE TABLE t AS SELECT id, id % 6 AS a, tz, tz AT TIME ZONE 'UTC' AS ts FROM (
  SELECT i AS id, CASE i WHEN 1 THEN NULL WHEN 2 THEN 'infinity' WHEN 4 THEN '-infinity'
    ELSE (ARRAY['2021-03-14 00:00+00', '2021-11-07 00:00+00', '2021-10-02 12:00+00', '2021-04-03 12:00+00', '2021-02-28 20:00+00']::timestamptz[])[i % 5 + 1] + i / 30 * interval '30 min' END AS tz
  FROM generate_series(1, 540) i) x;
ANALYZE;
-- queries
SET LOCAL TimeZone = 'America/Chicago';
SELECT t.id, tz AT TIME ZONE zone, ts AT TIME ZONE zone FROM t JOIN a ON a.id = t.a GROUP BY 1, 2, 3 ORDER BY 1; -- split
SELECT (tz AT TIME ZONE coalesce(zone, 'Asia/Tokyo'))::date, count(*) FROM t LEFT JOIN a ON a.id = t.a GROUP BY 1 ORDER BY 1; -- split
SELECT max(tz AT TIME ZONE zone) FROM t JOIN a ON a.id = t.a + 2; -- split
SELECT max(tz AT TIME ZONE zone) FROM t JOIN a ON a.id = t.a + 7; -- split
SELECT t.id, age(tz, born), age(born AT TIME ZONE 'UTC', ts) FROM t JOIN a ON a.id = t.a WHERE t.id > 4 GROUP BY 1, 2, 3 ORDER BY 1; -- split
SELECT extract(year FROM age(tz, born)) * 12 + extract(month FROM age(tz, born)), count(*) FROM t JOIN a ON a.id = t.a WHERE t.id > 4 GROUP BY 1 ORDER BY 1; -- split
SELECT min(age(tz, born)) FROM t JOIN a ON a.id = t.a + 6; -- split
