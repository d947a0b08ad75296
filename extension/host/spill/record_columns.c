/* Row-to-column and column-to-row conversion of records, a word at a time. */
#include "host/spill/record_columns.h"

#include <assert.h>

#include "host/expression/packed_vector.h"
#include "program/column_pack.h"
#include "program/dispatch.h"
#include "program/tables.h"

/* A string that stays in its segment is numbered by its column, above its dictionary entry. */
#define ENTRY_BITS 32
#define STRINGS_AT_ONCE 256
/* Each pass over the records takes half a cache line of each. */
#define TRANSPOSED_WORDS 4
#define TRANSPOSED_ROWS 64

static Value pooled_string(const void *pool, int64_t number)
{
    return string_pool_at(pool, number);
}

TextLookup pool_lookup(const StringPool *pool)
{
    return (TextLookup){pooled_string, pool};
}

/* The distinct strings of one column, in the order of their first rows. */
typedef struct Entries {
    uint32_t count;
    size_t bytes;
    int64_t *numbers;
    Value *texts;
    uint32_t *starts;
    uint16_t *slots; /* linear probing on the number: an entry plus one, or 0 */
    int slot_bits;
} Entries;

static uint32_t entry_for(Entries *entries, int64_t number)
{
    size_t mask = ((size_t)1 << entries->slot_bits) - 1;
    size_t slot = record_hash(&number, 1) >> (64 - entries->slot_bits);

    for (; entries->slots[slot]; slot = (slot + 1) & mask) {
        if (entries->numbers[entries->slots[slot] - 1] == number)
            return entries->slots[slot] - 1;
    }
    entries->numbers[entries->count] = number;
    entries->slots[slot] = (uint16_t)++entries->count;
    return entries->count - 1;
}

/* `vectors` has the strings' numbers, which become entries of a new dictionary. */
static Column *pack_text(ColumnVectors vectors, TextLookup text, Memory *memory)
{
    size_t rows = vectors.rows;
    Entries entries = {.slot_bits = 65 - __builtin_clzll(rows | 1)};
    size_t slot_bytes = sizeof *entries.slots << entries.slot_bits;
    size_t row_bytes = sizeof(Value) + sizeof(int64_t) + sizeof(uint32_t) + 1;

    entries.texts = memory_alloc(memory, (rows + 1) * row_bytes + slot_bytes);
    if (!entries.texts)
        return NULL;
    entries.numbers = (int64_t *)(entries.texts + rows);
    entries.starts = (uint32_t *)(entries.numbers + rows);
    entries.slots = memset(entries.starts + rows + 1, 0, slot_bytes);

    uint8_t *states = (uint8_t *)entries.slots + slot_bytes;

    int64_t last_number = NOT_FOUND;
    uint32_t last_entry = 0;

    EACH_ROW (i, rows) {
        int64_t number = vectors.low[i];

        if (number != last_number)
            last_entry = number < 0 ? 0 : entry_for(&entries, number);
        last_number = number;
        states[i] = number < 0 ? STATE_NULL : 0;
        vectors.low[i] = last_entry;
    }
    EACH_ROW (i, entries.count) {
        entries.texts[i] = text_at(text, entries.numbers[i]);
        entries.bytes += entries.texts[i].high;
    }

    uint8_t *bytes = entries.bytes <= UINT32_MAX ? memory_alloc(memory, entries.bytes) : NULL;

    entries.starts[0] = 0;
    for (size_t i = 0; bytes && i < entries.count; i++) {
        memcpy(bytes + entries.starts[i], text_bytes(entries.texts[i]), entries.texts[i].high);
        entries.starts[i + 1] = entries.starts[i] + (uint32_t)entries.texts[i].high;
    }
    vectors.states = states;
    vectors.entries = entries.count;
    vectors.entry_starts = entries.starts;
    vectors.entry_bytes = bytes;

    Column *column = bytes ? column_pack(&vectors, memory) : NULL;

    memory_free(memory, bytes);
    memory_free(memory, entries.texts);
    return column;
}

static Column *pack_words(RecordList list, int64_t *words, bool is_text, Memory *memory)
{
    ColumnVectors vectors = {
        .shape = is_text ? SHAPE_TEXT : SHAPE_WORD, .rows = (uint32_t)list.count, .low = words};

    assert(list.count <= RECORD_SEGMENT_ROWS);
    return is_text ? pack_text(vectors, list.text, memory) : column_pack(&vectors, memory);
}

/* Copies `count` words from `first` on into as many arrays, one after another. */
static void transpose(int64_t *restrict into, RecordList list, int first, int count)
{
    EACH_BLOCK (start, rows, list.count, TRANSPOSED_ROWS, NULL) {
        for (int word = 0; word < count; word++) {
#pragma GCC unroll 4
            EACH_ROW (i, rows)
                into[word * list.count + start + i] = list.records[start + i][first + word];
        }
    }
}

Column *pack_record_word(RecordList list, int word, bool is_text, Memory *memory)
{
    int64_t *words = memory_alloc(memory, list.count * sizeof *words);

    if (!words)
        return NULL;
    transpose(words, list, word, 1);

    Column *column = pack_words(list, words, is_text, memory);

    memory_free(memory, words);
    return column;
}

Column *pack_row_numbers(size_t rows, Memory *memory)
{
    int64_t *words = memory_alloc(memory, rows * sizeof *words);
    ColumnVectors vectors = {.shape = SHAPE_WORD, .rows = (uint32_t)rows, .low = words};

    if (!words)
        return NULL;
    EACH_ROW (i, rows)
        words[i] = (int64_t)i;

    Column *column = column_pack(&vectors, memory);

    memory_free(memory, words);
    return column;
}

static PackedSegment *concatenate(Column *const *columns, size_t count, Memory *memory,
                                  size_t *size)
{
    size_t header = (count * sizeof(uint64_t) / COLUMN_ALIGNMENT + 1) * COLUMN_ALIGNMENT;

    *size = header;
    EACH_ROW (word, count)
        *size += columns[word]->size;

    uint64_t *offsets = memory_alloc(memory, *size);

    if (!offsets)
        return NULL;
    memset(offsets, 0, header);
    EACH_ROW (word, count) {
        offsets[word] = word ? offsets[word - 1] + columns[word - 1]->size : header;
        memcpy((uint8_t *)offsets + offsets[word], columns[word], columns[word]->size);
    }
    return (PackedSegment *)offsets;
}

PackedSegment *pack_records(const Sink *layout, RecordList list, Memory *memory, size_t *size)
{
    Column *columns[MAX_RECORD_WORDS];
    int64_t *words = memory_alloc(memory, TRANSPOSED_WORDS * list.count * sizeof *words);
    int packed = 0;

    for (; words && packed < layout->record_words; packed++) {
        int left = layout->record_words - packed;

        if (packed % TRANSPOSED_WORDS == 0)
            transpose(words, list, packed, left < TRANSPOSED_WORDS ? left : TRANSPOSED_WORDS);
        columns[packed] = pack_words(list, words + packed % TRANSPOSED_WORDS * list.count,
                                     layout->interned[packed], memory);
        if (!columns[packed])
            break;
    }
    memory_free(memory, words);

    PackedSegment *segment =
        packed == layout->record_words ? concatenate(columns, packed, memory, size) : NULL;

    while (packed > 0)
        memory_free(memory, columns[--packed]);
    return segment;
}

const Column *packed_column(const PackedSegment *segment, int word)
{
    return (const Column *)((const uint8_t *)segment + ((const uint64_t *)segment)[word]);
}

static void unpack_words(const Column *column, int64_t *restrict into, size_t width)
{
    uint64_t min = column->low.min;
    size_t rows = column->rows;

    if (!column->low.width) {
        EACH_ROW (i, rows)
            into[i * width] = (int64_t)min;
        return;
    }
    WITH_WIDTH(Element, column->low.width, {
        const Element *restrict data = (const Element *)column_part(column, column->low.offset);

        EACH_ROW (i, rows)
            into[i * width] = (int64_t)(min + data[i]);
    });
}

static bool intern_entries(const Column *column, StringPool *pool, int64_t *numbers)
{
    Value texts[STRINGS_AT_ONCE];

    EACH_BLOCK (start, count, column->entries, STRINGS_AT_ONCE, NULL) {
        EACH_ROW (i, count)
            texts[i] = column_entry(column, (int64_t)(start + i));
        if (!string_pool_intern_all(pool, texts, count, numbers + start))
            return false;
    }
    return true;
}

/* Turns the dictionary entries at `words` into string numbers. */
static bool number_strings(const Column *column, int word, int64_t *words, size_t width,
                           StringPool *pool, Memory *scratch)
{
    int64_t *numbers = pool ? memory_alloc(scratch, column->entries * sizeof *numbers) : NULL;
    bool numbered = !pool || (numbers && intern_entries(column, pool, numbers));

    for (size_t i = 0; numbered && i < column->rows; i++) {
        int64_t entry = words[i * width];

        words[i * width] = column_state(column, (uint32_t)i) ? NOT_FOUND
                           : numbers                         ? numbers[entry]
                                                             : (int64_t)word << ENTRY_BITS | entry;
    }
    memory_free(scratch, numbers);
    return numbered;
}

bool unpack_records(const Sink *layout, const PackedSegment *segment, RecordRun into,
                    StringPool *pool, Memory *scratch)
{
    size_t width = layout->record_words;

    for (int word = 0; word < layout->record_words; word++) {
        const Column *column = packed_column(segment, word);

        assert(column->rows == into.count);
        unpack_words(column, into.words + word, width);
        if (layout->interned[word] &&
            !number_strings(column, word, into.words + word, width, pool, scratch))
            return false;
    }
    return true;
}

static Value packed_string(const void *segment, int64_t number)
{
    return column_entry(packed_column(segment, (int)(number >> ENTRY_BITS)), (uint32_t)number);
}

TextLookup packed_lookup(const PackedSegment *segment)
{
    return (TextLookup){packed_string, segment};
}

void packed_prefetch(const PackedSegment *segment, int64_t number)
{
    Value text = packed_string(segment, number);

    __builtin_prefetch(text_bytes(text) + text.high);
}

static bool renumber_word(int64_t *words, size_t width, size_t count, TextLookup from,
                          StringPool *into)
{
    Value texts[STRINGS_AT_ONCE];
    int64_t numbers[STRINGS_AT_ONCE];
    size_t present = 0;

    EACH_ROW (i, count) {
        if (words[i * width] >= 0)
            texts[present++] = text_at(from, words[i * width]);
    }
    if (present && !string_pool_intern_all(into, texts, present, numbers))
        return false;
    for (size_t i = 0, next = 0; next < present; i++) {
        if (words[i * width] >= 0)
            words[i * width] = numbers[next++];
    }
    return true;
}

bool renumber_strings(const Sink *layout, RecordRun run, TextLookup from, StringPool *into)
{
    int width = layout->record_words;

    for (int word = 0; word < width; word++) {
        EACH_BLOCK (start, count, layout->interned[word] ? run.count : 0, STRINGS_AT_ONCE, NULL) {
            if (!renumber_word(run_record(run, start, width) + word, width, count, from, into))
                return false;
        }
    }
    return true;
}
