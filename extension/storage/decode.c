/*
 * Vectorized tuple deforming. Tuples are decoded in chunks of 64, and a chunk one attribute at a
 * time, with a cursor for each row. A tuple's offsets depend on one another but those of different
 * tuples do not, so the loops are short, typed, and overlap their loads. Between attributes the
 * next chunk is prefetched.
 *
 * An attribute that some rows lack, because it is NULL or was added later, goes through the same
 * loops: those rows read another row's value, and are corrected afterwards.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "compat.h"
#include "program/dispatch.h"
#include "program/scalar_float.h"
#include "storage/decode.h"
#include "storage/numeric_batch.h"
#include "storage/stored_value.h"

#define CHUNK_ROWS VARLENA_BATCH_ROWS
#define ATTRIBUTES_PER_MASK 64
StaticAssertDecl(CHUNK_ROWS == 64 && HEAP_HASNULL == 1, "a chunk's rows are the bits of a word");
#define MAX_PREFETCHED_BYTES (8 * MEMORY_LINE)
/* Of a tuple's header, only the fields from here on are read. */
#define FIRST_HEADER_BYTE offsetof(HeapTupleHeaderData, t_infomask2)

#ifdef WORDS_BIGENDIAN
#define IS_LITTLE_ENDIAN false
#else
#define IS_LITTLE_ENDIAN true
#endif

/* Each row's next attribute starts at or after at[row] + skip. */
typedef struct Cursors {
    int count;
    size_t skip;
    size_t alignment; /* that every `at` is known to have */
    const uint8 *at[CHUNK_ROWS];
} Cursors;

typedef struct TupleChunk {
    const Decoding *decoding;
    const uint8 *const *tuples;
    uint32 first_row;
    Cursors cursors;
    /* The rows that lack some of the current 64 attributes, and a mask of what each lacks. */
    int gapped_count;
    uint8 gapped_rows[CHUNK_ROWS];
    uint64 gaps[CHUNK_ROWS];
    uint64 any_gaps;
    uint64 absent_rows; /* a bit for each row that lacks the attribute being decoded */
    uint32 prefetched;  /* rows */
    size_t reach;       /* bytes of a tuple to prefetch, estimated from the last chunk */
} TupleChunk;

/* The columns that are made from one attribute. */
typedef struct ColumnRun {
    const StoredColumn *first;
    const StoredColumn *stop;
} ColumnRun;

static inline void prefetch_rows(TupleChunk *chunk, uint32 stop)
{
    const Decoding *decoding = chunk->decoding;
    size_t reach = chunk->reach;
    uint32 start = chunk->prefetched;

    stop = Min(stop, decoding->stop);
    for (size_t offset = FIRST_HEADER_BYTE + MEMORY_LINE; offset < reach; offset += MEMORY_LINE) {
        for (uint32 row = start; row < stop; row++)
            __builtin_prefetch(decoding->tuples[row] + offset);
    }
    for (uint32 row = start; row < stop; row++) {
        __builtin_prefetch(decoding->tuples[row] + reach);
        __builtin_prefetch(decoding->tuples[row] + FIRST_HEADER_BYTE);
    }
    chunk->prefetched = stop;
}

/*
 * A mask of which of the 64 attributes from `first` on the tuple stores. It does not branch on
 * whether there is a null bitmap, which is unpredictable.
 */
static uint64 present_attributes(const HeapTupleHeaderData *tuple, int first)
{
    int count = Min((int)HeapTupleHeaderGetNatts(tuple) - first, ATTRIBUTES_PER_MASK);
    uint64 mask;

    if (count <= 0)
        return 0;
    memcpy(&mask, tuple->t_bits + first / BITS_PER_BYTE, sizeof mask);
#ifdef WORDS_BIGENDIAN
    mask = __builtin_bswap64(mask);
#endif
    mask |= (uint64)(tuple->t_infomask & HEAP_HASNULL) - 1;
    return mask & PG_UINT64_MAX >> (ATTRIBUTES_PER_MASK - count);
}

static void find_gaps(TupleChunk *chunk, int first, int attributes)
{
    uint64 wanted = PG_UINT64_MAX >> Max(ATTRIBUTES_PER_MASK - (attributes - first), 0);
    uint64 any = 0;
    int count = 0;

    for (int row = 0; row < chunk->cursors.count; row++) {
        uint64 gaps =
            wanted & ~present_attributes((const HeapTupleHeaderData *)chunk->tuples[row], first);

        chunk->gapped_rows[count] = (uint8)row;
        chunk->gaps[count] = gaps;
        count += gaps != 0;
        any |= gaps;
    }
    chunk->gapped_count = count;
    chunk->any_gaps = any;
}

/* Points the cursors at the data. True only if every row has each of the first `attributes`. */
static bool start_cursors(TupleChunk *chunk, int count, int attributes)
{
    const uint8 *const *restrict tuples = chunk->tuples;
    const uint8 **restrict at = chunk->cursors.at;
    HeapTupleHeaderData common; /* the bits of t_infomask2 and t_infomask that every row has */
    HeapTupleHeaderData any;
    uint32 common_masks = PG_UINT32_MAX;
    uint32 any_masks = 0;

#pragma GCC unroll 4
    for (int row = 0; row < count; row++) {
        uint32 masks;

        memcpy(&masks, tuples[row] + FIRST_HEADER_BYTE, sizeof masks);
        common_masks &= masks;
        any_masks |= masks;
        at[row] = tuples[row] + ((const HeapTupleHeaderData *)tuples[row])->t_hoff;
    }
    memcpy((uint8 *)&common + FIRST_HEADER_BYTE, &common_masks, sizeof common_masks);
    memcpy((uint8 *)&any + FIRST_HEADER_BYTE, &any_masks, sizeof any_masks);
    chunk->cursors.count = count;
    chunk->cursors.skip = 0;
    chunk->cursors.alignment = MAXIMUM_ALIGNOF;
    return !(any.t_infomask & HEAP_HASNULL) && (int)HeapTupleHeaderGetNatts(&common) >= attributes;
}

VECTOR_LOOP static void align_cursors(Cursors *cursors, size_t alignment)
{
    size_t skip = cursors->skip;
    int count = cursors->count;

    if (alignment <= cursors->alignment) {
        cursors->skip = TYPEALIGN(alignment, skip);
        return;
    }
    for (int row = 0; row < count; row++)
        cursors->at[row] = (const uint8 *)TYPEALIGN(alignment, cursors->at[row] + skip);
    cursors->skip = 0;
    cursors->alignment = alignment;
}

#define READ_EACH(type, conversion)                                                                \
    _Pragma("GCC unroll 4") for (int row = 0; row < count; row++) words[row] =                     \
        conversion(*(const type *)(at[row] + skip))

/* False if the encoding has no loop of its own. */
static bool read_words(const Cursors *cursors, Encoding encoding, int length, int64 *restrict words)
{
    const uint8 *const *at = cursors->at;
    size_t skip = cursors->skip;
    int count = cursors->count;

    if (encoding == ENCODING_PRESENCE)
        memset(words, 0, count * sizeof *words);
    else if (encoding == ENCODING_INTEGER && length == sizeof(int32))
        READ_EACH(int32, (int64));
    else if ((encoding == ENCODING_INTEGER || encoding == ENCODING_FLOAT) &&
             length == sizeof(int64))
        READ_EACH(int64, (int64));
    else if (encoding == ENCODING_INTEGER && length == sizeof(int16))
        READ_EACH(int16, (int64));
    else if (encoding == ENCODING_INTEGER && length == sizeof(int8))
        READ_EACH(int8, (int64));
    else if (encoding == ENCODING_UNSIGNED && length == sizeof(uint32))
        READ_EACH(uint32, (int64));
    else if (encoding == ENCODING_FLOAT && length == sizeof(float4))
        READ_EACH(float4, bits_of);
    else
        return false;
    return true;
}

static void decode_fixed(const TupleChunk *chunk, Cursors *cursors, AttributeLayout layout,
                         ColumnRun run)
{
    align_cursors(cursors, layout.alignment);
    for (const StoredColumn *column = run.first; column < run.stop; column++) {
        ColumnBuilder *builder = chunk->decoding->builders[column->column];

        if (!builder ||
            read_words(cursors, builder->encoding, layout.length, builder->low + chunk->first_row))
            continue;
        for (int row = 0; row < cursors->count; row++)
            column_builder_set(builder, chunk->first_row + row,
                               encode_contents(builder->encoding, column->scale,
                                               cursors->at[row] + cursors->skip, layout.length));
    }
    cursors->skip += layout.length;
}

/* Steps over each row's varlena as if it had a one-byte header; `all_short` says if all did. */
VECTOR_LOOP static void pass_short_varlenas(Cursors *restrict cursors, VarlenaBatch *restrict batch)
{
    size_t skip = cursors->skip;
    int count = cursors->count;
    uint64 common_bits = PG_UINT64_MAX;
    uint64 size_bits = 0;

#pragma GCC unroll 4
    for (int row = 0; row < count; row++)
        memcpy(&batch->heads[row], cursors->at[row] + skip, sizeof(uint64));
    for (int row = 0; row < count; row++) {
        uint64 size = size_from_head(batch->heads[row]);

        common_bits &= batch->heads[row];
        size_bits |= size - 1;
        batch->values[row] = cursors->at[row] + skip;
        cursors->at[row] += skip + size;
    }
    /* A TOAST pointer's header reads as a size of 0. */
    batch->all_short = IS_LITTLE_ENDIAN && (common_bits & 1) && size_bits <= VARATT_SHORT_MAX;
    batch->all_in_heads = size_bits < sizeof(uint64);
}

static void pass_varlenas(Cursors *cursors, size_t alignment, VarlenaBatch *batch)
{
    batch->count = cursors->count;
    pass_short_varlenas(cursors, batch);
    for (int row = 0; !batch->all_short && row < batch->count; row++) {
        const uint8 *value = batch->values[row];

        /* A zero is padding, or starts a four-byte header that is aligned already. */
        if (!VARATT_NOT_PAD_BYTE(value))
            value = (const uint8 *)TYPEALIGN(alignment, value);
        batch->values[row] = value;
        cursors->at[row] = value + VARSIZE_ANY(value);
    }
    cursors->skip = 0;
    cursors->alignment = 1;
}

/* False if it is toasted and there is no means to detoast it. */
static bool decode_varlena(const Decoding *decoding, const StoredColumn *column, uint32 row,
                           const uint8 *value)
{
    ColumnBuilder *builder = decoding->builders[column->column];
    /* The builder trims each distinct string once. */
    Encoding encoding = builder->shape == SHAPE_TEXT ? ENCODING_BYTES : builder->encoding;

    if (VARATT_IS_EXTERNAL(value) || VARATT_IS_COMPRESSED(value)) {
        if (!decoding->detoast)
            return false;
        value = decoding->detoast(value, row, decoding->detoast_context);
    }
    column_builder_set(builder, row,
                       !value ? value_absent(STATE_NULL)
                              : encode_contents(encoding, column->scale,
                                                (const uint8 *)VARDATA_ANY(value),
                                                VARSIZE_ANY_EXHDR(value)));
    return true;
}

/* Returns whether any value is left to be decoded singly, and if so marks which. */
static bool decode_short_varlenas(ColumnBuilder *builder, int scale, uint32 first_row,
                                  const VarlenaBatch *batch, uint64 *left)
{
    int64 *low = builder->low + first_row;

    if (builder->encoding == ENCODING_FIXED)
        return numerics_as_fixed(batch, scale, low, left);
    if (builder->encoding == ENCODING_DECIMAL)
        return numerics_as_decimals(batch, low, builder->high + first_row, left);
    dictionary_add_batch(&builder->dictionary, batch, low);
    return false;
}

static void decode_varlenas(const TupleChunk *chunk, Cursors *cursors, AttributeLayout layout,
                            ColumnRun run)
{
    const Decoding *decoding = chunk->decoding;
    VarlenaBatch batch;
    uint64 left[CHUNK_ROWS];

    pass_varlenas(cursors, layout.alignment, &batch);
    for (const StoredColumn *column = run.first; column < run.stop; column++) {
        ColumnBuilder *builder = decoding->builders[column->column];

        if (!builder)
            continue;
        if (builder->encoding == ENCODING_PRESENCE) {
            memset(builder->low + chunk->first_row, 0, batch.count * sizeof(int64));
            continue;
        }
        if (batch.all_short &&
            !decode_short_varlenas(builder, column->scale, chunk->first_row, &batch, left))
            continue;
        for (int row = 0; row < batch.count; row++) {
            if ((!batch.all_short || left[row]) && !(chunk->absent_rows >> row & 1) &&
                !decode_varlena(decoding, column, chunk->first_row + row, batch.values[row])) {
                decoding->builders[column->column] = NULL;
                break;
            }
        }
    }
}

/* No table's column is a C string, so an attribute is a varlena or has a fixed length. */
static inline void decode_attribute(const TupleChunk *chunk, Cursors *cursors,
                                    AttributeLayout layout, ColumnRun run)
{
    if (layout.length > 0)
        decode_fixed(chunk, cursors, layout, run);
    else
        decode_varlenas(chunk, cursors, layout, run);
}

static void set_absent(const TupleChunk *chunk, const StoredColumn *column, int row)
{
    const HeapTupleHeaderData *tuple = (const HeapTupleHeaderData *)chunk->tuples[row];
    ColumnBuilder *builder = chunk->decoding->builders[column->column];
    bool was_added_later = (int)HeapTupleHeaderGetNatts(tuple) <= column->attribute;

    if (builder)
        column_builder_set(builder, chunk->first_row + row,
                           was_added_later ? column->missing : value_absent(STATE_NULL));
}

/* Decodes an attribute that some rows lack. Their cursors borrow another row's meanwhile. */
static void decode_sparse_attribute(TupleChunk *chunk, int bit, AttributeLayout layout,
                                    ColumnRun run)
{
    Cursors *cursors = &chunk->cursors;
    const uint8 *waiting_at[CHUNK_ROWS];
    uint64 absent = 0;

    for (int i = 0; i < chunk->gapped_count; i++)
        absent |= (chunk->gaps[i] >> bit & 1) << chunk->gapped_rows[i];

    if (absent != PG_UINT64_MAX >> (CHUNK_ROWS - cursors->count)) {
        const uint8 *stand_in = cursors->at[__builtin_ctzll(~absent)];

        for (uint64 rest = absent; rest; rest &= rest - 1) {
            int row = __builtin_ctzll(rest);

            waiting_at[row] = cursors->at[row] + cursors->skip;
            cursors->at[row] = stand_in;
        }
        chunk->absent_rows = absent;
        decode_attribute(chunk, cursors, layout, run);
        chunk->absent_rows = 0;

        uintptr_t low_bits = cursors->alignment;

        for (uint64 rest = absent; rest; rest &= rest - 1) {
            int row = __builtin_ctzll(rest);

            cursors->at[row] = waiting_at[row] - cursors->skip;
            low_bits |= (uintptr_t)cursors->at[row];
        }
        cursors->alignment = low_bits & -low_bits;
    }
    for (const StoredColumn *column = run.first; column < run.stop; column++) {
        for (uint64 rest = absent; rest; rest &= rest - 1)
            set_absent(chunk, column, __builtin_ctzll(rest));
    }
}

static void decode_chunk(TupleChunk *chunk, int count, int attributes)
{
    const TableLayout *layout = chunk->decoding->layout;
    const StoredColumn *columns_end = layout->columns + layout->column_count;
    ColumnRun run = {layout->columns, layout->columns};
    bool dense = start_cursors(chunk, count, attributes);
    uint32 prefetch_step = (CHUNK_ROWS + attributes - 1) / attributes;

    chunk->any_gaps = 0;
    for (int attribute = 0; attribute < attributes; attribute++) {
        int bit = attribute % ATTRIBUTES_PER_MASK;

        prefetch_rows(chunk, chunk->first_row + CHUNK_ROWS +
                                 Min((attribute + 1) * prefetch_step, CHUNK_ROWS));
        if (!dense && bit == 0)
            find_gaps(chunk, attribute, attributes);
        run.first = run.stop;
        while (run.stop < columns_end && run.stop->attribute == attribute)
            run.stop++;
        if (!(chunk->any_gaps >> bit & 1))
            decode_attribute(chunk, &chunk->cursors, layout->attributes[attribute], run);
        else
            decode_sparse_attribute(chunk, bit, layout->attributes[attribute], run);
    }

    size_t reach = chunk->cursors.at[0] + chunk->cursors.skip - chunk->tuples[0];

    chunk->reach = Min(reach - 1, MAX_PREFETCHED_BYTES);
}

/* How many of a tuple's attributes lead up to the last one that is wanted. */
static int attributes_needed(const Decoding *decoding)
{
    const TableLayout *layout = decoding->layout;

    for (int i = layout->column_count - 1; i >= 0; i--) {
        if (decoding->builders[layout->columns[i].column])
            return layout->columns[i].attribute + 1;
    }
    return 0;
}

void decode_tuples(const Decoding *decoding)
{
    TupleChunk chunk = {.decoding = decoding,
                        .first_row = decoding->start,
                        .prefetched = decoding->start,
                        .reach = MEMORY_LINE};

    for (; chunk.first_row < decoding->stop; chunk.first_row += CHUNK_ROWS) {
        int attributes = attributes_needed(decoding);

        if (attributes == 0)
            return;
        chunk.tuples = decoding->tuples + chunk.first_row;
        decode_chunk(&chunk, (int)Min(CHUNK_ROWS, decoding->stop - chunk.first_row), attributes);
    }
}
