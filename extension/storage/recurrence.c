/*
 * A set-associative table of sightings, which all backends share without a lock. Replacement is
 * random, so no two expressions displace each other for ever. A lost sighting only delays a fill.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "common/pg_prng.h"

#include "shared_state.h"
#include "storage/recurrence.h"
#include "storage/shared_slots.h"

#define SETS 4096
#define WAYS 4
#define SLOTS (SETS * WAYS)
/* A slot is a tag, the hash's high half, above the stamp of the first run. Empty ones are 0. */
#define STAMP_MASK ((uint64)PG_UINT32_MAX)

static void initialize_slots(void *slots)
{
    slots_initialize(slots, SLOTS);
}

static SharedState sightings = {"split_exec expression sightings",
                                (size_t)SLOTS * sizeof(pg_atomic_uint64), initialize_slots};

void recurrence_install(void)
{
    shared_state_request(&sightings);
}

uint32 recurrence_new_stamp(void)
{
    return pg_prng_uint32(&pg_global_prng_state);
}

static Oid topmost_table(Relation relation)
{
    Oid table = RelationGetRelid(relation);
    List *ancestors = relation->rd_rel->relispartition ? get_partition_ancestors(table) : NIL;

    return ancestors ? llast_oid(ancestors) : table;
}

bool expression_recurs(Relation relation, const ColumnKey *key, uint32 stamp)
{
    uint64 hash = column_hash(topmost_table(relation), key);
    uint64 tag = hash & ~STAMP_MASK;
    pg_atomic_uint64 *set = (pg_atomic_uint64 *)sightings.address + hash % SETS * WAYS;
    uint32 victim = stamp % WAYS;

    for (uint32 way = 0; way < WAYS; way++) {
        uint64 slot = pg_atomic_read_u64(&set[way]);

        if ((slot & ~STAMP_MASK) == tag)
            return (slot & STAMP_MASK) != stamp;
        if (slot == 0)
            victim = way;
    }
    pg_atomic_write_u64(&set[victim], tag | stamp);
    return false;
}
