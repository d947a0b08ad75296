-- Filling gaps with a range join.
CREATE TABLE t AS SELECT i AS id, timestamptz '2024-01-01 UTC' + i * interval '1 min' AS at FROM generate_series(1, 500000) i;
CREATE INDEX ON t (at);
VACUUM ANALYZE;
-- queries
SELECT b, count(id) FROM generate_series(timestamptz '2024-06-01 UTC', '2024-06-02 UTC', '1 min') b LEFT JOIN t ON at >= b AND at < b + interval '1 min' GROUP BY b ORDER BY b;
