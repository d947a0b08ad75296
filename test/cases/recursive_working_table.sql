-- A recursive query keeps all its rows when a level outgrows memory.
CREATE TABLE edge AS
SELECT 0 AS src, i AS dst FROM generate_series(1, 8000) i
UNION ALL SELECT i, i + 1000000 FROM generate_series(1, 8000) i;
VACUUM ANALYZE edge;
-- queries
SET work_mem = '64kB';
WITH RECURSIVE walk(node, depth) AS (SELECT 0, 0 UNION ALL SELECT DISTINCT dst, depth + 1 FROM edge JOIN walk ON src = node) SELECT depth, count(*) FROM walk GROUP BY 1 ORDER BY 1; -- split
