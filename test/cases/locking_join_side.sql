-- A subquery that locks rows may be a join's other side.
CREATE TABLE fact AS SELECT i % 10 AS k, i AS v FROM generate_series(1, 4000) i;
CREATE TABLE job AS SELECT i AS k FROM generate_series(1, 10) i;
-- queries
SELECT sum(v) FROM fact JOIN (SELECT k FROM job FOR UPDATE) j USING (k); -- split
SELECT sum(v) FROM fact WHERE k IN (SELECT k FROM job ORDER BY k LIMIT 3 FOR SHARE SKIP LOCKED); -- split
