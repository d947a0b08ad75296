-- A variance or a deviation that the arms finish for another block has PostgreSQL's digits and scale.
CREATE TABLE t AS SELECT i % 400 AS k, CASE WHEN i % 400 > 3 OR i < 4 THEN hashint4(i) % (1 + i % 400 * 50) END AS n,
    (hashint4(-i) % 100000 * 0.01)::numeric(8, 2) AS m, round(i % 13 / 7.0, i % 5) AS ragged, i % 400 / 2 AS flat,
    hashint4(i)::int8 * 1000000000 AS big, (i % 7 * 1e-12)::numeric(14, 12) AS tiny
FROM generate_series(1, 4000) i;
ANALYZE;
-- queries
SELECT k, a + 0, b + 0, c + 0, d + 0 FROM (SELECT k, stddev(n) a, stddev_pop(n) b, variance(n) c, var_pop(n) d FROM t GROUP BY k) g JOIN (SELECT DISTINCT k FROM t) u USING (k) ORDER BY 1; -- split
SELECT k, max(a), max(b), max(c) FROM (SELECT k, stddev(m) a, stddev(ragged) b, stddev(flat) c FROM t GROUP BY k) g GROUP BY k ORDER BY 1; -- split
SELECT k, max(a), max(b) FROM (SELECT k, stddev(big) a, var_pop(big) b FROM t GROUP BY k) g GROUP BY k ORDER BY 1; -- split
SELECT k, max(a), max(b) FROM (SELECT k, stddev(tiny) a, variance(tiny) b FROM t GROUP BY k) g GROUP BY k ORDER BY 1; -- split
SELECT k FROM t GROUP BY k HAVING stddev(n) / nullif(avg(abs(n)), 0) > 1.2 ORDER BY stddev(m) DESC, k LIMIT 20; -- split
