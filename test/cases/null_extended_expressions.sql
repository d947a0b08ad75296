-- An expression over an outer join's missing side is evaluated, not assumed NULL.
CREATE DOMAIN required AS int NOT NULL;
CREATE TABLE fact AS SELECT i % 10 AS k FROM generate_series(1, 4000) i;
CREATE TABLE dim AS SELECT 1 AS k, 7 AS w, 'a' AS name;
VACUUM ANALYZE;
-- queries
SELECT w::required, count(*) FROM fact LEFT JOIN dim USING (k) GROUP BY 1 ORDER BY 1;
SELECT w::required, count(*) FROM fact JOIN dim USING (k) GROUP BY 1 ORDER BY 1; -- split
SELECT count(*) FROM fact LEFT JOIN dim USING (k) WHERE name <> ALL ('{}'::text[]); -- split
SELECT count(*) FROM fact LEFT JOIN dim USING (k) WHERE NOT upper(name) LIKE ANY ('{}'::text[]);
SELECT count(ARRAY[w]), count(concat(name)), count(ROW(w)) FROM fact LEFT JOIN dim USING (k);
SELECT count(upper(name)) FROM fact LEFT JOIN dim USING (k); -- split
