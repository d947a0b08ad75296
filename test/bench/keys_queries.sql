-- Grouping on the keys of keys_data.sql. "-- name:" starts each query.

-- name: skewed
SELECT skewed, count(*) AS n, sum(amount) FROM hits GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;

-- name: skewed_text
SELECT skewed_text, count(*) AS n, sum(amount) FROM hits GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;

-- name: nearly_distinct
SELECT scattered, count(*) AS n, sum(amount) FROM hits GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;

-- name: nearly_distinct_text
SELECT scattered_text, count(*), sum(amount) AS total, min(id) AS earliest
FROM hits GROUP BY 1 ORDER BY total DESC, earliest LIMIT 10;

-- name: nearly_distinct_count
SELECT count(DISTINCT scattered) FROM hits;
