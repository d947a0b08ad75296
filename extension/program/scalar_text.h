/*
 * Text operations, such as comparison, LIKE and substring, without collation. If the step's mode is
 * 1, characters are UTF-8; otherwise they are single bytes.
 */
#ifndef PROGRAM_SCALAR_TEXT_H
#define PROGRAM_SCALAR_TEXT_H

#include "program/operands.h"
#include "program/tables.h"

BOTH_ARMS bool continues_character(uint8_t byte, bool utf8)
{
    return utf8 && (byte & 0xC0) == 0x80;
}

/* Where the text's next character starts, or its length. */
BOTH_ARMS int64_t next_character(Value text, int64_t at, bool utf8)
{
    do
        at++;
    while (at < text.high && continues_character(text_bytes(text)[at], utf8));
    return at;
}

BOTH_ARMS Value op_TEXT_CONSTANT(Operands in)
{
    return value_text((const uint8_t *)in.table, in.step->x);
}

BOTH_ARMS Value op_TEXT_AT(Operands in)
{
    const StringTable *table = (const StringTable *)in.table;

    if ((uint64_t)in.a.low >= table->count)
        return value_absent(FAULT_UNFIT);
    return string_table_at(table, in.a.low);
}

BOTH_ARMS Value op_TEXT_FIND(Operands in)
{
    return value_word(string_table_find((const StringTable *)in.table, in.a));
}

BOTH_ARMS Value op_TEXT_HASH(Operands in)
{
    return value_word((int64_t)hash_text(in.a));
}

BOTH_ARMS Value op_TEXT_EQUAL(Operands in)
{
    return value_word(text_equal(in.a, in.b));
}

BOTH_ARMS Value op_TEXT_COMPARE(Operands in)
{
    return value_word(text_compare(in.a, in.b));
}

typedef enum LikeOutcome {
    LIKE_MISMATCH,
    LIKE_MATCH,
    LIKE_PAUSED
} LikeOutcome;

/* Where a paused match resumes. A zeroed one is the start. */
typedef struct LikeCursor {
    int64_t text_at;
    int64_t pattern_at;
} LikeCursor;

#define LIKE_NEVER_PAUSE INT64_MAX

/*
 * LIKE by iterative backtracking: on a mismatch only the latest % need take one more character.
 * That may still cost text length times pattern length, so the match can pause for the caller to
 * poll for a cancel: at the first retry that starts past byte `pause_after` of the text.
 */
BOTH_ARMS LikeOutcome like_match(Operands in, LikeCursor *cursor, int64_t pause_after)
{
    const uint8_t *pattern = (const uint8_t *)in.table;
    int64_t pattern_length = in.step->x;
    int64_t at = cursor->text_at;
    int64_t next = cursor->pattern_at;
    int64_t retry_at = 0;
    int64_t retry_next = -1;

    while (at < in.a.high) {
        int symbol = next < pattern_length ? pattern[next] : -1;
        int64_t literal = next + (symbol == '\\');

        if (symbol == '%') {
            retry_next = ++next;
            retry_at = at;
            if (next == pattern_length)
                return LIKE_MATCH;
        } else if (symbol == '_') {
            next++;
            at = next_character(in.a, at, in.step->mode);
        } else if (literal < pattern_length && pattern[literal] == text_bytes(in.a)[at]) {
            next = literal + 1;
            at++;
        } else if (retry_next >= 0) {
            next = retry_next;
            at = retry_at = next_character(in.a, retry_at, in.step->mode);
            if (at > pause_after) {
                cursor->text_at = at;
                cursor->pattern_at = next - 1; /* the % */
                return LIKE_PAUSED;
            }
        } else {
            return LIKE_MISMATCH;
        }
    }
    while (next < pattern_length && pattern[next] == '%')
        next++;
    return next == pattern_length ? LIKE_MATCH : LIKE_MISMATCH;
}

BOTH_ARMS Value op_TEXT_LIKE(Operands in)
{
    LikeCursor start = {0, 0};

    return value_word(like_match(in, &start, LIKE_NEVER_PAUSE) == LIKE_MATCH);
}

BOTH_ARMS Value op_TEXT_LENGTH(Operands in)
{
    int64_t length = in.a.high;

    for (int64_t i = 0; in.step->mode && i < in.a.high; i++)
        length -= continues_character(text_bytes(in.a)[i], true);
    return value_word(length);
}

BOTH_ARMS Value op_TEXT_SUBSTRING(Operands in)
{
    int64_t character = 1;
    int64_t start = 0;

    for (; character < in.b.low && start < in.a.high; character++)
        start = next_character(in.a, start, in.step->mode);

    int64_t stop = start;

    for (; character < in.c.low && stop < in.a.high; character++)
        stop = next_character(in.a, stop, in.step->mode);
    return value_text(text_bytes(in.a) + start, stop - start);
}

BOTH_ARMS Value op_TEXT_TRIM_END(Operands in)
{
    while (in.a.high > 0 && text_bytes(in.a)[in.a.high - 1] == ' ')
        in.a.high--;
    return in.a;
}

#endif
