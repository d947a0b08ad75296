\echo Use "CREATE EXTENSION split_exec" to load this file. \quit

GRANT USAGE ON SCHEMA split_exec TO PUBLIC;

-- Planning

CREATE FUNCTION check_split(
    query text,
    OUT output text, OUT kind text, OUT terminal text, OUT splittable boolean, OUT reason text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_check_split' LANGUAGE C STRICT;
COMMENT ON FUNCTION check_split IS 'plans a query without running it, and says what would be split';

CREATE FUNCTION keep_first(anyelement, anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'split_exec_keep_first' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION keep_last(anyelement, anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'split_exec_keep_last' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION arrival() RETURNS bigint
AS 'MODULE_PATHNAME', 'split_exec_arrival' LANGUAGE C VOLATILE;
COMMENT ON FUNCTION arrival IS 'a rising number, by which a rerun keeps rows in order for first and last';

-- These are parallel unsafe, so that a stock plan gives them a table's rows in order too.
CREATE AGGREGATE first(anyelement) (SFUNC = keep_first, STYPE = anyelement);
COMMENT ON AGGREGATE first(anyelement) IS 'the first value that is not null';
CREATE AGGREGATE last(anyelement) (SFUNC = keep_last, STYPE = anyelement);
COMMENT ON AGGREGATE last(anyelement) IS 'the last value that is not null';

-- The column cache

CREATE FUNCTION prewarm(relation regclass, columns name[] DEFAULT NULL) RETURNS bigint
AS 'MODULE_PATHNAME', 'split_exec_prewarm' LANGUAGE C;
COMMENT ON FUNCTION prewarm IS 'reads columns into the cache, and returns the pages cached';

CREATE FUNCTION evict(relation regclass DEFAULT NULL) RETURNS bigint
AS 'MODULE_PATHNAME', 'split_exec_evict' LANGUAGE C;
COMMENT ON FUNCTION evict IS 'removes a table, or everything, from the cache, and returns the bytes';

CREATE FUNCTION list_cached_columns(
    OUT relation regclass, OUT column_name name, OUT segments bigint, OUT pages bigint,
    OUT rows bigint, OUT bytes bigint) RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_cached_columns' LANGUAGE C;

CREATE VIEW cached_columns AS SELECT * FROM list_cached_columns();
COMMENT ON VIEW cached_columns IS 'the cached columns of this database that the user may read';
GRANT SELECT ON cached_columns TO PUBLIC;

-- The device

CREATE FUNCTION split_exec.device_status(
    OUT name text, OUT state text, OUT reason text, OUT pid int, OUT starts bigint,
    OUT memory_total bigint, OUT memory_limit bigint, OUT memory_used bigint,
    OUT resident_bytes bigint, OUT resident_columns bigint, OUT uploaded_bytes bigint,
    OUT running_jobs bigint, OUT finished_jobs bigint)
AS 'MODULE_PATHNAME', 'split_exec_device_status' LANGUAGE C VOLATILE PARALLEL SAFE;

CREATE VIEW split_exec.devices AS SELECT * FROM split_exec.device_status();
GRANT SELECT ON split_exec.devices TO PUBLIC;

-- Statistics

CREATE FUNCTION read_stats(
    OUT queries bigint, OUT device_queries bigint, OUT device_rows bigint, OUT host_rows bigint,
    OUT device_time float8, OUT host_time float8, OUT wall_time float8,
    OUT cached_pages bigint, OUT heap_pages bigint, OUT spills bigint, OUT reruns bigint,
    OUT reruns_error bigint, OUT reruns_unfit bigint, OUT reruns_memory bigint,
    OUT reruns_unsorted bigint, OUT reruns_device_broken bigint, OUT reruns_device_slow bigint,
    OUT reruns_repeated bigint, OUT stats_reset timestamptz) RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_stats' LANGUAGE C ROWS 1;

CREATE VIEW stats AS SELECT * FROM read_stats();
COMMENT ON VIEW stats IS 'totals of all split plans in the cluster; times are in milliseconds';

CREATE FUNCTION list_refusals(
    OUT userid oid, OUT dbid oid, OUT queryid bigint, OUT reason text, OUT count bigint)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'split_exec_refusals' LANGUAGE C;

CREATE VIEW refusals AS SELECT * FROM list_refusals() ORDER BY count DESC;
COMMENT ON VIEW refusals IS 'why queries of this database were not split, and how often';
GRANT SELECT ON stats, refusals TO PUBLIC;

CREATE FUNCTION reset_stats() RETURNS void
AS 'MODULE_PATHNAME', 'split_exec_reset_stats' LANGUAGE C;
COMMENT ON FUNCTION reset_stats IS 'clears the stats and refusals views';
REVOKE EXECUTE ON FUNCTION reset_stats FROM PUBLIC;
