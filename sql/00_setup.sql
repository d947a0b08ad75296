-- Tables for the other scripts, and the check that they use. It passes with or without a device.
CREATE TABLE sales WITH (autovacuum_enabled = off) AS
SELECT i / 4 AS receipt, (i % 50 + 1)::int2 AS store, nullif(i % 13, 0)::int8 AS units,
       (i % 997 * 0.25)::numeric(8, 2) AS amount, round(i % 89 / 7.0, i % 4) AS weight,
       (i % 64 * 0.125)::float8 AS rate, i % 3 = 0 AS paid, date '2024-01-01' + i % 400 AS due,
       timestamptz '2024-01-01 UTC' + i * interval '17 min' AS sold,
       nullif('item ' || i % 30, 'item 7') AS item, chr(65 + i % 3)::char(3) AS grade
FROM generate_series(1, 30000) i;
CREATE TABLE stores AS SELECT i AS store, 'region ' || i % 4 AS region FROM generate_series(1, 45) i;
VACUUM ANALYZE sales, stores;

CREATE FUNCTION answer(query text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    found_row record;
    found_rows text[] := '{}';
BEGIN
    FOR found_row IN EXECUTE query LOOP
        found_rows := found_rows || found_row::text;
    END LOOP;
    RETURN found_rows;
END $$;

-- Runs a query with a stock plan, then split at each share, from the heap and from the cache.
CREATE FUNCTION compare(query text, OUT terminal text, OUT rows int, OUT equal bool, OUT rerun bool)
LANGUAGE plpgsql
SET split_exec.enabled = off SET split_exec.force = on
SET split_exec.device_share = 0 SET split_exec.use_cache = on
AS $$
DECLARE
    stock text[] := answer(query);
    share text;
    cached text;
    plan jsonb;
BEGIN
    SELECT cardinality(stock), true, false INTO rows, equal, rerun;
    SET LOCAL split_exec.enabled = on;
    FOREACH share IN ARRAY '{0, 0.13, 0.5, 0.87, 1}'::text[] LOOP
        FOREACH cached IN ARRAY '{off, on}'::text[] LOOP
            PERFORM set_config('split_exec.device_share', share, true),
                    set_config('split_exec.use_cache', cached, true);
            EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || query INTO plan;
            terminal := jsonb_path_query_first(plan, 'strict $.**.Terminal') #>> '{}';
            rerun := rerun OR plan @? 'strict $.**.Rerun' IS TRUE;
            equal := equal AND answer(query) = stock;
        END LOOP;
    END LOOP;
END $$;
