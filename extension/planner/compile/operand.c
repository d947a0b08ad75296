/* Operands: classes of SQL types, constants, and the common encoding of a CASE's branches. */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "planner/compile/operand.h"

TypeClass type_class(Oid base_type)
{
    switch (base_type) {
    case BOOLOID:
        return CLASS_BOOLEAN;
    case INT2OID:
    case INT4OID:
    case INT8OID:
        return CLASS_INTEGER;
    case FLOAT4OID:
    case FLOAT8OID:
        return CLASS_FLOAT;
    case NUMERICOID:
        return CLASS_NUMERIC;
    case DATEOID:
        return CLASS_DATE;
    case TIMESTAMPOID:
        return CLASS_TIMESTAMP;
    case TIMESTAMPTZOID:
        return CLASS_TIMESTAMPTZ;
    case INTERVALOID:
        return CLASS_INTERVAL;
    case TEXTOID:
    case VARCHAROID:
        return CLASS_TEXT;
    case BPCHAROID:
        return CLASS_BPCHAR;
    case UUIDOID:
        return CLASS_UUID;
    case TIMEOID:
    case OIDOID:
    case MONEYOID:
    case CHAROID:
        return CLASS_ORDINAL;
    default:
        return type_is_enum(base_type) ? CLASS_ENUM : CLASS_OTHER;
    }
}

/* B-tree deduplication asks the same of a type, and its operator family answers. */
bool type_equates_bytes(Oid base_type)
{
    const TypeCacheEntry *type = lookup_type_cache(base_type, TYPECACHE_BTREE_OPFAMILY);

    return base_type < FirstGenbkiObjectId && OidIsValid(type->btree_opf) &&
           get_opfamily_proc(type->btree_opf, type->btree_opintype, type->btree_opintype,
                             BTEQUALIMAGE_PROC) == F_BTEQUALIMAGE;
}

/* For the built-in types that operations return. */
Operand operand_of(Oid type, StepId step)
{
    Operand operand = {step, type, type_class(type), ENCODING_INTEGER, 0, NO_STEP};

    if (operand.class == CLASS_FLOAT)
        operand.encoding = ENCODING_FLOAT;
    else if (operand.class == CLASS_NUMERIC)
        operand.encoding = ENCODING_DECIMAL;
    else if (operand.class == CLASS_INTERVAL)
        operand.encoding = ENCODING_INTERVAL;
    else if (operand.class == CLASS_TEXT)
        operand.encoding = ENCODING_BYTES;
    return operand;
}

Operand operand_for_column(ColumnRequest request, StepId step)
{
    int32 typmod = exprTypmod((Node *)request.expression);
    Oid type = getBaseTypeAndTypmod(exprType((Node *)request.expression), &typmod);
    int scale = request.encoding == ENCODING_TRIMMED ? typmod - VARHDRSZ : request.scale;

    return (Operand){step, type, type_class(type), request.encoding, scale, NO_STEP};
}

Operand operand_with_step(Operand operand, StepId step)
{
    operand.step = step;
    return operand;
}

Operand operand_absent(Builder *builder, Operand like, unsigned state)
{
    like.step = emit_value(builder, encoding_shape(like.encoding), value_absent(state));
    like.dscale = NO_STEP;
    return like;
}

/* A numeric takes the narrow form at its own scale if it can. */
static Operand compile_numeric_constant(Builder *builder, const Const *constant)
{
    if (constant->constisnull)
        return numeric_operand(builder, emit_value(builder, SHAPE_WORD, value_absent(STATE_NULL)),
                               0);

    Value value = encode_datum(ENCODING_DECIMAL, 0, constant->constvalue, -1, false);
    Decimal decimal = decimal_from_value(value);

    if (!value.state && decimal.scale <= WORD_MAX_DIGITS && decimal.digits == (int64)decimal.digits)
        return numeric_operand(builder, emit_word(builder, (int64)decimal.digits), decimal.scale);
    return operand_of(NUMERICOID, emit_value(builder, SHAPE_PAIR, value));
}

Operand compile_constant(Builder *builder, const Const *constant)
{
    ColumnRequest request = column_request_for((Expr *)constant, true);
    Operand operand = operand_for_column(request, NO_STEP);

    if (operand.class == CLASS_NUMERIC)
        return compile_numeric_constant(builder, constant);
    if (constant->constisnull)
        return operand_absent(builder, operand, STATE_NULL);
    operand.step = emit_value(builder, encoding_shape(request.encoding),
                              encode_datum(request.encoding, request.scale, constant->constvalue,
                                           (int16)constant->constlen, constant->constbyval));
    return operand;
}

TypeClass argument_class(const Call *call, int index)
{
    if (index >= list_length(call->arguments))
        return CLASS_OTHER;
    return type_class(getBaseType(exprType(list_nth(call->arguments, index))));
}

Const *constant_argument(const Call *call, int index)
{
    Const *argument = list_nth(call->arguments, index);

    return IsA(argument, Const) && !argument->constisnull ? argument : NULL;
}

Operand compile_argument(Builder *builder, const Call *call, int index)
{
    return compile_expression(builder, list_nth(call->arguments, index));
}

Operand compile_by_name(Builder *builder, const Call *call, const CallCompiler *table, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(call->name, table[i].name) == 0)
            return table[i].compile(builder, call, table[i].variant);
    }
    return UNSUPPORTED;
}

static bool is_absent(const Builder *builder, Operand operand)
{
    const Step *step = step_at(builder, operand.step);

    return step->operation == OP_CONSTANT && step->fault;
}

bool unify_operands(Builder *builder, Operand *operands, int count)
{
    Operand form = operands[0];
    bool have_form = false;

    for (int i = 0; i < count; i++) {
        if (is_absent(builder, operands[i]))
            continue;
        if (have_form && form.class != CLASS_NUMERIC &&
            (form.encoding != operands[i].encoding || form.scale != operands[i].scale))
            return false;
        if (!have_form || operands[i].encoding == ENCODING_DECIMAL ||
            (form.encoding == ENCODING_FIXED && operands[i].scale > form.scale))
            form = operands[i];
        have_form = true;
    }
    for (int i = 0; i < count; i++) {
        if (is_absent(builder, operands[i]))
            operands[i] = operand_absent(builder, form, step_at(builder, operands[i].step)->fault);
        else if (form.encoding == ENCODING_DECIMAL)
            operands[i] = to_decimal(builder, operands[i]);
        else if (form.encoding == ENCODING_FIXED)
            operands[i] = rescale(builder, operands[i], form.scale);
    }
    return true;
}

Operand select_operand(Builder *builder, StepId condition, Operand if_true, Operand otherwise)
{
    Operand result =
        operand_with_step(if_true, emit_select(builder, condition, if_true.step, otherwise.step));

    if (if_true.dscale != otherwise.dscale)
        result.dscale = emit_select(builder, condition, emit_dscale(builder, if_true),
                                    emit_dscale(builder, otherwise));
    return result;
}
