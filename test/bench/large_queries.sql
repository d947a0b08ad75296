-- Queries over large_data.sql. "-- name:" starts each query.

-- name: distinct_integers
SELECT count(DISTINCT r) FROM numbers;

-- name: distinct_long_text
SELECT count(DISTINCT t) FROM long_keys;

-- name: distinct_expression
SELECT count(DISTINCT to_char(at, 'YYYY-MM-DD HH24:MI:SS')) FROM ticks;

-- name: wide_groups
SELECT u.id, email, first_name, last_name, count(o.id), sum(total)
FROM users u LEFT JOIN orders o ON o.user_id = u.id
GROUP BY u.id ORDER BY 6 DESC NULLS LAST, 1 LIMIT 25;

-- name: exists_with_condition
SELECT count(*) FROM members m WHERE EXISTS (SELECT FROM peers p WHERE p.g = m.g AND p.id <> m.id);

-- name: text_join
SELECT region, count(*), sum(amount) FROM visits JOIN visitors USING (token) GROUP BY 1 ORDER BY 1;

-- name: full_sort
-- OFFSET without LIMIT sorts every row, but sends few to the client.
SELECT key, payload FROM unsorted ORDER BY key OFFSET (SELECT n - 100 FROM unsorted_size);
