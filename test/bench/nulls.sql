-- Rewrites the tables of data.sql, in the same order, with about 1% NULLs in every column.
SET synchronize_seqscans = off;
SET max_parallel_workers_per_gather = 0;

SELECT format('CREATE TABLE with_nulls AS SELECT %s FROM %s', string_agg(
           format('(CASE WHEN hashtextextended(ctid::text, %s) %% 100 <> 0 THEN %I END)::%s AS %2$I',
                  attnum, attname, format_type(atttypid, atttypmod)),
           ', ' ORDER BY attnum), attrelid::regclass),
       format('DROP TABLE %s', attrelid::regclass),
       format('ALTER TABLE with_nulls RENAME TO %s', attrelid::regclass)
FROM pg_attribute
WHERE attrelid = ANY ('{nation,supplier,part,lineitem}'::regclass[]) AND attnum > 0
GROUP BY attrelid \gexec
