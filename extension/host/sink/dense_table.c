/*
 * The tables of perfect-hash aggregation: growing the key domain, rebuilding a thread's array for
 * it, and merging the threads' arrays into records.
 */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "host/sink/dense_groups.h"
#include "program/accumulator.h"

/* An array this small counts as bounded state, and is worth having for any number of rows. */
#define SMALL_ARRAY_BYTES ((size_t)32 * 1024)
/* A larger one must be cleared and scanned, so its size is limited by the rows to expect. */
#define MAX_EXTRAPOLATION 64
#define ARRAY_BYTES_PER_ROW 64
#define ARRAY_SLOTS_PER_ROW 8
/* Clearing and merging so much takes about a third of the time that a row does. */
#define ALL_ARRAYS_BYTES_PER_ROW 8
#define MAX_ARRAY_BYTES ((size_t)64 << 20)
/* Shorter key ranges get no slack, since the sizes of several ranges multiply. */
#define MIN_KEY_RANGE_WITH_SLACK 64

void dense_groups_start(DenseGroups *groups, const JobState *shared, const int64_t *initial,
                        CollectorPool *collectors)
{
    const Sink *sink = &shared->program->sink;
    size_t words = sink->record_words - sink->key_words;
    *groups = (DenseGroups){.sink = sink,
                            .initial = initial + sink->key_words,
                            .count_word = words,
                            .max_bytes = memory_available(shared->resources.budget) / 3,
                            .collectors = collectors};
    for (int i = sink->accumulator_count; i-- > 0;) {
        const Accumulator *accumulator = &sink->accumulators[i];

        if (accumulator->kind == ACCUMULATE_COUNT && accumulator->value == NO_STEP)
            groups->count_word = accumulator->offset - sink->key_words;
    }
    groups->slot_bytes = words ? (words + (groups->count_word == words)) * sizeof(int64_t) : 1;
    /* String numbers are dense even if no key repeats, and then every thread's array is mostly
     * empty. */
    groups->slots_per_row =
        sink->key_words == 1 && sink->interned[0] && words ? 1 : ARRAY_SLOTS_PER_ROW;

    pthread_mutex_init(&groups->lock, NULL);
}

void dense_groups_admit_threads(DenseGroups *groups, double source_rows)
{
    pthread_mutex_lock(&groups->lock);

    double bytes = fmin(source_rows * ALL_ARRAYS_BYTES_PER_ROW, (double)groups->max_bytes);
    double arrays = groups->slots ? bytes / (double)(groups->slots * groups->slot_bytes) : INFINITY;

    collector_pool_grow(groups->collectors, (int)fmin(arrays, groups->collectors->threads));
    pthread_mutex_unlock(&groups->lock);
}

DenseTable *dense_table_create(DenseGroups *groups, Memory *scratch)
{
    DenseTable *table = memory_alloc(scratch, sizeof *table);

    if (table)
        *table = (DenseTable){.groups = groups, .slot_memory = scratch, .scratch = scratch};
    return table;
}

void dense_table_destroy(DenseTable *table)
{
    if (table) {
        memory_free(table->slot_memory, table->slots);
        memory_free(table->scratch, table);
    }
}

static bool key_range_covers(ZoneMap key_range, ZoneMap keys)
{
    return key_range.min <= keys.min && keys.max <= key_range.max &&
           (key_range.stride <= 1 ||
            (keys.stride % key_range.stride == 0 &&
             ((uint64_t)keys.min - (uint64_t)key_range.min) % key_range.stride == 0));
}

bool domain_covers(const KeyDomain *domain, const ZoneMap *keys, int key_words)
{
    for (int word = 0; word < key_words; word++) {
        if (!key_range_covers(domain->key_ranges[word], keys[word]))
            return false;
    }
    return domain->slots > 0;
}

/* Pads a range at each end that has grown, since keys that passed it once are likely to again. */
static ZoneMap add_slack(ZoneMap key_range, ZoneMap old, unsigned growths)
{
    size_t size = key_range_size(key_range);
    Wide slack = (Wide)(size >> (growths < 2 ? 6 : growths < 6 ? 2 : 1)) * key_range.stride;

    if (size < MIN_KEY_RANGE_WITH_SLACK)
        return key_range;
    if ((!growths || key_range.min < old.min) && key_range.min - slack >= INT64_MIN)
        key_range.min = (int64_t)(key_range.min - slack);
    if ((!growths || key_range.max > old.max) && key_range.max + slack <= INT64_MAX)
        key_range.max = (int64_t)(key_range.max + slack);
    return key_range;
}

/* Leaves the domain alone, and returns false, if it would have more than `max_slots`. */
static bool grow_domain(KeyDomain *domain, const ZoneMap *keys, int key_words, size_t max_slots,
                        bool with_slack)
{
    ZoneMap key_ranges[MAX_KEY_RANGES];
    size_t slots = 1;

    for (int word = 0; word < key_words; word++) {
        ZoneMap key_range =
            domain->slots ? zone_map_hull(domain->key_ranges[word], keys[word]) : keys[word];

        if (key_range.stride && zone_map_span(key_range) / key_range.stride >= max_slots)
            return false;
        key_ranges[word] = with_slack
                               ? add_slack(key_range, domain->key_ranges[word], domain->growths)
                               : key_range;
        slots *= key_range_size(key_ranges[word]);
        if (slots > max_slots)
            return false;
    }
    memcpy(domain->key_ranges, key_ranges, key_words * sizeof *key_ranges);
    domain->slots = slots;
    domain->growths++;
    return true;
}

static size_t slot_of(const KeyDomain *domain, const int64_t *key, int key_words)
{
    size_t slot = 0;

    for (int word = 0; word < key_words; word++) {
        ZoneMap key_range = domain->key_ranges[word];
        uint64_t distance = (uint64_t)key[word] - (uint64_t)key_range.min;

        slot = key_range.stride <= 1
                   ? slot * (zone_map_span(key_range) + 1) + distance
                   : slot * key_range_size(key_range) + distance / key_range.stride;
    }
    return slot;
}

static void key_of(const KeyDomain *domain, size_t slot, int64_t *key, int key_words)
{
    for (int word = key_words; word-- > 0;) {
        ZoneMap key_range = domain->key_ranges[word];

        key[word] = (int64_t)(key_range.min + slot % key_range_size(key_range) * key_range.stride);
        slot /= key_range_size(key_range);
    }
}

LOOP_BODY void next_key(const KeyDomain *domain, int64_t *key, int key_words)
{
    for (int word = key_words; word-- > 0;) {
        if (key[word] < domain->key_ranges[word].max) {
            key[word] = (int64_t)(key[word] + domain->key_ranges[word].stride);
            return;
        }
        key[word] = domain->key_ranges[word].min;
    }
}

LOOP_BODY bool is_used(const DenseGroups *groups, const uint8_t *slot)
{
    return groups->slot_bytes == 1 ? *slot : ((const int64_t *)slot)[groups->count_word] != 0;
}

/* The slots are zeroed already. This and copy_slots return false if the query is cancelled. */
static bool initialize_slots(Collector *collector, int64_t *slots, size_t slot_count)
{
    const DenseGroups *groups = collector->dense->groups;
    const Sink *sink = groups->sink;
    size_t width = groups->slot_bytes / sizeof *slots;

    EACH_BLOCK (start, count, slot_count, records_between_polls(width), NULL) {
        if (executor_cancelled(collector->executor))
            return false;
        for (int word = 0; word < sink->record_words - sink->key_words; word++) {
            for (size_t slot = start; groups->initial[word] && slot < start + count; slot++)
                slots[slot * width + word] = groups->initial[word];
        }
    }
    return true;
}

/* Slots that differ only in the last key word stay side by side, unless its stride has changed. */
static size_t slots_copied_together(const KeyDomain *from, const KeyDomain *to, int key_words)
{
    const ZoneMap *last = key_words ? &from->key_ranges[key_words - 1] : NULL;

    return last && last->stride == to->key_ranges[key_words - 1].stride ? key_range_size(*last) : 1;
}

static bool copy_slots(Collector *collector, uint8_t *slots, const KeyDomain *domain)
{
    const DenseTable *table = collector->dense;
    const DenseGroups *groups = table->groups;
    int key_words = groups->sink->key_words;
    size_t size = groups->slot_bytes;
    size_t together = slots_copied_together(&table->domain, domain, key_words);
    int64_t key[MAX_KEY_RANGES];

    key_of(&table->domain, 0, key, key_words);
    EACH_BLOCK (start, count, table->domain.slots / together,
                records_between_polls(collector->width * together), NULL) {
        if (executor_cancelled(collector->executor))
            return false;
        for (size_t run = start; run < start + count;
             run++, next_key(&table->domain, key, key_words - (together > 1))) {
            const uint8_t *from = table->slots + run * together * size;

            if (together > 1 || is_used(groups, from))
                memcpy(slots + slot_of(domain, key, key_words) * size, from, together * size);
        }
    }
    return true;
}

/* Whether every slot keeps its place: only the first key word's range has grown, at its upper end.
 */
static bool only_appends(const KeyDomain *from, const KeyDomain *to, int key_words)
{
    for (int word = 0; word < key_words; word++) {
        ZoneMap old = from->key_ranges[word];
        ZoneMap new = to->key_ranges[word];

        if (old.min != new.min || old.stride != new.stride || (word > 0 && old.max != new.max))
            return false;
    }
    return from->slots > 0;
}

/* A large block grows by remapping, which spares a copy and the faults of as many new pages. */
static bool extend_table(Collector *collector, const KeyDomain *domain)
{
    DenseTable *table = collector->dense;
    size_t size = table->groups->slot_bytes;
    size_t added = domain->slots + 1 - table->domain.slots;
    uint8_t *slots = memory_grow(table->slot_memory, table->slots, (domain->slots + 1) * size);

    if (!slots) {
        executor_fail(collector->executor, FAILURE_MEMORY);
        return false;
    }
    table->slots = slots;
    slots += table->domain.slots * size;
    if (!initialize_slots(collector, memset(slots, 0, added * size), added))
        return false;
    table->domain = *domain;
    table->few.count = 0;
    return true;
}

static bool rebuild_table(Collector *collector, const KeyDomain *domain)
{
    DenseTable *table = collector->dense;
    size_t size = table->groups->slot_bytes;
    Memory *memory = domain->slots * size <= SMALL_ARRAY_BYTES ? table->scratch : collector->budget;
    if (memory == table->slot_memory &&
        only_appends(&table->domain, domain, table->groups->sink->key_words))
        return extend_table(collector, domain);

    uint8_t *slots = memory_alloc_zero(memory, (domain->slots + 1) * size);

    if (!slots) {
        executor_fail(collector->executor, FAILURE_MEMORY);
        return false;
    }
    if (!initialize_slots(collector, (int64_t *)slots, domain->slots + 1) ||
        !copy_slots(collector, slots, domain)) {
        memory_free(memory, slots);
        return false;
    }
    memory_free(table->slot_memory, table->slots);
    table->slots = slots;
    table->slot_memory = memory;
    table->domain = *domain;
    table->few.count = 0;
    return true;
}

/* Extrapolates from the share of its rows that the thread has had, which may be untypical. */
static size_t expected_rows(const Collector *collector)
{
    const ExpressionExecutor *executor = collector->executor;
    double factor = executor->shared->resources.source_rows /
                    collector->dense->groups->collectors->size / (double)(executor->rows_given + 1);

    return (size_t)((double)collector->dense->rows_seen *
                    fmin(fmax(factor / 2, 1), MAX_EXTRAPOLATION));
}

/* A domain that another thread's rows have justified is worth joining. */
static size_t slot_limit(const Collector *collector)
{
    const DenseGroups *groups = collector->dense->groups;
    size_t row_bytes = groups->slot_bytes * groups->slots_per_row;
    double justified =
        (double)expected_rows(collector) * fmin((double)row_bytes, ARRAY_BYTES_PER_ROW);
    double share = fmin((double)groups->max_bytes / groups->collectors->size, MAX_ARRAY_BYTES);
    size_t slots = (size_t)fmax(fmin(justified, share), SMALL_ARRAY_BYTES) / groups->slot_bytes;

    return slots > groups->slots ? slots : groups->slots;
}

bool dense_table_cover(Collector *collector, const ZoneMap *keys)
{
    DenseTable *table = collector->dense;
    DenseGroups *groups = table->groups;
    int key_words = groups->sink->key_words;
    KeyDomain domain = table->domain;

    assert(key_words <= MAX_KEY_RANGES);
    /* Keys that never fit would otherwise take the lock for every batch. */
    if (!grow_domain(&domain, keys, key_words, slot_limit(collector), false))
        return false;
    pthread_mutex_lock(&groups->lock);

    /* Always with slack, or a domain near its limit could force a rebuild for every batch. */
    bool covers = domain_covers(&groups->domain, keys, key_words) ||
                  grow_domain(&groups->domain, keys, key_words, slot_limit(collector), true);

    domain = groups->domain;
    groups->slots = domain.slots;
    pthread_mutex_unlock(&groups->lock);
    return covers && rebuild_table(collector, &domain);
}

/* Folds a hashed group's record into its slot. Returns a fault, or 0. */
static unsigned fold_record(const DenseGroups *groups, uint8_t *slot, const int64_t *record)
{
    const Sink *sink = groups->sink;
    size_t count_word = sink->key_words + groups->count_word;
    int64_t rows = count_word < sink->record_words ? record[count_word] : 1;
    int64_t *words = (int64_t *)slot;
    unsigned fault = 0;

    if (groups->slot_bytes == 1) {
        *slot = 1;
        return 0;
    }
    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *accumulator = &sink->accumulators[i];
        int64_t *into = words + (accumulator->offset - sink->key_words);

        fault |= accumulator_fold(accumulator, into, record + accumulator->offset);
        if (accumulator->kind == ACCUMULATE_COUNT)
            *into -= rows;
    }
    words[groups->count_word] += rows;
    return fault;
}

static bool domain_has_key(const KeyDomain *domain, const int64_t *key, int key_words)
{
    for (int word = 0; word < key_words; word++) {
        if (!key_range_covers(domain->key_ranges[word],
                              (ZoneMap){.min = key[word], .max = key[word]}))
            return false;
    }
    return true;
}

/* Moves the run's groups that lie in the domain into the table, and keeps the others. */
static void absorb_run(Collector *collector, RecordRun *run)
{
    const DenseTable *table = collector->dense;
    const DenseGroups *groups = table->groups;
    int key_words = groups->sink->key_words;
    size_t width = collector->width;
    size_t kept = 0;
    unsigned fault = 0;

    EACH_BLOCK (start, count, run->count, records_between_polls(width), NULL) {
        if (executor_cancelled(collector->executor))
            break;
        for (size_t i = start; i < start + count; i++) {
            const int64_t *record = run->words + i * width;

            if (domain_has_key(&table->domain, record, key_words))
                fault |= fold_record(groups,
                                     table->slots + slot_of(&table->domain, record, key_words) *
                                                        groups->slot_bytes,
                                     record);
            else if (kept++ < i)
                memcpy(run->words + (kept - 1) * width, record, width * sizeof *record);
        }
    }
    run->count = kept;
    if (fault)
        executor_fail(collector->executor, fault);
}

void dense_table_close(Collector *collector)
{
    const KeyDomain *last = &collector->dense->groups->domain;
    size_t kept = 0;

    if (!last->slots ||
        (collector->dense->domain.growths != last->growths && !rebuild_table(collector, last)))
        return;
    EACH_ROW (i, collector->partial_count) {
        PlacedPartial *partial = &collector->partials[i];

        assert(partial->partial.records.run_count == 1);
        absorb_run(collector, &partial->partial.records.runs[0]);
        if (partial->partial.records.runs[0].count)
            collector->partials[kept++] = *partial;
        else
            partial_discard(&partial->partial, collector->budget);
    }
    collector->partial_count = kept;
}

LOOP_BODY unsigned fold_accumulator(Accumulator accumulator, AccumulatorKind kind, int64_t *into,
                                    const int64_t *from, size_t width, size_t count)
{
    unsigned fault = 0;

    accumulator.kind = kind;
    EACH_ROW (slot, count)
        fault |= accumulator_fold(&accumulator, into + slot * width, from + slot * width);
    return fault;
}

static unsigned fold_slots(const DenseGroups *groups, uint8_t *restrict into,
                           const uint8_t *restrict from, size_t count)
{
    const Sink *sink = groups->sink;
    size_t width = groups->slot_bytes / sizeof(int64_t);
    Accumulator extra_count = {.kind = ACCUMULATE_COUNT, .offset = sink->record_words};
    bool has_extra_count = groups->count_word + sink->key_words == sink->record_words;
    unsigned fault = 0;

    if (!width) {
        EACH_ROW (slot, count)
            into[slot] |= from[slot];
        return 0;
    }
    for (int i = 0; i < sink->accumulator_count + has_extra_count; i++) {
        Accumulator each = i < sink->accumulator_count ? sink->accumulators[i] : extra_count;
        int64_t *to = (int64_t *)into + (each.offset - sink->key_words);
        const int64_t *words = (const int64_t *)from + (each.offset - sink->key_words);

        if (each.kind == ACCUMULATE_COUNT)
            fold_accumulator(each, ACCUMULATE_COUNT, to, words, width, count);
        else if (each.kind == ACCUMULATE_SUM)
            fold_accumulator(each, ACCUMULATE_SUM, to, words, width, count);
        else
            fault |= fold_accumulator(each, each.kind, to, words, width, count);
    }
    return fault;
}

/* Records are written a column at a time, since short rows of unknown length copy slowly. */
static void write_keys(const KeyDomain *domain, int key_words, size_t start, const uint16_t *used,
                       RecordRun run, size_t width)
{
    int64_t key[MAX_KEY_RANGES];
    int last = key_words - 1;
    ZoneMap inner = domain->key_ranges[last];
    size_t size = key_range_size(inner);

    for (size_t i = 0, stop; i < run.count; i = stop) {
        size_t first = start + used[i];
        size_t row_end = first - first % size + size;

        key_of(domain, first, key, key_words);
        for (stop = i; stop < run.count && start + used[stop] < row_end; stop++)
            run.words[stop * width + last] =
                (int64_t)(key[last] + (used[stop] - used[i]) * inner.stride);
        for (int word = 0; word < last; word++) {
            for (size_t record = i; record < stop; record++)
                run.words[record * width + word] = key[word];
        }
    }
}

static void write_accumulators(const DenseGroups *groups, const int64_t *restrict slots,
                               const uint16_t *restrict used, RecordRun run)
{
    const Sink *sink = groups->sink;
    size_t slot_width = groups->slot_bytes / sizeof *slots;
    size_t width = sink->record_words;

    for (int i = 0; i < sink->accumulator_count; i++) {
        Accumulator each = sink->accumulators[i];
        size_t first = each.offset - sink->key_words;
        int64_t counted = -(int64_t)(each.kind == ACCUMULATE_COUNT && first != groups->count_word);

        for (size_t word = first; word < first + each.words; word++) {
            int64_t *restrict into = run.words + sink->key_words + word;

            EACH_ROW (record, run.count) {
                const int64_t *slot = slots + used[record] * slot_width;

                into[record * width] = slot[word] + (slot[groups->count_word] & counted);
            }
        }
    }
}

unsigned dense_tables_merge(Collector *const *collectors, size_t count, size_t start, size_t stop,
                            int thread, RecordRun *run)
{
    const DenseGroups *groups = collectors[0]->dense->groups;
    const Sink *sink = groups->sink;
    size_t size = groups->slot_bytes;
    uint8_t *slots = collectors[0]->dense->slots + start * size;
    uint16_t used[DENSE_MERGE_SLOTS + 16];
    unsigned fault = 0;

    assert(start < stop && stop - start <= DENSE_MERGE_SLOTS);
    for (size_t i = 1; i < count; i++) {
        if (team_stopping(collectors[0]->executor->shared->resources.team, thread))
            return 0;
        fault |=
            fold_slots(groups, slots, collectors[i]->dense->slots + start * size, stop - start);
    }

    size_t found = size == 1 ? flags_positions(used, slots, stop - start) : 0;

    for (size_t slot = 0; size > 1 && slot < stop - start; slot++) {
        used[found] = (uint16_t)slot;
        found += is_used(groups, slots + slot * size);
    }
    if (sink->terminal == TERMINAL_TOTALS) {
        used[0] = 0;
        found = 1;
    }
    if (fault || !found)
        return fault;

    int64_t *words =
        memory_alloc(collectors[0]->budget, found * sink->record_words * sizeof *words);

    if (!words)
        return FAILURE_MEMORY;
    *run = (RecordRun){words, found, words};
    if (sink->key_words)
        write_keys(&collectors[0]->dense->domain, sink->key_words, start, used, *run,
                   sink->record_words);
    write_accumulators(groups, (const int64_t *)slots, used, *run);
    return 0;
}
