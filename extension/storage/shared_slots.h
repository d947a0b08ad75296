/* Helpers for the small tables of 64-bit slots that all backends share without a lock. */
#ifndef STORAGE_SHARED_SLOTS_H
#define STORAGE_SHARED_SLOTS_H

#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"

#include "storage/cache_key.h"

static inline void slots_initialize(pg_atomic_uint64 *slots, int count)
{
    for (int i = 0; i < count; i++)
        pg_atomic_init_u64(&slots[i], 0);
}

/* Identifies a table's column within the cluster. */
static inline uint64 column_hash(Oid table, const ColumnKey *key)
{
    return hash_bytes_extended((const unsigned char *)key, sizeof *key,
                               (uint64)MyDatabaseId << 32 | table);
}

#endif
