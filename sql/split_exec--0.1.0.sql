\echo Use "CREATE EXTENSION split_exec" to load this file. \quit

GRANT USAGE ON SCHEMA split_exec TO PUBLIC;

-- Planning

-- The column cache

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
