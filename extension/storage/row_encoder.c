/*
 * Plain columns are encoded as rows arrive. The inputs of computed columns are buffered as heap
 * tuples, since their guards can be tested only on a whole segment.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "storage/row_encoder.h"

#define MAX_SEGMENT_BYTES ((size_t)1 << 20)

struct RowEncoder {
    const ColumnSet *set;
    BackendColumns *backend;
    MemoryContext context;
    MemoryContext row_context;
    ColumnBuilder *builders;
    List *plain; /* the numbers of the columns that are inputs as they are */
    Bitmapset *inputs;
    Bitmapset *buffered; /* those that computed columns read */
    Datum *values;
    bool *nulls;
};

static int input_of(const ColumnRequest *request)
{
    return ((const Var *)request->expression)->varattno - 1;
}

RowEncoder *row_encoder_begin(const ColumnSet *set)
{
    RowEncoder *encoder = palloc0(sizeof *encoder);
    ListCell *cell;

    encoder->set = set;
    encoder->backend = backend_columns_begin(set);
    encoder->context = CurrentMemoryContext;
    encoder->row_context =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec row", ALLOCSET_SMALL_SIZES);
    encoder->builders = palloc(set->count * sizeof *encoder->builders);
    encoder->values = palloc0(set->input->natts * sizeof *encoder->values);
    encoder->nulls = palloc(set->input->natts * sizeof *encoder->nulls);
    for (int column = 0; column < set->count; column++) {
        const ColumnRequest *request = &set->requests[column];
        const ComputedColumn *computed = backend_columns_computed(encoder->backend, column);

        encoder->builders[column] = column_builder_for(request->encoding, set->resources.scratch);
        if (computed) {
            foreach (cell, computed_column_inputs(computed))
                encoder->buffered = bms_add_member(encoder->buffered, lfirst_int(cell) - 1);
        } else if (request->expression) {
            encoder->plain = lappend_int(encoder->plain, column);
            encoder->inputs = bms_add_member(encoder->inputs, input_of(request));
        }
    }
    encoder->inputs = bms_add_members(encoder->inputs, encoder->buffered);
    return encoder;
}

void row_encoder_end(RowEncoder *encoder)
{
    for (int column = 0; column < encoder->set->count; column++)
        column_builder_free(&encoder->builders[column]);
    backend_columns_end(encoder->backend);
}

const Bitmapset *row_encoder_inputs(const RowEncoder *encoder)
{
    return encoder->inputs;
}

bool row_encoder_has_room(const RowEncoder *encoder)
{
    return backend_columns_have_room(encoder->backend);
}

RowMorsel *row_morsel_create(RowEncoder *encoder, size_t size)
{
    MemoryContext context =
        AllocSetContextCreate(encoder->context, "split_exec rows", ALLOCSET_START_SMALL_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(context);
    RowMorsel *morsel = palloc0(size);
    SegmentDraft *draft = &morsel->draft;
    int count = encoder->set->count;

    morsel->context = context;
    *draft = (SegmentDraft){.columns = palloc0(count * sizeof(Column *)),
                            .owned = palloc0(count * sizeof(Column *)),
                            .made_until = palloc(count * sizeof(uint32)),
                            .tuples = {encoder->set->input},
                            .spans = &morsel->all,
                            .span_count = 1};
    draft->segment.columns = draft->columns;
    for (int column = 0; column < count; column++)
        draft->made_until[column] =
            backend_columns_computed(encoder->backend, column) ? 0 : WHOLE_COLUMN;
    MemoryContextSwitchTo(caller);
    return morsel;
}

void row_morsel_set_rows(RowMorsel *morsel, uint32 rows)
{
    morsel->draft.segment.rows = rows;
    morsel->all = (Span){&morsel->draft.segment, 0, rows};
    morsel->morsel.rows = rows;
    morsel->morsel.spans = &morsel->all;
    morsel->morsel.span_count = 1;
}

/* Returns the bytes of text that the row adds. */
static size_t encode_plain_columns(RowEncoder *encoder, uint32 row)
{
    size_t bytes = 0;
    ListCell *cell;

    foreach (cell, encoder->plain) {
        const ColumnRequest *request = &encoder->set->requests[lfirst_int(cell)];
        ColumnBuilder *builder = &encoder->builders[lfirst_int(cell)];
        int input = input_of(request);
        Form_pg_attribute attribute = TupleDescAttr(encoder->set->input, input);
        Value value = encoder->nulls[input]
                          ? value_absent(STATE_NULL)
                          : encode_datum(request->encoding, request->scale, encoder->values[input],
                                         attribute->attlen, attribute->attbyval);

        column_builder_set(builder, row, value);
        bytes += builder->shape == SHAPE_TEXT ? value.high : 0;
    }
    return bytes;
}

static HeapTuple buffer_inputs(RowEncoder *encoder)
{
    TupleDesc inputs = encoder->set->input;

    for (int input = 0; input < inputs->natts; input++)
        encoder->nulls[input] = !bms_is_member(input, encoder->buffered) || encoder->nulls[input];
    return heap_form_tuple(inputs, encoder->values, encoder->nulls);
}

static unsigned pack_plain_columns(RowEncoder *encoder, SegmentDraft *draft)
{
    size_t text_bytes = 0;
    ListCell *cell;

    foreach (cell, encoder->plain) {
        int column = lfirst_int(cell);
        ColumnBuilder *builder = &encoder->builders[column];

        draft->columns[column] = draft->owned[column] =
            column_builder_finish(builder, draft->segment.rows);
        if (!draft->columns[column])
            return FAILURE_MEMORY;
        text_bytes += column_builder_text_bytes(builder);
    }
    backend_columns_count_text(encoder->backend, draft, text_bytes);
    return 0;
}

void row_morsel_encode(RowEncoder *encoder, RowMorsel *morsel, RowFeed feed)
{
    MemoryContext caller = MemoryContextSwitchTo(morsel->context);
    SegmentDraft *draft = &morsel->draft;
    const uint8 **tuples = encoder->buffered ? palloc(feed.rows * sizeof *tuples) : NULL;
    uint32 row = 0;
    ListCell *cell;

    foreach (cell, encoder->plain) {
        if (!column_builder_start(&encoder->builders[lfirst_int(cell)], feed.rows))
            morsel->morsel.failure = FAILURE_MEMORY;
    }
    for (; row < feed.rows && !morsel->morsel.failure &&
           !(feed.may_stop_early && draft->stored_bytes >= MAX_SEGMENT_BYTES);
         row++) {
        CHECK_FOR_INTERRUPTS();
        MemoryContextSwitchTo(encoder->row_context);
        feed.next(feed.context, encoder->values, encoder->nulls);
        draft->stored_bytes += encode_plain_columns(encoder, row);
        MemoryContextSwitchTo(morsel->context);
        if (tuples) {
            HeapTuple tuple = buffer_inputs(encoder);

            tuples[row] = (const uint8 *)tuple->t_data;
            draft->stored_bytes += tuple->t_len;
        }
        MemoryContextReset(encoder->row_context);
    }
    MemoryContextSwitchTo(caller);
    draft->tuples.tuples = tuples;
    row_morsel_set_rows(morsel, row);
    if (!morsel->morsel.failure)
        morsel->morsel.failure = pack_plain_columns(encoder, draft);
}

void row_morsel_compute(RowEncoder *encoder, RowMorsel *morsel)
{
    Span *ready = &morsel->ready;

    *ready = (Span){morsel->all.segment, ready->stop, ready->stop};
    if (!morsel->morsel.failure)
        morsel->morsel.failure =
            backend_columns_make(encoder->backend, &morsel->draft, ready->start, &ready->stop);
    morsel->morsel.spans = ready;
    morsel->morsel.has_more = !morsel->morsel.failure && ready->stop < morsel->all.stop;
}

void row_morsel_release(RowEncoder *encoder, RowMorsel *morsel)
{
    backend_columns_release(encoder->backend, &morsel->draft);
    MemoryContextDelete(morsel->context);
}
