-- A row whose policy is NULL reaches no function of the query.
CREATE TABLE docs (tenant int, body text);
INSERT INTO docs VALUES (1, 'first'), (2, 'second'), (NULL, 'unowned');
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON docs USING (tenant = nullif(current_setting('app.tenant', true), '')::int);
GRANT SELECT ON docs TO pg_monitor;
CREATE FUNCTION seen(text) RETURNS bool IMMUTABLE LANGUAGE plpgsql COST 1
    AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$;
-- queries
SET ROLE pg_monitor;
SELECT max(lower(body)) FROM docs WHERE seen(body); -- split
SET app.tenant = 3;
SELECT max(lower(body)) FROM docs WHERE seen(body); -- split
SET app.tenant = 1;
SELECT seen(body), count(*) FROM docs GROUP BY 1; -- split
SELECT count(*) FILTER (WHERE seen(body)) FROM docs; -- split
SELECT tenant FROM docs ORDER BY seen(body), tenant LIMIT 1; -- split
SELECT count(*) FROM docs a JOIN docs b ON a.tenant = b.tenant AND seen(b.body); -- split
