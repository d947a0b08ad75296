/*
 * Compiles text functions and LIKE. The arms know UTF-8 and single-byte encodings, and compare only
 * bytewise.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/compile/operand.h"

bool collation_compares_bytes(Oid collation)
{
    return OidIsValid(collation) && collation_is_c(collation);
}

bool collation_equates_bytes(Oid collation)
{
    return OidIsValid(collation) && get_collation_isdeterministic(collation);
}

static bool in_utf8(void)
{
    return GetDatabaseEncoding() == PG_UTF8;
}

/* A final backslash is an error, which only the backend can raise at the right row. */
static bool pattern_is_valid(const char *pattern)
{
    for (; *pattern; pattern++) {
        if (*pattern == '\\' && !*++pattern)
            return false;
    }
    return true;
}

/* LIKE sees the padding of a char(n). It cannot matter after a last literal and before a %. */
static bool pattern_ignores_padding(const char *pattern)
{
    size_t length = strlen(pattern);
    size_t end = length;

    while (end > 0 && pattern[end - 1] == '%')
        end--;
    return end > 0 && end < length && !strchr(" _\\", pattern[end - 1]);
}

static Operand compile_like(Builder *builder, const Call *call, int negated)
{
    Const *constant = lsecond(call->arguments);

    if (!IsA(constant, Const) || argument_class(call, 1) != CLASS_TEXT ||
        !collation_equates_bytes(call->collation))
        return UNSUPPORTED;

    const char *pattern = constant->constisnull ? "" : TextDatumGetCString(constant->constvalue);
    Operand text = compile_argument(builder, call, 0);

    if (constant->constisnull)
        return operand_absent(builder, operand_of(BOOLOID, NO_STEP), STATE_NULL);
    if (!pattern_is_valid(pattern) ||
        (text.encoding == ENCODING_TRIMMED && !pattern_ignores_padding(pattern)))
        return UNSUPPORTED;

    Step step = step_of(OP_TEXT_LIKE, text.step, NO_STEP, NO_STEP);

    step.x = (int64)strlen(pattern);
    step.table = add_given_table(builder, pattern, step.x);
    step.mode = in_utf8();

    StepId matches = emit_step(builder, step);

    return operand_of(BOOLOID, negated ? emit_not(builder, matches) : matches);
}

/* A char(n) without its padding, as it is when cast to text. */
static StepId compile_unpadded(Builder *builder, const Call *call)
{
    Operand text = compile_argument(builder, call, 0);

    return comparison_form(builder, text, text).step;
}

static Operand compile_length(Builder *builder, const Call *call, int in_characters)
{
    /* A char(n) counts its padding in bytes, and may be stored here without it. */
    if (!in_characters && argument_class(call, 0) == CLASS_BPCHAR)
        return UNSUPPORTED;
    return operand_of(INT4OID, emit_mode(builder, OP_TEXT_LENGTH, in_characters && in_utf8(),
                                         compile_unpadded(builder, call), NO_STEP));
}

static Operand compile_substring(Builder *builder, const Call *call, int unused)
{
    bool has_length = list_length(call->arguments) == 3;

    if (argument_class(call, 0) != CLASS_TEXT || argument_class(call, 1) != CLASS_INTEGER ||
        (has_length && argument_class(call, 2) != CLASS_INTEGER))
        return UNSUPPORTED;

    StepId text = compile_argument(builder, call, 0).step;
    StepId start = compile_argument(builder, call, 1).step;
    StepId stop = emit_word(builder, INT64_MAX);

    if (has_length)
        stop = emit_binary(builder, OP_ADD, start,
                           emit_within(builder, compile_argument(builder, call, 2).step, 0,
                                       INT32_MAX, FAULT_ERROR));

    Step step = step_of(OP_TEXT_SUBSTRING, text, start, stop);

    step.mode = in_utf8();
    return operand_of(TEXTOID, emit_step(builder, step));
}

static Operand compile_text_cast(Builder *builder, const Call *call, int unused)
{
    return argument_class(call, 0) == CLASS_BPCHAR
               ? operand_of(TEXTOID, compile_unpadded(builder, call))
               : UNSUPPORTED;
}

Operand compile_text_call(Builder *builder, const Call *call)
{
    static const CallCompiler functions[] = {{"~~", compile_like, false},
                                             {"!~~", compile_like, true},
                                             {"length", compile_length, true},
                                             {"char_length", compile_length, true},
                                             {"character_length", compile_length, true},
                                             {"octet_length", compile_length, false},
                                             {"substring", compile_substring},
                                             {"substr", compile_substring},
                                             {"text", compile_text_cast}};
    TypeClass class = argument_class(call, 0);

    if ((class != CLASS_TEXT && class != CLASS_BPCHAR) ||
        (!in_utf8() && pg_database_encoding_max_length() > 1))
        return UNSUPPORTED;
    return compile_by_name(builder, call, functions, lengthof(functions));
}
