-- A cursor opened by a SECURITY DEFINER function can be fetched by its caller.
CREATE TABLE pay AS SELECT i AS amount FROM generate_series(1, 1000) i;
CREATE FUNCTION band(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 / 600; END';
REVOKE EXECUTE ON FUNCTION band FROM PUBLIC;
CREATE FUNCTION report(c refcursor) RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql AS
    $$ BEGIN OPEN c FOR SELECT band(amount), count(*) FROM pay GROUP BY 1 ORDER BY 1; RETURN c; END $$;
-- queries
SET ROLE pg_monitor;
SELECT report('c');
FETCH ALL c;
CLOSE c; -- split
