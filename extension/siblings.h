/* Finds the extension's other SQL functions, in the schema of one that is known. */
#ifndef SPLIT_EXEC_SIBLINGS_H
#define SPLIT_EXEC_SIBLINGS_H

#include "nodes/pg_list.h"

/* `types` lists the arguments' types. InvalidOid if there is no such function. */
Oid sibling_function(Oid known, const char *name, const List *types);

/*
 * For a function that does the work of an older one: raises an error unless the user may execute
 * that too. So a REVOKE that was written for the older one keeps its effect, also through a dump.
 */
void require_execute_on_sibling(Oid known, const char *name, const List *types);

#endif
