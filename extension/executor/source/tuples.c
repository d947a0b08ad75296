/* The source that reads a stock child plan's kept rows. The backend encodes them, in order. */
#include "postgres.h"

#include <assert.h>

#include "executor/source/source.h"
#include "storage/row_encoder.h"

#define MORSEL_ROWS 4096

typedef struct TupleSource {
    Source base;
    KeptRows *rows;
    const SplitPlan *plan;
    const ColumnSet *columns;
    RowEncoder *encoder;
    int64 rows_read;
    bool has_computed;
} TupleSource;

static void open_tuples(Source *base, const SourceRequest *request)
{
    TupleSource *source = (TupleSource *)base;

    source->columns = &request->columns;
    source->encoder = row_encoder_begin(source->columns);
    for (int i = 0; i < source->columns->count; i++)
        source->has_computed |= column_is_computed(&source->columns->requests[i]);
    kept_rows_rewind(source->rows);
}

static void close_tuples(Source *source, bool is_complete)
{
    row_encoder_end(((TupleSource *)source)->encoder);
}

static RowSource claim_at(const Source *source, int64 row)
{
    return row_range(row, Min(row + MORSEL_ROWS, source->length));
}

static void next_row(void *context, Datum *values, bool *nulls)
{
    TupleSource *source = context;
    TupleTableSlot *row = kept_rows_next(source->rows);
    const Bitmapset *inputs = row_encoder_inputs(source->encoder);

    slot_getallattrs(row);
    for (int input = -1; (input = bms_next_member(inputs, input)) >= 0;) {
        int column = intVal(list_nth(source->plan->input_sources, input)) - 1;

        values[input] = row->tts_values[column];
        nulls[input] = row->tts_isnull[column];
    }
}

static Morsel *read_rows(Source *base, RowSource range)
{
    TupleSource *source = (TupleSource *)base;
    RowMorsel *morsel = row_morsel_create(source->encoder, sizeof *morsel);

    assert(range.start == source->rows_read);
    row_morsel_encode(source->encoder, morsel,
                      (RowFeed){next_row, source, (uint32)row_source_len(range), true});
    source->rows_read = morsel->morsel.failure ? range.stop : range.start + morsel->morsel.rows;
    morsel->morsel.first_page = morsel->draft.segment.position_base = range.start;
    morsel->morsel.stop_page = source->rows_read;
    return &morsel->morsel;
}

static bool decode(Source *base, Morsel *morsel, int thread)
{
    const TupleSource *source = (TupleSource *)base;
    SegmentDraft *draft = &((RowMorsel *)morsel)->draft;

    for (int i = 0; i < source->columns->count; i++) {
        if (source->columns->requests[i].encoding != ENCODING_POSITION)
            continue;
        draft->columns[i] = draft->owned[i] =
            pack_row_numbers(draft->segment.rows, source->columns->resources.scratch);
        if (!draft->columns[i])
            morsel->failure = FAILURE_MEMORY;
    }
    return morsel->failure || !source->has_computed;
}

static void decode_rest(Source *source, Morsel *morsel)
{
    row_morsel_compute(((TupleSource *)source)->encoder, (RowMorsel *)morsel);
}

static bool has_room(const Source *source)
{
    return row_encoder_has_room(((const TupleSource *)source)->encoder);
}

static void release(Source *source, Morsel *morsel)
{
    row_morsel_release(((TupleSource *)source)->encoder, (RowMorsel *)morsel);
}

static const SourceOps tuple_ops = {open_tuples, close_tuples, NULL,     claim_at, NULL, read_rows,
                                    decode,      decode_rest,  has_room, release,  0};

Source *tuple_source(KeptRows *rows, const SplitPlan *plan)
{
    TupleSource *source = palloc(sizeof *source);

    *source = (TupleSource){{&tuple_ops, kept_rows_count(rows)}, rows, plan};
    return &source->base;
}
