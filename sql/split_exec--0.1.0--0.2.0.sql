\echo Use "ALTER EXTENSION split_exec UPDATE" to load this file. \quit

-- A new installation runs this script too, after that of 0.1.0. Users' views may depend on any
-- object of that version, so none is dropped, and its C function keeps its arguments and columns.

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
