/*
 * Radix-partitioned hash aggregation of the partials' groups, in place, in three parallel steps:
 *
 *   1. each chunk of records is hashed, and the hashes are sorted by hash partition;
 *   2. each partition builds a linear-probing hash table, sized for the CPU cache, and folds a
 *      key's later records into its first;
 *   3. each chunk is compacted, to drop the records that were folded.
 *
 * So only eight bytes a record are partitioned, and a record whose key occurs once is not read
 * again, unless compaction moves it.
 */
#include <assert.h>

#include "split/merge_work.h"

#define CHUNK_BITS 14
#define CHUNK_RECORDS ((size_t)1 << CHUNK_BITS)
#define PARTITION_RECORDS 8192
#define MAX_PARTITION_BITS 10
#define SLOTS_PER_RECORD 4
/* Software prefetching: a fold waits in a queue this long while its two records are fetched. */
#define QUEUE_LENGTH 32
#define CHUNKS_AHEAD 2
#define BYTES_AHEAD 2048
/* Once there are many chunks, a partition has only a few records in each. */
#define CHUNKS_BETWEEN_POLLS 64

/* A record's 64-bit entry: | high bits of its hash | folded flag | index in its chunk | */
#define ENTRY_FOLDED CHUNK_RECORDS
#define ENTRY_PLACE (CHUNK_RECORDS - 1)
#define ENTRY_HASH (~(uint64_t)(ENTRY_FOLDED | ENTRY_PLACE))

typedef struct RecordChunk {
    RecordRun run;
    size_t partial;
    uint64_t *entries;
    uint16_t *starts; /* of each partition's entries, then their end */
} RecordChunk;

typedef struct HashMerge {
    MergeWork work;
    RecordChunk *chunks;
    size_t chunk_count;
    int partition_bits;
    uint64_t *entries;
    uint16_t *starts;
} HashMerge;

typedef struct Group {
    uint64_t hash;
    int64_t *record;
} Group;

/* A record whose hash equals an earlier one's. The keys nearly always do too, but are unchecked. */
typedef struct HashMatch {
    int64_t *earlier;
    int64_t *record;
    uint64_t *entry;
} HashMatch;

typedef struct Table {
    Group *groups;   /* numbered from 1 */
    uint32_t *slots; /* a group's number, or 0 if empty */
    uint32_t group_count;
    int skipped_bits; /* the hash's top bits, which chose the partition */
    int slot_bits;
} Table;

static size_t partition_of(uint64_t hash, int bits)
{
    return hash >> 1 >> (63 - bits);
}

static void partition_hashes(void *state, size_t index, int thread)
{
    HashMerge *hashed = state;
    const Merge *merge = &hashed->work.merge;
    RecordChunk chunk = hashed->chunks[index];
    int width = merge->width;
    int key_words = merge->key_words;
    const KeyMethods *keys = merge->keys;
    int bits = hashed->partition_bits;
    uint16_t *next = chunk.starts + 1; /* a partition's end is the start of the one after */
    size_t partitions = (size_t)1 << bits;
    uint64_t *hashes = memory_alloc(merge->memory, chunk.run.count * sizeof *hashes);

    if (!hashes) {
        hashed->work.status |= MERGE_OUT_OF_MEMORY;
        return;
    }
    for (size_t i = 0; i < chunk.run.count; i++) {
        const int64_t *record = run_record(chunk.run, i, width);
        uint64_t hash = keys ? keys->hash(merge, record) : record_hash(record, key_words);

        __builtin_prefetch((const char *)record + BYTES_AHEAD);
        hashes[i] = (hash & ENTRY_HASH) | i;
        next[partition_of(hashes[i], bits)]++;
    }
    for (size_t partition = 0, start = 0; partition < partitions; partition++) {
        size_t count = next[partition];

        next[partition] = (uint16_t)start;
        start += count;
    }
    for (size_t i = 0; i < chunk.run.count; i++)
        chunk.entries[next[partition_of(hashes[i], bits)]++] = hashes[i];
    memory_free(merge->memory, hashes);
}

static bool keys_equal(const Merge *merge, const int64_t *left, const int64_t *right)
{
    return merge->keys ? merge->keys->equal(merge, left, right)
                       : record_compare(left, right, merge->key_words) == 0;
}

/*
 * Returns an earlier record with this hash and, if `merge` is given, this key. Failing that, it
 * adds the record and returns NULL.
 */
static inline int64_t *find_or_add(Table *table, uint64_t hash, int64_t *record, const Merge *merge)
{
    size_t mask = ((size_t)1 << table->slot_bits) - 1;
    size_t slot = hash << table->skipped_bits >> (64 - table->slot_bits);

    for (; table->slots[slot]; slot = (slot + 1) & mask) {
        const Group *group = &table->groups[table->slots[slot]];

        if (group->hash == hash && (!merge || keys_equal(merge, group->record, record)))
            return group->record;
    }
    table->slots[slot] = ++table->group_count;
    table->groups[table->group_count] = (Group){hash, record};
    return NULL;
}

static unsigned fold_or_insert(const Merge *merge, Table *table, HashMatch match)
{
    if (!keys_equal(merge, match.earlier, match.record))
        match.earlier = find_or_add(table, *match.entry & ENTRY_HASH, match.record, merge);
    if (!match.earlier)
        return 0;
    *match.entry |= ENTRY_FOLDED;
    return merge_fold(merge, match.earlier, match.record);
}

/* By a third of the way through the queue a record has arrived, and its key can be followed. */
static void prefetch_keys(const Merge *merge, const HashMatch *queue, size_t queued)
{
    HashMatch later = queue[(queued - QUEUE_LENGTH / 3) % QUEUE_LENGTH];
    HashMatch sooner = queue[(queued - 2 * QUEUE_LENGTH / 3) % QUEUE_LENGTH];

    merge->keys->prefetch(merge, later.earlier, sooner.earlier);
    merge->keys->prefetch(merge, later.record, sooner.record);
}

static unsigned fold_entries(const HashMerge *hashed, size_t partition, Table table, int thread)
{
    const Merge *merge = &hashed->work.merge;
    int width = merge->width;
    HashMatch queue[QUEUE_LENGTH];
    size_t queued = 0;
    unsigned faults = 0;

    for (size_t c = 0; c < hashed->chunk_count; c++) {
        RecordChunk chunk = hashed->chunks[c];
        const uint64_t *stop = chunk.entries + chunk.starts[partition + 1];

        if (c % CHUNKS_BETWEEN_POLLS == 0 && workers_stopping(&merge->workers, thread))
            return MERGE_STOPPED;
        if (c + CHUNKS_AHEAD < hashed->chunk_count) {
            const RecordChunk *ahead = &hashed->chunks[c + CHUNKS_AHEAD];

            for (size_t i = ahead->starts[partition]; i < ahead->starts[partition + 1];
                 i += MEMORY_ALIGNMENT / sizeof(uint64_t))
                __builtin_prefetch(&ahead->entries[i]);
        }
        for (uint64_t *entry = chunk.entries + chunk.starts[partition]; entry < stop; entry++) {
            int64_t *record = run_record(chunk.run, *entry & ENTRY_PLACE, width);
            int64_t *earlier = find_or_add(&table, *entry & ENTRY_HASH, record, NULL);

            if (!earlier)
                continue;
            __builtin_prefetch(earlier);
            __builtin_prefetch(earlier + width - 1);
            __builtin_prefetch(record);
            __builtin_prefetch(record + width - 1);
            if (queued >= QUEUE_LENGTH && merge->keys)
                prefetch_keys(merge, queue, queued);
            if (queued >= QUEUE_LENGTH)
                faults |= fold_or_insert(merge, &table, queue[queued % QUEUE_LENGTH]);
            queue[queued++ % QUEUE_LENGTH] = (HashMatch){earlier, record, entry};
        }
    }
    for (size_t i = queued > QUEUE_LENGTH ? queued - QUEUE_LENGTH : 0; i < queued; i++)
        faults |= fold_or_insert(merge, &table, queue[i % QUEUE_LENGTH]);
    return faults;
}

static void fold_partition(void *state, size_t partition, int thread)
{
    HashMerge *hashed = state;
    Memory *memory = hashed->work.merge.memory;
    Table table = {.skipped_bits = hashed->partition_bits, .slot_bits = 1};
    size_t count = 0;

    for (size_t c = 0; c < hashed->chunk_count; c++)
        count += hashed->chunks[c].starts[partition + 1] - hashed->chunks[c].starts[partition];
    while ((size_t)1 << table.slot_bits < count * SLOTS_PER_RECORD)
        table.slot_bits++;
    table.groups = memory_alloc(memory, (count + 1) * sizeof *table.groups);
    table.slots = memory_alloc_zero(memory, sizeof *table.slots << table.slot_bits);
    hashed->work.status |= table.groups && table.slots && count < UINT32_MAX
                               ? fold_entries(hashed, partition, table, thread)
                               : MERGE_OUT_OF_MEMORY;
    memory_free(memory, table.groups);
    memory_free(memory, table.slots);
}

/* Fills the gaps that folded records left from the chunk's end, which moves the fewest records. */
static void compact_chunk(void *state, size_t index, int thread)
{
    HashMerge *hashed = state;
    RecordChunk *chunk = &hashed->chunks[index];
    RecordRun run = chunk->run;
    int width = hashed->work.merge.width;
    bool folded[CHUNK_RECORDS];
    uint16_t gaps[CHUNK_RECORDS];
    size_t live = 0;
    size_t gap_count = 0;

    assert(run.count <= CHUNK_RECORDS);
    memset(folded, 0, run.count);
    for (size_t i = 0; i < run.count; i++) {
        uint64_t entry = chunk->entries[i];

        folded[entry & ENTRY_PLACE] = (entry & ENTRY_FOLDED) != 0;
        live += (entry & ENTRY_FOLDED) == 0;
    }
    if (live == run.count)
        return;
    for (size_t i = 0; i < live; i++) {
        gaps[gap_count] = (uint16_t)i;
        gap_count += folded[i];
    }
    for (size_t i = live; i < run.count && gap_count > 0; i++) {
        /* A folded record is copied too, and then overwritten: that is cheaper than a branch. */
        record_copy(run_record(run, gaps[gap_count - 1], width), run_record(run, i, width), width);
        gap_count -= !folded[i];
    }
    chunk->run.count = live;
}

/* Returns the number of chunks, and stores them in `chunks` unless that is NULL. */
static size_t list_chunks(const Merge *merge, RecordChunk *chunks)
{
    size_t count = 0;

    for (size_t i = 0; i < merge->count; i++) {
        for (size_t r = 0; r < merge->partials[i].run_count; r++) {
            RecordRun run = merge->partials[i].runs[r];

            for (size_t first = 0; first < run.count; first += CHUNK_RECORDS, count++) {
                size_t size = run.count - first < CHUNK_RECORDS ? run.count - first : CHUNK_RECORDS;

                if (chunks)
                    chunks[count] = (RecordChunk){{run_record(run, first, merge->width), size}, i};
            }
        }
    }
    return count;
}

static void lay_out(HashMerge *hashed, size_t records)
{
    MergeWork *work = &hashed->work;

    while (hashed->partition_bits < MAX_PARTITION_BITS &&
           records >> hashed->partition_bits > PARTITION_RECORDS)
        hashed->partition_bits++;
    size_t edges = ((size_t)1 << hashed->partition_bits) + 1;

    hashed->chunk_count = list_chunks(&work->merge, NULL);
    hashed->chunks = merge_work_alloc(work, hashed->chunk_count, sizeof(RecordChunk));
    hashed->starts = merge_work_alloc(work, hashed->chunk_count * edges, sizeof(uint16_t));
    hashed->entries = memory_alloc(work->merge.memory, records * sizeof(uint64_t));
    if (!hashed->entries || !hashed->chunks || !hashed->starts) {
        work->status |= MERGE_OUT_OF_MEMORY;
        return;
    }
    list_chunks(&work->merge, hashed->chunks);
    for (size_t c = 0, first = 0; c < hashed->chunk_count; first += hashed->chunks[c++].run.count) {
        hashed->chunks[c].entries = hashed->entries + first;
        hashed->chunks[c].starts = hashed->starts + c * edges;
    }
}

/* Lists the compacted chunks as the result. A partial with no record left is freed at once. */
static unsigned collect(const HashMerge *hashed, Records *merged)
{
    const Merge *merge = &hashed->work.merge;

    for (size_t partial = 0, c = 0; partial < merge->count; partial++) {
        size_t runs_before = merged->run_count;

        for (; c < hashed->chunk_count && hashed->chunks[c].partial == partial; c++) {
            RecordRun run = hashed->chunks[c].run;

            if (run.count && !records_append_run(merged, run, merge->memory))
                return MERGE_OUT_OF_MEMORY;
        }
        if (merged->run_count == runs_before)
            records_free(&merge->partials[partial], merge->memory);
    }
    return merge_keep_blocks(merge, merged);
}

unsigned merge_groups_by_hash(const Merge *merge, Records *merged)
{
    HashMerge *hashed = merge_work_create(merge, sizeof *hashed);
    size_t records = merge_record_count(merge);

    if (!hashed)
        return MERGE_OUT_OF_MEMORY;
    MergeWork *work = &hashed->work;

    lay_out(hashed, records);
    if (merge_work_run(work, records, hashed->chunk_count, partition_hashes) &&
        merge_work_run(work, records, (size_t)1 << hashed->partition_bits, fold_partition) &&
        merge_work_run(work, records, hashed->chunk_count, compact_chunk))
        work->status |= collect(hashed, merged);
    memory_free(merge->memory, hashed->chunks);
    memory_free(merge->memory, hashed->starts);
    memory_free(merge->memory, hashed->entries);
    return merge_work_destroy(work);
}
