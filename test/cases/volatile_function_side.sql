-- A volatile function in FROM, which is how Citus passes intermediate results, is joined and is called once.
CREATE TABLE fact AS SELECT i AS id, i % 10 AS k, CASE WHEN i = 77 THEN 'NaN' ELSE i::numeric END AS n, ARRAY[i % 2] AS a FROM generate_series(1, 1000) i;
CREATE SEQUENCE calls;
CREATE FUNCTION intermediate_result(text) RETURNS SETOF record VOLATILE LANGUAGE plpgsql AS $$
DECLARE call int := nextval('calls'); BEGIN RETURN QUERY SELECT i, call FROM generate_series(0, 6) i; END $$;
ANALYZE;
-- queries
SELECT setval('calls', 1, false);
SELECT call, count(*), sum(id) FROM fact JOIN intermediate_result('1_1') r (k int, call int) USING (k) GROUP BY 1; -- split
SELECT count(*), sum(call) FROM fact LEFT JOIN (SELECT * FROM intermediate_result('1_2') r (k int, call int)) s USING (k); -- split
SELECT count(*) FROM fact WHERE k IN (SELECT k + call - 3 FROM intermediate_result('1_3') r (k int, call int)); -- split
WITH r AS (SELECT * FROM intermediate_result('1_4') r (k int, call int)) SELECT sum(a.call + b.call) FROM fact JOIN r a USING (k) JOIN r b USING (k); -- split
SELECT id, call FROM fact JOIN intermediate_result('1_5') r (k int, call int) USING (k) ORDER BY id DESC LIMIT 3; -- split
SELECT id, call FROM fact JOIN intermediate_result('1_6') r (k int, call int) ON r.k = id WHERE id = 5; -- split
SELECT max(n), sum(call) FROM fact JOIN intermediate_result('rerun') r (k int, call int) ON r.k = fact.k - 1; -- split
SELECT (SELECT sum(call) FROM fact JOIN intermediate_result('rescan') r (k int, call int) USING (k) WHERE id > o) FROM generate_series(1, 3) o ORDER BY 1; -- split
SELECT (SELECT sum(call) FROM fact JOIN intermediate_result(o::text) r (k int, call int) USING (k)) FROM generate_series(1, 3) o ORDER BY 1; -- split
SELECT currval('calls');
SELECT count(*), max(call) FROM fact, intermediate_result(id::text) r (k int, call int);
SELECT count(*), max(e) FROM fact, unnest(a || nextval('calls')::int) e;
SELECT currval('calls');
