\echo Use "CREATE EXTENSION split_exec" to load this file. \quit

GRANT USAGE ON SCHEMA split_exec TO PUBLIC;

-- Planning

-- The column cache

-- The device

-- Statistics
