/* Compiles an unnest: the join with an array's elements, and reads of the matched element. */
#include "postgres.h"

#include "access/tupmacs.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "planner/compile/operand.h"
#include "program/scalar_array.h"

#if defined(WORDS_BIGENDIAN) || MAXIMUM_ALIGNOF != 8
#define ARMS_READ_ARRAYS false
#else
#define ARMS_READ_ARRAYS true
#endif

static Oid element_type(const Builder *builder, int side)
{
    return get_base_element_type(
        exprType(linitial(plan_side(builder->compilation->plan, side)->unnested)));
}

int add_unnest_join(Builder *builder, int side)
{
    const Side *unnest = plan_side(builder->compilation->plan, side);
    StepId array = compile_expression(builder, linitial(unnest->unnested)).step;
    ArrayTable *table = palloc0(sizeof *table);
    int16 length;
    bool by_value;
    char alignment;

    get_typlenbyvalalign(element_type(builder, side), &length, &by_value, &alignment);
    if (!ARMS_READ_ARRAYS || length < -1)
        refuse(builder, "only a stock plan can read the elements of its array");
    table->header.method = JOIN_BY_ARRAY;
    table->header.rows = INT32_MAX;
    table->header.key_count = 1;
    table->element_bytes = Max(length, 0);
    table->alignment = att_align_nominal(1, alignment);

    TableSource source = {TABLE_GIVEN, {table, sizeof *table}, .method = JOIN_BY_ARRAY};

    return add_join(builder, unnest->kind, add_table(builder, source), &array, 1);
}

static StepId emit_element(Builder *builder, int side, Step step)
{
    step.a = builder->program.joins[side - 1].keys[0];
    step.b = emit_match(builder, side);
    return emit_step(builder, step);
}

static StepId emit_element_word(Builder *builder, int side, ElementForm form, int size, int skipped)
{
    Step step = step_of(OP_ARRAY_WORD, NO_STEP, NO_STEP, NO_STEP);

    step.mode = form;
    step.x = size;
    step.y = skipped;
    return emit_element(builder, side, step);
}

/* NO_STEP if the arms cannot make this encoding from the stored form. */
static StepId emit_encoded(Builder *builder, int side, Encoding encoding, int length)
{
    StepId high;

    switch (encoding) {
    case ENCODING_INTEGER:
        return emit_element_word(builder, side, ELEMENT_SIGNED, length, 0);
    case ENCODING_UNSIGNED:
        return emit_element_word(builder, side, ELEMENT_UNSIGNED, length, 0);
    case ENCODING_FLOAT:
        return emit_element_word(
            builder, side, length == sizeof(float4) ? ELEMENT_SINGLE : ELEMENT_SIGNED, length, 0);
    case ENCODING_UUID:
        high = emit_element_word(builder, side, ELEMENT_UUID_HALF, length / 2, 0);
        return emit_binary(
            builder, OP_PAIR,
            emit_element_word(builder, side, ELEMENT_UUID_HALF, length / 2, length / 2), high);
    case ENCODING_BYTES:
        return length == -1
                   ? emit_element(builder, side, step_of(OP_ARRAY_TEXT, NO_STEP, NO_STEP, NO_STEP))
                   : NO_STEP;
    default:
        return NO_STEP;
    }
}

Operand compile_element(Builder *builder, Var *element)
{
    int side = side_of_input(element);
    Operand operand = operand_for_column(column_request_for((Expr *)element, true), NO_STEP);
    StepId value = emit_encoded(builder, side, operand.encoding, get_typlen(operand.type));

    if (value == NO_STEP) {
        refuse(builder, "only a stock plan can unnest an array of %s",
               format_type_be(operand.type));
        return operand_absent(builder, operand, STATE_NULL);
    }

    StepId is_present =
        emit_with(builder, OP_BIT_AND, emit_match(builder, side), ELEMENT_IS_PRESENT);

    return operand_with_step(
        operand,
        emit_select(builder, is_present, value, operand_absent(builder, operand, STATE_NULL).step));
}
