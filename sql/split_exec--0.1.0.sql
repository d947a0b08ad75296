\echo Use "CREATE EXTENSION split_exec" to load this file. \quit

GRANT USAGE ON SCHEMA split_exec TO PUBLIC;

-- Planning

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
