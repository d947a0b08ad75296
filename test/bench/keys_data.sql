-- Group keys at the two extremes: a few that take most of the rows, and hardly any repeated.
CREATE TABLE hits (
    id int NOT NULL, skewed int NOT NULL, skewed_text text NOT NULL,
    scattered bigint NOT NULL, scattered_text text NOT NULL, amount numeric(10,2) NOT NULL);
INSERT INTO hits
SELECT i, hashint4(rank), 'page/' || rank, key, 'visit-' || to_hex(key), (hashint4(i) & 65535) * 0.01
FROM (SELECT (6000000 * :scale)::int AS n) size,
     generate_series(1, n) i,
     -- Zipf's law over a million keys: a key's frequency falls as 1 / rank.
     LATERAL (SELECT floor(1000000 ^ ((hashint4extended(i, 1) & 2147483647) / 2147483648.0::float8))::int AS rank,
                     hashint8extended(abs(hashint4extended(i, 2) % (n * 10::bigint)), 3) AS key) k;
