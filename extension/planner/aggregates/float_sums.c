/*
 * sum, avg, variance and regression aggregates of floats, by exact summation. The arms add the
 * values and their products into fixed-point superaccumulators, so each sum is rounded once and is
 * the same however the rows were divided.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/float.h"
#include "utils/syscache.h"

#include "planner/aggregates/aggregate.h"
#include "planner/aggregates/long_number.h"
#include "program/scalar_float.h"

/* The digits of the full exponent range that an accumulator keeps. */
typedef struct Window {
    int first_digit;
    int digits;
} Window;

/* The narrow form holds values from 2^-98 to 2^70, and products from 2^-266 to 2^126. */
static const Window value_window = {33, 8};
static const Window product_window = {27, 16};
static const Window whole_window = {0, FLOAT_DIGIT_COUNT};

/* Up to these magnitudes, no order of the rows makes PostgreSQL's running sums overflow. */
#define SAFE_SINGLE_SUM 0x1p90
#define SAFE_DOUBLE_SUM 0x1p980
#define SAFE_SQUARE_SUM 0x1p460
/* Below this, a product's last bits would be lost. */
#define MIN_EXACT_FACTOR 0x1p-460

static Window window_for(bool wide, bool of_products)
{
    return wide ? whole_window : of_products ? product_window : value_window;
}

static int add_float_sum(Builder *builder, StepId value, bool of_products)
{
    Window window = window_for(builder->compilation->wide, of_products);

    return add_accumulator(builder, (Accumulator){.kind = ACCUMULATE_FLOAT_SUM,
                                                  .value = value,
                                                  .words = 1 + window.digits,
                                                  .first = window.first_digit});
}

/*
 * Faults a finite, nonzero value whose magnitude is outside the bounds. Only the wide form needs
 * this: the narrow form's window is tighter.
 */
static StepId emit_safe(Builder *builder, StepId value, double min, double max)
{
    if (!builder->compilation->wide)
        return value;

    StepId magnitude = emit_with(builder, OP_BIT_AND, value, INT64_MAX);
    StepId ordinary = emit_binary(builder, OP_AND,
                                  emit_binary(builder, OP_LESS, emit_word(builder, 0), magnitude),
                                  emit_with(builder, OP_LESS, magnitude, FLOAT_INFINITY_BITS));
    StepId checked = emit_within(builder, magnitude, bits_of(min), bits_of(max), FAULT_UNFIT);
    StepId sign = emit_with(builder, OP_BIT_AND, value, INT64_MIN);

    return emit_select(builder, ordinary, emit_binary(builder, OP_BIT_OR, checked, sign), value);
}

static void add_digits(LongNumber *total, const int64 *words, Window window, int shift, Wide factor)
{
    for (int i = 0; i < window.digits; i++)
        long_number_add(total, window.first_digit + shift + i, words[1 + i] * factor);
}

static void read_sum(LongNumber *total, const Aggregate *aggregate, const int64 *words)
{
    long_number_clear(total);
    add_digits(total, words, window_for(aggregate->wide, false), 0, 1);
    long_number_carry(total);
}

static bool is_finite_sum(const int64 *words)
{
    return !(words[0] & (FLOAT_SAW_NAN | FLOAT_SAW_INFINITY | FLOAT_SAW_MINUS_INFINITY));
}

static double rounded_sum(const Aggregate *aggregate, const int64 *words, bool single)
{
    LongNumber total;

    if (!is_finite_sum(words))
        return (words[0] & FLOAT_SAW_NAN ? get_float8_nan() : 0) +
               (words[0] & FLOAT_SAW_INFINITY ? get_float8_infinity() : 0) -
               (words[0] & FLOAT_SAW_MINUS_INFINITY ? get_float8_infinity() : 0);
    read_sum(&total, aggregate, words);
    return long_number_round(&total, FLOAT_MIN_EXPONENT, single);
}

static void accumulate_sum(Builder *builder, Aggregate *aggregate)
{
    double max = aggregate->definition->kind == KIND_MEAN ? SAFE_SQUARE_SUM
                 : aggregate->call->aggtype == FLOAT4OID  ? SAFE_SINGLE_SUM
                                                          : SAFE_DOUBLE_SUM;

    aggregate->words[0] =
        add_float_sum(builder, emit_safe(builder, aggregate->inputs[0].step, 0, max), false);
}

static NullableDatum finish_sum(const Aggregate *aggregate, const int64 *record,
                                const RecordReader *reader)
{
    const int64 *words = record + aggregate->words[0];
    bool single = aggregate->call->aggtype == FLOAT4OID;
    double total = rounded_sum(aggregate, words, single);

    if (aggregate->definition->kind == KIND_MEAN)
        total /= (double)record[aggregate->count];
    else if (!words[0])
        total = -0.0;
    return present_datum(single ? Float4GetDatum((float4)total) : Float8GetDatum(total));
}

const AggregateMethods float_sum_methods = {CLASS_BIT(CLASS_FLOAT), accumulate_sum, finish_sum};

/* Indexes Aggregate.words. A sum of products takes two: the rounded products and their errors. */
static int product_word(int left, int right)
{
    return MAX_AGGREGATE_ARGUMENTS + 2 * (left + right);
}

static Oid final_function(Oid aggregate)
{
    HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));

    if (!HeapTupleIsValid(tuple))
        elog(ERROR, "cache lookup failed for aggregate %u", aggregate);

    Oid function = ((Form_pg_aggregate)GETSTRUCT(tuple))->aggfinalfn;

    ReleaseSysCache(tuple);
    return function;
}

static void accumulate_moments(Builder *builder, Aggregate *aggregate)
{
    StepId values[MAX_AGGREGATE_ARGUMENTS];

    for (int i = 0; i < aggregate->input_count; i++) {
        values[i] =
            emit_safe(builder, aggregate->inputs[i].step, MIN_EXACT_FACTOR, SAFE_SQUARE_SUM);
        aggregate->words[i] = add_float_sum(builder, values[i], false);
        for (int j = 0; j <= i; j++) {
            int *words = &aggregate->words[product_word(i, j)];

            words[0] = add_float_sum(
                builder, emit_checked(builder, OP_FLOAT_MULTIPLY, 0, values[i], values[j]), true);
            words[1] = add_float_sum(
                builder, emit_binary(builder, OP_FLOAT_PRODUCT_REST, values[i], values[j]), true);
        }
    }
    fmgr_info(final_function(aggregate->call->aggfnoid), &aggregate->final_function);
}

/* The sum of products of deviations from the means: (n * sum(ab) - sum(a) * sum(b)) / n. */
static double comoment(const Aggregate *aggregate, const int64 *record, int left, int right)
{
    const int64 *left_words = record + aggregate->words[left];
    const int64 *right_words = record + aggregate->words[right];
    int64 count = record[aggregate->count];
    LongNumber left_sum;
    LongNumber right_sum;
    LongNumber total;

    if (!is_finite_sum(left_words) || !is_finite_sum(right_words))
        return get_float8_nan();
    long_number_clear(&total);
    /* The total's unit is that of a product of two sums. */
    for (int i = 0; i < 2; i++)
        add_digits(&total, record + aggregate->words[product_word(left, right) + i],
                   window_for(aggregate->wide, true), -FLOAT_MIN_EXPONENT / FLOAT_DIGIT_BITS,
                   (Wide)count << -FLOAT_MIN_EXPONENT % FLOAT_DIGIT_BITS);
    read_sum(&left_sum, aggregate, left_words);
    read_sum(&right_sum, aggregate, right_words);
    for (int i = left_sum.start; i < left_sum.stop; i++) {
        for (int j = right_sum.start; j < right_sum.stop; j++)
            long_number_add(&total, i + j, -left_sum.digits[i] * right_sum.digits[j]);
    }
    return long_number_round(&total, 2 * FLOAT_MIN_EXPONENT, false) / (double)count;
}

/* PostgreSQL's own final function takes N, Sx and Sxx, then Sy, Syy and Sxy; y is given first. */
static NullableDatum finish_moments(const Aggregate *aggregate, const int64 *record,
                                    const RecordReader *reader)
{
    LOCAL_FCINFO(call, 1);
    Datum state[2 + 2 * MAX_AGGREGATE_ARGUMENTS];
    int count = 0;

    state[count++] = Float8GetDatum((double)record[aggregate->count]);
    for (int i = aggregate->input_count - 1; i >= 0; i--) {
        state[count++] =
            Float8GetDatum(rounded_sum(aggregate, record + aggregate->words[i], false));
        state[count++] = Float8GetDatum(comoment(aggregate, record, i, i));
    }
    if (aggregate->input_count > 1)
        state[count++] = Float8GetDatum(comoment(aggregate, record, 0, 1));
    InitFunctionCallInfoData(*call, (FmgrInfo *)&aggregate->final_function, 1, InvalidOid, NULL,
                             NULL);
    call->args[0] = present_datum(PointerGetDatum(construct_array(
        state, count, FLOAT8OID, sizeof(float8), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));

    Datum result = FunctionCallInvoke(call);

    return (NullableDatum){result, call->isnull};
}

const AggregateMethods float_moment_methods = {CLASS_BIT(CLASS_FLOAT), accumulate_moments,
                                               finish_moments};
