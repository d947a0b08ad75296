-- Zones with leap seconds convert as in stock.
CREATE TABLE t AS SELECT timestamptz '2024-06-01 12:00+00' AS at;
-- queries
SELECT max(at AT TIME ZONE 'right/Europe/Paris') FROM t; -- split
