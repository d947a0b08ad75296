/*
 * Fill credits, in a direct-mapped table that all backends share without a lock. A collision or a
 * lost update only delays a fill.
 */
#include "postgres.h"

#include "shared_state.h"
#include "storage/fill_credit.h"
#include "storage/shared_slots.h"

#define SLOTS 4096
/* A slot is a tag, the account's high bits, above a count in the bits of this mask. */
#define COUNT_MASK (((uint64)1 << 44) - 1)
#define BYTES_PER_COUNT 32

static void initialize_slots(void *slots)
{
    slots_initialize(slots, SLOTS);
}

static SharedState credits = {"split_exec fill credits", SLOTS * sizeof(pg_atomic_uint64),
                              initialize_slots};

void fill_credit_install(void)
{
    shared_state_request(&credits);
}

uint64 fill_credit_account(Relation relation, const ColumnKey *key)
{
    return column_hash(RelationGetRelid(relation), key);
}

static pg_atomic_uint64 *slot_of(uint64 account)
{
    return (pg_atomic_uint64 *)credits.address + account % SLOTS;
}

static uint64 count_of(uint64 account)
{
    uint64 slot = pg_atomic_read_u64(slot_of(account));

    return (slot ^ account) & ~COUNT_MASK ? 0 : slot & COUNT_MASK;
}

void fill_credit_add(uint64 account, uint64 bytes)
{
    uint64 count = count_of(account) + (bytes + BYTES_PER_COUNT - 1) / BYTES_PER_COUNT;

    pg_atomic_write_u64(slot_of(account), (account & ~COUNT_MASK) | Min(count, COUNT_MASK));
}

void fill_credit_clear(uint64 account)
{
    pg_atomic_write_u64(slot_of(account), 0);
}

bool fill_credit_covers(uint64 account, BlockNumber table_pages)
{
    return 2 * count_of(account) * BYTES_PER_COUNT >= (uint64)table_pages * BLCKSZ;
}
