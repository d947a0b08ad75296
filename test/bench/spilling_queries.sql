-- Queries over spilling_data.sql that must hold state for every row. "-- name:" starts each query.

-- name: distinct_count
SELECT count(DISTINCT key) FROM items;

-- name: text_groups
SELECT name, count(*), sum(amount) FROM items GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- name: join
SELECT count(*), sum(child.amount * parent.amount), count(*) FILTER (WHERE child.key < parent.parent)
FROM items child JOIN items parent ON parent.key = child.parent;

-- name: sort
-- OFFSET without LIMIT sorts every row, but sends few to the client.
SELECT key, name FROM items ORDER BY key OFFSET (SELECT n - 100 FROM items_size);
