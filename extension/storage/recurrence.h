/*
 * Remembers which expressions have been computed lately. The cache admits only one that has
 * recurred, so that searches for ever new values leave nothing in it.
 */
#ifndef STORAGE_RECURRENCE_H
#define STORAGE_RECURRENCE_H

#include "storage/cache_key.h"

void recurrence_install(void);

/* Identifies one run of a query block. All its attempts and passes share the stamp. */
uint32 recurrence_new_stamp(void);

/*
 * Notes a use of a table's computed column, and returns whether a run with another stamp has used
 * it before. The partitions of one table count as that table.
 */
bool expression_recurs(Relation relation, const ColumnKey *key, uint32 stamp);

#endif
