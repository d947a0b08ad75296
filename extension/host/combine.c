/*
 * Merges partials by the rule of their terminal. The algorithms are in split/merge.h; this file
 * picks one, and supplies the key width, the function that combines aggregate states, and the
 * threads.
 */
#include "host/combine.h"

#include "host/text_keys.h"
#include "program/accumulator.h"
#include "split/merge_work.h"
#include "split/record_sort.h"

/*
 * An ordered merge tolerates one out-of-order group in so many, plus a fixed few. With more, hash
 * aggregation (keyed groups) would be quicker.
 */
#define GROUPS_PER_OUT_OF_ORDER 8
#define FEW_OUT_OF_ORDER 64

static void for_each_on_team(void *team, size_t count, WorkItem *item, void *state)
{
    team_for_each(team, count, item, state);
}

static bool team_is_stopping(void *team, int thread)
{
    return team_stopping(team, thread);
}

Workers team_workers(Team *team)
{
    return (Workers){team_size(team) - 1, for_each_on_team, team_is_stopping, team};
}

static unsigned fold_group(const void *context, int64_t *into, const int64_t *from)
{
    const Sink *sink = context;
    unsigned faults = 0;

    for (int i = 0; i < sink->accumulator_count; i++) {
        const Accumulator *accumulator = &sink->accumulators[i];

        faults |=
            accumulator_fold(accumulator, into + accumulator->offset, from + accumulator->offset);
    }
    return faults;
}

/* With `strings`, keys are compared by their text if they need to be. */
static Merge merge_for(const Sink *sink, Records *partials, size_t count, const StringPool *strings,
                       Memory *memory)
{
    return (Merge){partials,
                   count,
                   sink->record_words,
                   sink->key_words,
                   fold_group,
                   sink,
                   memory,
                   .keys = strings && keys_compare_by_text(sink, strings) ? &text_keys : NULL,
                   .key_context = strings};
}

static unsigned failure_for(const SplitError *error)
{
    if (error->code == SPLIT_FOLD_FAILED)
        return error->fault;
    return error->code == SPLIT_UNSORTED ? FAILURE_UNSORTED : FAILURE_MEMORY;
}

static unsigned concatenate(const Merge *merge, Records *all)
{
    bool moved = true;

    for (size_t i = 0; i < merge->count; i++) {
        moved = moved && records_move_runs(all, &merge->partials[i], merge->memory);
        records_free(&merge->partials[i], merge->memory);
    }
    return moved ? 0 : FAILURE_MEMORY;
}

/* Updated rows gather at a table's end, so disorder is judged over all partials, not within one. */
static unsigned combine_ordered(const Merge *merge, bool partials_are_sorted, Partial *result)
{
    size_t groups = merge_record_count(merge);
    size_t set_aside = records_count(&result->out_of_order);
    size_t allowance =
        partials_are_sorted ? FEW_OUT_OF_ORDER + groups / GROUPS_PER_OUT_OF_ORDER : groups;

    if (set_aside > allowance) {
        for (size_t i = 0; i < merge->count; i++)
            records_free(&merge->partials[i], merge->memory);
        return FAILURE_UNSORTED;
    }

    OutOfOrderGroups out_of_order = {allowance - set_aside, partials_are_sorted,
                                     result->out_of_order};
    SplitError error;
    bool merged = merge_ordered_groups(merge, &out_of_order, &result->records, &error);

    result->out_of_order = out_of_order.groups;
    return merged ? 0 : failure_for(&error);
}

static unsigned combine_records(const Sink *sink, const Merge *merge, Finalizer finalize,
                                Partial *result)
{
    Records *records = &result->records;
    SplitError error;
    bool merged;

    switch (sink->terminal) {
    case TERMINAL_TOTALS:
        merged = merge_totals(merge, finalize, records, &error);
        break;
    case TERMINAL_KEYED_GROUPS:
        merged = merge_keyed_groups(merge, KEYS_IN_ANY_ORDER, records, &error);
        break;
    case TERMINAL_ORDERED_GROUPS:
        return combine_ordered(merge, true, result);
    case TERMINAL_TOP_K:
        merged = merge_top_k(merge, (size_t)sink->limit, sink->keep_ties, DIRECTION_ASCENDING,
                             records, &error);
        break;
    case TERMINAL_SORTED_RUNS:
        merged = merge_sorted_runs(
            merge, sink->descends ? DIRECTION_DESCENDING : DIRECTION_ASCENDING, records, &error);
        break;
    default:
        return concatenate(merge, records);
    }
    return merged ? 0 : failure_for(&error);
}

/* An aggregate without GROUP BY gives one record even without rows. */
static unsigned add_initial_totals(const Sink *sink, Records *records, Memory *memory)
{
    int64_t *words = memory_alloc_zero(memory, sink->record_words * sizeof *words);

    if (!words || !records_append_run(records, (RecordRun){words, 1, words}, memory)) {
        memory_free(memory, words);
        return FAILURE_MEMORY;
    }
    reset_accumulators(sink, words);
    return 0;
}

static unsigned combine_valid_partials(const Sink *sink, Partial *partials, size_t count,
                                       Merge merge, Finalizer finalize, Partial *result)
{
    Memory *memory = merge.memory;
    unsigned failure = 0;

    for (size_t i = 0; i < count; i++) {
        if (!records_move_runs(&result->out_of_order, &partials[i].out_of_order, memory))
            return FAILURE_MEMORY;
    }
    merge.partials = memory_alloc(memory, count * sizeof(Records));
    if (!merge.partials)
        return FAILURE_MEMORY;
    for (size_t i = 0; i < count; i++) {
        if (records_count(&partials[i].records) > 0) {
            merge.partials[merge.count++] = partials[i].records;
            partials[i].records = (Records){.width = sink->record_words};
        }
    }
    if (merge.count == 1 && !merge.keys && !finalize.run &&
        records_count(&result->out_of_order) == 0)
        result->records = merge.partials[0];
    else if (merge.count == 0 && sink->terminal == TERMINAL_TOTALS)
        failure = add_initial_totals(sink, &result->records, memory);
    else
        failure = combine_records(sink, &merge, finalize, result);
    memory_free(memory, merge.partials);
    return failure;
}

Partial combine_and_finalize(const Sink *sink, Partial *partials, size_t count,
                             const StringPool *strings, Finalizer finalize, Team *team,
                             Memory *memory)
{
    Partial result = partial_empty(sink, 0);
    Merge merge = merge_for(sink, NULL, 0, strings, memory);

    merge.workers = team_workers(team);

    for (size_t i = 0; i < count && !result.failure; i++)
        result.failure = partials[i].failure;
    if (!result.failure)
        result.failure = combine_valid_partials(sink, partials, count, merge, finalize, &result);
    for (size_t i = 0; i < count; i++)
        partial_discard(&partials[i], memory);
    if (result.failure)
        partial_discard(&result, memory);
    return result;
}

Partial combine_partials(const Sink *sink, Partial *partials, size_t count,
                         const StringPool *strings, Team *team, Memory *memory)
{
    return combine_and_finalize(sink, partials, count, strings, (Finalizer){0}, team, memory);
}

/* A merge calls its own thread 0, whatever that thread's number is in the team. */
static bool caller_is_stopping(void *context, int thread)
{
    return thread_stopping(*(const TeamThread *)context);
}

Partial combine_key_runs(const Sink *sink, RecordRun run, Team *team, int thread, Memory *memory)
{
    TeamThread caller = {team, thread};
    Partial result = partial_empty(sink, 0);
    Records key_runs = {.width = sink->record_words};
    Merge merge = merge_for(sink, &key_runs, 1, NULL, memory);

    merge.workers = (Workers){.stopping = caller_is_stopping, .context = &caller};
    if (records_append_run(&key_runs, run, memory)) {
        result.failure = combine_ordered(&merge, false, &result);
    } else {
        memory_free(memory, run.block);
        result.failure = FAILURE_MEMORY;
    }
    return result;
}

unsigned combine_equal_groups(const Sink *sink, Records *groups, const StringPool *strings,
                              TeamThread thread, Memory *memory)
{
    Records unmerged = *groups;
    Merge merge = merge_for(sink, &unmerged, 1, strings, memory);
    SplitError error;

    merge.workers = (Workers){.stopping = caller_is_stopping, .context = &thread};
    *groups = (Records){.width = sink->record_words};
    if (!merge_conclude(&merge, merge_groups_by_hash(&merge, groups), groups, &error))
        return failure_for(&error);
    return records_flatten(groups, &merge.workers, memory) ? 0 : FAILURE_MEMORY;
}

bool sort_records(RecordRun run, int width, int key_words, Team *team, int thread, Memory *memory)
{
    Workers workers = team_workers(team);

    return record_sort(run, width, key_words, &workers, thread, memory);
}

bool reverse_run(RecordRun run, int width, TeamThread thread)
{
    EACH_BLOCK (start, count, run.count / 2, records_between_polls(width), NULL) {
        if (thread_stopping(thread))
            return false;
        for (size_t i = start; i < start + count; i++) {
            int64_t *restrict front = run_record(run, i, width);
            int64_t *restrict back = run_record(run, run.count - 1 - i, width);

            for (int word = 0; word < width; word++) {
                int64_t held = front[word];

                front[word] = back[word];
                back[word] = held;
            }
        }
    }
    return true;
}
