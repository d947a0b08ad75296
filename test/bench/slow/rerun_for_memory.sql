-- A join side or a group outgrows work_mem.
CREATE TABLE users AS SELECT i::bigint AS id, 'User' || i || '@example.org' AS email, 'First' || i % 500 AS first_name, 'Last' || i % 5000 AS last_name FROM generate_series(1, 100000) i;
ALTER TABLE users ADD PRIMARY KEY (id);
CREATE TABLE orders AS SELECT i::bigint AS id, 1 + (hashint4(i) & 2147483647)::bigint % 100000 AS user_id, (i % 9000 * 0.01)::numeric(12, 2) AS total FROM generate_series(1, 1000000) i;
VACUUM ANALYZE;
-- queries
SELECT u.id, email, first_name, last_name, count(o.id), sum(total) FROM users u LEFT JOIN orders o ON o.user_id = u.id GROUP BY u.id ORDER BY 6 DESC NULLS LAST, 1 LIMIT 25;
