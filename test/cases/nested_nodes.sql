-- Any number of split nodes may be nested.
CREATE TABLE f AS SELECT i % 10 AS k, i AS v FROM generate_series(1, 200) i;
VACUUM ANALYZE f;
SELECT 'CREATE VIEW deep AS WITH c0 AS MATERIALIZED (SELECT k, count(*) n FROM f GROUP BY k), '
    || string_agg(format('c%s AS MATERIALIZED (SELECT k, count(*) + max(n) n FROM f JOIN c%s USING (k) GROUP BY k)', i, i - 1), ', ')
    || ' SELECT sum(n) FROM c24' FROM generate_series(1, 24) i \gexec
-- queries
SELECT * FROM deep; -- split
