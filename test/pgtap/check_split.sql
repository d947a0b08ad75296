-- check_split: a verdict for each output, and the advice that goes with it.
CREATE TABLE t WITH (autovacuum_enabled = off) AS
SELECT i AS id, i % 10 AS kind, i * 0.5 AS amount FROM generate_series(1, 300000) i;
CREATE TABLE unvacuumed WITH (autovacuum_enabled = off) AS TABLE t;
ALTER TABLE t ADD PRIMARY KEY (id);
VACUUM ANALYZE t;
ANALYZE unvacuumed;
CREATE SEQUENCE calls;
CREATE FUNCTION add_noisily(int, int) RETURNS int VOLATILE RETURN $1 + $2;
CREATE AGGREGATE noisy_sum(int) (sfunc = add_noisily, stype = int);

BEGIN;
SELECT plan(12);
SET LOCAL search_path = public, split_exec;

SELECT results_eq(
    $$SELECT * FROM check_split('SELECT kind, sum(amount) AS s, avg(id) AS a FROM t GROUP BY 1')$$,
    $$VALUES ('s', 'sum', 'keyed groups', true, NULL), ('a', 'mean', 'keyed groups', true, NULL)$$,
    'each aggregate has a row');
SELECT results_eq(
    $$SELECT output, splittable FROM check_split('SELECT count(*) AS n, noisy_sum(id) AS ids FROM t')$$,
    $$VALUES ('n', true), ('ids', false)$$, 'a refusal names its output');
SELECT is((SELECT terminal FROM check_split('SELECT * FROM t ORDER BY amount LIMIT 5')), 'top-k');
SELECT alike((SELECT reason FROM check_split('SELECT sum(amount) FROM t WHERE id = 7')), '%lost on cost%');
SELECT is((SELECT reason FROM check_split('SELECT sum(amount) FROM unvacuumed')), NULL);
SELECT is((SELECT splittable FROM check_split('SELECT id FROM t')), false, 'a plain scan has nothing to split');

SELECT isnt_empty($$SELECT FROM check_split('SELECT sum(nextval(''calls'')) FROM t') WHERE NOT splittable$$);
SELECT is((SELECT is_called FROM calls), false, 'the query is not run');
SELECT throws_ok($$SELECT check_split('SELECT nonsense FROM t')$$, '42703');
SELECT throws_ok($$SELECT check_split('SELEC')$$, '42601');
SELECT throws_ok($$SELECT check_split('SELECT 1; DROP TABLE t')$$);
SELECT is(current_setting('split_exec.enabled'), 'off', 'the settings are left alone');

SELECT * FROM finish();
ROLLBACK;
