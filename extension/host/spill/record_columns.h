/*
 * Transposes records (rows of 64-bit words) into a segment's columns, and back. Each word becomes a
 * frame-of-reference column. A word that numbers a string becomes a text column with a dictionary
 * of its own, so that the columns outlive the string pool.
 */
#ifndef HOST_SPILL_RECORD_COLUMNS_H
#define HOST_SPILL_RECORD_COLUMNS_H

#include "host/string_pool.h"
#include "program/segment.h"
#include "split/records.h"

/* The most records in one segment. */
#define RECORD_SEGMENT_BITS 15
#define RECORD_SEGMENT_ROWS ((size_t)1 << RECORD_SEGMENT_BITS)

/* Resolves the string numbers in records. */
typedef struct TextLookup {
    Value (*at)(const void *context, int64_t number);
    const void *context;
} TextLookup;

static inline Value text_at(TextLookup text, int64_t number)
{
    return text.at(text.context, number);
}

TextLookup pool_lookup(const StringPool *pool);

/* Records that need not lie side by side. */
typedef struct RecordList {
    const int64_t *const *records;
    size_t count;
    TextLookup text;
} RecordList;

/* Packs one word of the records. NULL for want of memory. */
Column *pack_record_word(RecordList list, int word, bool is_text, Memory *memory);

/* The numbers from 0, as a segment's position column. */
Column *pack_row_numbers(size_t rows, Memory *memory);

/* A packed segment is one block with no pointers: the offset of each column, then the columns. */
typedef struct PackedSegment PackedSegment;

PackedSegment *pack_records(const Sink *layout, RecordList list, Memory *memory, size_t *size);
const Column *packed_column(const PackedSegment *segment, int word);

/*
 * Restores the records. Their strings are interned in `pool`, or if that is NULL stay in the
 * segment, for packed_lookup. False for want of memory.
 */
bool unpack_records(const Sink *layout, const PackedSegment *segment, RecordRun into,
                    StringPool *pool, Memory *scratch);
TextLookup packed_lookup(const PackedSegment *segment);
void packed_prefetch(const PackedSegment *segment, int64_t number);

/* Moves the records' strings to another pool. False for want of memory. */
bool renumber_strings(const Sink *layout, RecordRun run, TextLookup from, StringPool *into);

#endif
