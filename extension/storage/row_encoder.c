/*
 * Row-to-column conversion. Plain columns are encoded as rows arrive. The inputs of computed
 * columns are buffered as heap tuples, since their guards can be tested only on a whole segment.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/memutils.h"

#include "storage/row_encoder.h"

#define SEGMENT_ROWS 4096
#define MAX_SEGMENT_BYTES ((size_t)1 << 20)

struct RowEncoder {
    const ColumnSet *set;
    HostJob *job;
    BackendColumns *backend;
    MemoryContext context;
    MemoryContext row_context;     /* for detoasted values */
    MemoryContext segment_context; /* for `tuples` */

    ColumnBuilder *builders;
    bool *unread; /* input columns that no computed column reads; NULL if none is computed */
    const uint8 **tuples;

    uint32 rows;
    size_t bytes;
    int64 rows_flushed;
};

static bool is_plain(const RowEncoder *encoder, int column)
{
    return !backend_columns_computed(encoder->backend, column);
}

static void note_inputs(RowEncoder *encoder, int column)
{
    int inputs = encoder->set->input->natts;
    ListCell *cell;

    if (!encoder->unread) {
        encoder->unread = memset(palloc(inputs * sizeof(bool)), true, inputs * sizeof(bool));
        encoder->tuples = palloc(SEGMENT_ROWS * sizeof *encoder->tuples);
    }
    foreach (cell, computed_column_inputs(backend_columns_computed(encoder->backend, column)))
        encoder->unread[lfirst_int(cell) - 1] = false;
}

static void start_segment(RowEncoder *encoder)
{
    encoder->rows = 0;
    encoder->bytes = 0;
    MemoryContextReset(encoder->segment_context);
    for (int column = 0; column < encoder->set->count; column++) {
        if (is_plain(encoder, column) &&
            !column_builder_start(&encoder->builders[column], SEGMENT_ROWS))
            host_job_fail(encoder->job, FAILURE_MEMORY);
    }
}

RowEncoder *row_encoder_begin(const ColumnSet *set, HostJob *job)
{
    MemoryContext context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec encoder", ALLOCSET_SMALL_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    RowEncoder *encoder = palloc0(sizeof *encoder);

    encoder->set = set;
    encoder->job = job;
    encoder->backend = backend_columns_begin(set);
    encoder->context = context;
    encoder->row_context = AllocSetContextCreate(context, "split_exec row", ALLOCSET_SMALL_SIZES);
    encoder->segment_context =
        AllocSetContextCreate(context, "split_exec rows", ALLOCSET_START_SMALL_SIZES);
    encoder->builders = palloc(set->count * sizeof *encoder->builders);
    for (int column = 0; column < set->count; column++) {
        encoder->builders[column] =
            column_builder_for(set->requests[column].encoding, set->resources.scratch);
        if (!is_plain(encoder, column))
            note_inputs(encoder, column);
    }
    start_segment(encoder);
    MemoryContextSwitchTo(caller);
    return encoder;
}

static Value encode_plain(const RowEncoder *encoder, const ColumnRequest *request,
                          const TupleTableSlot *row)
{
    if (request->encoding == ENCODING_POSITION)
        return value_word(encoder->rows);

    int input = ((const Var *)request->expression)->varattno - 1;
    Form_pg_attribute attribute = TupleDescAttr(encoder->set->input, input);

    if (row->tts_isnull[input])
        return value_absent(STATE_NULL);
    return encode_datum(request->encoding, request->scale, row->tts_values[input],
                        attribute->attlen, attribute->attbyval);
}

static void keep_inputs(RowEncoder *encoder, const TupleTableSlot *row)
{
    TupleDesc inputs = encoder->set->input;
    bool *nulls = palloc(inputs->natts * sizeof(bool));

    for (int input = 0; input < inputs->natts; input++)
        nulls[input] = encoder->unread[input] || row->tts_isnull[input];
    MemoryContextSwitchTo(encoder->segment_context);

    HeapTuple tuple = heap_form_tuple(inputs, row->tts_values, nulls);

    encoder->tuples[encoder->rows] = (const uint8 *)tuple->t_data;
    encoder->bytes += tuple->t_len;
}

static unsigned pack_plain_columns(RowEncoder *encoder, SegmentDraft *draft)
{
    size_t text_bytes = 0;

    for (int column = 0; column < encoder->set->count; column++) {
        ColumnBuilder *builder = &encoder->builders[column];

        if (!is_plain(encoder, column))
            continue;
        draft->columns[column] = draft->owned[column] =
            column_builder_finish(builder, encoder->rows);
        draft->made_until[column] = WHOLE_COLUMN;
        if (!draft->columns[column])
            return FAILURE_MEMORY;
        text_bytes += column_builder_text_bytes(builder);
    }
    backend_columns_count_text(encoder->backend, draft, text_bytes);
    return 0;
}

static void run_segment(RowEncoder *encoder)
{
    MemoryContext caller = MemoryContextSwitchTo(encoder->segment_context);
    int count = encoder->set->count;
    SegmentDraft draft = {.columns = palloc0(count * sizeof(Column *)),
                          .owned = palloc0(count * sizeof(Column *)),
                          .made_until = palloc0(count * sizeof(uint32)),
                          .tuples = {encoder->set->input, NULL, encoder->tuples},
                          .stored_bytes = encoder->bytes,
                          .span_count = 1};
    Span all = {&draft.segment, 0, encoder->rows};
    unsigned failure = pack_plain_columns(encoder, &draft);

    draft.segment = (Segment){draft.columns, encoder->rows, encoder->rows_flushed};
    draft.spans = &all;
    for (Span span = all; !failure && span.start < all.stop; span.start = span.stop) {
        failure = backend_columns_make(encoder->backend, &draft, span.start, &span.stop);
        if (!failure)
            host_job_run_spans(encoder->job, 0, &span, 1, encoder->rows_flushed + span.start);
        failure |= host_job_failure(encoder->job);
    }
    host_job_fail(encoder->job, failure);
    backend_columns_release(encoder->backend, &draft);
    encoder->rows_flushed += encoder->rows;
    MemoryContextSwitchTo(caller);
}

void row_encoder_add(RowEncoder *encoder, TupleTableSlot *row)
{
    if (host_job_failure(encoder->job))
        return;
    slot_getallattrs(row);

    MemoryContext caller = MemoryContextSwitchTo(encoder->row_context);

    for (int column = 0; column < encoder->set->count; column++) {
        if (!is_plain(encoder, column))
            continue;

        Value value = encode_plain(encoder, &encoder->set->requests[column], row);

        column_builder_set(&encoder->builders[column], encoder->rows, value);
        if (encoder->builders[column].shape == SHAPE_TEXT)
            encoder->bytes += value.high;
    }
    if (encoder->unread)
        keep_inputs(encoder, row);
    MemoryContextSwitchTo(caller);
    MemoryContextReset(encoder->row_context);
    if (++encoder->rows == SEGMENT_ROWS || encoder->bytes >= MAX_SEGMENT_BYTES) {
        run_segment(encoder);
        start_segment(encoder);
    }
}

void row_encoder_end(RowEncoder *encoder)
{
    if (!host_job_failure(encoder->job))
        run_segment(encoder);
    for (int column = 0; column < encoder->set->count; column++)
        column_builder_free(&encoder->builders[column]);
    backend_columns_end(encoder->backend);
    MemoryContextDelete(encoder->context);
}
