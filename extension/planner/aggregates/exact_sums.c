/*
 * count, and the sum, avg, variance and stddev of exact types: integers, numerics and (sum and avg
 * only) intervals. The arms keep integer sums, of squares too for a variance, and the backend
 * divides.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/fmgrprotos.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "planner/aggregates/aggregate.h"
#include "program/accumulator.h"

#define EXACT_CLASSES (CLASS_BIT(CLASS_INTEGER) | CLASS_BIT(CLASS_NUMERIC))
#define INTERVAL_PARTS 3

static NullableDatum finish_count(const Aggregate *aggregate, const int64 *record,
                                  const RecordReader *reader)
{
    return present_datum(Int64GetDatum(record[aggregate->count]));
}

static Operand recompute_count(Builder *builder, const Aggregate *aggregate)
{
    return operand_of(INT8OID, emit_record_word(builder, aggregate->count));
}

const AggregateMethods count_methods = {EVERY_CLASS, NULL, finish_count, recompute_count,
                                        .ignores_order = true};

static ExactSum add_exact_sum(Builder *builder, Operand operand)
{
    bool is_decimal = operand.encoding == ENCODING_DECIMAL;
    ExactSum sum = {operand,
                    add_simple_accumulator(builder,
                                           is_decimal ? ACCUMULATE_DECIMAL_SUM : ACCUMULATE_SUM,
                                           operand.step),
                    NO_WORD};

    if (operand.dscale != NO_STEP)
        sum.dscale = add_simple_accumulator(
            builder, ACCUMULATE_MAX,
            emit_unless(builder, emit_unary(builder, OP_IS_NULL, operand.step), STATE_NULL,
                        operand.dscale));
    return sum;
}

static Datum exact_total(const ExactSum *sum, const int64 *record)
{
    const int64 *words = record + sum->word;
    int scale = sum->operand.scale;

    if (sum->operand.encoding == ENCODING_DECIMAL)
        return numeric_datum(decimal_sum_total(words));
    return numeric_datum(
        decimal_with_dscale(sum_total(words[0], words[1]), scale,
                            sum->dscale == NO_WORD ? scale : (int)record[sum->dscale]));
}

static Datum whole_number(Wide number)
{
    return numeric_datum(decimal_make(number, 0));
}

static void accumulate_sum(Builder *builder, Aggregate *aggregate)
{
    aggregate->sums[0] = add_exact_sum(builder, aggregate->inputs[0]);
}

static NullableDatum finish_sum(const Aggregate *aggregate, const int64 *record,
                                const RecordReader *reader)
{
    if (aggregate->call->aggtype == INT8OID)
        return present_datum(Int64GetDatum(record[aggregate->sums[0].word]));

    Datum total = exact_total(&aggregate->sums[0], record);

    if (aggregate->definition->kind == KIND_MEAN)
        total = DirectFunctionCall2(numeric_div, total, whole_number(record[aggregate->count]));
    return present_datum(total);
}

static Operand recompute_total(Builder *builder, const ExactSum *sum)
{
    StepId low = emit_record_word(builder, sum->word);
    StepId high = emit_record_word(builder, sum->word + 1);

    if (sum->operand.encoding == ENCODING_DECIMAL) {
        /* These words are the halves of one number, so the low one's sign is a carry. */
        high = emit_binary(builder, OP_ADD, high, emit_with(builder, OP_LESS, low, 0));
        return operand_of(NUMERICOID,
                          emit_step(builder, step_of(OP_DECIMAL_FROM_SUM, low, high,
                                                     emit_record_word(builder, sum->word + 2))));
    }

    Operand total = fixed_operand(
        emit_binary(builder, OP_ADD, low, emit_within(builder, high, 0, 0, FAULT_NARROW)),
        sum->operand.scale);

    if (sum->dscale != NO_WORD)
        total.dscale = emit_record_word(builder, sum->dscale);
    return total;
}

static Operand recompute_sum(Builder *builder, const Aggregate *aggregate)
{
    Operand total = recompute_total(builder, &aggregate->sums[0]);

    if (aggregate->call->aggtype == INT8OID)
        return operand_of(INT8OID, total.step);
    if (aggregate->definition->kind == KIND_SUM)
        return total;
    return operand_of(NUMERICOID,
                      emit_binary(builder, OP_DECIMAL_DIVIDE, to_decimal(builder, total).step,
                                  to_decimal(builder, recompute_count(builder, aggregate)).step));
}

const AggregateMethods exact_sum_methods = {EXACT_CLASSES, accumulate_sum, finish_sum,
                                            recompute_sum, .ignores_order = true};

static void accumulate_variance(Builder *builder, Aggregate *aggregate)
{
    Operand input = aggregate->inputs[0];
    Operand number = input.class == CLASS_INTEGER ? numeric_operand(builder, input.step, 0) : input;

    aggregate->sums[0] = add_exact_sum(builder, input);
    aggregate->sums[1] = add_exact_sum(builder, numeric_product(builder, number, number));
}

/*
 * PostgreSQL rounds the root once, to the variance's scale. With this many more digits, no root
 * lies so near a half that rounding twice gives another result.
 */
static Datum standard_deviation(Datum variance)
{
    int32 scale = DatumGetInt32(DirectFunctionCall1(numeric_scale, variance));
    Datum longer =
        DirectFunctionCall2(numeric_round, variance, Int32GetDatum(2 * scale + WIDE_MAX_DIGITS));

    return DirectFunctionCall2(numeric_round, DirectFunctionCall1(numeric_sqrt, longer),
                               Int32GetDatum(scale));
}

static NullableDatum finish_variance(const Aggregate *aggregate, const int64 *record,
                                     const RecordReader *reader)
{
    int64 count = record[aggregate->count];
    int64 freedom = count - aggregate->definition->variant;

    if (freedom == 0)
        return NULL_DATUM;

    Datum sum = exact_total(&aggregate->sums[0], record);
    Datum squares = exact_total(&aggregate->sums[1], record);
    Datum numerator = DirectFunctionCall2(
        numeric_sub, DirectFunctionCall2(numeric_mul, squares, whole_number(count)),
        DirectFunctionCall2(numeric_mul, sum, sum));

    if (DatumGetBool(DirectFunctionCall2(numeric_le, numerator, whole_number(0))))
        return present_datum(whole_number(0));

    Datum variance =
        DirectFunctionCall2(numeric_div, numerator, whole_number((Wide)count * freedom));

    return present_datum(aggregate->definition->kind == KIND_VAR ? variance
                                                                 : standard_deviation(variance));
}

static StepId emit_decimal(Builder *builder, StepId integer)
{
    return to_decimal(builder, operand_of(INT8OID, integer)).step;
}

/* What outgrows a decimal is left to a wide attempt, in which the backend finishes each group. */
static Operand recompute_variance(Builder *builder, const Aggregate *aggregate)
{
    StepId count = emit_record_word(builder, aggregate->count);
    StepId freedom = emit_with(builder, OP_SUBTRACT, count, aggregate->definition->variant);
    StepId rows = emit_decimal(builder, count);
    StepId zero = emit_decimal(builder, emit_word(builder, 0));
    StepId sum = to_decimal(builder, recompute_total(builder, &aggregate->sums[0])).step;
    StepId squares = to_decimal(builder, recompute_total(builder, &aggregate->sums[1])).step;
    StepId negated = emit_binary(builder, OP_DECIMAL_MULTIPLY, sum,
                                 emit_decimal(builder, emit_word(builder, -1)));
    StepId numerator = emit_binary(builder, OP_DECIMAL_ADD,
                                   emit_binary(builder, OP_DECIMAL_MULTIPLY, squares, rows),
                                   emit_binary(builder, OP_DECIMAL_MULTIPLY, sum, negated));
    StepId result = emit_binary(
        builder, OP_DECIMAL_DIVIDE, numerator,
        emit_binary(builder, OP_DECIMAL_MULTIPLY, rows, emit_decimal(builder, freedom)));

    if (aggregate->definition->kind == KIND_STD)
        result = emit_unary(builder, OP_DECIMAL_ROOT, result);
    result = emit_select(
        builder,
        emit_with(builder, OP_LESS, emit_binary(builder, OP_DECIMAL_COMPARE, numerator, zero), 1),
        zero, result);
    result = emit_binary(builder, OP_RESCUE, result,
                         emit_value(builder, SHAPE_PAIR, value_absent(FAULT_NARROW)));
    return operand_of(NUMERICOID, emit_unless(builder, emit_with(builder, OP_LESS, freedom, 1),
                                              STATE_NULL, result));
}

const AggregateMethods exact_variance_methods = {
    EXACT_CLASSES, accumulate_variance, finish_variance, recompute_variance, .ignores_order = true};

/* The sums of the parts' magnitudes bound every sum that PostgreSQL could meet on its way. */
static void accumulate_interval(Builder *builder, Aggregate *aggregate)
{
    IntervalSteps steps = emit_interval_parts(builder, aggregate->inputs[0].step);
    StepId parts[INTERVAL_PARTS] = {steps.months, steps.days, steps.time};

    for (int i = 0; i < INTERVAL_PARTS; i++) {
        StepId negated = emit_binary(builder, OP_SUBTRACT, emit_word(builder, 0), parts[i]);
        StepId magnitude =
            emit_select(builder, emit_with(builder, OP_LESS, parts[i], 0), negated, parts[i]);

        aggregate->words[i] = add_simple_accumulator(builder, ACCUMULATE_SUM, parts[i]);
        aggregate->words[INTERVAL_PARTS + i] =
            add_simple_accumulator(builder, ACCUMULATE_SUM, magnitude);
    }
}

static bool interval_fits(const Aggregate *aggregate, const int64 *record)
{
    static const int64 limits[INTERVAL_PARTS] = {INT32_MAX, INT32_MAX, INT64_MAX};

    for (int i = 0; i < INTERVAL_PARTS; i++) {
        const int64 *bound = record + aggregate->words[INTERVAL_PARTS + i];

        if (sum_total(bound[0], bound[1]) >= limits[i])
            return false;
    }
    return true;
}

static NullableDatum finish_interval(const Aggregate *aggregate, const int64 *record,
                                     const RecordReader *reader)
{
    Interval *total = palloc(sizeof *total);

    *total = (Interval){.month = (int32)record[aggregate->words[0]],
                        .day = (int32)record[aggregate->words[1]],
                        .time = record[aggregate->words[2]]};
    if (aggregate->definition->kind == KIND_SUM)
        return present_datum(IntervalPGetDatum(total));
    return present_datum(DirectFunctionCall2(interval_div, IntervalPGetDatum(total),
                                             Float8GetDatum((double)record[aggregate->count])));
}

const AggregateMethods interval_sum_methods = {CLASS_BIT(CLASS_INTERVAL), accumulate_interval,
                                               finish_interval, NULL, interval_fits};
