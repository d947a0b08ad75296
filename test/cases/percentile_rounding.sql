-- percentile_cont rounds as the server does, which fuses a multiplication and an addition on arm64.
CREATE TABLE readings AS SELECT i % 150 AS sensor, (i * 6007 % 997) / 11.0::float8 AS level FROM generate_series(1, 1500) i;
ANALYZE;
-- queries
SELECT sensor, percentile_cont(0.3) WITHIN GROUP (ORDER BY level) FROM readings GROUP BY 1 ORDER BY 1; -- split
SELECT sensor, percentile_cont(ARRAY[0.07, 0.61, 0.999]) WITHIN GROUP (ORDER BY level DESC) FROM readings GROUP BY 1 ORDER BY 1; -- split
SELECT sensor, percentile_cont(0.3) WITHIN GROUP (ORDER BY level * interval '1 day') FROM readings GROUP BY 1 ORDER BY 1; -- split
