-- A correlated CTE follows the outer row when the first rerun comes late.
CREATE TABLE fact AS SELECT i % 10 AS k, (i % 100)::numeric AS amount FROM generate_series(1, 4000) i;
CREATE TABLE rate AS SELECT i AS k, 1.5 AS factor FROM generate_series(0, 9) i;
CREATE TABLE ask (n int, cap numeric);
INSERT INTO ask VALUES (1, 1000), (5, 'Infinity');
VACUUM ANALYZE;
-- queries
SELECT n, (WITH r AS MATERIALIZED (SELECT * FROM rate WHERE k < ask.n) SELECT count(*) FROM fact JOIN r USING (k) WHERE amount * factor < ask.cap) FROM ask; -- split
