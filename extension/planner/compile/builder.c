/*
 * Adds steps to a program, with constant folding, algebraic simplification and common subexpression
 * elimination. Also infers which steps may be NULL or have a fault, so that checks can be left out.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "planner/compile/builder.h"
#include "program/scalar.h"
#include "storage/computed.h"

/* The first step of every builder, which stands in once the builder is full. */
#define NULL_STEP 0

Builder *builder_create(Compilation *compilation, int side)
{
    Builder *builder = palloc(sizeof *builder);

    /* Most of a program's arrays stay unused, so they are left untouched. */
    memset(builder, 0, offsetof(Builder, states));
    memset(&builder->program, 0, offsetof(Program, steps));
    memset(&builder->program.sink, 0, offsetof(Sink, words));
    memset(builder->program.sink.interned, 0, sizeof builder->program.sink.interned);
    builder->compilation = compilation;
    builder->side = side;
    builder->stored_inputs = compilation->stored_inputs;
    emit_value(builder, SHAPE_WORD, value_absent(STATE_NULL));
    return builder;
}

Builder *builder_clone(const Builder *builder)
{
    Builder *clone = palloc(sizeof *clone);

    *clone = *builder;
    clone->columns = list_copy(builder->columns);
    clone->guards = list_copy(builder->guards);
    clone->known = list_copy(builder->known);
    clone->parts = clone->more_sinks = NIL;
    clone->depth = 0;
    return clone;
}

void refuse(Builder *builder, const char *format, ...)
{
    char reason[512];
    va_list arguments;

    if (builder->compilation->refusal)
        return;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    builder->compilation->refusal = pstrdup(reason);
}

Step step_of(Operation operation, StepId a, StepId b, StepId c)
{
    return (Step){.operation = operation, .a = a, .b = b, .c = c, .table = NO_TABLE};
}

static bool steps_equal(const Step *left, const Step *right)
{
    return left->operation == right->operation && left->a == right->a && left->b == right->b &&
           left->c == right->c && left->x == right->x && left->y == right->y &&
           left->shape == right->shape && left->fault == right->fault &&
           left->mode == right->mode && left->table == right->table;
}

static unsigned states_of(const Builder *builder, StepId step)
{
    return step == NO_STEP ? 0 : builder->states[step];
}

static unsigned possible_states(const Builder *builder, const Step *step)
{
    unsigned a = states_of(builder, step->a);
    unsigned b = states_of(builder, step->b);
    unsigned c = states_of(builder, step->c);

    switch (step->operation) {
    case OP_CONSTANT:
        return step->fault;
    case OP_STATE:

    case OP_TEXT_CONSTANT:
        return 0;
    case OP_IS_NULL:
        return a & FAULT_ANY;
    case OP_SELECT:
    case OP_COALESCE:
        return (a & FAULT_ANY) | b | c;
    case OP_RESCUE:
        return b;
    case OP_INTERN:
    case OP_LOW:
    case OP_HIGH:
    case OP_FLOAT_KEY:
    case OP_TEXT_LENGTH:
    case OP_TEXT_HASH:
    case OP_EQUAL:
    case OP_LESS:
    case OP_BIT_XOR:
    case OP_AND:
    case OP_OR:
    case OP_TEXT_EQUAL:
    case OP_TEXT_LIKE:
    case OP_TEXT_FIND:
        return a | b;
    default:
        return a | b | c | FAULT_ANY;
    }
}

static bool is_constant(const Builder *builder, StepId step, Value *value)
{
    *value = value_word(0);
    if (step == NO_STEP)
        return true;

    const Step *source = step_at(builder, step);

    *value = value_make(source->x, source->y, source->fault);
    return source->operation == OP_CONSTANT;
}

bool constant_word(const Builder *builder, StepId step, int64 *word)
{
    Value value;
    bool constant = step != NO_STEP && is_constant(builder, step, &value) && !value.state;

    *word = constant ? value.low : 0;
    return constant;
}

/* A constant or an earlier step that gives the same value, or NO_STEP. */
static StepId simplify(Builder *builder, const Step *step)
{
    Operands in = {.step = step, .table = builder}; /* no table is read */
    int64 word;

    if (step->a == NO_STEP)
        return NO_STEP;
    if (step->table == NO_TABLE && !operation_is_input(step->operation) &&
        is_constant(builder, step->a, &in.a) && is_constant(builder, step->b, &in.b) &&
        is_constant(builder, step->c, &in.c))
        return emit_value(builder, step->shape, apply_operation(in));

    const Step *a = step_at(builder, step->a);
    bool b_is_word = constant_word(builder, step->b, &word);

    switch (step->operation) {
    case OP_ADD:
    case OP_SUBTRACT:
        return b_is_word && word == 0 ? step->a : NO_STEP;
    case OP_MULTIPLY:
    case OP_DIVIDE:
        return b_is_word && word == 1 ? step->a : NO_STEP;
    case OP_COALESCE:
        return may_be_null(builder, step->a) ? NO_STEP : step->a;
    case OP_RESCUE:
        return builder->states[step->a] ? NO_STEP : step->a;
    case OP_IS_NULL:
        return builder->states[step->a] ? NO_STEP : emit_word(builder, 0);
    case OP_SELECT:
        return !constant_word(builder, step->a, &word) ? NO_STEP : word ? step->b : step->c;
    case OP_LOW:
        return a->operation == OP_PAIR && !builder->states[a->b] ? a->a : NO_STEP;
    default:
        return NO_STEP;
    }
}

StepId append_step(Builder *builder, Step step)
{
    Program *program = &builder->program;

    for (StepId earlier = 0; earlier < program->step_count; earlier++) {
        if (steps_equal(&program->steps[earlier], &step))
            return earlier;
    }
    if (program->step_count == MAX_STEPS) {
        refuse(builder, "its expressions take more than %d steps; simplify them", MAX_STEPS);
        return NULL_STEP;
    }
    builder->states[program->step_count] = possible_states(builder, &step);
    program->steps[program->step_count] = step;
    return program->step_count++;
}

StepId emit_step(Builder *builder, Step step)
{
    Shape shape = operation_signature(step.operation).result;

    if (shape != SHAPE_ANY)
        step.shape = shape;
    else if (step.b != NO_STEP)
        step.shape = step_at(builder, step.b)->shape;

    StepId simpler = simplify(builder, &step);

    return simpler != NO_STEP ? simpler : append_step(builder, step);
}

StepId emit_unary(Builder *builder, Operation operation, StepId a)
{
    return emit_binary(builder, operation, a, NO_STEP);
}

StepId emit_binary(Builder *builder, Operation operation, StepId a, StepId b)
{
    bool may_overflow = operation == OP_ADD || operation == OP_SUBTRACT || operation == OP_MULTIPLY;

    return emit_checked(builder, operation, may_overflow ? FAULT_ERROR : 0, a, b);
}

StepId emit_with(Builder *builder, Operation operation, StepId a, int64 word)
{
    return emit_binary(builder, operation, a, emit_word(builder, word));
}

StepId emit_mode(Builder *builder, Operation operation, int mode, StepId a, StepId b)
{
    Step step = step_of(operation, a, b, NO_STEP);

    step.mode = mode;
    return emit_step(builder, step);
}

StepId emit_checked(Builder *builder, Operation operation, unsigned fault, StepId a, StepId b)
{
    Step step = step_of(operation, a, b, NO_STEP);

    step.fault = fault;
    return emit_step(builder, step);
}

StepId emit_input(Builder *builder, Operation operation, int64 index)
{
    Step step = step_of(operation, NO_STEP, NO_STEP, NO_STEP);

    step.x = index;
    return emit_step(builder, step);
}

StepId emit_record_word(Builder *builder, int word)
{
    ColumnRequest request = {ENCODING_RECORD_WORD, .record_word = builder->record_base + word};

    return emit_column(builder, request, missing_state(builder, builder->side));
}

StepId emit_record_text(Builder *builder, int word)
{
    ColumnRequest request = {ENCODING_RECORD_TEXT, .record_word = builder->record_base + word};

    return emit_column(builder, request, STATE_NULL);
}

StepId emit_lookup(Builder *builder, Operation operation, int table, StepId a)
{
    Step step = step_of(operation, a, NO_STEP, NO_STEP);

    step.table = table;
    step.shape = SHAPE_WORD;
    return emit_step(builder, step);
}

StepId emit_select(Builder *builder, StepId condition, StepId if_true, StepId otherwise)
{
    return emit_step(builder, step_of(OP_SELECT, condition, if_true, otherwise));
}

StepId emit_not(Builder *builder, StepId a)
{
    const Step *step = step_at(builder, a);
    int64 word;

    if (step->operation == OP_BIT_XOR && constant_word(builder, step->b, &word) && word == 1)
        return step->a;
    return emit_with(builder, OP_BIT_XOR, a, 1);
}

StepId emit_word(Builder *builder, int64 word)
{
    return emit_value(builder, SHAPE_WORD, value_word(word));
}

StepId emit_value(Builder *builder, Shape shape, Value value)
{
    Step step = step_of(OP_CONSTANT, NO_STEP, NO_STEP, NO_STEP);

    step.shape = shape;
    step.fault = value.state;
    if (shape == SHAPE_TEXT && !value.state) {
        step.operation = OP_TEXT_CONSTANT;
        step.table = add_given_table(builder, text_bytes(value), value.high);
        step.x = value.high;
    } else if (!value.state) {
        step.x = value.low;
        step.y = shape == SHAPE_PAIR ? value.high : 0;
    }
    return emit_step(builder, step);
}

StepId emit_within(Builder *builder, StepId a, int64 low, int64 high, unsigned fault)
{
    Step step = step_of(OP_CHECK, a, NO_STEP, NO_STEP);

    step.x = low;
    step.y = high;
    step.fault = fault;
    return low == INT64_MIN && high == INT64_MAX ? a : emit_step(builder, step);
}

StepId emit_unless(Builder *builder, StepId is_bad, unsigned fault, StepId value)
{
    return emit_select(builder, is_bad,
                       emit_value(builder, step_at(builder, value)->shape, value_absent(fault)),
                       value);
}

/* A column requested under a prefix of the current guards covers all the rows needed now. */
static bool column_serves(const Builder *builder, const GuardedColumn *have,
                          const ColumnRequest *want)
{
    return have->request.encoding == want->encoding && have->request.scale == want->scale &&
           have->request.record_word == want->record_word &&
           equal(have->request.expression, want->expression) &&
           guards_begin_with(builder->guards, have->guards);
}

/* Only a computed column has guards: decoding a needless row does no harm. */
static void add_column(Builder *builder, ColumnRequest request)
{
    GuardedColumn *column = palloc0(sizeof *column);

    column->request = request;
    if (column_is_computed(&request)) {
        column->request.guard = emit_guard(builder);
        column->guards = list_copy(builder->guards);
    }
    builder->columns = lappend(builder->columns, column);
}

StepId emit_column(Builder *builder, ColumnRequest request, unsigned states)
{
    Step step = step_of(request.encoding == ENCODING_POSITION ? OP_POSITION : OP_COLUMN, NO_STEP,
                        NO_STEP, NO_STEP);

    while (step.x < list_length(builder->columns) &&
           !column_serves(builder, list_nth(builder->columns, (int)step.x), &request))
        step.x++;
    if (step.x == MAX_COLUMNS) {
        refuse(builder, "it reads more than %d columns; ask for them in several queries",
               MAX_COLUMNS);
        return NULL_STEP;
    }
    if (step.x == list_length(builder->columns))
        add_column(builder, request);
    step.shape = encoding_shape(request.encoding);

    StepId column = emit_step(builder, step);

    builder->states[column] = states;
    return column;
}

int add_table(Builder *builder, TableSource source)
{
    Compilation *compilation = builder->compilation;

    if (list_length(compilation->tables) == MAX_TABLES) {
        refuse(builder, "it has more than %d text constants, lists and joined columns; simplify it",
               MAX_TABLES);
        return 0;
    }
    compilation->tables =
        lappend(compilation->tables, memcpy(palloc(sizeof source), &source, sizeof source));
    return list_length(compilation->tables) - 1;
}

int add_given_table(Builder *builder, const void *data, size_t size)
{
    ListCell *cell;

    foreach (cell, builder->compilation->tables) {
        const TableSource *source = lfirst(cell);

        if (source->kind == TABLE_GIVEN && source->table.data && source->table.size == size &&
            memcmp(source->table.data, data, size) == 0)
            return foreach_current_index(cell);
    }

    /* The host's vector loops may read past a table's end. */
    void *copy = memcpy(palloc0(size + MEMORY_ALIGNMENT), data, size);

    return add_table(builder, (TableSource){.kind = TABLE_GIVEN, .table = {copy, size}});
}

int build_text_table(Builder *builder, int side, LateBuild *late)
{
    ListCell *cell;

    foreach (cell, builder->compilation->tables) {
        const TableSource *source = lfirst(cell);

        if (source->kind == TABLE_BUILD_TEXT && source->side == side && source->late == late)
            return foreach_current_index(cell);
    }
    return add_table(builder, (TableSource){.kind = TABLE_BUILD_TEXT, .side = side, .late = late});
}

TableSource *table_source(const Compilation *compilation, int table)
{
    return list_nth(compilation->tables, table);
}
