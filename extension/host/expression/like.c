/*
 * LIKE by SIMD substring search, for a dictionary that is too long for a look-up table.
 *
 * Any match contains the pattern's longest literal (the needle). So all the dictionary's bytes are
 * searched for it in one pass, giving a bitmap with a bit for each byte position (a place). A row
 * is a candidate if a bit is set within its entry. The full matcher then confirms the candidates,
 * unless the pattern is just %needle%.
 */
#include <string.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/scalar.h"

/* The needle is cut to this many bytes; `confirm` checks the rest. */
#define NEEDLE_BYTES 8
#define BLOCK_BYTES 4096
#define MAX_SEARCHED_BYTES ((size_t)16 << 20)
/* Searching bytes that no row needs stops paying at about this many a row. */
#define MAX_BYTES_PER_ROW 256
/* One unaligned word of bits covers this many places. */
#define PLACES_PER_WORD 56

struct LikeSearch {
    uint8_t needle[NEEDLE_BYTES];
    size_t length;
    bool decisive;        /* the pattern is the needle between % signs */
    uint64_t searched_in; /* a segment number */
    size_t capacity;      /* in places */
    uint8_t found[];
};

static bool is_wildcard(uint8_t symbol)
{
    return symbol == '%' || symbol == '_';
}

static void choose_needle(LikeSearch *search, const uint8_t *pattern, size_t size)
{
    size_t percents = 0;

    search->length = 0;
    for (size_t at = 0; at < size; at++) {
        uint8_t literal[NEEDLE_BYTES];
        size_t length = 0;

        for (; at < size && !is_wildcard(pattern[at]); at++) {
            at += pattern[at] == '\\';
            if (at < size && length < NEEDLE_BYTES)
                literal[length++] = pattern[at];
        }
        percents += at < size && pattern[at] == '%';
        if (length > search->length) {
            memcpy(search->needle, literal, length);
            search->length = length;
        }
    }
    search->decisive = percents == 2 && size == search->length + 2 && pattern[size - 1] == '%';
}

LOOP_BODY void flag_places(uint8_t *restrict flags, const uint8_t *restrict bytes,
                           const uint8_t *restrict needle, size_t length, size_t count)
{
    EACH_ROW (i, count) {
        uint8_t differences = 0;

        for (size_t at = 0; at < length; at++)
            differences |= bytes[i + at] ^ needle[at];
        flags[i] = !differences;
    }
}

#define NEEDLE_CASE(length)                                                                        \
    case length:                                                                                   \
        return flag_places(flags, bytes, search->needle, length, count)

VECTOR_LOOP static void search_block(uint8_t *flags, const uint8_t *bytes, const LikeSearch *search,
                                     size_t count)
{
    switch (search->length) {
        NEEDLE_CASE(1);
        NEEDLE_CASE(2);
        NEEDLE_CASE(3);
        NEEDLE_CASE(4);
        NEEDLE_CASE(5);
        NEEDLE_CASE(6);
        NEEDLE_CASE(7);
    default:
        flag_places(flags, bytes, search->needle, NEEDLE_BYTES, count);
    }
}

/* Sets a bit for each place where the needle starts. */
static void search_bytes(LikeSearch *search, const uint8_t *bytes, size_t size)
{
    size_t places = size < search->length ? 0 : size - search->length + 1;
    uint8_t flags[BLOCK_BYTES + 16] __attribute__((aligned(MEMORY_ALIGNMENT)));

    for (size_t at = 0; at < places; at += BLOCK_BYTES) {
        size_t count = places - at < BLOCK_BYTES ? places - at : BLOCK_BYTES;

        search_block(flags, bytes + at, search, count);
        memset(flags + count, 0, 16);
        flags_to_bits(search->found + at / 8, flags, (count + 15) / 16 * 16);
    }
}

LOOP_BODY uint64_t found_from(const LikeSearch *search, size_t place, size_t places)
{
    uint64_t bits;

    memcpy(&bits, search->found + place / 8, sizeof bits);
    return little_endian(bits) >> place % 8 & (((uint64_t)1 << places) - 1);
}

VECTOR_LOOP static void flag_entries(uint8_t *restrict flags, const LikeSearch *restrict search,
                                     const uint32_t *restrict starts,
                                     const int64_t *restrict entries, size_t count)
{
    int64_t overhang = (int64_t)search->length - 1;

    EACH_ROW (i, count) {
        size_t place = starts[entries[i]];
        int64_t places = starts[entries[i] + 1] - starts[entries[i]] - overhang;
        uint64_t found = 0;

        for (; __builtin_expect(places > PLACES_PER_WORD, 0); places -= PLACES_PER_WORD) {
            found |= found_from(search, place, PLACES_PER_WORD);
            place += PLACES_PER_WORD;
        }
        flags[i] = (found | found_from(search, place, places < 0 ? 0 : places)) != 0;
    }
}

static void confirm(ExpressionExecutor *executor, const Node *node, uint8_t *flags,
                    const int64_t *entries)
{
    Operands in = {.step = node->step, .table = node_table(executor, node)};
    uint16_t *positions = executor_alloc(executor, sizeof(int64_t));
    size_t candidates = flags_positions(positions, flags, executor->batch.count);

    EACH_ROW (i, candidates) {
        in.a = column_entry(node->a->vector.dictionary, entries[positions[i]]);
        flags[positions[i]] = in.a.high > node->max_unpolled_length
                                  ? apply_step(executor, node, in.a, in.b, in.c).low
                                  : op_TEXT_LIKE(in).low;
    }
}

static const uint32_t *entry_starts(const Column *column)
{
    return (const uint32_t *)column_part(column, column->entry_starts);
}

static void compute_like(ExpressionExecutor *executor, Node *node)
{
    const Vector *text = node_vector(executor, node->a);
    const Column *column = text->dictionary;
    LikeSearch *search = node->like;
    int64_t *entries = executor_alloc(executor, sizeof *entries);
    uint8_t *flags = executor_alloc(executor, 1);
    size_t count = executor->batch.count;
    size_t size = entry_starts(column)[column->entries];
    /* Rows between polls. At worst one entry has all the bytes, and every row refers to it. */
    size_t rows = WORK_BETWEEN_POLLS / (size / PLACES_PER_WORD + 1);

    if (search->searched_in != executor->segment_number && !executor_cancelled(executor)) {
        search->searched_in = executor->segment_number;
        search_bytes(search, column_part(column, column->entry_bytes), size);
    }
    packed_widen(entries, text->low, count);
    for (size_t start = 0; start < count; start += rows) {
        rows = count - start < rows ? count - start : rows;
        if (executor_cancelled(executor))
            memset(flags + start, 0, rows);
        else
            flag_entries(flags + start, search, entry_starts(column), entries + start, rows);
    }
    if (!search->decisive)
        confirm(executor, node, flags, entries);
    node->vector = (Vector){.low = packed_of_flags(flags), .states = text->states};
}

/* A pattern that does not start with % mostly fails at its first byte, and needs no help. */
void plan_like(ExpressionExecutor *executor, Node *node)
{
    const uint8_t *pattern = node_table(executor, node);

    if (node->a->step->operation != OP_COLUMN || node->step->x == 0 || pattern[0] != '%')
        return;

    const Column *column = executor->segment->columns[node->a->step->x];
    size_t size = entry_starts(column)[column->entries];

    if (size > MAX_SEARCHED_BYTES || size > executor_rows_ahead(executor) * MAX_BYTES_PER_ROW)
        return;
    if (!node->like || node->like->capacity < size) {
        Memory *scratch = executor->shared->resources.scratch;

        memory_free(scratch, node->like);
        node->like = memory_alloc_zero(scratch, sizeof(LikeSearch) + size / 4 + 16);
        if (!node->like)
            return;
        node->like->capacity = 2 * size;
        choose_needle(node->like, pattern, node->step->x);
    }
    if (node->like->length)
        use_method(node, compute_like, COST_SCALAR);
}
