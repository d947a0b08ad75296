/*
 * Finishes a program with dead code elimination: copies out the steps, columns and tables that its
 * stages and sinks use, and numbers the joins in the order of their stages.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "planner/compile/builder.h"

/* Copies a builder's steps in the order that stages first need them. */
typedef struct Finisher {
    const Builder *builder;
    Pass pass;
    bool in_residual;
    StepId steps[MAX_STEPS];
    uint16 columns[MAX_COLUMNS];
    uint16 tables[MAX_TABLES];
    uint8 joins[MAX_JOINS];
} Finisher;

static uint16 keep_table(Finisher *finisher, uint16 table)
{
    if (table != NO_TABLE && finisher->tables[table] == NO_TABLE) {
        finisher->tables[table] = finisher->pass.program->table_count++;
        finisher->pass.tables[finisher->tables[table]] =
            table_source(finisher->builder->compilation, table);
    }
    return table == NO_TABLE ? NO_TABLE : finisher->tables[table];
}

static StepId keep_step(Finisher *finisher, StepId id);

/* A column matters for the rows that pass the stages before its first use, and meet its guards. */
static uint16 keep_column(Finisher *finisher, int column)
{
    Program *program = finisher->pass.program;

    if (finisher->columns[column] != UINT16_MAX)
        return finisher->columns[column];

    ColumnRequest request =
        ((GuardedColumn *)list_nth(finisher->builder->columns, column))->request;
    RowGuard *guard = &request.guard;

    if (guard->has_condition)
        guard->condition = keep_step(finisher, guard->condition);
    guard->within_join &= finisher->in_residual;
    guard->stages = program->stage_count + guard->within_join;
    finisher->pass.columns[program->column_count] = request;
    return finisher->columns[column] = program->column_count++;
}

static StepId keep_step(Finisher *finisher, StepId id)
{
    Program *program = finisher->pass.program;

    if (id == NO_STEP || finisher->steps[id] != NO_STEP)
        return id == NO_STEP ? NO_STEP : finisher->steps[id];
    check_stack_depth();

    Step step = *step_at(finisher->builder, id);

    step.a = keep_step(finisher, step.a);
    step.b = keep_step(finisher, step.b);
    step.c = keep_step(finisher, step.c);
    step.table = keep_table(finisher, step.table);
    if (step.operation == OP_COLUMN || step.operation == OP_POSITION)
        step.x = keep_column(finisher, (int)step.x);
    else if (step.operation == OP_MATCH)
        step.x = finisher->joins[step.x];
    program->steps[program->step_count] = step;
    finisher->steps[id] = program->step_count;
    return program->step_count++;
}

static void keep_stage(Finisher *finisher, Stage stage)
{
    Program *program = finisher->pass.program;

    stage.value = keep_step(finisher, stage.value);
    stage.step_end = program->step_count;
    if (stage.kind == STAGE_JOIN) {
        HashJoinSpec join = finisher->builder->program.joins[stage.join];

        finisher->joins[stage.join] = program->join_count;
        stage.join = program->join_count;

        for (int i = 0; i < join.key_count; i++)
            join.keys[i] = keep_step(finisher, join.keys[i]);
        stage.step_end = program->step_count;
        finisher->in_residual = true;
        join.residual = keep_step(finisher, join.residual);
        finisher->in_residual = false;
        join.table = keep_table(finisher, join.table);
        program->joins[program->join_count++] = join;
    }
    program->stages[program->stage_count++] = stage;
}

static void keep_sink(Finisher *finisher, Sink *sink, const Sink *source)
{
    memcpy(sink, source, offsetof(Sink, words));
    memcpy(sink->interned, source->interned, sizeof sink->interned);
    for (int i = 0; i < sink->word_count; i++)
        sink->words[i] = keep_step(finisher, source->words[i]);
    for (int i = 0; i < sink->accumulator_count; i++) {
        sink->accumulators[i] = source->accumulators[i];
        sink->accumulators[i].value = keep_step(finisher, sink->accumulators[i].value);
    }
}

Pass builder_finish(const Builder *builder)
{
    const Program *source = &builder->program;
    Program *program = palloc0(sizeof *program);
    Finisher finisher = {.builder = builder};
    ListCell *cell;

    finisher.pass.program = program;
    finisher.pass.programs = list_make1(program);
    finisher.pass.columns = palloc(list_length(builder->columns) * sizeof(ColumnRequest));
    finisher.pass.tables = palloc(list_length(builder->compilation->tables) * sizeof(void *));
    memset(finisher.steps, 0xFF, sizeof finisher.steps);
    memset(finisher.columns, 0xFF, sizeof finisher.columns);
    memset(finisher.tables, 0xFF, sizeof finisher.tables);
    for (int i = 0; i < source->stage_count; i++)
        keep_stage(&finisher, source->stages[i]);
    keep_sink(&finisher, &program->sink, &source->sink);
    foreach (cell, builder->more_sinks) {
        Program *copy = palloc0(sizeof *copy);

        keep_sink(&finisher, &copy->sink, lfirst(cell));
        finisher.pass.programs = lappend(finisher.pass.programs, copy);
    }
    for_each_from (cell, finisher.pass.programs, 1)
        memcpy(lfirst(cell), program, offsetof(Program, sink));
    return finisher.pass;
}
