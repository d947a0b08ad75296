-- A user's function sees no argument that stock keeps from it by CASE, COALESCE, OR, FILTER or a join.
CREATE TABLE f AS SELECT i AS id, i % 10 AS k, CASE WHEN i % 7 > 0 THEN i % 5 END AS g FROM generate_series(1, 3000) i;
CREATE TABLE d AS SELECT i AS k, i * 2 AS w FROM generate_series(5, 14) i;
CREATE TABLE e (k int);
CREATE FUNCTION see(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql COST 1000 AS $$ BEGIN RAISE NOTICE 'saw %', n; RETURN n; END $$;
CREATE FUNCTION once(n int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN see(n); END $$;
VACUUM ANALYZE;
-- queries
SELECT sum(CASE WHEN g = 1 THEN see(k) ELSE see(-k) END) FROM f WHERE id < 8; -- split
SELECT sum(coalesce(g, see(id))) FROM f WHERE id < 30; -- split
SELECT count(*) FROM f WHERE id > 5 OR see(id) = 2; -- split
SELECT count(*) FROM f WHERE id < 20 AND (g > 2 OR see(id) = 2); -- split
SELECT sum(see(id)) FILTER (WHERE id < 5) FROM f; -- split
SELECT sum(see(id)) FILTER (WHERE g = 4 AND id < 30), sum(see(id)) FILTER (WHERE id < 3) FROM f; -- split
SELECT sum(CASE g WHEN 1 THEN see(id) WHEN 2 THEN see(-id) END) FROM f WHERE id < 30; -- split
SELECT sum(see(w)) FROM f JOIN d USING (k) WHERE id < 7; -- split
SELECT sum(CASE WHEN id = 6 THEN see(w) END) FROM f JOIN d USING (k); -- split
SELECT sum(CASE WHEN w = 12 THEN see(k) END) FROM f JOIN d USING (k); -- split
SELECT sum(see(id)) FROM f JOIN e USING (k); -- split
SELECT sum(id + once(1)) FROM f WHERE id < 0; -- split
SELECT sum(CASE WHEN id < 0 THEN once(2) ELSE once(3) END) FROM f; -- split
SELECT sum(coalesce(id, once(4))) FROM f; -- split
SELECT sum(CASE WHEN id < 0 THEN (SELECT once(5)) ELSE 1 END) FROM f; -- split
SELECT sum(see(id)) FROM f WHERE id < 20 AND NOT EXISTS (SELECT FROM d WHERE d.k = f.k); -- split
SELECT sum(see(id)) FROM f WHERE id < 20 AND k IN (SELECT k FROM d); -- split
SELECT see(id) FROM f ORDER BY k, id LIMIT 2; -- split
SELECT count(*) FROM f WHERE id < 9 AND k IN (1, 2, see(id)); -- split
SELECT count(*) FROM f WHERE id < 30 AND (k, see(id)) < (1, 0); -- split
SELECT see(k), count(*) FROM f GROUP BY k HAVING k < 2 ORDER BY k; -- split
