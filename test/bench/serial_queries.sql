-- Queries in which work on one thread could dominate on many cores. "-- name:" starts each.

-- name: join_orders_direct
SELECT o_priority, sum(l_extendedprice), max(o_orderdate) FROM lineitem JOIN orders ON o_orderkey=l_orderkey GROUP BY 1;

-- name: join_hashed
SELECT o_priority, sum(amount) FROM payments JOIN orders ON o_ref=ref GROUP BY 1;

-- name: join_text
SELECT o_priority, sum(amount) FROM payments JOIN orders ON o_code=code GROUP BY 1;

-- name: join_subquery
SELECT sum(l_extendedprice) FROM lineitem JOIN (SELECT l_orderkey k, avg(l_quantity) q FROM lineitem GROUP BY 1) s ON k=l_orderkey WHERE l_quantity<q;

-- name: agg_over_agg
SELECT n, count(*) FROM (SELECT l_orderkey, count(*) n FROM lineitem GROUP BY 1) s GROUP BY 1;

-- name: sort_text
SELECT l_comment FROM lineitem ORDER BY l_comment COLLATE "en-x-icu" LIMIT 10;

-- name: median_many_groups
SELECT l_suppkey, percentile_disc(0.5) WITHIN GROUP (ORDER BY l_extendedprice) FROM lineitem GROUP BY 1;

-- name: distinct_plus_sum
SELECT l_partkey, count(DISTINCT l_suppkey), count(DISTINCT l_shipdate), sum(l_quantity) FROM lineitem GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5;

-- name: all_groups_out
SELECT l_orderkey, sum(l_quantity), avg(l_extendedprice) FROM lineitem GROUP BY 1;

-- name: backend_column
SELECT count(*) FROM lineitem WHERE lower(l_comment) LIKE '%special%';

-- name: unvacuumed
SELECT sum(l_quantity) FROM fresh WHERE l_shipdate > '1995-01-01';
