/*
 * Ranks the values that only the backend can compare (planner/compile/rank.c). PostgreSQL's
 * tuplesort orders the distinct ones, on disk if need be. A top-k needs only its contenders.
 */
#include "postgres.h"

#include <malloc.h>

#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"

#include "budget.h"
#include "compat.h"
#include "executor/contenders.h"
#include "executor/pipeline.h"
#include "host/combine.h"
#include "host/string_table.h"

#define MIN_SORT_KILOBYTES 64
/* What tuplesort needs for a value beside its bytes: a SortTuple and two headers. */
#define SORT_BYTES_PER_VALUE 64

typedef struct Ranker {
    Execution *execution;
    MemoryContext context, caller;
    Tuplesortstate *sort;
    TupleTableSlot *unsorted, *sorted, *previous;
    SortSupportData order;
    int16 type_length;
    size_t bytes, max_bytes;
    int64 rank; /* of the latest value read */
} Ranker;

/* It sorts tuples, since from PostgreSQL 17 on a sort of datums does not count their bytes. */
static void begin_sort(Ranker *ranker, Ranking ranking, int kilobytes)
{
    TupleDesc shape = CreateTemplateTupleDesc(1);

    TupleDescInitEntry(shape, 1, NULL, ranking.type, -1, 0);
    ranker->unsorted = MakeSingleTupleTableSlot(shape, &TTSOpsVirtual);
    ranker->sorted = MakeSingleTupleTableSlot(shape, &TTSOpsMinimalTuple);
    ranker->previous = MakeSingleTupleTableSlot(shape, &TTSOpsMinimalTuple);
    ranker->sort =
        tuplesort_begin_heap(shape, 1, &(AttrNumber){1}, &ranking.ordering, &ranking.collation,
                             &(bool){false}, kilobytes, NULL, TUPLESORT_NONE);
}

/* Until ranker_end, the ranker's memory context is the current one. */
static Ranker *ranker_begin(Execution *execution, const Ranking *ranking)
{
    MemoryContext context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec ranks", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    Ranker *ranker = palloc(sizeof *ranker);
    size_t room =
        Min(memory_available(execution->budget), memory_budget() + extra_memory_bytes() / 4) / 2;
    int kilobytes = (int)Max(Min(room / 1024, INT_MAX), MIN_SORT_KILOBYTES);

    limit_block_cache(room);
    *ranker = (Ranker){execution,
                       context,
                       caller,
                       .order = {.ssup_cxt = context, .ssup_collation = ranking->collation},
                       .type_length = get_typlen(ranking->type),
                       .max_bytes = kilobytes * (size_t)1024};
    begin_sort(ranker, *ranking, kilobytes);
    PrepareSortSupportFromOrderingOp(ranking->ordering, &ranker->order);
    return ranker;
}

static int compare_values(Ranker *ranker, Datum left, Datum right)
{
    CHECK_FOR_INTERRUPTS();
    return ApplySortComparator(left, false, right, false, &ranker->order);
}

static Value bytes_of(const Ranker *ranker, Datum value)
{
    return encode_datum(ENCODING_BYTES, 0, value, ranker->type_length, false);
}

static void ranker_add(Ranker *ranker, Value text)
{
    Datum value = bytes_datum(text, ranker->type_length, 0);

    CHECK_FOR_INTERRUPTS();
    ExecClearTuple(ranker->unsorted);
    ranker->unsorted->tts_values[0] = value;
    ranker->unsorted->tts_isnull[0] = false;
    tuplesort_puttupleslot(ranker->sort, ExecStoreVirtualTuple(ranker->unsorted));
    ranker->bytes += text.high + SORT_BYTES_PER_VALUE;
    pfree(DatumGetPointer(value));
}

static void ranker_sort(Ranker *ranker)
{
    ranker->bytes = Min(ranker->bytes, ranker->max_bytes);
    memory_count(ranker->execution->budget, ranker->bytes, ranker->bytes);
    tuplesort_performsort(ranker->sort);
}

/* The next value in order, whose rank is then `ranker->rank`. */
static bool ranker_next(Ranker *ranker, Value *text)
{
    TupleTableSlot *previous = ranker->sorted;
    bool is_null;

    ranker->sorted = ranker->previous;
    ranker->previous = previous;
    if (!tuplesort_gettupleslot(ranker->sort, true, true, ranker->sorted, NULL))
        return false;

    Datum value = slot_getattr(ranker->sorted, 1, &is_null);

    if (!TupIsNull(previous))
        ranker->rank += compare_values(ranker, slot_getattr(previous, 1, &is_null), value) != 0;
    *text = bytes_of(ranker, value);
    return true;
}

static void ranker_end(Ranker *ranker)
{
    bool was_large = ranker->bytes > ranker->max_bytes / 4;

    tuplesort_end(ranker->sort);
    memory_uncount(ranker->execution->budget, ranker->bytes);
    MemoryContextSwitchTo(ranker->caller);
    MemoryContextDelete(ranker->context);
    /* Otherwise malloc would keep the sort's pages while later pipelines take the whole budget. */
    if (was_large)
        malloc_trim(0);
    limit_block_cache(0);
}

/* A column with the rank of each of the pool's strings, to which it adds those that it lacks. */
static ProgramTable ranks_by_number(Ranker *ranker, StringPool *pool, size_t count)
{
    Execution *execution = ranker->execution;
    Workers workers = team_workers(execution->team);
    RecordRun ranks = {memory_alloc_zero(execution->budget, count * sizeof(int64)), count};
    Value text;

    if (!ranks.words)
        return (ProgramTable){0};
    ranker_sort(ranker);
    while (ranker_next(ranker, &text)) {
        int64 number = string_pool_intern(pool, text);

        if (number < 0)
            return (ProgramTable){0};
        ranks.words[number] = ranker->rank;
    }

    ProgramTable table =
        build_column(&(Records){1, &ranks, 1}, 0, NO_WORD, NO_WORD, execution->budget, &workers);

    memory_free(execution->budget, ranks.words);
    return table;
}

ProgramTable rank_build_column(Execution *execution, const TableSource *ranks, const Records *rows,
                               const StringPool *strings)
{
    Ranker *ranker = ranker_begin(execution, ranks->ranking);
    size_t count = string_pool_count(strings);
    bool *is_added =
        MemoryContextAllocExtended(ranker->context, count, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
    RecordWalk walk = {rows};

    /* The pool has the side's other text too, which may be of another type. */
    for (const int64 *record; records_list(&walk, &record, 1);) {
        int64 number = record[ranks->low_word];

        CHECK_FOR_INTERRUPTS();
        if (number < 0 || is_added[number])
            continue;
        is_added[number] = true;
        ranker_add(ranker, string_pool_at(strings, number));
    }

    ProgramTable table = ranks_by_number(ranker, (StringPool *)strings, count);

    ranker_end(ranker);
    return table;
}

/* Gives the ranker the values that need a rank. Returns their number, at most. */
static size_t add_collected(Ranker *ranker, const Ranking *ranking, const SinkState *found)
{
    int word = found->layout.record_words - 1;
    RecordCursor cursor;
    ListCell *cell;

    if (ranking->limit != NO_LIMIT) {
        List *contenders = select_contenders(ranker->execution, ranking, &ranker->order, found);

        foreach (cell, contenders)
            ranker_add(ranker, bytes_of(ranker, PointerGetDatum(lfirst(cell))));
        return list_length(contenders);
    }
    cursor_open(&cursor, ranker->execution, found);
    for (const int64 *record; (record = cursor_next(&cursor));) {
        if (record[word] >= 0)
            ranker_add(ranker, text_at(cursor.text, record[word]));
    }
    cursor_close(&cursor);
    return sink_rows(found);
}

static SinkState *collect_values(Execution *execution, const Ranking *ranking)
{
    bool has_groups = terminal_has_groups(ranking->collector->program.sink.terminal);

    return run_into_sink(execution, side_source(execution, PROBE_SIDE), ranking->collector,
                         has_groups ? &group_sink : &sort_sink);
}

unsigned rank_into_tables(Execution *execution, TableSource *ranks)
{
    const Ranking *ranking = ranks->ranking;
    SinkState *found = collect_values(execution, ranking);
    Workers workers = team_workers(execution->team);

    if (found->failure)
        return found->failure;

    Ranker *ranker = ranker_begin(execution, ranking);
    size_t count = add_collected(ranker, ranking, found);
    Memory *memory = memory_create_part(execution->budget);
    StringPool *pool = memory ? string_pool_create(memory) : NULL;

    sink_free(found);
    if (pool) {
        ranks->table = ranks_by_number(ranker, pool, count);
        ranking->texts->table = build_string_table(pool, execution->budget, &workers);
    }
    memory_destroy(memory);
    ranker_end(ranker);
    return ranks->table.data && ranking->texts->table.data ? 0 : FAILURE_MEMORY;
}

SinkState *rank_into_build_side(Execution *execution, const Ranking *ranking)
{
    static const Sink layout = {TERMINAL_ROWS, .key_words = 1, .word_count = 2, .record_words = 2,
                                .interned = {true}};
    SinkState *found = collect_values(execution, ranking);
    const void *origin = found->origin;
    Value text;

    if (found->failure)
        return found;

    Ranker *ranker = ranker_begin(execution, ranking);

    add_collected(ranker, ranking, found);
    sink_free(found);
    ranker_sort(ranker);

    RecordWriter writer = {execution, begin_build_sink(execution, &layout)};

    while (ranker_next(ranker, &text)) {
        int64 *record = writer_add(&writer);

        record[0] = writer_intern(&writer, text);
        record[1] = ranker->rank;
    }
    writer_flush(&writer);
    ranker_end(ranker);
    sink_finalize(writer.sink);
    writer.sink->origin = origin;
    return writer.sink;
}
