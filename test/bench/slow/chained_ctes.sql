-- Planning time follows the query's size.
CREATE TABLE t AS SELECT i % 100 AS x, i % 7 AS y FROM generate_series(1, 200000) i;
VACUUM ANALYZE;
SELECT 'CREATE VIEW v AS WITH s0 AS (SELECT x, count(*) c FROM t GROUP BY 1), '
    || string_agg(format('s%s AS (SELECT x, sum(y) + max(c) c FROM t JOIN s%s USING (x) GROUP BY 1)', i, i - 1), ', ')
    || ' SELECT * FROM s14' FROM generate_series(1, 14) i \gexec
CREATE FUNCTION plan_it() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'EXPLAIN SELECT * FROM v'; END $$;
-- queries
SELECT plan_it();
