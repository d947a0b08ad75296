/* One spinlock covers a table. Each entry is its counters, and then its key. */
#include "postgres.h"

#include <assert.h>

#include "common/hashfn.h"
#include "storage/spin.h"

#include "counter_table.h"

#define WAYS 8

typedef struct Entries {
    slock_t lock;
    int64 words[FLEXIBLE_ARRAY_MEMBER];
} Entries;

static size_t entry_words(const CounterTable *table)
{
    return table->counter_count + (table->key_size + sizeof(int64) - 1) / sizeof(int64);
}

static int64 *entry_at(const CounterTable *table, int position)
{
    return ((Entries *)table->state.address)->words + position * entry_words(table);
}

static slock_t *lock_of(const CounterTable *table)
{
    return &((Entries *)table->state.address)->lock;
}

static void initialize_entries(void *entries)
{
    SpinLockInit(&((Entries *)entries)->lock);
}

void counter_table_install(CounterTable *table)
{
    assert(table->capacity % WAYS == 0 && table->ranked_counters <= table->counter_count);
    table->state = (SharedState){
        table->name, sizeof(Entries) + table->capacity * entry_words(table) * sizeof(int64),
        initialize_entries};
    shared_state_request(&table->state);
}

static bool ranks_lower(const CounterTable *table, const int64 *entry, const int64 *other)
{
    for (int i = 0; i < table->ranked_counters; i++) {
        if (entry[i] != other[i])
            return entry[i] < other[i];
    }
    return false;
}

static int64 *find_or_evict(const CounterTable *table, int first, const void *key)
{
    int64 *victim = entry_at(table, first);

    for (int way = 0; way < WAYS; way++) {
        int64 *entry = entry_at(table, first + way);

        if (memcmp(entry + table->counter_count, key, table->key_size) == 0)
            return entry;
        if (ranks_lower(table, entry, victim))
            victim = entry;
    }
    memcpy(victim + table->counter_count, key, table->key_size);
    return memset(victim, 0, table->counter_count * sizeof(int64));
}

void counter_table_add(const CounterTable *table, const void *key, const int64 *amounts)
{
    int set = (int)(hash_bytes(key, (int)table->key_size) % (table->capacity / WAYS));

    SpinLockAcquire(lock_of(table));

    int64 *entry = find_or_evict(table, set * WAYS, key);

    for (int i = 0; i < table->counter_count; i++)
        entry[i] += amounts[i];
    SpinLockRelease(lock_of(table));
}

void counter_table_reset(const CounterTable *table)
{
    for (int position = 0; position < table->capacity; position++) {
        SpinLockAcquire(lock_of(table));
        memset(entry_at(table, position), 0, table->counter_count * sizeof(int64));
        SpinLockRelease(lock_of(table));
    }
}

bool counter_table_next(const CounterTable *table, int *position, void *key, int64 *counters)
{
    while (*position < table->capacity) {
        const int64 *entry = entry_at(table, (*position)++);

        SpinLockAcquire(lock_of(table));
        memcpy(counters, entry, table->counter_count * sizeof(int64));
        memcpy(key, entry + table->counter_count, table->key_size);
        SpinLockRelease(lock_of(table));
        for (int i = 0; i < table->ranked_counters; i++) {
            if (counters[i] > 0)
                return true;
        }
    }
    return false;
}
