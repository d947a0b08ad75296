-- A build side has both a text key that may be NULL and a column that the backend computes.
CREATE TABLE fact AS SELECT i AS id, (i % 9)::text AS code FROM generate_series(1, 1000) i;
CREATE TABLE dim AS SELECT i AS id, nullif(i % 7, 0)::text AS code FROM generate_series(1, 100) i;
VACUUM ANALYZE;
-- queries
SELECT max(upper(dim.code)) FROM fact JOIN dim USING (code); -- split
SELECT sum(hashint4(dim.id)) FROM fact JOIN dim USING (code); -- split
SELECT sum(hashint4(dim.id)) FROM fact LEFT JOIN dim USING (code); -- split
