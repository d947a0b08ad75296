-- An enum's text follows renamed and added labels, in prepared statements too, and sorts as text.
CREATE TYPE size AS ENUM ('small', 'large', '', 'énorme');
CREATE DOMAIN parcel AS size;
CREATE TABLE t WITH (fillfactor = 20) AS SELECT i AS id, (enum_range(NULL::size))[i % 5] AS sz, (enum_range(NULL::size))[i % 2 + 1]::parcel AS b FROM generate_series(1, 300) i;
CREATE TABLE d AS SELECT i AS id, (enum_range(NULL::size))[i] AS sz FROM generate_series(1, 5) i;
ALTER TYPE size ADD VALUE 'tiny' BEFORE 'small';
UPDATE t SET sz = 'tiny' WHERE id % 70 = 0;
ANALYZE;
-- queries
PREPARE sizes AS SELECT sz::text, b::varchar, count(*) FROM t GROUP BY 1, 2 ORDER BY 1, 2;
EXECUTE sizes; -- split
ALTER TYPE size RENAME VALUE 'small' TO 'petite';
EXECUTE sizes; -- split
DEALLOCATE sizes;
SELECT min(sz::text), max(sz::text), count(DISTINCT sz::text), count(*) FILTER (WHERE sz::text LIKE '%e' OR sz::text = b::text) FROM t; -- split
SELECT id, sz::text FROM t ORDER BY 2 DESC NULLS LAST, id LIMIT 3; -- split
SELECT coalesce(t.sz, d.sz)::text, d.sz::text, count(*) FROM t FULL JOIN d ON t.id = d.id * 70 GROUP BY 1, 2 ORDER BY 1, 2; -- split
SELECT name, sum(n) FROM (SELECT sz::text AS name, b, count(*) AS n FROM t GROUP BY 1, 2) s GROUP BY 1 ORDER BY 1; -- split
