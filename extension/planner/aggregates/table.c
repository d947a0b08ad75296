/* The table of supported aggregates, and what they share: look-up, FILTER and NULL inputs. */
#include "postgres.h"

#include <assert.h>

#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "planner/aggregates/collected.h"
#include "planner/aggregates/percentile.h"
#include "program/accumulator.h"

/* A call gets the first entry that has its name and takes its argument's type. */
static const AggregateDefinition definitions[] = {
    {"count", KIND_COUNT, &count_methods},
    {"sum", KIND_SUM, &exact_sum_methods},
    {"sum", KIND_SUM, &float_sum_methods},
    {"sum", KIND_SUM, &interval_sum_methods},
    {"avg", KIND_MEAN, &exact_sum_methods},
    {"avg", KIND_MEAN, &float_sum_methods},
    {"avg", KIND_MEAN, &interval_sum_methods},
    {"min", KIND_MIN, &extreme_methods, ACCUMULATE_MIN},
    {"max", KIND_MAX, &extreme_methods, ACCUMULATE_MAX},
    {"bool_and", KIND_BITWISE, &bitwise_methods, ACCUMULATE_MIN},
    {"every", KIND_BITWISE, &bitwise_methods, ACCUMULATE_MIN},
    {"bool_or", KIND_BITWISE, &bitwise_methods, ACCUMULATE_MAX},
    {"bit_and", KIND_BITWISE, &bitwise_methods, ACCUMULATE_BIT_AND},
    {"bit_or", KIND_BITWISE, &bitwise_methods, ACCUMULATE_BIT_OR},
    {"bit_xor", KIND_BITWISE, &parity_methods, ACCUMULATE_BIT_XOR},
    {"first", KIND_FIRST, &first_last_methods},
    {"last", KIND_LAST, &first_last_methods},
    {"var_pop", KIND_VAR, &exact_variance_methods, OF_POPULATION},
    {"var_samp", KIND_VAR, &exact_variance_methods, OF_SAMPLE},
    {"variance", KIND_VAR, &exact_variance_methods, OF_SAMPLE},
    {"stddev_pop", KIND_STD, &exact_variance_methods, OF_POPULATION},
    {"stddev_samp", KIND_STD, &exact_variance_methods, OF_SAMPLE},
    {"stddev", KIND_STD, &exact_variance_methods, OF_SAMPLE},
    {"var_pop", KIND_VAR, &float_moment_methods},
    {"var_samp", KIND_VAR, &float_moment_methods},
    {"variance", KIND_VAR, &float_moment_methods},
    {"stddev_pop", KIND_STD, &float_moment_methods},
    {"stddev_samp", KIND_STD, &float_moment_methods},
    {"stddev", KIND_STD, &float_moment_methods},
    {"corr", KIND_REGRESSION, &float_moment_methods},
    {"covar_pop", KIND_REGRESSION, &float_moment_methods},
    {"covar_samp", KIND_REGRESSION, &float_moment_methods},
    {"regr_count", KIND_COUNT, &count_methods},
    {"regr_avgx", KIND_REGRESSION, &float_moment_methods},
    {"regr_avgy", KIND_REGRESSION, &float_moment_methods},
    {"regr_sxx", KIND_REGRESSION, &float_moment_methods},
    {"regr_syy", KIND_REGRESSION, &float_moment_methods},
    {"regr_sxy", KIND_REGRESSION, &float_moment_methods},
    {"regr_slope", KIND_REGRESSION, &float_moment_methods},
    {"regr_intercept", KIND_REGRESSION, &float_moment_methods},
    {"regr_r2", KIND_REGRESSION, &float_moment_methods},
    {"percentile_disc", KIND_MEDIAN, &percentile_methods, PERCENTILE_DISCRETE},
    {"percentile_cont", KIND_MEDIAN, &percentile_methods, PERCENTILE_CONTINUOUS}};

static bool name_is_trusted(Oid function)
{
    if (function < FirstGenbkiObjectId)
        return true;

    Oid owner = getExtensionOfObject(ProcedureRelationId, function);

    return OidIsValid(owner) && owner == get_extension_oid("split_exec", true);
}

static const AggregateDefinition *definition_named(const Aggref *call, unsigned classes)
{
    const char *name = name_is_trusted(call->aggfnoid) ? get_func_name(call->aggfnoid) : "";

    for (size_t i = 0; i < lengthof(definitions); i++) {
        if (strcmp(name, definitions[i].name) == 0 && (definitions[i].methods->classes & classes))
            return &definitions[i];
    }
    return NULL;
}

static const AggregateDefinition *definition_for_type(const Aggref *call)
{
    TypeClass class =
        call->aggargtypes ? type_class(getBaseType(llast_oid(call->aggargtypes))) : CLASS_OTHER;

    return definition_named(call, CLASS_BIT(class));
}

static const char *name_with(const Aggref *call, const char *detail)
{
    return psprintf("%s %s", get_func_name(call->aggfnoid), detail);
}

/* Such a key may raise an error or have an effect, so it cannot be left out. */
static bool computes_sort_key(const Aggref *call)
{
    ListCell *cell;

    foreach (cell, call->args) {
        const TargetEntry *argument = lfirst(cell);

        if (argument->resjunk && !IsA(argument->expr, Var))
            return true;
    }
    return false;
}

/* The kind is that of the partials which the call would need, modifiers and argument type included.
 */
SplitAggregate describe_aggregate(const Aggref *call, const char *output)
{
    const AggregateDefinition *definition = definition_for_type(call);

    if (!definition_named(call, EVERY_CLASS))
        return (SplitAggregate){output, KIND_OTHER, get_func_name(call->aggfnoid)};
    if (!definition)
        return (SplitAggregate){
            output, KIND_OTHER,
            name_with(call, psprintf("of type %s", format_type_be(llast_oid(call->aggargtypes))))};

    const AggregateMethods *methods = definition->methods;
    bool takes_order = definition->kind == KIND_MEDIAN || methods == &first_last_methods;

    if (call->aggdistinct && (takes_order || list_length(call->args) > 1))
        return (SplitAggregate){output, KIND_OTHER, name_with(call, "with DISTINCT")};
    if (contain_var_clause((Node *)call->aggdirectargs))
        return (SplitAggregate){output, KIND_OTHER, name_with(call, "of a fraction that varies")};
    if (call->aggorder && !takes_order && (!methods->ignores_order || computes_sort_key(call)))
        return (SplitAggregate){output, KIND_ORDERED, aggregate_kind_name(definition->kind)};
    if (call->aggdistinct && definition->kind == KIND_COUNT)
        return (SplitAggregate){output, KIND_N_UNIQUE};
    if (call->aggdistinct && !methods->ignores_repeats)
        return (SplitAggregate){output, KIND_N_UNIQUE, aggregate_kind_name(definition->kind)};
    return (SplitAggregate){output, definition->kind};
}

const AggregateDefinition *aggregate_definition(const Aggref *call)
{
    static const AggregateDefinition collected = {"collected", KIND_OTHER, &collected_methods};
    AggregateKind kind = describe_aggregate(call, NULL).kind;

    return kind == KIND_OTHER || kind == KIND_ORDERED ? &collected : definition_for_type(call);
}

/*
 * Partials of a fixed size merge under any terminal that has groups. Distinct values,
 * percentiles and the rows of any other aggregate come from sinks of their own, which are joined to
 * the groups by hash.
 */
MergeRule terminal_rule(Terminal terminal)
{
    KindSet fixed_size = ADDITIVE | DEFERRED_MEAN | BOUNDARY_STATS | KIND_SET(KIND_STD) |
                         KIND_SET(KIND_VAR) | KIND_SET(KIND_BITWISE) | KIND_SET(KIND_REGRESSION);
    KindSet joined = KIND_SET(KIND_N_UNIQUE) | KIND_SET(KIND_MEDIAN) | KIND_SET(KIND_ORDERED) |
                     KIND_SET(KIND_OTHER);

    return (MergeRule){.terminal = terminal_name(terminal),
                       .mergeable = !terminal_has_groups(terminal)        ? 0
                                    : terminal == TERMINAL_ORDERED_GROUPS ? fixed_size
                                                                          : fixed_size | joined};
}

static Operand compile_input(Builder *builder, const Aggregate *aggregate, int index)
{
    Expr *argument = list_nth_node(TargetEntry, aggregate->call->args, index)->expr;

    if (aggregate->definition->kind == KIND_COUNT && !aggregate->call->aggdistinct)
        return operand_of(INT8OID, compile_presence(builder, argument));
    return compile_expression(builder, argument);
}

Aggregate *aggregate_create(Builder *builder, const Aggref *call)
{
    Aggregate *aggregate = palloc0(sizeof *aggregate);
    Operand *inputs = aggregate->inputs;
    StepId passes = emit_word(builder, 1);
    int guard_count = list_length(builder->guards);

    aggregate->definition = aggregate_definition(call);
    aggregate->call = call;
    aggregate->wide = builder->compilation->wide;
    if (aggregate->definition->methods == &collected_methods)
        return aggregate;
    aggregate->input_count = list_length(call->aggargtypes) - list_length(call->aggdirectargs);
    assert(aggregate->input_count <= MAX_AGGREGATE_ARGUMENTS);
    if (call->aggfilter) {
        passes = compile_expression(builder, call->aggfilter).step;
        push_guard(builder, GUARD_TRUE, passes);
    }
    inputs[0] = operand_of(INT8OID, emit_word(builder, 0));
    for (int i = 0; i < aggregate->input_count; i++)
        inputs[i] = compile_input(builder, aggregate, i);
    pop_guards(builder, guard_count);

    if (aggregate->input_count > 1) {
        StepId lacks_one =
            emit_binary(builder, OP_BIT_OR, emit_unary(builder, OP_IS_NULL, inputs[0].step),
                        emit_unary(builder, OP_IS_NULL, inputs[1].step));

        passes = emit_select(builder, passes, emit_not(builder, lacks_one), emit_word(builder, 0));
    }
    for (int i = 0; i < Max(aggregate->input_count, 1); i++)
        inputs[i].step = emit_select(builder, passes, inputs[i].step,
                                     operand_absent(builder, inputs[i], STATE_NULL).step);
    return aggregate;
}

int add_simple_accumulator(Builder *builder, AccumulatorKind kind, StepId value)
{
    return add_accumulator(
        builder, (Accumulator){.kind = kind, .value = value, .words = accumulator_words(kind)});
}

static bool needs_number_of_rows(AggregateKind kind)
{
    return !(KIND_SET(kind) & (KIND_SET(KIND_SUM) | KIND_SET(KIND_BITWISE) | BOUNDARY_STATS));
}

/*
 * Adds a row count if one is needed, then the aggregate's own accumulators. Those pass on the
 * input's faults; count(x) has none, so its row count must read any input that may fault.
 */
void aggregate_accumulate(Builder *builder, Aggregate *aggregate)
{
    AggregateKind kind = aggregate->definition->kind;
    StepId value = aggregate->inputs[0].step;
    bool skips_rows = builder->states[value] & (kind == KIND_COUNT ? ~0U : STATE_NULL);

    aggregate->count = NO_WORD;
    if (skips_rows || needs_number_of_rows(kind) ||
        builder->program.sink.terminal == TERMINAL_TOTALS ||
        builder->compilation->plan->grouping_sets)
        aggregate->count = add_simple_accumulator(
            builder, ACCUMULATE_COUNT, skips_rows ? emit_presence(builder, value) : NO_STEP);
    if (aggregate->definition->methods->accumulate)
        aggregate->definition->methods->accumulate(builder, aggregate);
}

NullableDatum aggregate_finish(const Aggregate *aggregate, const int64 *record,
                               const RecordReader *reader)
{
    record += aggregate->base;
    if (aggregate->count != NO_WORD && record[aggregate->count] == 0 &&
        aggregate->definition->kind != KIND_COUNT)
        return NULL_DATUM;
    return aggregate->definition->methods->finish(aggregate, record, reader);
}

Operand aggregate_recompute(Builder *builder, const Aggregate *aggregate)
{
    const AggregateDefinition *definition = aggregate->definition;

    if (!definition->methods->recompute)
        return UNSUPPORTED;
    builder->record_base = aggregate->base;

    Operand result = definition->methods->recompute(builder, aggregate);

    if (result.step != NO_STEP && aggregate->count != NO_WORD && definition->kind != KIND_COUNT) {
        StepId count = emit_record_word(builder, aggregate->count);

        result.step =
            emit_unless(builder, emit_with(builder, OP_EQUAL, count, 0), STATE_NULL, result.step);
    }
    builder->record_base = 0;
    return result;
}

Value serialize_result(const Aggregate *aggregate, NullableDatum result)
{
    int16 length;
    bool by_value;

    get_typlenbyval(aggregate->call->aggtype, &length, &by_value);

    size_t size = datumEstimateSpace(result.value, result.isnull, by_value, length);
    char *start = palloc(size);
    char *end = start;

    datumSerialize(result.value, result.isnull, by_value, length, &end);
    return value_text((const uint8 *)start, (int64)size);
}

NullableDatum finish_serialized(const Aggregate *aggregate, const int64 *record,
                                const RecordReader *reader)
{
    int64 number = record[aggregate->words[0]];

    if (number < 0)
        return NULL_DATUM;

    char *serialized = (char *)text_bytes(text_at(reader->text, number));
    NullableDatum result;

    result.value = datumRestore(&serialized, &result.isnull);
    return result;
}
