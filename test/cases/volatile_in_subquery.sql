-- A volatile call inside a correlated subquery runs once a row.
CREATE TABLE fact AS SELECT i % 10 AS k, CASE WHEN i = 77 THEN 'NaN' ELSE i::numeric END AS n FROM generate_series(1, 1000) i;
CREATE TABLE dim AS SELECT i AS k FROM generate_series(0, 9) i;
CREATE SEQUENCE calls;
ANALYZE;
-- queries
SELECT setval('calls', 1, false);
SELECT count(*), max(n) FROM fact JOIN dim USING (k) WHERE (SELECT nextval('calls') + 0 * dim.k) <= 10; -- split
SELECT currval('calls');
SELECT count(*), max(n) FROM fact JOIN (SELECT k, nextval('calls') AS call FROM dim) d USING (k) WHERE call < 15;
SELECT currval('calls');
