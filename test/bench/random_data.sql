-- The tables of random_queries.py. Each kind is there with and without indexes.
-- `id` and `at` follow the heap's order, and `scattered` and `tags` do not.
CREATE TABLE kinds (name, row_count, note_bytes) AS
VALUES ('narrow', 400000, 32), ('unvacuumed', 400000, 32), ('wide', 80000, 960), ('toasted', 20000, 3200);

SELECT format('CREATE TABLE %I (id int, at timestamptz, scattered int, tags int[], status int,
        shop int, total numeric(12, 2), note text) WITH (autovacuum_enabled = off)', name || suffix),
    format('ALTER TABLE %I ALTER note SET STORAGE external', name || suffix),
    format($$INSERT INTO %I SELECT i, timestamptz '2020-01-01 UTC' + i * interval '1 min', s,
        ARRAY[s, -1 - s / 30, -100000 - s / 1000, -200000 - s / 30000], i %% 5, abs(hashint4(-i)) %% 1000,
        i %% 9000 * 0.01, repeat(md5((i %% 5000)::text), %s)
        FROM generate_series(0, %3$s - 1) i, LATERAL (SELECT (hashint4(i) & 2147483647) %% %3$s AS s) h$$,
        name || suffix, note_bytes / 32, row_count)
FROM kinds, unnest(ARRAY['', '_indexed']) suffix \gexec

SELECT format('CREATE INDEX ON %I %s', name || '_indexed', definition)
FROM kinds, unnest(ARRAY['(id)', '(scattered)', '(shop)', 'USING gin (tags)', 'USING brin (at)']) definition \gexec

CREATE TABLE shops AS SELECT i AS shop, i AS rank, 'region ' || i % 7 AS region FROM generate_series(0, 999) i;
ALTER TABLE shops ADD PRIMARY KEY (shop);
