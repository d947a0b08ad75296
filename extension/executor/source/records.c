/*
 * The source that reads an earlier pipeline's records, a segment to a morsel. Threads load the
 * segments and pack their columns. Datums are made only for what the arms cannot read: an input of
 * a computed column, or an aggregate that has no final steps.
 */
#include "postgres.h"

#include "executor/source/source.h"
#include "storage/row_encoder.h"

typedef struct RecordSource {
    Source base;
    RecordSet *sets; /* read one after another */
    int set_count;
    const SourceRequest *request;
    RowEncoder *encoder;
} RecordSource;

typedef struct RecordMorsel {
    RowMorsel rows;
    const RecordSource *source;
    OpenSegment segment;
    const int64 *next_record;
} RecordMorsel;

static void open_records(Source *base, const SourceRequest *request)
{
    RecordSource *source = (RecordSource *)base;

    source->request = request;
    source->encoder = row_encoder_begin(&request->columns);
}

static void close_records(Source *base, bool is_complete)
{
    RecordSource *source = (RecordSource *)base;

    row_encoder_end(source->encoder);
    for (int i = 0; i < source->set_count; i++)
        record_set_free(&source->sets[i]);
}

static RowSource claim_at(const Source *source, int64 segment)
{
    return row_range(segment, segment + 1);
}

static Morsel *read_segment(Source *base, RowSource range)
{
    RecordSource *source = (RecordSource *)base;
    RecordMorsel *morsel = (RecordMorsel *)row_morsel_create(source->encoder, sizeof *morsel);

    morsel->source = source;
    morsel->rows.morsel = (Morsel){range.start, range.start + 1};
    morsel->rows.draft.segment.position_base = segment_position(range.start);
    return &morsel->rows.morsel;
}

static bool pack_columns(RecordMorsel *morsel)
{
    const ColumnSet *set = &morsel->source->request->columns;
    SegmentDraft *draft = &morsel->rows.draft;

    for (int i = 0; i < set->count; i++) {
        const ColumnRequest *request = &set->requests[i];

        if (request->expression)
            continue;
        if (request->encoding == ENCODING_POSITION)
            draft->columns[i] = draft->owned[i] =
                pack_row_numbers(draft->segment.rows, set->resources.scratch);
        else
            draft->columns[i] = segment_column(&morsel->segment, request->record_word,
                                               set->resources.scratch, &draft->owned[i]);
        if (!draft->columns[i])
            return false;
    }
    return true;
}

static bool open_segment(OpenSegment *segment, const RecordSet *set, int64 number)
{
    for (; number >= row_source_len(set->segments); set++)
        number -= row_source_len(set->segments);
    return segment_open(segment, set, number);
}

static bool decode(Source *base, Morsel *generic, int thread)
{
    RecordSource *source = (RecordSource *)base;
    RecordMorsel *morsel = (RecordMorsel *)generic;
    bool needs_backend = row_encoder_inputs(source->encoder) != NULL;
    bool is_read = open_segment(&morsel->segment, source->sets, generic->first_page);

    row_morsel_set_rows(&morsel->rows, (uint32)morsel->segment.run.count);
    if (is_read && pack_columns(morsel) &&
        (!needs_backend || (morsel->next_record = segment_records(&morsel->segment))))
        return !needs_backend;
    generic->failure = FAILURE_MEMORY;
    return true;
}

static void next_row(void *context, Datum *values, bool *nulls)
{
    RecordMorsel *morsel = context;
    const RecordSource *source = morsel->source;
    const Bitmapset *inputs = row_encoder_inputs(source->encoder);
    RecordReader reader = {morsel->segment.text};

    for (int input = -1; (input = bms_next_member(inputs, input)) >= 0;) {
        NullableDatum datum =
            output_datum(source->request->stored_inputs[input], morsel->next_record, &reader);

        values[input] = datum.value;
        nulls[input] = datum.isnull;
    }
    morsel->next_record += source->sets->layout->record_words;
}

static void decode_rest(Source *base, Morsel *generic)
{
    RowEncoder *encoder = ((RecordSource *)base)->encoder;
    RowMorsel *morsel = (RowMorsel *)generic;

    if (!generic->has_more)
        row_morsel_encode(encoder, morsel, (RowFeed){next_row, morsel, morsel->all.stop});
    row_morsel_compute(encoder, morsel);
}

static bool has_room(const Source *source)
{
    return row_encoder_has_room(((const RecordSource *)source)->encoder);
}

static void release(Source *source, Morsel *morsel)
{
    segment_close(&((RecordMorsel *)morsel)->segment);
    row_morsel_release(((RecordSource *)source)->encoder, (RowMorsel *)morsel);
}

static const SourceOps record_ops = {open_records, close_records, NULL,   claim_at,
                                     NULL,         read_segment,  decode, decode_rest,
                                     has_room,     release,       1};

Source *record_source(RecordSet records, const void *origin)
{
    RecordSource *source = palloc(sizeof *source);

    *source = (RecordSource){{&record_ops, .origin = origin}, palloc(sizeof records)};
    record_source_append(&source->base, records);
    return &source->base;
}

void record_source_append(Source *base, RecordSet records)
{
    RecordSource *source = (RecordSource *)base;

    source->sets = repalloc(source->sets, (source->set_count + 1) * sizeof records);
    source->sets[source->set_count++] = records;
    base->length += row_source_len(records.segments);
}
