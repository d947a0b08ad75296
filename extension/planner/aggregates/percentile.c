/*
 * percentile_disc and percentile_cont: which ranks they need, and how the values at those ranks are
 * interpolated. executor/percentiles.c finds the values.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

#include "planner/aggregates/percentile.h"

typedef struct Fractions {
    ArrayType *array; /* NULL for a single one */
    Datum *values;
    bool *nulls;
    int count;
} Fractions;

static Fractions *read_fractions(Builder *builder, Const *argument)
{
    Fractions *fractions = palloc(sizeof *fractions);

    *fractions = (Fractions){NULL, &argument->constvalue, &argument->constisnull, 1};
    if (!IsA(argument, Const)) {
        refuse(builder, "a percentile's fraction could not be computed before the scan");
        fractions->count = 0;
    } else if (argument->consttype != FLOAT8OID && !argument->constisnull) {
        fractions->array = DatumGetArrayTypeP(argument->constvalue);
        deconstruct_array(fractions->array, FLOAT8OID, sizeof(float8), FLOAT8PASSBYVAL,
                          TYPALIGN_DOUBLE, &fractions->values, &fractions->nulls,
                          &fractions->count);
    }
    for (int i = 0; i < fractions->count; i++) {
        double fraction = fractions->nulls[i] ? 0 : DatumGetFloat8(fractions->values[i]);

        if (!(fraction >= 0 && fraction <= 1))
            refuse(builder, "a percentile's fraction is not between 0 and 1");
    }
    return fractions;
}

List *add_percentile(Builder *main, List *sets, Aggregate *aggregate)
{
    const Aggref *call = aggregate->call;
    Expr *argument = linitial_node(TargetEntry, call->args)->expr;
    PercentileSet *set = palloc0(sizeof *set);
    ListCell *cell;

    set->input = aggregate->inputs[0];
    set->order_count =
        emit_ordered(main, set->input, ordering_of(linitial(call->aggorder), argument), set->order);
    set->count = add_simple_accumulator(main, ACCUMULATE_COUNT,
                                        may_be_null(main, set->order[0]) ? set->order[0] : NO_STEP);
    set->min = add_simple_accumulator(main, ACCUMULATE_MIN, set->order[0]);
    set->max = add_simple_accumulator(main, ACCUMULATE_MAX, set->order[0]);
    foreach (cell, sets) {
        PercentileSet *other = lfirst(cell);

        if (other->order[0] == set->order[0] && other->input.type == set->input.type &&
            other->input.step == set->input.step && other->input.dscale == set->input.dscale &&
            other->input.scale == set->input.scale)
            set = other;
    }
    aggregate->fractions = read_fractions(main, linitial(call->aggdirectargs));
    aggregate->count = NO_WORD;
    aggregate->words[0] = main->program.sink.key_words + list_length(set->aggregates);
    set->aggregates = lappend(set->aggregates, aggregate);
    return list_append_unique_ptr(sets, set);
}

/* The percentile's rank, from 0. It is fractional if it falls between two rows. */
static double place_of(const Aggregate *aggregate, int index, int64 rows)
{
    double fraction = DatumGetFloat8(aggregate->fractions->values[index]);

    if (aggregate->definition->variant == PERCENTILE_CONTINUOUS)
        return fraction * (double)(rows - 1);
    return Max(ceil(fraction * (double)rows) - 1, 0);
}

void percentile_ranks(const PercentileSet *set, int64 rows,
                      void (*wanted)(int64 rank, void *context), void *context)
{
    ListCell *cell;

    foreach (cell, set->aggregates) {
        const Aggregate *aggregate = lfirst(cell);

        for (int i = 0; i < aggregate->fractions->count; i++) {
            CHECK_FOR_INTERRUPTS();
            if (aggregate->fractions->nulls[i])
                continue;
            wanted((int64)floor(place_of(aggregate, i, rows)), context);
            wanted((int64)ceil(place_of(aggregate, i, rows)), context);
        }
    }
}

/* PostgreSQL lets its compiler fuse these into one rounding, wherever its target CPU can. */
static double multiply_add(double left, double right, double addend)
{
#if defined(__aarch64__) || defined(__FP_FAST_FMA)
    return fma(left, right, addend);
#else
    return left * right + addend;
#endif
}

/* For an array of fractions, PostgreSQL's product has other uses, and so is rounded by itself. */
static double share_past_row(const Fractions *fractions, int64 rows, double place)
{
    if (fractions->array)
        return place - floor(place);
    return multiply_add(DatumGetFloat8(fractions->values[0]), (double)(rows - 1), -floor(place));
}

static Datum interpolate(TypeClass class, Datum low, Datum high, double share)
{
    if (class == CLASS_FLOAT)
        return Float8GetDatum(
            multiply_add(share, DatumGetFloat8(high) - DatumGetFloat8(low), DatumGetFloat8(low)));

    Datum distance = DirectFunctionCall2(interval_mi, high, low);

    return DirectFunctionCall2(
        interval_pl, DirectFunctionCall2(interval_mul, distance, Float8GetDatum(share)), low);
}

NullableDatum percentile_result(const Aggregate *aggregate, int64 rows,
                                Datum (*value_at)(int64 rank, void *context), void *context)
{
    const Fractions *fractions = aggregate->fractions;
    Datum *results = palloc0(fractions->count * sizeof *results);

    for (int i = 0; i < fractions->count; i++) {
        CHECK_FOR_INTERRUPTS();
        if (fractions->nulls[i])
            continue;

        double place = place_of(aggregate, i, rows);

        results[i] = value_at((int64)floor(place), context);
        if (place > floor(place))
            results[i] = interpolate(aggregate->inputs[0].class, results[i],
                                     value_at((int64)ceil(place), context),
                                     share_past_row(fractions, rows, place));
    }
    if (!fractions->array)
        return (NullableDatum){results[0], fractions->nulls[0]};

    Oid type = get_element_type(aggregate->call->aggtype);
    int16 length;
    bool by_value;
    char alignment;

    get_typlenbyvalalign(type, &length, &by_value, &alignment);
    return present_datum(PointerGetDatum(construct_md_array(
        results, fractions->nulls, ARR_NDIM(fractions->array), ARR_DIMS(fractions->array),
        ARR_LBOUND(fractions->array), type, length, by_value, alignment)));
}

const AggregateMethods percentile_methods = {EVERY_CLASS, NULL, finish_serialized};
