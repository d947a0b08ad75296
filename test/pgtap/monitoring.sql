-- The stats and refusals views, and who may read and reset them.
CREATE TABLE t (id int, scattered int, amount numeric) WITH (autovacuum_enabled = off);
INSERT INTO t SELECT i, hashint4(i), CASE WHEN i = 9 THEN 'NaN' ELSE i::numeric END
FROM generate_series(1, 200000) i;
VACUUM ANALYZE t;
SELECT pg_relation_size('t') / current_setting('block_size')::int AS pages \gset

SET search_path = public, split_exec;
SET compute_query_id = on;
SET split_exec.device_share = 0;
SET split_exec.force = on;
SELECT reset_stats();
SET split_exec.enabled = on;
SELECT sum(id) FROM t;
SELECT sum(id) FROM t;
SET split_exec.enabled = off;
CREATE TABLE after_two AS TABLE stats;

SET split_exec.enabled = on;
SELECT sum(amount) FROM t;
SET work_mem = '64kB';
SELECT scattered FROM t GROUP BY 1 HAVING count(*) > 100;
RESET work_mem;
SET split_exec.device_share = 1;
SELECT sum(id) FROM t;
SELECT max(ctid) FROM t;
SELECT max(ctid) FROM t;
SET split_exec.enabled = off;

BEGIN;
SELECT plan(11);
SELECT results_eq('SELECT queries, device_queries, host_rows, reruns, spills FROM after_two',
                  'VALUES (2::int8, 0::int8, 400000::int8, 0::int8, 0::int8)');
SELECT results_eq('SELECT heap_pages, cached_pages FROM after_two',
                  format('VALUES (%1$s::int8, %1$s::int8)', :pages), 'the second run read the cache');
SELECT ok((SELECT wall_time >= host_time AND host_time > 0 FROM after_two), 'times are kept');
SELECT results_eq('SELECT queries, device_queries, reruns, reruns_unfit, spills FROM stats',
                  'VALUES (5::int8, 1::int8, 1::int8, 1::int8, 1::int8)');
SELECT results_eq($$SELECT count, queryid <> 0, reason LIKE '%system column%' FROM refusals$$,
                  'VALUES (2::int8, true, true)', 'a refusal is counted under its query id');

CREATE ROLE split_exec_watcher;
SET LOCAL ROLE split_exec_watcher;
SELECT is((SELECT queries FROM stats), 5::int8, 'anyone may read the totals');
SELECT is_empty('TABLE refusals', 'others'' refusals are hidden');
SELECT throws_ok('SELECT reset_stats()', '42501');
RESET ROLE;
GRANT pg_read_all_stats TO split_exec_watcher;
SET LOCAL ROLE split_exec_watcher;
SELECT isnt_empty('TABLE refusals', 'pg_read_all_stats sees them');
RESET ROLE;

SELECT reset_stats();
SELECT ok((SELECT s.queries = 0 AND s.stats_reset > a.stats_reset FROM stats s, after_two a), 'stats start again');
SELECT is_empty('TABLE refusals');
SELECT * FROM finish();
ROLLBACK;
