/* Text functions. The arms know UTF-8 and single-byte encodings, and no collation but bytes. */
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
static bool pattern_is_whole(const char *pattern)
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

static Operand compile_like(Builder *builder, const Call *call, bool negated)
{
    Const *constant = lsecond(call->arguments);

    if (!IsA(constant, Const) || argument_class(call, 1) != CLASS_TEXT ||
        !collation_equates_bytes(call->collation))
        return LACKING;

    const char *pattern = constant->constisnull ? "" : TextDatumGetCString(constant->constvalue);
    Operand text = compile_argument(builder, call, 0);

    if (constant->constisnull)
        return operand_absent(builder, operand_of(BOOLOID, NO_STEP), STATE_NULL);
    if (!pattern_is_whole(pattern) ||
        (text.encoding == ENCODING_TRIMMED && !pattern_ignores_padding(pattern)))
        return LACKING;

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

static Operand compile_length(Builder *builder, const Call *call, bool in_characters)
{
    return operand_of(INT4OID, emit_mode(builder, OP_TEXT_LENGTH, in_characters && in_utf8(),
                                         compile_unpadded(builder, call), NO_STEP));
}

static Operand compile_substring(Builder *builder, const Call *call)
{
    bool has_length = list_length(call->arguments) == 3;

    if (argument_class(call, 1) != CLASS_INTEGER ||
        (has_length && argument_class(call, 2) != CLASS_INTEGER))
        return LACKING;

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

Operand compile_text_call(Builder *builder, const Call *call)
{
    TypeClass class = argument_class(call, 0);
    const char *name = call->name;

    if ((class != CLASS_TEXT && class != CLASS_BPCHAR) ||
        (!in_utf8() && pg_database_encoding_max_length() > 1))
        return LACKING;
    if (strcmp(name, "~~") == 0 || strcmp(name, "!~~") == 0)
        return compile_like(builder, call, name[0] == '!');
    if (strcmp(name, "length") == 0 || strcmp(name, "char_length") == 0 ||
        strcmp(name, "character_length") == 0)
        return compile_length(builder, call, true);
    if (class == CLASS_BPCHAR)
        return strcmp(name, "text") == 0 ? operand_of(TEXTOID, compile_unpadded(builder, call))
                                         : LACKING;
    if (strcmp(name, "octet_length") == 0)
        return compile_length(builder, call, false);
    if (strcmp(name, "substring") == 0 || strcmp(name, "substr") == 0)
        return compile_substring(builder, call);
    return LACKING;
}
