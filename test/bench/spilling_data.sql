-- Scale 1 has 1 million rows. Nearly every key and name is distinct, and each parent is some row's key.
-- The name follows from the key, so the order of ties does not show.
CREATE TABLE items AS
SELECT hashint8extended(i, 1) AS key, 'item-' || to_hex(hashint8extended(i, 1)) AS name,
       hashint8extended(1 + (hashint4(i) & 2147483647) % n, 1) AS parent, hashint4(-i) & 32767 AS amount
FROM (SELECT (1000000 * :scale)::int AS n) size, generate_series(1, n) i;
CREATE TABLE items_size AS SELECT count(*) AS n FROM items;
