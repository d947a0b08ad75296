-- prewarm, evict and cached_columns: what they do, what they refuse, and to whom.
CREATE TABLE t (id int, small int, "Odd name" text) WITH (autovacuum_enabled = off);
INSERT INTO t SELECT i, i % 100, 'k' || i % 3 FROM generate_series(1, 100000) i;
CREATE TABLE guarded AS SELECT 1 AS id;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE TABLE parent (id int) PARTITION BY LIST (id);
CREATE TABLE child PARTITION OF parent DEFAULT;
INSERT INTO parent VALUES (1);
CREATE VIEW a_view AS TABLE t;
CREATE INDEX an_index ON guarded (id);
VACUUM t, guarded, parent;
CREATE TABLE unvacuumed WITH (autovacuum_enabled = off) AS SELECT 1 AS id;
SELECT pg_relation_size('t') / current_setting('block_size')::int AS pages \gset

BEGIN;
SELECT plan(27);
SET LOCAL search_path = public, split_exec;
SET LOCAL client_min_messages = warning;

SELECT is(prewarm('t', '{small, small}'), :pages::bigint, 'prewarm returns the pages cached');
SELECT results_eq(
    'SELECT relation, column_name::text COLLATE "default", segments, pages, rows FROM cached_columns',
    format($$VALUES ('t'::regclass, 'small', %s::int8, %s::int8, 100000::int8)$$,
           (:pages + 255) / 256, :pages),
    'only the named column is cached');
SELECT cmp_ok((SELECT bytes FROM cached_columns), '<', 130000::int8, 'it takes a byte a row');
SELECT is(prewarm('t'), :pages::bigint, 'more columns can be added');
SELECT bag_eq('SELECT column_name::text FROM cached_columns', ARRAY['id', 'small', 'Odd name']);
SELECT sum(bytes) AS bytes FROM cached_columns \gset
SELECT is(evict('t'), :bytes::bigint, 'evict returns the bytes that the view showed');
SELECT is_empty('TABLE cached_columns');

SELECT is(prewarm('unvacuumed'), 1::int8, 'pages need not be all-visible');
SELECT evict('unvacuumed') AS unused \gset
SELECT is(prewarm('parent'), 1::int8, 'a partitioned table stands for its partitions');
SELECT results_eq('SELECT relation FROM cached_columns', $$VALUES ('child'::regclass)$$);
SELECT cmp_ok(evict('parent'), '>', 0::int8, 'in evict too');

SELECT throws_ok($$SELECT prewarm(NULL)$$, '22004');
SELECT throws_ok($$SELECT prewarm('t', '{id, NULL}')$$, '22004');
SELECT throws_ok($$SELECT prewarm('t', '{absent}')$$, '42703');
SELECT throws_ok($$SELECT prewarm('t', '{ctid}')$$, '42703');
SELECT throws_ok($$SELECT prewarm('a_view')$$, '55000');
SELECT throws_ok($$SELECT prewarm('an_index')$$, '42809');
SELECT throws_ok($$SELECT prewarm(1::regclass)$$, '42P01');

CREATE ROLE cache_functions_user;
SELECT prewarm('t') + prewarm('guarded') + prewarm('parent') AS unused \gset
GRANT SELECT (small) ON t TO cache_functions_user;
GRANT SELECT ON guarded TO cache_functions_user;
ALTER TABLE unvacuumed OWNER TO cache_functions_user;
SET LOCAL ROLE cache_functions_user;

SELECT bag_eq('SELECT column_name::text FROM cached_columns', ARRAY['small'],
              'the view hides other columns, other tables, and tables behind a policy');
SELECT lives_ok($$SELECT prewarm('t', '{small}')$$);
SELECT throws_ok($$SELECT prewarm('t')$$, '42501');
SELECT throws_ok($$SELECT prewarm('parent', '{}')$$, '42501');
SELECT throws_ok($$SELECT prewarm('guarded')$$, '42501');
SELECT throws_ok($$SELECT evict('t')$$, '42501');
SELECT throws_ok($$SELECT evict()$$, '42501');
SELECT lives_ok($$SELECT evict('unvacuumed')$$);

RESET ROLE;
SELECT evict() AS unused \gset
SELECT is_empty('TABLE cached_columns', 'evict without a table empties the cache');
SELECT * FROM finish();
ROLLBACK;
