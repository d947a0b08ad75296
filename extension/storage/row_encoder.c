/*
 * Plain columns are encoded as rows arrive. The inputs of computed columns wait as tuples, so that
 * a segment's rows share one attempt.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/memutils.h"

#include "storage/computed.h"
#include "storage/scan.h"

#define SEGMENT_ROWS 4096
#define SEGMENT_TEXT_BYTES (4 * 1024 * 1024)

struct RowEncoder {
    TupleDesc input;
    const ColumnRequest *requests;
    int column_count;
    Memory *scratch;
    MemoryContext row_context;     /* for detoasted values */
    MemoryContext segment_context; /* for `tuples` */

    ColumnBuilder *builders;
    ComputedColumn **computed;
    bool *unread; /* input columns that no computed column reads; NULL if none is computed */
    const uint8 **tuples;

    bool started;
    bool failed;
    uint32 rows;
    size_t text_bytes;
    int64 rows_flushed;
    Column **columns;
    Segment segment;
};

static void begin_computed(RowEncoder *encoder, int column)
{
    ListCell *cell;

    if (!encoder->unread) {
        encoder->unread = palloc(encoder->input->natts * sizeof(bool));
        memset(encoder->unread, true, encoder->input->natts * sizeof(bool));
        encoder->tuples = palloc(SEGMENT_ROWS * sizeof *encoder->tuples);
    }
    encoder->computed[column] = computed_column_begin(&encoder->requests[column], encoder->input);
    foreach (cell, computed_column_inputs(encoder->computed[column]))
        encoder->unread[lfirst_int(cell) - 1] = false;
}

RowEncoder *row_encoder_begin(TupleDesc input, const ColumnRequest *columns, int column_count,
                              Memory *scratch)
{
    RowEncoder *encoder = palloc0(sizeof *encoder);

    encoder->input = input;
    encoder->requests = columns;
    encoder->column_count = column_count;
    encoder->scratch = scratch;
    encoder->row_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec row", ALLOCSET_SMALL_SIZES);
    encoder->segment_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec rows", ALLOCSET_START_SMALL_SIZES);
    encoder->builders = palloc(column_count * sizeof *encoder->builders);
    encoder->computed = palloc0(column_count * sizeof *encoder->computed);
    encoder->columns = palloc0(column_count * sizeof *encoder->columns);
    for (int column = 0; column < column_count; column++) {
        encoder->builders[column] = column_builder_for(columns[column].encoding, scratch);
        if (column_is_computed(&columns[column]))
            begin_computed(encoder, column);
    }
    return encoder;
}

static void start_segment(RowEncoder *encoder)
{
    encoder->started = true;
    encoder->failed = false;
    for (int column = 0; column < encoder->column_count; column++)
        encoder->failed |= !column_builder_start(&encoder->builders[column], SEGMENT_ROWS);
}

static Value encode_plain(const RowEncoder *encoder, const ColumnRequest *request,
                          const TupleTableSlot *row)
{
    if (request->encoding == ENCODING_POSITION)
        return value_word(encoder->rows);

    int input = ((const Var *)request->expression)->varattno - 1;
    Form_pg_attribute attribute = TupleDescAttr(encoder->input, input);

    if (row->tts_isnull[input])
        return value_absent(STATE_NULL);
    return encode_datum(request->encoding, request->scale, row->tts_values[input],
                        attribute->attlen, attribute->attbyval);
}

static void keep_inputs(RowEncoder *encoder, const TupleTableSlot *row)
{
    bool *nulls = palloc(encoder->input->natts * sizeof(bool));

    for (int input = 0; input < encoder->input->natts; input++)
        nulls[input] = encoder->unread[input] || row->tts_isnull[input];
    MemoryContextSwitchTo(encoder->segment_context);

    HeapTuple tuple = heap_form_tuple(encoder->input, row->tts_values, nulls);

    encoder->tuples[encoder->rows] = (const uint8 *)tuple->t_data;
    encoder->text_bytes += tuple->t_len;
}

bool row_encoder_add(RowEncoder *encoder, TupleTableSlot *row)
{
    if (!encoder->started)
        start_segment(encoder);
    if (encoder->failed)
        return true;
    slot_getallattrs(row);

    MemoryContext caller = MemoryContextSwitchTo(encoder->row_context);

    for (int column = 0; column < encoder->column_count; column++) {
        if (encoder->computed[column])
            continue;

        Value value = encode_plain(encoder, &encoder->requests[column], row);

        column_builder_set(&encoder->builders[column], encoder->rows, value);
        if (encoder->builders[column].shape == SHAPE_TEXT)
            encoder->text_bytes += value.high;
    }
    if (encoder->unread)
        keep_inputs(encoder, row);
    MemoryContextSwitchTo(caller);
    MemoryContextReset(encoder->row_context);
    return ++encoder->rows == SEGMENT_ROWS || encoder->text_bytes >= SEGMENT_TEXT_BYTES;
}

const Segment *row_encoder_flush(RowEncoder *encoder)
{
    TupleList tuples = {encoder->input, NULL, encoder->tuples, encoder->rows};

    if (!encoder->started)
        start_segment(encoder);
    for (int column = 0; column < encoder->column_count && !encoder->failed; column++) {
        if (encoder->computed[column])
            computed_column_run(encoder->computed[column], &tuples, &encoder->builders[column]);
        memory_free(encoder->scratch, encoder->columns[column]);
        encoder->columns[column] = column_builder_finish(&encoder->builders[column], encoder->rows);
        encoder->failed = !encoder->columns[column];
    }
    encoder->segment =
        (Segment){(const Column *const *)encoder->columns, encoder->rows, encoder->rows_flushed};
    encoder->rows_flushed += encoder->rows;
    encoder->started = false;
    encoder->rows = 0;
    encoder->text_bytes = 0;
    MemoryContextReset(encoder->segment_context);
    return encoder->failed ? NULL : &encoder->segment;
}
