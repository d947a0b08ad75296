/*
 * A rent-or-buy rule for the columns that the backend makes. To cache one, it must evaluate or
 * detoast rows that no query has asked for. So each column earns credit for the rows that queries
 * do need, and may be cached once those add up to half the table. Each query then fills as many
 * segments as its time for that allows (ColumnSet).
 */
#ifndef STORAGE_FILL_CREDIT_H
#define STORAGE_FILL_CREDIT_H

#include "storage/cache_key.h"

void fill_credit_install(void);

/* The hash under which a table's column earns its credit. */
uint64 fill_credit_account(Relation relation, const ColumnKey *key);

/* Rows count by their bytes in the heap. */
void fill_credit_add(uint64 account, uint64 bytes);
void fill_credit_clear(uint64 account);
bool fill_credit_covers(uint64 account, BlockNumber table_pages);

#endif
