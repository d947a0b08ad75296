\echo Use "ALTER EXTENSION split_exec UPDATE" to load this file. \quit

-- A new installation runs this script too, after that of 0.1.0. Users' views may depend on any
-- object of that version, so none is dropped, and its C function keeps its arguments and columns.

-- The column cache

CREATE FUNCTION prewarm(query text) RETURNS bigint
AS 'MODULE_PATHNAME', 'split_exec_prewarm_query' LANGUAGE C;
COMMENT ON FUNCTION prewarm(text) IS 'caches what a query reads, or a table by its name';

CREATE FUNCTION read_cached_columns(
    OUT relation regclass, OUT column_name name, OUT segments bigint, OUT pages bigint,
    OUT rows bigint, OUT bytes bigint, OUT expression text) RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_cached_columns' LANGUAGE C;

CREATE OR REPLACE VIEW cached_columns AS SELECT * FROM read_cached_columns();
COMMENT ON VIEW cached_columns IS 'the cached columns and expressions of this database';

CREATE FUNCTION read_cache(
    OUT size_bytes bigint, OUT used_bytes bigint, OUT evictions bigint, OUT evicted_bytes bigint,
    OUT refilled boolean) RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_cache' LANGUAGE C ROWS 1;

CREATE VIEW cache AS
SELECT size_bytes, used_bytes, cached_pages AS hits, heap_pages AS misses, evictions, evicted_bytes,
    refilled
FROM read_cache(), read_stats();
COMMENT ON VIEW cache IS 'the size and use of the column cache, for the whole cluster';
GRANT SELECT ON cache TO PUBLIC;

-- Statistics

CREATE FUNCTION list_statements(
    OUT userid oid, OUT dbid oid, OUT queryid bigint, OUT executions bigint, OUT wall_time float8,
    OUT reruns bigint, OUT spills bigint, OUT cached_pages bigint, OUT heap_pages bigint,
    OUT verified bigint, OUT unverified bigint, OUT mismatches bigint) RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_statements' LANGUAGE C;

CREATE VIEW statements AS SELECT * FROM list_statements();
COMMENT ON VIEW statements IS 'totals for each statement that was split; times are in milliseconds';
GRANT SELECT ON statements TO PUBLIC;

COMMENT ON FUNCTION reset_stats IS 'clears the counters of the statistics views';

-- Planning

CREATE FUNCTION would_split(
    query text, as_role regrole DEFAULT NULL, OUT split boolean, OUT reason text)
AS 'MODULE_PATHNAME', 'split_exec_would_split' LANGUAGE C;
COMMENT ON FUNCTION would_split IS 'sums up check_split in one row, and returns an error as its reason';

-- Each of these checks the right to execute the function of 0.1.0 whose work it does. So earlier
-- grants and revocations decide who may call it, whatever the database's default privileges are.
GRANT EXECUTE ON FUNCTION prewarm(text), read_cached_columns, would_split TO PUBLIC;
