/*
 * Arithmetic, rounding and casts among integers, floats and numerics.
 *
 * A numeric is fixed-point where it can be: a 64-bit integer at a scale known at compile time,
 * which costs what an integer does. If one overflows (FAULT_NARROW), the query is compiled again in
 * its wide form, with 128-bit decimals throughout.
 */
#include "postgres.h"

#include <assert.h>

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "program/scalar.h"

/* Below this, rounding a quotient to PostgreSQL's 16 digits cannot carry it to a whole number. */
#define SAFE_DIVIDEND 10000000000000000LL

static bool is_number(TypeClass class)
{
    return class == CLASS_INTEGER || class == CLASS_FLOAT || class == CLASS_NUMERIC;
}

static StepId emit_power_of_ten(Builder *builder, int exponent)
{
    return emit_word(builder, (int64)power_of_ten(exponent));
}

Operand fixed_operand(StepId step, int scale)
{
    return (Operand){step, NUMERICOID, CLASS_NUMERIC, ENCODING_FIXED, scale, NO_STEP};
}

Operand numeric_operand(Builder *builder, StepId step, int scale)
{
    Operand fixed = fixed_operand(step, scale);

    return builder->compilation->wide ? to_decimal(builder, fixed) : fixed;
}

StepId emit_dscale(Builder *builder, Operand fixed)
{
    return fixed.dscale != NO_STEP ? fixed.dscale : emit_word(builder, fixed.scale);
}

static Operand with_dscale(Builder *builder, Operand fixed, StepId dscale)
{
    int64 scale;

    fixed.dscale =
        constant_word(builder, dscale, &scale) && scale == fixed.scale ? NO_STEP : dscale;
    return fixed;
}

Operand rescale(Builder *builder, Operand fixed, int scale)
{
    assert(scale >= fixed.scale);

    StepId factor = emit_power_of_ten(builder, scale - fixed.scale);
    StepId scaled = emit_checked(builder, OP_MULTIPLY, FAULT_NARROW, fixed.step, factor);

    return with_dscale(builder, fixed_operand(scaled, scale), emit_dscale(builder, fixed));
}

/* Takes integers too. */
Operand to_decimal(Builder *builder, Operand operand)
{
    if (operand.encoding == ENCODING_DECIMAL)
        return operand;

    Step step =
        step_of(OP_DECIMAL_FROM_FIXED, operand.step, emit_dscale(builder, operand), NO_STEP);

    step.x = operand.scale;
    return operand_of(NUMERICOID, emit_step(builder, step));
}

static Operand integer_result(Builder *builder, Oid type, StepId step)
{
    int64 max = type == INT2OID ? INT16_MAX : type == INT4OID ? INT32_MAX : INT64_MAX;

    return operand_of(type, emit_within(builder, step, -max - 1, max, FAULT_ERROR));
}

static Operand to_float(Builder *builder, Operand operand, Oid type)
{
    bool single = type == FLOAT4OID;
    StepId step = operand.step;

    if (operand.class == CLASS_INTEGER)
        step = emit_mode(builder, OP_FLOAT_FROM_INTEGER, single, step, NO_STEP);
    else if (operand.class == CLASS_NUMERIC)
        step = emit_mode(builder, OP_DECIMAL_TO_FLOAT, single, to_decimal(builder, operand).step,
                         NO_STEP);
    else if (single && operand.type != type)
        step = emit_unary(builder, OP_FLOAT_TO_SINGLE, step);
    return operand_of(type, step);
}

Operand to_double(Builder *builder, Operand operand)
{
    return to_float(builder, operand, FLOAT8OID);
}

static Operand negate(Builder *builder, Operand operand)
{
    if (operand.class == CLASS_FLOAT)
        return operand_with_step(operand, emit_with(builder, OP_BIT_XOR, operand.step, INT64_MIN));
    if (operand.encoding == ENCODING_DECIMAL)
        return numeric_product(builder, operand, fixed_operand(emit_word(builder, -1), 0));

    bool is_integer = operand.class == CLASS_INTEGER;
    StepId step = emit_checked(builder, OP_SUBTRACT, is_integer ? FAULT_ERROR : FAULT_NARROW,
                               emit_word(builder, 0), operand.step);

    return is_integer ? integer_result(builder, operand.type, step)
                      : operand_with_step(operand, step);
}

static Operand absolute(Builder *builder, Operand operand)
{
    if (operand.class == CLASS_FLOAT)
        return operand_with_step(operand, emit_with(builder, OP_BIT_AND, operand.step, INT64_MAX));

    StepId sign = operand.encoding == ENCODING_DECIMAL ? emit_unary(builder, OP_HIGH, operand.step)
                                                       : operand.step;

    return select_operand(builder, emit_with(builder, OP_LESS, sign, 0), negate(builder, operand),
                          operand);
}

static Operand decimal_operation(Builder *builder, Operation operation, Operand left, Operand right)
{
    return operand_of(NUMERICOID, emit_binary(builder, operation, to_decimal(builder, left).step,
                                              to_decimal(builder, right).step));
}

Operand numeric_product(Builder *builder, Operand left, Operand right)
{
    if (left.encoding == ENCODING_DECIMAL || right.encoding == ENCODING_DECIMAL ||
        left.scale + right.scale > WORD_MAX_DIGITS)
        return decimal_operation(builder, OP_DECIMAL_MULTIPLY, left, right);

    StepId product = emit_checked(builder, OP_MULTIPLY, FAULT_NARROW, left.step, right.step);

    return with_dscale(
        builder, fixed_operand(product, left.scale + right.scale),
        emit_binary(builder, OP_ADD, emit_dscale(builder, left), emit_dscale(builder, right)));
}

static Operand numeric_arithmetic(Builder *builder, Operation operation, Operand left,
                                  Operand right)
{
    if (operation == OP_MULTIPLY)
        return numeric_product(builder, left, right);
    if (operation == OP_DIVIDE)
        return decimal_operation(builder, OP_DECIMAL_DIVIDE, left, right);
    if (left.encoding == ENCODING_DECIMAL || right.encoding == ENCODING_DECIMAL) {
        if (operation == OP_SUBTRACT)
            right = negate(builder, to_decimal(builder, right));
        return decimal_operation(
            builder, operation == OP_MODULO ? OP_DECIMAL_MODULO : OP_DECIMAL_ADD, left, right);
    }

    int scale = Max(left.scale, right.scale);
    StepId left_dscale = emit_dscale(builder, left);
    StepId right_dscale = emit_dscale(builder, right);
    StepId result =
        emit_checked(builder, operation, FAULT_NARROW, rescale(builder, left, scale).step,
                     rescale(builder, right, scale).step);

    return with_dscale(builder, fixed_operand(result, scale),
                       emit_select(builder,
                                   emit_binary(builder, OP_LESS, left_dscale, right_dscale),
                                   right_dscale, left_dscale));
}

static Operand float_arithmetic(Builder *builder, Operation operation, Oid type, Operand left,
                                Operand right)
{
    if (operation == OP_SUBTRACT)
        right = negate(builder, right);
    operation = operation == OP_MULTIPLY ? OP_FLOAT_MULTIPLY
                : operation == OP_DIVIDE ? OP_FLOAT_DIVIDE
                                         : OP_FLOAT_ADD;
    return operand_of(type,
                      emit_mode(builder, operation, type == FLOAT4OID, left.step, right.step));
}

static Operand compile_arithmetic(Builder *builder, const Call *call, int operation)
{
    TypeClass class = argument_class(call, 0);

    if (list_length(call->arguments) == 1 && operation == OP_SUBTRACT)
        return negate(builder, compile_argument(builder, call, 0));
    if (argument_class(call, 1) != class)
        return UNSUPPORTED;

    Operand left = compile_argument(builder, call, 0);
    Operand right = compile_argument(builder, call, 1);

    if (class == CLASS_INTEGER)
        return integer_result(builder, call->type,
                              emit_binary(builder, operation, left.step, right.step));
    if (class == CLASS_FLOAT)
        return float_arithmetic(builder, operation, call->type, left, right);
    return numeric_arithmetic(builder, operation, left, right);
}

static Operand round_numeric(Builder *builder, Operand operand, int scale, Rounding mode)
{
    if (operand.encoding == ENCODING_DECIMAL || scale < 0 || scale > WORD_MAX_DIGITS) {
        Step step = step_of(OP_DECIMAL_ROUND, to_decimal(builder, operand).step, NO_STEP, NO_STEP);

        step.x = scale;
        step.mode = mode;
        return operand_of(NUMERICOID, emit_step(builder, step));
    }
    if (scale >= operand.scale)
        return fixed_operand(rescale(builder, operand, scale).step, scale);
    return fixed_operand(emit_mode(builder, OP_DIVIDE, mode, operand.step,
                                   emit_power_of_ten(builder, operand.scale - scale)),
                         scale);
}

/* floor(a / b) and its like as one integer division: time buckets are written this way. */
static Operand round_quotient(Builder *builder, Expr *expression, Rounding mode)
{
    Call call;

    if (mode == ROUND_NEAREST || !IsA(expression, OpExpr) || !read_call(expression, &call) ||
        strcmp(call.name, "/") != 0 || argument_class(&call, 0) != CLASS_NUMERIC)
        return UNSUPPORTED;

    Operand dividend = compile_argument(builder, &call, 0);
    Operand divisor = compile_argument(builder, &call, 1);
    int scale = Max(dividend.scale, divisor.scale);

    if (dividend.encoding != ENCODING_FIXED || divisor.encoding != ENCODING_FIXED)
        return UNSUPPORTED;

    StepId safe = emit_within(builder, rescale(builder, dividend, scale).step, -SAFE_DIVIDEND,
                              SAFE_DIVIDEND, FAULT_NARROW);

    return fixed_operand(
        emit_mode(builder, OP_DIVIDE, mode, safe, rescale(builder, divisor, scale).step), 0);
}

static Operand compile_rounding(Builder *builder, const Call *call, int mode)
{
    int scale = 0;

    if (argument_class(call, 0) == CLASS_FLOAT)
        return operand_of(FLOAT8OID, emit_mode(builder, OP_FLOAT_ROUND, mode,
                                               compile_argument(builder, call, 0).step, NO_STEP));
    if (list_length(call->arguments) == 2) {
        const Const *places = constant_argument(call, 1);

        scale = places ? DatumGetInt32(places->constvalue) : INT32_MAX;
        if (scale < -DECIMAL_MAX_DIGITS || scale > DECIMAL_MAX_DIGITS)
            return UNSUPPORTED;
    }

    Operand whole =
        scale == 0 ? round_quotient(builder, linitial(call->arguments), mode) : UNSUPPORTED;

    if (whole.step != NO_STEP)
        return whole;
    return round_numeric(builder, compile_argument(builder, call, 0), scale, mode);
}

/* The cast to numeric(precision, scale). */
static Operand apply_typmod(Builder *builder, Operand operand, int32 typmod)
{
    int precision = (typmod - VARHDRSZ) >> 16;
    int scale = (typmod - VARHDRSZ) & 0xFFFF;

    if (typmod < VARHDRSZ || scale > DECIMAL_MAX_DIGITS)
        return UNSUPPORTED;

    Operand rounded = round_numeric(builder, operand, scale, ROUND_NEAREST);

    if (precision > (rounded.encoding == ENCODING_FIXED ? WORD_MAX_DIGITS : DECIMAL_MAX_DIGITS))
        return rounded;

    Wide max = power_of_ten(precision) - 1;

    if (rounded.encoding == ENCODING_FIXED)
        return operand_with_step(
            rounded, emit_within(builder, rounded.step, -(int64)max, (int64)max, FAULT_ERROR));

    StepId limit = emit_value(builder, SHAPE_PAIR, decimal_to_value(decimal_make(max, scale)));
    StepId too_large =
        emit_less(builder, operand_of(NUMERICOID, limit), absolute(builder, rounded), InvalidOid);

    return operand_with_step(rounded, emit_unless(builder, too_large, FAULT_ERROR, rounded.step));
}

static Operand to_integer(Builder *builder, Operand operand, Oid type)
{
    if (operand.class == CLASS_FLOAT)
        operand.step = emit_unary(builder, OP_FLOAT_TO_INTEGER, operand.step);
    else if (operand.class == CLASS_NUMERIC)
        operand = round_numeric(builder, operand, 0, ROUND_NEAREST);
    if (operand.encoding == ENCODING_DECIMAL)
        operand.step = emit_unary(builder, OP_DECIMAL_TO_INTEGER, operand.step);
    return integer_result(builder, type, operand.step);
}

static Operand compile_cast(Builder *builder, const Call *call, int class)
{
    if (class == CLASS_NUMERIC && argument_class(call, 0) == CLASS_FLOAT)
        return UNSUPPORTED;

    Operand operand = compile_argument(builder, call, 0);

    if (class == CLASS_INTEGER)
        return to_integer(builder, operand, call->type);
    if (class == CLASS_FLOAT)
        return to_float(builder, operand, call->type);
    if (operand.class == CLASS_INTEGER)
        return numeric_operand(builder, operand.step, 0);

    const Const *typmod = constant_argument(call, 1);

    return typmod ? apply_typmod(builder, operand, DatumGetInt32(typmod->constvalue)) : UNSUPPORTED;
}

static Operand compile_absolute(Builder *builder, const Call *call, int unused)
{
    return absolute(builder, compile_argument(builder, call, 0));
}

Operand compile_number_call(Builder *builder, const Call *call)
{
    static const CallCompiler functions[] = {{"+", compile_arithmetic, OP_ADD},
                                             {"-", compile_arithmetic, OP_SUBTRACT},
                                             {"*", compile_arithmetic, OP_MULTIPLY},
                                             {"/", compile_arithmetic, OP_DIVIDE},
                                             {"%", compile_arithmetic, OP_MODULO},
                                             {"mod", compile_arithmetic, OP_MODULO},
                                             {"&", compile_arithmetic, OP_BIT_AND},
                                             {"|", compile_arithmetic, OP_BIT_OR},
                                             {"#", compile_arithmetic, OP_BIT_XOR},
                                             {"abs", compile_absolute, 0},
                                             {"@", compile_absolute, 0},
                                             {"round", compile_rounding, ROUND_NEAREST},
                                             {"trunc", compile_rounding, ROUND_TO_ZERO},
                                             {"floor", compile_rounding, ROUND_DOWN},
                                             {"ceil", compile_rounding, ROUND_UP},
                                             {"ceiling", compile_rounding, ROUND_UP},
                                             {"int2", compile_cast, CLASS_INTEGER},
                                             {"int4", compile_cast, CLASS_INTEGER},
                                             {"int8", compile_cast, CLASS_INTEGER},
                                             {"float4", compile_cast, CLASS_FLOAT},
                                             {"float8", compile_cast, CLASS_FLOAT},
                                             {"numeric", compile_cast, CLASS_NUMERIC}};
    TypeClass class = argument_class(call, 0);

    if (class == CLASS_BOOLEAN && strcmp(call->name, "int4") == 0)
        return operand_of(INT4OID, compile_argument(builder, call, 0).step);
    if (!is_number(class) || !is_number(type_class(call->type)))
        return UNSUPPORTED;
    return compile_by_name(builder, call, functions, lengthof(functions));
}
