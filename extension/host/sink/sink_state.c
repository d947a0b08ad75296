/* Gathers the arms' partials for a sink, and merges them lazily or moves them to its spill. */
#include "host/sink/sink_state.h"

#include <assert.h>

#include "host/combine.h"
#include "host/spill/merge_partitions.h"
#include "host/spill/run_merger.h"

const SinkOps group_sink = {NULL, SPILL_BY_HASH, DEDUPLICATE_WHILE_USEFUL,
                            .merge_spilled = merge_spilled_groups};
const SinkOps count_sink = {NULL, SPILL_BY_HASH, DEDUPLICATE_ALWAYS,
                            .merge_spilled = merge_spilled_groups};
const SinkOps sort_sink = {NULL, SPILL_SORTED_RUNS, DEDUPLICATE_NEVER,
                           .merge_spilled = reduce_sorted_runs};
const SinkOps row_sink = {NULL, SPILL_IN_ROW_ORDER, DEDUPLICATE_NEVER, .always_stores = true};
const SinkOps join_build_sink = {"hash table", SPILL_BY_HASH, DEDUPLICATE_ALWAYS};
const SinkOps join_probe_sink = {"hash partitions", SPILL_BY_HASH, DEDUPLICATE_NEVER,
                                 .always_stores = true};

static Memory *budget_of(const SinkState *sink)
{
    return sink->resources.store.budget;
}

static void start_pool(SinkState *sink)
{
    memory_reset(sink->text_memory);
    sink->strings = string_pool_create_for(sink->text_memory, sink->ops->deduplication);
    if (!sink->strings)
        sink->failure |= FAILURE_MEMORY;
}

static SinkState *create_sink(const SinkOps *ops, const Sink *layout, SinkResources resources)
{
    SinkState *sink = memory_alloc(resources.store.scratch, sizeof *sink);
    Memory *text_memory = memory_create_part(resources.store.budget);

    if (!sink || !text_memory)
        return NULL;
    *sink = (SinkState){ops, *layout, resources, .records.width = layout->record_words,
                        .text_memory = text_memory};
    start_pool(sink);
    return sink->failure ? NULL : sink;
}

SinkState *sink_begin(const SinkOps *ops, const Sink *layout, SinkResources resources)
{
    SinkState *sink = create_sink(ops, layout, resources);

    if (!sink)
        return NULL;
    spill_start(&sink->spill, &sink->layout, ops->spill_order, resources.store,
                team_size(resources.team));
    sink->spill.deduplication = ops->deduplication;
    sink->spill.is_active = ops->always_stores;
    return sink;
}

SinkState *sink_fork(const SinkState *sink)
{
    SinkState *fork = create_sink(sink->ops, &sink->layout, sink->resources);

    if (fork)
        spill_start_like(&fork->spill, &sink->spill, &fork->layout);
    return fork;
}

static void discard_partials(SinkState *sink)
{
    for (size_t i = 0; i < sink->partial_count; i++)
        partial_discard(&sink->partials[i], budget_of(sink));
    sink->partial_count = sink->merged_rows = 0;
}

void sink_free(SinkState *sink)
{
    if (!sink)
        return;
    discard_partials(sink);
    records_free(&sink->records, budget_of(sink));
    store_clear(&sink->spill.store);
    memory_destroy(sink->text_memory);
    memory_free(sink->resources.store.scratch, sink->partials);
    memory_free(sink->resources.store.scratch, sink);
}

JobResources sink_job_resources(SinkState *sink)
{
    SinkResources resources = sink->resources;

    return (JobResources){resources.team,   resources.store.budget, resources.store.scratch,
                          sink->strings,    resources.batch_rows,   &sink->spill,
                          sink->text_memory};
}

static void write_records(SinkState *sink, Records *records, bool keeps_order)
{
    TextLookup text = pool_lookup(sink->strings);
    Team *team = sink->resources.team;

    if (!sink->failure && records_count(records))
        sink->failure = keeps_order
                            ? spill_write(&sink->spill, records, text, 0, (TeamThread){team})
                            : spill_write_in_parallel(&sink->spill, records, text, team);
    records_free(records, budget_of(sink));
}

static void spill_partials(SinkState *sink)
{
    sink->spill.is_active = true;
    for (size_t i = 0; i < sink->partial_count; i++) {
        write_records(sink, &sink->partials[i].records, sink->spill.order != SPILL_BY_HASH);
        write_records(sink, &sink->partials[i].out_of_order, false);
    }
    discard_partials(sink);
    start_pool(sink);
}

static size_t held_rows(const SinkState *sink)
{
    size_t rows = 0;

    for (size_t i = 0; i < sink->partial_count; i++)
        rows += records_count(&sink->partials[i].records) +
                records_count(&sink->partials[i].out_of_order);
    return rows;
}

static size_t row_bytes(const SinkState *sink)
{
    return sink->layout.record_words * sizeof(int64_t);
}

static void keep_partial(SinkState *sink, Partial partial)
{
    Partial *partials = memory_grow(sink->resources.store.scratch, sink->partials,
                                    (sink->partial_count + 1) * sizeof partial);

    sink->failure |= partial.failure | (partials ? 0 : FAILURE_MEMORY);
    sink->partials = partials ? partials : sink->partials;
    if (sink->failure)
        partial_discard(&partial, budget_of(sink));
    else
        sink->partials[sink->partial_count++] = partial;
}

void sink_add(SinkState *sink, Partial partial)
{
    keep_partial(sink, partial);
    if (sink_is_stored(sink))
        spill_partials(sink);
}

void sink_renumber(SinkState *sink, const Records *records, TextLookup from)
{
    size_t runs = sink_has_text(&sink->layout) ? records->run_count : 0;

    for (const RecordRun *run = records->runs; runs-- > 0; run++) {
        EACH_BLOCK (start, count, run->count, records_between_polls(records->width) / 16 + 1,
                    NULL) {
            RecordRun block = {run_record(*run, start, records->width), count};

            if (!sink->failure && (team_stopping(sink->resources.team, 0) ||
                                   !renumber_strings(&sink->layout, block, from, sink->strings)))
                sink->failure = FAILURE_MEMORY;
        }
    }
}

static void swap_pools(SinkState *one, SinkState *other)
{
    Memory *text_memory = one->text_memory;
    StringPool *strings = one->strings;

    one->text_memory = other->text_memory;
    one->strings = other->strings;
    other->text_memory = text_memory;
    other->strings = strings;
}

/* Whether the two can be merged in memory. A sort's merge makes a copy, and strings are copied. */
static bool fit_together(const SinkState *sink, const SinkState *fork)
{
    size_t records = (held_rows(sink) + held_rows(fork)) * row_bytes(sink);
    size_t text = memory_used(fork->text_memory);
    size_t all = records + text + memory_used(sink->text_memory);
    size_t more = text + (sink->spill.order == SPILL_SORTED_RUNS ? records : records / 2);

    return all <= 2 * MIN_THREAD_BYTES ||
           (all <= sink->spill.max_held_bytes && more <= memory_available(budget_of(sink)));
}

static void take_partials(SinkState *sink, SinkState *fork)
{
    bool is_first = sink->partial_count == 0;

    if (is_first)
        swap_pools(sink, fork);
    for (size_t i = 0; i < fork->partial_count; i++) {
        if (!is_first) {
            sink_renumber(sink, &fork->partials[i].records, pool_lookup(fork->strings));
            sink_renumber(sink, &fork->partials[i].out_of_order, pool_lookup(fork->strings));
        }
        keep_partial(sink, fork->partials[i]);
    }
    fork->partial_count = 0;
    /* Merging at each doubling keeps the total work linear. A sort's merge drops nothing. */
    if (is_first)
        sink->merged_rows = held_rows(sink);
    else if (held_rows(sink) >= 2 * sink->merged_rows &&
             sink->layout.terminal != TERMINAL_SORTED_RUNS)
        sink_merge(sink);
}

void sink_absorb(SinkState *sink, SinkState *fork)
{
    sink->failure |= fork->failure;
    if (sink_is_stored(sink) || sink_is_stored(fork) ||
        (sink->partial_count && !fit_together(sink, fork))) {
        fork->failure = sink->failure;
        spill_partials(sink);
        spill_partials(fork);
        sink->failure |=
            fork->failure | store_move(&sink->spill.store, store_range(&fork->spill.store));
    } else if (!sink->failure) {
        take_partials(sink, fork);
    }
    sink_free(fork);
}

/* A lone partial has been merged already. */
static Partial combine_held(SinkState *sink, Finalizer finalize)
{
    const StringPool *strings = sink->partial_count > 1 ? sink->strings : NULL;

    return combine_and_finalize(&sink->layout, sink->partials, sink->partial_count, strings,
                                finalize, sink->resources.team, budget_of(sink));
}

void sink_merge(SinkState *sink)
{
    size_t before = held_rows(sink);
    Workers workers = team_workers(sink->resources.team);

    if (sink->failure || sink->partial_count < 2)
        return;

    Partial merged = combine_held(sink, (Finalizer){0});

    sink->partial_count = 0;
    /* Groups are folded in place, so the blocks that they leave may be mostly empty. */
    if (!merged.failure && records_count(&merged.records) < before / 4 * 3 &&
        !records_flatten(&merged.records, &workers, budget_of(sink)))
        merged.failure = FAILURE_MEMORY;
    keep_partial(sink, merged);
    sink->merged_rows = held_rows(sink);
}

static void finalize_stored(SinkState *sink)
{
    if (sink->ops->merge_spilled && !sink->failure)
        sink->failure = sink->ops->merge_spilled(&sink->spill, sink->resources.team);
    store_sort(&sink->spill.store);
}

void sink_finalize(SinkState *sink)
{
    if (sink->failure)
        return;
    if (sink_is_stored(sink))
        return finalize_stored(sink);

    Partial all = combine_held(sink, sink->finalizer);

    sink->partial_count = 0;
    sink->records = all.records;
    sink->failure = all.failure;
    if (!records_move_runs(&sink->records, &all.out_of_order, budget_of(sink)))
        sink->failure |= FAILURE_MEMORY;
}

static void store_records(SinkState *sink)
{
    assert(!sink_is_stored(sink) && sink->spill.order != SPILL_SORTED_RUNS);
    sink->spill.is_active = true;
    write_records(sink, &sink->records, false);
    start_pool(sink);
}

void sink_spill(SinkState *sink)
{
    store_records(sink);
    finalize_stored(sink);
}

void sink_compress(SinkState *sink)
{
    sink->spill.order = SPILL_IN_ROW_ORDER;
    store_records(sink);
    store_sort(&sink->spill.store);
}

size_t sink_rows(const SinkState *sink)
{
    return records_count(&sink->records) + range_rows(store_range(&sink->spill.store));
}

size_t sink_bytes(const SinkState *sink)
{
    if (sink_is_stored(sink))
        return range_record_bytes(store_range(&sink->spill.store));
    return records_count(&sink->records) * row_bytes(sink) + memory_used(sink->text_memory);
}
