/* Chooses between a range join and the rerun's index: see planner/range_join.h. */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "executor/execution.h"
#include "program/range_table.h"
#include "program/scalar.h"
#include "storage/computed.h"

/* A descent of the index costs about as much as this many of its matches. */
#define MATCHES_PER_DESCENT 10

/* The steps that lead from a plain column to the join's key, for one value. Others give a fault. */
static Value evaluate(const Builder *builder, StepId id, const Const *value)
{
    if (id == NO_STEP)
        return value_word(0);

    const Step *step = step_at(builder, id);

    check_stack_depth();
    CHECK_FOR_INTERRUPTS();
    if (step->operation == OP_COLUMN) {
        const ColumnRequest *column =
            &((GuardedColumn *)list_nth(builder->columns, (int)step->x))->request;

        if (!column_is_computed(column) && exprType((Node *)column->expression) == value->consttype)
            return encode_datum(column->encoding, column->scale, value->constvalue,
                                (int16)value->constlen, value->constbyval);
    }
    if (operation_is_input(step->operation))
        return value_absent(FAULT_UNFIT);

    const void *table = step->table == NO_TABLE
                            ? NULL
                            : table_source(builder->compilation, step->table)->table.data;

    return apply_operation((Operands){step, table, evaluate(builder, step->a, value),
                                      evaluate(builder, step->b, value),
                                      evaluate(builder, step->c, value)});
}

bool index_is_quicker(const Execution *execution, int side)
{
    const Builder *main = execution->query->main;
    const List *test = plan_side(main->compilation->plan, side)->index_test;
    const HashJoinSpec *join = &main->program.joins[side - 1];
    const JoinTable *table = table_source(main->compilation, join->table)->table.data;
    ListCell *cell;

    if (!test || !table || table->method != JOIN_BY_RANGE || execution->has_no_rows)
        return false;

    double rows_per_value =
        side_row_count(execution->sides->rows[PROBE_SIDE]) / (list_length(test) - 1);
    double matches = (double)table->rows * MATCHES_PER_DESCENT / Max(rows_per_value, 1);

    for_each_from (cell, test, 1) {
        Value key = evaluate(main, join->keys[RANGE_LOW], lfirst(cell));
        const uint32_t *starts = range_table_starts(table) + range_table_window(table, key.low);

        if (key.state)
            return false;
        matches += starts[1] - starts[0];
    }
    return matches < intVal(linitial(test));
}
