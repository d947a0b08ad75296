/* Decodes result records into the node's tuples: one at a time, or all into a tuplestore. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "executor/execution.h"

const int64 *cursor_next(RecordCursor *cursor)
{
    const Records *records = &cursor->records;

    CHECK_FOR_INTERRUPTS();
    while (cursor->run < records->run_count && cursor->index == records->runs[cursor->run].count) {
        cursor->run++;
        cursor->index = 0;
    }
    if (cursor->run == records->run_count)
        return NULL;

    const int64 *record = run_record(records->runs[cursor->run], cursor->index++, records->width);

    return cursor->indirect ? (const int64 *)DatumGetPointer(record[records->width - 1]) : record;
}

RecordReader record_reader(const Execution *execution)
{
    return (RecordReader){execution->workspaces[WORK_RESULT].strings,
                          execution->workspaces[WORK_TABLES].strings, sources_fetch,
                          execution->sources};
}

void read_record(const Execution *execution, const int64 *record, Datum *values, bool *nulls)
{
    RecordReader reader = record_reader(execution);

    for (int i = 0; i < execution->outputs->natts; i++) {
        const SplitOutput *output = &execution->query->outputs[i];
        NullableDatum datum = output->aggregate
                                  ? aggregate_finish(output->aggregate, record, &reader)
                                  : carried_datum(&output->carried, record, &reader);

        values[i] = datum.value;
        nulls[i] = datum.isnull;
    }
}

Tuplestorestate *result_store(Execution *execution)
{
    if (!execution->store)
        execution->store = tuplestore_begin_heap(execution->scrolls, false, work_mem);
    return execution->store;
}

void drain_cursor(Execution *execution,
                  void (*put)(const int64 *record, Datum *values, bool *nulls, void *context),
                  void *context)
{
    MemoryContext row =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec row", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = CurrentMemoryContext;
    Datum *values = palloc(execution->outputs->natts * sizeof *values);
    bool *nulls = palloc(execution->outputs->natts * sizeof *nulls);

    for (const int64 *record; (record = cursor_next(&execution->cursor));) {
        MemoryContextSwitchTo(row);
        read_record(execution, record, values, nulls);
        MemoryContextSwitchTo(caller);
        put(record, values, nulls, context);
        MemoryContextReset(row);
    }
    MemoryContextDelete(row);
}

static void put_in_store(const int64 *record, Datum *values, bool *nulls, void *context)
{
    Execution *execution = context;

    tuplestore_putvalues(execution->store, execution->outputs, values, nulls);
}

void store_cursor(Execution *execution)
{
    result_store(execution);
    drain_cursor(execution, put_in_store, execution);
}
