-- A mostly toasted column is left to the backend, and on a join's other side is read for the matched rows only, whatever the join and the terminal.
CREATE TABLE doc (id int, g int, body text, tag varchar, padded char(3000), bytes bytea);
ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
INSERT INTO doc SELECT i, i % 7, CASE i % 10 WHEN 2 THEN NULL WHEN 3 THEN '' ELSE repeat(md5((i % 90)::text) || 'é', 80) END,
    repeat(chr(97 + i % 4), 2500), nullif(i % 3, 0), repeat('ab', 1500 + i % 2)::bytea FROM generate_series(1, 400) i;
CREATE TABLE hit AS SELECT i, nullif(i % 30, 0) * 15 AS id, i % 5 AS k FROM generate_series(1, 5000) i;
ANALYZE;
-- queries
SELECT count(*), count(body), count(nullif(body, '')), count(coalesce(body, tag)), sum(octet_length(padded)), sum(length(bytes)) FROM doc;
SELECT substr(body, 30, 5), length(padded), count(*) FROM doc WHERE tag <> repeat('a', 2500) GROUP BY 1, 2 ORDER BY 1, 2;
SELECT sum(length(substr(body, 1, g - 1))) FROM doc WHERE g > 0;
SELECT sum(length(substr(body, 1, g - 1))) FROM doc;
SELECT count(*) FROM doc WHERE CASE WHEN g = 1 THEN body ELSE tag END LIKE 'b%' OR padded = '1';
SELECT count(body), count(tag), sum(length(body)) FROM hit JOIN doc USING (id) WHERE i < 60;
SELECT count(body), count(nullif(body, '')), sum(length(coalesce(body, 'x'))), count(*) FILTER (WHERE body IS NULL) FROM hit LEFT JOIN doc USING (id) WHERE i < 60;
SELECT count(body), sum(length(body)), count(*) FILTER (WHERE body IS DISTINCT FROM '') FROM (SELECT * FROM hit WHERE i < 60) h FULL JOIN doc USING (id);
SELECT count(body), sum(length(body)), count(*) FILTER (WHERE coalesce(body, '') = '') FROM doc RIGHT JOIN hit USING (id);
SELECT count(*) FROM hit WHERE i < 60 AND EXISTS (SELECT FROM doc WHERE doc.id = hit.id AND length(body) > i * 70);
SELECT count(*) FROM hit WHERE i < 60 AND NOT EXISTS (SELECT FROM doc WHERE doc.id = hit.id AND substr(body, k, 1) > '5');
SELECT md5(body), n FROM (SELECT body, count(*) AS n FROM hit LEFT JOIN doc USING (id) WHERE i < 60 GROUP BY 1) s ORDER BY 1;
SELECT md5(min(body)), md5(max(tag)), count(DISTINCT body) FROM hit JOIN doc USING (id) WHERE i < 60;
SELECT i, body FROM hit JOIN doc USING (id) WHERE i < 60 ORDER BY body, i LIMIT 3;
SELECT i, length(body), rank() OVER (PARTITION BY k ORDER BY tag) FROM hit JOIN doc USING (id) WHERE i < 60 ORDER BY i;
SELECT count(*), sum(length(a.body)), count(b.body) FROM hit JOIN doc a USING (id) LEFT JOIN doc b ON b.id = i AND b.tag = a.tag WHERE i < 60;
SELECT count(*), sum(b.id) FROM hit JOIN doc a USING (id) JOIN doc b ON b.body = a.body WHERE i < 60;
SELECT sum(length(v)) FROM (SELECT body FROM hit JOIN doc USING (id) WHERE i < 60 UNION ALL SELECT tag FROM doc WHERE g = 1) u (v);
SELECT k, length(body), count(*) FROM hit JOIN doc USING (id) WHERE i < 60 GROUP BY ROLLUP (k, length(body)) ORDER BY 1, 2, 3;
