\echo Use "ALTER EXTENSION split_exec UPDATE" to load this file. \quit

-- A new installation runs this script too, after that of 0.1.0. Users' views may depend on any
-- object of that version, so none is dropped, and its C function keeps its arguments and columns.
