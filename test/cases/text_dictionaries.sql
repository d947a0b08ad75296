-- Text of every short length keeps its bytes, whether its values repeat, differ in one byte, or turn from distinct to repeated along the table.
CREATE TABLE t (id int, alike text, turning text);
INSERT INTO t SELECT i, overlay(repeat('x', i % 41) PLACING (i % 3)::text FROM 1 + i / 41 % 41),
    CASE WHEN i / 12000 = 2 THEN left(md5((i % 7)::text), i % 33) ELSE left(repeat(md5(i::text), 3), 6 + i % 67 * (i % 2)) END
FROM generate_series(1, 48000) i;
VACUUM ANALYZE t;
-- queries
SELECT alike, count(*), sum(id) FROM t GROUP BY 1 ORDER BY 1; -- split
SELECT id, turning FROM t WHERE turning LIKE '%ab%' OR id % 100 = 0 ORDER BY id; -- split
SELECT count(DISTINCT turning), sum(length(turning)) FROM t; -- split
