/*
 * unnest, as a join of each row with the elements of its array.
 *
 * An array is a text value: its varlena's contents, laid out as in PostgreSQL's utils/array.h.
 * Offsets count from the varlena's header, as its alignment does. The join's match is twice the
 * element's offset, plus 1 unless it is NULL. So reading an element needs no walk from the first.
 *
 * Bytes that are no array give nonsense, but nothing outside them is read.
 */
#ifndef PROGRAM_SCALAR_ARRAY_H
#define PROGRAM_SCALAR_ARRAY_H

#include "program/operands.h"
#include "program/scalar_float.h"
#include "program/tables.h"

#define VARLENA_HEADER_BYTES 4
#define VARLENA_FLAG_BITS 2
#define ARRAY_RANK_AT 4
#define ARRAY_DATA_OFFSET_AT 8 /* it is 0 unless there is a bitmap of NULLs */
#define ARRAY_DIMENSIONS_AT 16
#define ARRAY_DIMENSION_BYTES 8 /* a length and a lower bound */
#define MAX_ARRAY_RANK 6
#define MAX_ARRAY_OFFSET (INT32_MAX / 2 - 1)
#define ELEMENT_IS_PRESENT 1

/* The table of an unnest, whose one key is the array. */
typedef struct ArrayTable {
    JoinTable header;
    uint32_t element_bytes; /* 0 for varlenas */
    uint32_t alignment;
} ArrayTable;

/* How ARRAY_WORD encodes the bytes that it reads: see storage/encoding.h. */
typedef enum ElementForm {
    ELEMENT_SIGNED,
    ELEMENT_UNSIGNED,
    ELEMENT_SINGLE,
    ELEMENT_UUID_HALF
} ElementForm;

BOTH_ARMS bool array_has(Value array, uint64_t offset, uint64_t size)
{
    uint64_t start = offset - VARLENA_HEADER_BYTES;

    return start <= (uint64_t)array.high && size <= (uint64_t)array.high - start;
}

BOTH_ARMS const uint8_t *array_bytes(Value array, uint64_t offset)
{
    return text_bytes(array) + (offset - VARLENA_HEADER_BYTES);
}

BOTH_ARMS uint32_t array_field(Value array, uint64_t offset)
{
    uint32_t field = 0;

    if (array_has(array, offset, sizeof field))
        memcpy(&field, array_bytes(array, offset), sizeof field);
    return field;
}

/* Where the bitmap of NULLs begins, or else the elements. */
BOTH_ARMS uint64_t array_header_end(Value array)
{
    return ARRAY_DIMENSIONS_AT +
           (uint64_t)array_field(array, ARRAY_RANK_AT) * ARRAY_DIMENSION_BYTES;
}

/* Of all its dimensions together. Each element takes at least a bit. */
BOTH_ARMS int32_t array_element_count(Value array)
{
    uint32_t rank = array_field(array, ARRAY_RANK_AT);
    uint64_t length = rank > 0 && rank <= MAX_ARRAY_RANK;

    for (uint32_t i = 0; i < rank && length; i++) {
        length *= array_field(array, ARRAY_DIMENSIONS_AT + i * sizeof(int32_t));
        length = length <= INT32_MAX && length / 8 <= (uint64_t)array.high ? length : 0;
    }
    return (int32_t)length;
}

BOTH_ARMS int32_t array_cursor_at(uint64_t offset, int32_t elements_left)
{
    return !elements_left              ? NOT_FOUND
           : offset < MAX_ARRAY_OFFSET ? (int32_t)offset
                                       : MAX_ARRAY_OFFSET;
}

/* A cursor at the first element's offset. Its mark is the number of elements left. */
BOTH_ARMS MatchCursor array_open(Value array)
{
    uint32_t offset = array_field(array, ARRAY_DATA_OFFSET_AT);
    int32_t length = array_element_count(array);
    MatchCursor cursor = {array_cursor_at(offset ? offset : array_header_end(array), length),
                          length};

    return cursor;
}

BOTH_ARMS bool array_next_is_null(Value array, const MatchCursor *cursor)
{
    if (!array_field(array, ARRAY_DATA_OFFSET_AT))
        return false;

    uint32_t index = (uint32_t)(array_element_count(array) - cursor->mark);
    uint64_t offset = array_header_end(array) + index / 8;

    return array_has(array, offset, 1) && !(*array_bytes(array, offset) >> index % 8 & 1);
}

/* Returns the match for the cursor's element, and steps past it. A NULL takes no room. */
BOTH_ARMS int32_t array_take(const ArrayTable *table, Value array, MatchCursor *cursor)
{
    int32_t offset = cursor->at;
    bool is_null = array_next_is_null(array, cursor);
    uint64_t size = is_null                ? 0
                    : table->element_bytes ? table->element_bytes
                                           : array_field(array, offset) >> VARLENA_FLAG_BITS;
    uint64_t padding = table->alignment - 1;

    cursor->mark--;
    cursor->at = array_cursor_at((offset + size + padding) & ~padding, cursor->mark);
    return 2 * offset + (is_null ? 0 : ELEMENT_IS_PRESENT);
}

/* For a NULL element, these two give a value that the program must not use. */
BOTH_ARMS Value op_ARRAY_WORD(Operands in)
{
    uint64_t offset = (uint64_t)in.b.low / 2 + (uint64_t)in.step->y;
    uint64_t size = (uint64_t)in.step->x;
    uint64_t word = 0;

    if (!(in.b.low & ELEMENT_IS_PRESENT))
        return value_word(0);
    if (size < 1 || size > sizeof word || !array_has(in.a, offset, size))
        return value_absent(FAULT_UNFIT);

    const uint8_t *bytes = array_bytes(in.a, offset);
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    float single;

    for (uint64_t i = 0; i < size; i++)
        word = word << 8 | bytes[in.step->mode == ELEMENT_UUID_HALF ? i : size - 1 - i];

    uint32_t single_bits = (uint32_t)word;

    switch (in.step->mode) {
    case ELEMENT_SIGNED:
        return value_word((int64_t)((word ^ sign) - sign));
    case ELEMENT_SINGLE:
        memcpy(&single, &single_bits, sizeof single);
        return value_word(bits_of(single));
    case ELEMENT_UUID_HALF:
        return value_word((int64_t)(word ^ sign));
    default:
        return value_word((int64_t)word);
    }
}

/* PostgreSQL gives an array's varlenas plain, long headers, which have no flag set. */
BOTH_ARMS Value op_ARRAY_TEXT(Operands in)
{
    uint64_t offset = (uint64_t)in.b.low / 2;
    uint32_t header = array_field(in.a, offset);
    uint32_t size = header >> VARLENA_FLAG_BITS;

    if (!(in.b.low & ELEMENT_IS_PRESENT))
        return value_text(text_bytes(in.a), 0);
    if (header != size << VARLENA_FLAG_BITS || size < VARLENA_HEADER_BYTES ||
        !array_has(in.a, offset, size))
        return value_absent(FAULT_UNFIT);
    return value_text(array_bytes(in.a, offset + VARLENA_HEADER_BYTES),
                      size - VARLENA_HEADER_BYTES);
}

#endif
