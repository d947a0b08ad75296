-- A year of an application's events, in the order they arrived: 3 million at scale 1.
CREATE FUNCTION pg_temp.pick(row_id bigint, salt int, n int) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN (hashint8extended(row_id, salt) & 2147483647) % n;

CREATE TABLE tenants (id int PRIMARY KEY, name text NOT NULL, plan text NOT NULL);
INSERT INTO tenants
SELECT i, 'Tenant ' || i, ('{free,team,enterprise}'::text[])[1 + pg_temp.pick(i, 1, 3)]
FROM generate_series(1, 200) i;

CREATE TABLE events (
    id bigint NOT NULL, ts timestamptz NOT NULL, tenant_id int NOT NULL, user_id int,
    kind text NOT NULL, country varchar(2), path text NOT NULL, status smallint NOT NULL,
    duration_ms double precision, amount numeric(12,2), properties jsonb NOT NULL);
INSERT INTO events
SELECT i,
       TIMESTAMPTZ '2024-01-01 00:00+00' + interval '366 days' * (i::float8 / n)
           - pg_temp.pick(i, 2, 5000) * interval '1 ms',
       1 + pg_temp.pick(i, 3, 1 + pg_temp.pick(i, 4, 200)),
       nullif(pg_temp.pick(i, 5, 10), 0) * 10000 + pg_temp.pick(i, 6, 10000),
       kind,
       ('{US,US,US,DE,FR,GB,IN,BR,JP,NULL}'::text[])[1 + pg_temp.pick(i, 7, 10)],
       ('{/api/items/,/API/users/,/docs/,/shop/}'::text[])[1 + pg_temp.pick(i, 8, 4)]
           || pg_temp.pick(i, 9, 250),
       ('{200,200,200,200,200,200,201,302,404,500}'::int[])[1 + pg_temp.pick(i, 10, 10)],
       nullif(pg_temp.pick(i, 11, 100), 0) * (1 + pg_temp.pick(i, 12, 3000)) / 100.0,
       CASE WHEN kind = 'purchase' THEN pg_temp.pick(i, 13, 50000) * 0.01 END,
       jsonb_build_object('browser', ('{chrome,safari,firefox}'::text[])[1 + pg_temp.pick(i, 14, 3)],
                          'version', 100 + pg_temp.pick(i, 15, 30),
                          'mobile', pg_temp.pick(i, 16, 2) = 0)
FROM (SELECT (3000000 * :scale)::int AS n) size,
     generate_series(1, n) i,
     LATERAL (SELECT ('{view,view,view,view,click,click,search,signup,purchase}'::text[])
                     [1 + pg_temp.pick(i, 17, 9)] AS kind) k;

CREATE TABLE daily_events (day date, kind text, n bigint, revenue numeric);
