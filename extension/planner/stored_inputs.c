/*
 * Compiles a read of a subquery's output from the records that its pipeline left. An aggregate is
 * finalized by steps where it has them. Otherwise the backend finalizes it, and encodes the result
 * like any other input.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "planner/query.h"

Operand output_operand(Builder *builder, const SplitOutput *output)
{
    return output->aggregate ? aggregate_recompute(builder, output->aggregate)
                             : carried_operand(builder, &output->carried);
}

NullableDatum output_datum(const SplitOutput *output, const int64 *record,
                           const RecordReader *reader)
{
    return output->aggregate ? aggregate_finish(output->aggregate, record, reader)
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
