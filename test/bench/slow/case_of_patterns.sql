-- A CASE of n conditions that the backend computes.
CREATE UNLOGGED TABLE ua AS SELECT md5(i::text) AS t, repeat('x', 200) AS pad FROM generate_series(1, 50000) i;
VACUUM ANALYZE;
SELECT 'CREATE VIEW v AS SELECT CASE ' || string_agg(format('WHEN t ~ ''^%sa'' THEN %s', 10 + i, i), ' ')
    || ' END AS kind, count(*) FROM ua GROUP BY 1' FROM generate_series(1, 20) i \gexec
-- queries
SELECT * FROM v ORDER BY 1;
