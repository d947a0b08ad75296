/*
 * To cache an expression, the backend must evaluate it for rows that no query has asked for. It
 * does so only after queries have needed it for half as many rows as the table has, in all.
 */
#ifndef STORAGE_FILL_CREDIT_H
#define STORAGE_FILL_CREDIT_H

#include "storage/cache_key.h"

void fill_credit_install(void);

uint64 fill_credit_account(Relation relation, const ColumnKey *key);

/* Rows count by their bytes in the heap. */
void fill_credit_add(uint64 account, uint64 bytes);
bool fill_credit_covers(uint64 account, BlockNumber table_pages);

#endif
