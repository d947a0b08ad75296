/*
 * Runs top-k and full sorts. Rows that outgrow the memory budget get an external merge sort: each
 * range of pages is sorted into a run on a logical tape, and a binary heap merges the runs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/tuptable.h"
#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/logtape.h"

#include "compat.h"
#include "executor/execution.h"

/* On tape, each row is its normalized key, then a minimal tuple. */
typedef struct SpilledRun {
    LogicalTape *tape;
    int64 rows;
    int64 *key;
} SpilledRun;

typedef struct Spill {
    Execution *execution;
    LogicalTapeSet *tapes;
    List *runs;
    int key_words;
} Spill;

static void write_row(const int64 *record, Datum *values, bool *nulls, void *context)
{
    const Spill *spill = context;
    SpilledRun *run = llast(spill->runs);
    MinimalTuple tuple = form_minimal_tuple(spill->execution->outputs, values, nulls);

    LogicalTapeWrite(run->tape, (void *)record, spill->key_words * sizeof *record);
    LogicalTapeWrite(run->tape, tuple, tuple->t_len);
    run->rows++;
    pfree(tuple);
}

static unsigned sort_page_range(Execution *execution, SpillPartition pages, void *context)
{
    Spill *spill = context;
    const Workspace *workspace = workspace_open(execution, WORK_RESULT);

    if (!workspace)
        return FAILURE_MEMORY;

    Partial sorted = scan_page_range(execution, execution->query->main, workspace, pages);

    if (sorted.failure)
        return sorted.failure;
    execution->cursor = (RecordCursor){sorted.records};
    if (pages.bits == 0 || records_count(&sorted.records) == 0)
        return 0;
    if (!spill->tapes)
        spill->tapes = LogicalTapeSetCreate(false, NULL, -1);

    SpilledRun *run = palloc(sizeof *run);

    *run =
        (SpilledRun){LogicalTapeCreate(spill->tapes), 0, palloc(spill->key_words * sizeof(int64))};
    spill->runs = lappend(spill->runs, run);
    drain_cursor(execution, write_row, spill);
    LogicalTapeRewindForRead(run->tape, BLCKSZ);
    return 0;
}

static void read_exactly(const SpilledRun *run, void *into, size_t size)
{
    if (LogicalTapeRead(run->tape, into, size) != size)
        elog(ERROR, "a sorted run ended early");
}

static bool read_key(const Spill *spill, SpilledRun *run)
{
    if (run->rows-- == 0)
        return false;
    read_exactly(run, run->key, spill->key_words * sizeof(int64));
    return true;
}

static MinimalTuple read_tuple(const SpilledRun *run)
{
    uint32 length;

    read_exactly(run, &length, sizeof length);

    MinimalTuple tuple = palloc(length);

    tuple->t_len = length;
    read_exactly(run, (char *)tuple + sizeof length, length - sizeof length);
    return tuple;
}

/* Reversed, since binaryheap is a max-heap. Keys end in the rows' positions, so none are equal. */
static int compare_runs(Datum left, Datum right, void *spill)
{
    return record_compare(((SpilledRun *)DatumGetPointer(right))->key,
                          ((SpilledRun *)DatumGetPointer(left))->key, ((Spill *)spill)->key_words);
}

static void merge_runs(Spill *spill)
{
    Execution *execution = spill->execution;
    binaryheap *heap = binaryheap_allocate(list_length(spill->runs), compare_runs, spill);
    TupleTableSlot *slot = MakeSingleTupleTableSlot(execution->outputs, &TTSOpsMinimalTuple);
    ListCell *cell;

    foreach (cell, spill->runs) {
        read_key(spill, lfirst(cell));
        binaryheap_add(heap, PointerGetDatum(lfirst(cell)));
    }
    for (int64 rows = 0; rows < execution->limit && !binaryheap_empty(heap); rows++) {
        SpilledRun *run = (SpilledRun *)DatumGetPointer(binaryheap_first(heap));

        CHECK_FOR_INTERRUPTS();
        tuplestore_puttupleslot(result_store(execution),
                                ExecStoreMinimalTuple(read_tuple(run), slot, true));
        if (read_key(spill, run))
            binaryheap_replace_first(heap, PointerGetDatum(run));
        else
            binaryheap_remove_first(heap);
    }
}

unsigned answer_rows(Execution *execution)
{
    Spill spill = {execution, .key_words = execution->query->main->program.sink.key_words};
    /* A right join's unmatched rows are known only for the whole table. */
    unsigned failure = run_partitioned(execution, sort_page_range, &spill,
                                       !has_right_join(execution->sources->plan));

    if (!spill.tapes)
        return failure;
    workspaces_close(execution, WORK_RESULT);
    execution->cursor = (RecordCursor){0};
    if (!failure)
        merge_runs(&spill);
    LogicalTapeSetClose(spill.tapes);
    return failure;
}
