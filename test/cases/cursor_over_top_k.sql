-- A cursor over ORDER BY and LIMIT survives a rerun.
CREATE TABLE t AS SELECT i AS id, CASE WHEN i = 77 THEN 'NaN' ELSE (i % 50)::numeric END AS n FROM generate_series(1, 4000) i;
VACUUM ANALYZE t;
-- queries
DECLARE c CURSOR FOR SELECT id, n FROM t ORDER BY n DESC, id LIMIT 3;
FETCH ALL c;
CLOSE c; -- split
