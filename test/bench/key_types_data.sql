-- The same 100,000 groups under keys of several types, and text keys with fewer and more groups.
CREATE TABLE requests AS
SELECT key AS integer_key, CASE WHEN NOT is_missing THEN key END AS nullable_integer,
       'customer-' || to_hex(key) AS middle_text,
       CASE WHEN NOT is_missing THEN 'customer-' || to_hex(key) END AS nullable_text,
       md5(key::text)::uuid AS uuid_key, inet '0.0.0.0' + (key & 2147483647) AS inet_key,
       'country ' || draw % 50 AS low_text,
       'session-' || to_hex(hashint8extended(draw % (n / 2), 3)) AS high_text,
       ((hashint4(i) & 65535) * 0.01)::numeric(10, 2) AS amount
FROM (SELECT (6000000 * :scale)::int AS n) size,
     generate_series(1, n) i,
     LATERAL (SELECT hashint4extended(i, 1) & 2147483647 AS draw,
                     hashint4extended(i, 2) % 10 = 0 AS is_missing) d,
     -- Scattered, so that the integers need a hash table as the other types do.
     LATERAL (SELECT hashint4((draw % 100000)::int) AS key) k;
