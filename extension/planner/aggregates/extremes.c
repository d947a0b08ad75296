/*
 * Aggregates whose result has their input's type: min, max, the bitwise ones, first and last.
 *
 * A value that is one ordered word is folded directly. Any other min or max, and first and last,
 * are an arg-min: the accumulator keeps the value of the row with the least normalized key.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "optimizer/optimizer.h"
#include "utils/typcache.h"

#include "planner/aggregates/aggregate.h"

static NullableDatum finish_carried(const Aggregate *aggregate, const int64 *record,
                                    const RecordReader *reader)
{
    return carried_datum(&aggregate->carried, record, reader);
}

static Operand recompute_carried(Builder *builder, const Aggregate *aggregate)
{
    return carried_operand(builder, &aggregate->carried);
}

static void accumulate_word(Builder *builder, Aggregate *aggregate)
{
    Operand input = aggregate->inputs[0];

    aggregate->carried = carried_in(CARRIED_WORDS, input);
    aggregate->carried.low =
        add_simple_accumulator(builder, aggregate->definition->variant, input.step);
}

const AggregateMethods bitwise_methods = {CLASS_BIT(CLASS_BOOLEAN) | CLASS_BIT(CLASS_INTEGER),
                                          accumulate_word,
                                          finish_carried,
                                          recompute_carried,
                                          .ignores_repeats = true,
                                          .ignores_order = true};
const AggregateMethods parity_methods = {CLASS_BIT(CLASS_INTEGER), accumulate_word, finish_carried,
                                         recompute_carried, .ignores_order = true};

static Expr *argument_of(const Aggregate *aggregate)
{
    return linitial_node(TargetEntry, aggregate->call->args)->expr;
}

static void keep_input_by_arg_min(Builder *builder, Aggregate *aggregate, WordList *words,
                                  StepId present)
{
    int order_words = words->count;
    Carried carried = carry_one_row(builder, words, argument_of(aggregate), aggregate->inputs[0]);

    aggregate->carried = carried_at(carried, add_arg_min(builder, present, words, order_words));
}

/* Of equal values, such as 1.0 and 1.00, PostgreSQL keeps the last; of char(n), the first. */
static void accumulate_extreme(Builder *builder, Aggregate *aggregate)
{
    Operand input = aggregate->inputs[0];
    StepId steps[MAX_KEY_WORDS];
    WordList words = {0};

    if (emit_order_words(builder, input, steps) == 1 && steps[0] == input.step &&
        input.dscale == NO_STEP) {
        accumulate_word(builder, aggregate);
        return;
    }

    Oid type = input.class == CLASS_TEXT ? TEXTOID : input.type;
    Ordering ascending = {lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr,
                          aggregate->call->inputcollid};
    int count = emit_ordered(builder, input, ascending, steps);

    for (int i = 0; i < count; i++)
        add_word_or(builder, &words,
                    aggregate->definition->kind == KIND_MAX ? emit_reversed(builder, steps[i])
                                                            : steps[i],
                    0);
    if (!builder->folds_in_order)
        add_heap_order(builder, &words, input.class != CLASS_BPCHAR);
    keep_input_by_arg_min(builder, aggregate, &words, steps[0]);
}

const AggregateMethods extreme_methods = {EVERY_CLASS, accumulate_extreme, finish_carried,
                                          recompute_carried, .ignores_repeats = true};

static void accumulate_first_last(Builder *builder, Aggregate *aggregate)
{
    const Aggref *call = aggregate->call;
    StepId present = emit_presence(builder, aggregate->inputs[0].step);
    StepId skipped = emit_unary(builder, OP_IS_NULL, present);
    int guard_count = list_length(builder->guards);
    WordList words = {0};
    ListCell *cell;

    if (call->aggfilter)
        push_guard(builder, GUARD_TRUE, compile_expression(builder, call->aggfilter).step);
    foreach (cell, call->aggorder) {
        Expr *key = get_sortgroupclause_tle(lfirst(cell), call->args)->expr;
        Operand operand = compile_expression(builder, key);

        operand.step = emit_unless(builder, skipped, STATE_NULL, operand.step);
        add_order(builder, &words, operand, ordering_of(lfirst(cell), key));
    }
    pop_guards(builder, guard_count);
    add_heap_order(builder, &words, false);
    for (int i = 0; i < words.count && aggregate->definition->kind == KIND_LAST; i++)
        words.steps[i] = emit_reversed(builder, words.steps[i]);
    keep_input_by_arg_min(builder, aggregate, &words, present);
}

const AggregateMethods first_last_methods = {EVERY_CLASS, accumulate_first_last, finish_carried,
                                             recompute_carried};

/* The transition functions of split_exec.first and last. Both are strict, so they skip NULLs. */
PG_FUNCTION_INFO_V1(split_exec_keep_first);
Datum split_exec_keep_first(PG_FUNCTION_ARGS)
{
    PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

PG_FUNCTION_INFO_V1(split_exec_keep_last);
Datum split_exec_keep_last(PG_FUNCTION_ARGS)
{
    PG_RETURN_DATUM(PG_GETARG_DATUM(1));
}
