-- One grouping on each key of key_types_data.sql. "-- name:" starts each query.

-- name: low_text
SELECT low_text, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: middle_text
SELECT middle_text, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: high_text
SELECT high_text, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: integer_key
SELECT integer_key, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: uuid_key
SELECT uuid_key, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: inet_key
SELECT inet_key, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: nullable_integer
SELECT nullable_integer, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: nullable_text
SELECT nullable_text, count(*), sum(amount) FROM requests GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;
