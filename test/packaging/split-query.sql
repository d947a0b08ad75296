-- What a new installation must do: split a query, read it from the cache, and agree with stock.
\set ON_ERROR_STOP on
CREATE EXTENSION IF NOT EXISTS split_exec;
CREATE TABLE installed AS SELECT i % 7 AS kind, i * 0.01 AS price FROM generate_series(1, 200000) i;
VACUUM ANALYZE installed;

DO $$
DECLARE
    query text := 'SELECT kind, sum(price), avg(price) FROM installed GROUP BY kind';
    answer text := format('SELECT array_agg(q ORDER BY kind)::text FROM (%s) q', query);
    stock text;
    split text;
    plan jsonb;
BEGIN
    EXECUTE answer INTO stock;
    SET LOCAL split_exec.enabled = on;
    EXECUTE answer INTO split;
    EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || answer INTO plan;
    ASSERT split = stock, format('%s is not %s', split, stock);
    ASSERT plan @? '$.** ? (@."Custom Plan Provider" == "SplitExec" && @."Cached Pages" > 0)',
        jsonb_pretty(plan);
END $$;
DROP TABLE installed;
