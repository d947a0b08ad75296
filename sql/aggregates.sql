-- Each family of aggregates, as totals.
SELECT * FROM compare('SELECT count(*), count(units), count(item) FROM sales');
SELECT * FROM compare('SELECT sum(store), sum(receipt), sum(units), sum(amount), sum(weight), sum(rate) FROM sales');
SELECT * FROM compare('SELECT avg(store), avg(units), avg(amount), avg(weight), avg(rate) FROM sales');
SELECT * FROM compare('SELECT min(amount), max(rate), min(due), max(sold), min(item), max(grade) FROM sales');
SELECT * FROM compare('SELECT sum(amount) FILTER (WHERE paid), count(*) FILTER (WHERE units IS NULL) FROM sales');
SELECT * FROM compare('SELECT bool_and(paid), bool_or(paid), bit_and(receipt), bit_or(units) FROM sales');
SELECT * FROM compare('SELECT store, bit_xor(receipt), bit_xor(DISTINCT -units) FROM sales GROUP BY store ORDER BY 1');
SELECT * FROM compare('SELECT variance(units), stddev(amount), var_pop(store), stddev_pop(weight) FROM sales');
SELECT * FROM compare('SELECT count(DISTINCT item), sum(DISTINCT units), avg(DISTINCT amount) FROM sales');
SELECT * FROM compare($$SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY amount),
    percentile_cont('{0.1, 0.5}'::float8[]) WITHIN GROUP (ORDER BY rate) FROM sales$$);
SELECT * FROM compare('SELECT split_exec.first(units), split_exec.last(item ORDER BY sold) FROM sales');
SELECT * FROM compare($$SELECT sum(sold - '2024-01-01 UTC'), avg(sold - '2024-01-01 UTC') FROM sales$$);

-- No row passes: one row of NULLs and zeros.
SELECT * FROM compare('SELECT count(*), sum(amount), avg(rate), min(item) FROM sales WHERE store < 0');
