-- Run-time pruning of hash partitions, and of a date key against now().
CREATE TABLE h (k int, v int) PARTITION BY HASH (k);
SELECT format('CREATE UNLOGGED TABLE h%s PARTITION OF h FOR VALUES WITH (MODULUS 64, REMAINDER %s)', i, i) FROM generate_series(0, 63) i \gexec
INSERT INTO h SELECT i % 640, i FROM generate_series(1, 2000000) i;
CREATE TABLE d (day date, v int) PARTITION BY RANGE (day);
SELECT format('CREATE UNLOGGED TABLE d%s PARTITION OF d FOR VALUES FROM (%L) TO (%L)', i, current_date - i * 7 - 6, current_date - i * 7 + 1) FROM generate_series(0, 99) i \gexec
INSERT INTO d SELECT current_date - i % 700, i FROM generate_series(1, 2000000) i;
VACUUM ANALYZE;
-- queries
SET max_parallel_workers_per_gather = 0;
SELECT sum(v) FROM h WHERE k = (SELECT 5);
SELECT sum(v) FROM d WHERE day >= now() - interval '3 days';
