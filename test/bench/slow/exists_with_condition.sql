-- EXISTS stops at the first match.
CREATE TABLE f AS SELECT i AS id, i % 3 AS g FROM generate_series(1, 400000) i;
CREATE TABLE d AS SELECT i AS id, i % 3 AS g FROM generate_series(1, 30000) i;
VACUUM ANALYZE;
-- queries
SELECT count(*) FROM f WHERE EXISTS (SELECT FROM d WHERE d.g = f.g AND d.id <> f.id);
