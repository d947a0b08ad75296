-- Tables whose joins, groups and sorts outgrow the default work_mem many times over.
CREATE TABLE numbers AS SELECT hashint4(i) AS r FROM generate_series(1, (6000000 * :scale)::int) i;
CREATE TABLE long_keys AS
SELECT repeat(md5(i::text), 30) AS t FROM generate_series(1, (100000 * :scale)::int) i;
CREATE TABLE ticks AS
SELECT timestamptz '2020-01-01 UTC' + i * interval '7 s' AS at
FROM generate_series(1, (500000 * :scale)::int) i;

CREATE TABLE users AS
SELECT i::bigint AS id, 'User' || i || '@example.org' AS email, 'First' || i % 500 AS first_name,
       'Last' || i % 5000 AS last_name
FROM generate_series(1, (100000 * :scale)::int) i;
ALTER TABLE users ADD PRIMARY KEY (id);
CREATE TABLE orders AS
SELECT i::bigint AS id, 1 + (hashint4(i) & 2147483647)::bigint % (100000 * :scale)::int AS user_id,
       (i % 9000 * 0.01)::numeric(12, 2) AS total
FROM generate_series(1, (1000000 * :scale)::int) i;

-- Each row of one matches a third of the other.
CREATE TABLE members AS SELECT i AS id, i % 3 AS g FROM generate_series(1, (400000 * :scale)::int) i;
CREATE TABLE peers AS SELECT i AS id, i % 3 AS g FROM generate_series(1, (30000 * :scale)::int) i;

CREATE TABLE visitors AS
SELECT 'visitor-' || left(md5(i::text), 16) AS token, 'region ' || i % 50 AS region
FROM generate_series(1, (1000000 * :scale)::int) i;
CREATE TABLE visits AS
SELECT 'visitor-' || left(md5((1 + (hashint4(i) & 2147483647) % (1000000 * :scale)::int)::text), 16) AS token,
       (i % 9000 * 0.01)::numeric(12, 2) AS amount
FROM generate_series(1, (3000000 * :scale)::int) i;

-- The payload follows from the key, so the order of ties does not show.
CREATE TABLE unsorted AS
SELECT hashint4(i) AS key, md5(hashint4(i)::text) AS payload
FROM generate_series(1, (3000000 * :scale)::int) i;
CREATE TABLE unsorted_size AS SELECT count(*) AS n FROM unsorted;
