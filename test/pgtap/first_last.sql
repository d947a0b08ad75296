-- first and last, in a stock plan and in a split one.
CREATE TABLE t AS
SELECT i AS id, i % 2 AS parity, CASE WHEN i BETWEEN 10 AND 19990 THEN 'v' || i END AS label,
       point(i, 0) AS place, NULL::int AS nothing, 'NaN'::numeric AS odd
FROM generate_series(1, 20000) i;
VACUUM ANALYZE t;
CREATE VIEW ends AS
SELECT parity, split_exec.first(label), split_exec.last(label),
       split_exec.first(label ORDER BY id DESC) AS latest, split_exec.last(place)::text AS place,
       split_exec.first(nothing) AS nothing
FROM t GROUP BY parity;
CREATE VIEW expected AS
VALUES (0, 'v10', 'v19990', 'v19990', '(20000,0)', NULL::int), (1, 'v11', 'v19989', 'v19989', '(19999,0)', NULL);

BEGIN;
SELECT plan(6);
SELECT results_eq('SELECT split_exec.first(label), split_exec.last(label) FROM t',
                  $$VALUES ('v10', 'v19990')$$, 'a stock plan');
SELECT queries, reruns FROM split_exec.stats \gset
SET LOCAL split_exec.enabled = on;
SET LOCAL split_exec.force = on;
SET LOCAL split_exec.device_share = 0.5;
CREATE TABLE split_ends AS TABLE ends;
CREATE TABLE rerun_ends AS
SELECT parity, split_exec.first(label), split_exec.last(label ORDER BY id), sum(odd) FROM t GROUP BY 1;
SET LOCAL split_exec.enabled = off;
SELECT bag_eq('TABLE split_ends', 'TABLE expected', 'a split plan');
SELECT bag_eq('SELECT first, last FROM rerun_ends', 'SELECT column2, column3 FROM expected', 'a rerun');
SELECT is((SELECT queries FROM split_exec.stats), :queries::int8 + 2, 'both were split');
SELECT is((SELECT reruns FROM split_exec.stats), :reruns::int8 + 1, 'one was rerun');
SELECT is((SELECT split_exec.first(id) FROM t WHERE false), NULL, 'no rows give NULL');
SELECT * FROM finish();
ROLLBACK;
