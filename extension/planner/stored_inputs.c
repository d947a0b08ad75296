/*
 * Compiles a read of a subquery's output from the records that its pipeline left. An aggregate is
 * finalized by steps where it has them. Otherwise the backend finalizes it, and encodes the result
 * like any other input.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "planner/query.h"

/*
 * The result of GROUPING for the output's keys: a bit for each that the group's set lacks. It is
 * NULL where an outer join has no group.
 */
static StepId emit_grouping(Builder *builder, const SplitOutput *output)
{
    StepId bits = emit_word(builder, 0);
    ListCell *key;

    foreach (key, output->keys) {
        StepId lacks = emit_with(builder, OP_BIT_AND, emit_record_word(builder, output->set_word),
                                 (int64)1 << lfirst_int(key));
        int place = list_length(output->keys) - 1 - foreach_current_index(key);
        StepId bit = emit_not(builder, emit_with(builder, OP_EQUAL, lacks, 0));

        bits = emit_binary(builder, OP_BIT_OR, bits,
                           emit_with(builder, OP_MULTIPLY, bit, (int64)1 << place));
    }
    return bits;
}

static int32 grouping_of(const SplitOutput *output, const int64 *record)
{
    int32 bits = 0;
    ListCell *key;

    foreach (key, output->keys)
        bits = bits << 1 | (int32)(record[output->set_word] >> lfirst_int(key) & 1);
    return bits;
}

Operand output_operand(Builder *builder, const SplitOutput *output)
{
    if (output->aggregate)
        return aggregate_recompute(builder, output->aggregate);
    if (output->is_grouping)
        return operand_of(INT4OID, emit_grouping(builder, output));

    if (output->otherwise)
        return UNSUPPORTED;

    Operand value = carried_operand(builder, &output->carried);

    if (output->keys && value.step != NO_STEP)
        value.step = emit_unless(builder, emit_grouping(builder, output), STATE_NULL, value.step);
    return value;
}

NullableDatum output_datum(const SplitOutput *output, const int64 *record,
                           const RecordReader *reader)
{
    if (output->aggregate)
        return aggregate_finish(output->aggregate, record, reader);
    if (output->is_grouping)
        return present_datum(Int32GetDatum(grouping_of(output, record)));
    if (output->otherwise && record[output->missing_word])
        return output_datum(output->otherwise, record, reader);
    return grouping_of(output, record) ? NULL_DATUM
                                       : carried_datum(&output->carried, record, reader);
}

Operand compile_stored_input(Builder *builder, const Var *input)
{
    const SplitOutput *output =
        builder->stored_inputs ? builder->stored_inputs[input->varattno - 1] : NULL;

    /* The steps may need no more than 64 bits, which a wide attempt has found too few. */
    if (!output ||
        (builder->compilation->wide && type_class(getBaseType(input->vartype)) == CLASS_NUMERIC))
        return UNSUPPORTED;
    return output_operand(builder, output);
}
