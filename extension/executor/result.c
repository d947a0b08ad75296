/* Decodes result records into the node's tuples: one at a time, or all into a tuplestore. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "executor/execution.h"

void result_rewind(Execution *execution)
{
    cursor_close(&execution->cursor);
    cursor_close(&execution->wanted_cursor);
    if (execution->store)
        tuplestore_rescan(execution->store);
}

static const int64 *next_record(Execution *execution)
{
    const SinkState *wanted = execution->wanted;

    if (!execution->cursor.execution) {
        cursor_open(&execution->cursor, execution, execution->result);
        if (wanted)
            cursor_open(&execution->wanted_cursor, execution, wanted);
    }
    if (!wanted)
        return cursor_next(&execution->cursor);

    const int64 *position = cursor_next(&execution->wanted_cursor);

    return position ? cursor_seek(&execution->cursor, position[wanted->layout.record_words - 1])
                    : NULL;
}

bool result_next(Execution *execution, Datum *values, bool *nulls)
{
    const int64 *record = next_record(execution);
    RecordReader reader = {execution->cursor.text, sides_fetch, execution->sides};

    for (int i = 0; record && i < execution->outputs->natts; i++) {
        NullableDatum datum = output_datum(&execution->query->outputs[i], record, &reader);

        values[i] = datum.value;
        nulls[i] = datum.isnull;
    }
    return record != NULL;
}

void result_store(Execution *execution)
{
    MemoryContext row =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec row", ALLOCSET_DEFAULT_SIZES);
    Datum *values = palloc(execution->outputs->natts * sizeof *values);
    bool *nulls = palloc(execution->outputs->natts * sizeof *nulls);

    execution->store = tuplestore_begin_heap(true, false, work_mem);

    MemoryContext caller = MemoryContextSwitchTo(row);

    while (execution->result && result_next(execution, values, nulls)) {
        tuplestore_putvalues(execution->store, execution->outputs, values, nulls);
        MemoryContextReset(row);
    }
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(row);
}
