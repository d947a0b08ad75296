# Each snapshot gets its own answer from the column cache, whatever other sessions do.

setup
{
    CREATE TABLE t WITH (autovacuum_enabled = off) AS
    SELECT i AS id, 1 AS v FROM generate_series(1, 1000) i;

    CREATE FUNCTION split_sum(OUT total int8, OUT from_cache bool, OUT from_heap bool)
    SET split_exec.enabled = on SET split_exec.force = on SET split_exec.device_share = 0
    LANGUAGE plpgsql AS $$
    DECLARE
        plan jsonb;
    BEGIN
        SELECT sum(v) INTO total FROM t;
        EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) SELECT sum(v) FROM t' INTO plan;
        from_cache := jsonb_path_query_first(plan, '$.**."Cached Pages"')::int > 0;
        from_heap := jsonb_path_query_first(plan, '$.**."Heap Pages"')::int > 0;
    END $$;
}
setup { VACUUM t; }
setup { DO $$ BEGIN PERFORM split_exec.prewarm('t'); END $$; }
teardown { DROP TABLE t; DROP FUNCTION split_sum; }

session reader
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; DO 'BEGIN END'; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step read { SELECT * FROM split_sum(); }
step write { UPDATE t SET v = 0 WHERE ctid = '(3,1)'; }
step finish { COMMIT; }

session other
step other_begin { BEGIN; }
step other_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step other_read { SELECT * FROM split_sum(); }
step other_write { UPDATE t SET v = 2 WHERE ctid = '(0,1)'; }
step other_rewrite { ALTER TABLE t ALTER v TYPE int USING v * 3; }
step other_commit { COMMIT; }
step other_rollback { ROLLBACK; }
step vacuum { VACUUM t; }

# A write counts from its commit on, and only its pages leave the cache.
permutation read other_begin other_write read other_read other_commit read vacuum read
permutation other_begin other_write other_read other_rollback read vacuum read

# An old snapshot keeps its answer, and keeps VACUUM from marking the page for newer ones.
permutation repeatable other_write vacuum other_read read finish vacuum read

# A reader that waited for a rewrite reads the new file.
permutation other_begin other_rewrite read other_commit vacuum read

# Serializable readers go to the heap, so that write skew is caught.
permutation serializable other_serializable read other_read write other_write finish other_commit
