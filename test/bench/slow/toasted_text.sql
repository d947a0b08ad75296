-- Stock detoasts nothing here, or one row in a hundred.
CREATE TABLE mail (g int, body text);
ALTER TABLE mail ALTER body SET STORAGE external;
INSERT INTO mail SELECT i % 100, repeat(md5(i::text), 150) FROM generate_series(1, 60000) i;
VACUUM ANALYZE;
-- queries
SELECT count(*) FROM mail WHERE body <> '';
SELECT sum(octet_length(body)) FROM mail;
SELECT avg(length(body)) FROM mail WHERE g = 1;
