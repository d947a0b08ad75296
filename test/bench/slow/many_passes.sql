-- More distinct values than work_mem holds.
CREATE UNLOGGED TABLE big AS SELECT hashint4(i) AS r FROM generate_series(1, 6000000) i;
CREATE TABLE long_keys AS SELECT repeat(md5(i::text), 30) AS t FROM generate_series(1, 100000) i;
CREATE TABLE ev AS SELECT timestamptz '2020-01-01 UTC' + i * interval '7 s' AS at FROM generate_series(1, 500000) i;
VACUUM ANALYZE;
-- queries
SELECT count(DISTINCT r) FROM big;
SELECT count(DISTINCT t) FROM long_keys;
SELECT count(DISTINCT to_char(at, 'YYYY-MM-DD HH24:MI:SS')) FROM ev;
