-- What stock never evaluates raises nothing and costs nothing.
CREATE TABLE t AS SELECT i, i % 10 AS g FROM generate_series(1, 4000) i;
VACUUM ANALYZE t;
CREATE FUNCTION fib(n int) RETURNS numeric STABLE LANGUAGE plpgsql AS
    $$ BEGIN RETURN (SELECT max(CASE WHEN i >= n THEN 1 ELSE fib(n - 1) + fib(n - 2) END) FROM t WHERE i = 2); END $$;
CREATE FUNCTION picky(k int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
    $$ BEGIN IF k = 3 THEN RAISE 'no' USING ERRCODE = '40001'; END IF; RETURN k; END $$;
-- queries
SET statement_timeout = '5s';
SELECT fib(5); -- split
SELECT sum(picky(g)) FROM t JOIN (VALUES (1), (2)) v (g) USING (g); -- split
