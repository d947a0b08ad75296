-- Tables beside those of data.sql, for serial_queries.sql.
CREATE TABLE orders AS
SELECT l_orderkey AS o_orderkey, hashint8extended(l_orderkey, 1) AS o_ref, l_orderkey / 4 % 50000 AS o_custkey,
       min(l_shipdate) - 5 AS o_orderdate,
       ('{1-URGENT,2-HIGH,3-MEDIUM,4-LOW,5-NONE}'::text[])[1 + l_orderkey / 4 % 5] AS o_priority,
       'order-' || l_orderkey AS o_code
FROM lineitem GROUP BY 1 ORDER BY 1;

CREATE TABLE payments AS
SELECT hashint8extended(l_orderkey, 1) AS ref, 'order-' || l_orderkey AS code, l_extendedprice AS amount
FROM lineitem WHERE l_linenumber <= 2;

CREATE TABLE fresh WITH (autovacuum_enabled = off) AS
SELECT l_partkey, l_quantity, l_shipdate FROM lineitem LIMIT 1500000 * :scale;
