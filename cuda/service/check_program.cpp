/* The bytecode verifier: checks the types and bounds of a program's steps, stages and sink. */
#include <vector>

#include "program/scalar.h"
#include "service/checks.h"
#include "service/errors.h"

/* Far beyond any scale, and far below where arithmetic on one overflows. */
constexpr int64_t MAX_SCALE_ARGUMENT = 1 << 20;

namespace
{
class ProgramChecker
{
  public:
    ProgramChecker(const Program &program, const LookupTables &tables)
        : program_(program), tables_(tables)
    {
    }
    void check();

  private:
    void check_operand(StepId operand, int before, Shape shape) const;
    void check_word(StepId step) const;
    void check_step(int id);
    void check_table_of(const Step &step);
    void check_stage(const Stage &stage, int &joins) const;
    void check_accumulator(const Accumulator &accumulator) const;
    void check_sink() const;
    LookupTable &table(uint16_t number) const;

    const Program &program_;
    const LookupTables &tables_;
};
} // namespace

/* A constant that is NULL or a fault has no words, and so fits any shape. */
static bool is_absent(const Step &step)
{
    return step.operation == OP_CONSTANT && step.fault;
}

/* SHAPE_ANY allows every shape. */
void ProgramChecker::check_operand(StepId operand, int before, Shape shape) const
{
    if (shape == SHAPE_NONE)
        return require(operand == NO_STEP, "operand");
    require(operand < before, "operand");

    const Step &source = program_.steps[operand];

    require(shape == SHAPE_ANY || source.shape == shape || is_absent(source), "operand");
}

void ProgramChecker::check_word(StepId step) const
{
    check_operand(step, program_.step_count, SHAPE_WORD);
}

LookupTable &ProgramChecker::table(uint16_t number) const
{
    require(number < program_.table_count, "table number");
    return *tables_.at(number);
}

void ProgramChecker::check_table_of(const Step &step)
{
    if (step.operation == OP_TEXT_CONSTANT || step.operation == OP_TEXT_LIKE)
        return require((uint64_t)step.x <= table(step.table).size, "text");
    if (step.operation == OP_BIT_TEST)
        return require((uint64_t)step.x / 64 < table(step.table).size / sizeof(uint64_t), "bitmap");
    if (step.operation == OP_BLOOM_TEST)
        return require(step.x > 0 && (uint64_t)step.x <= table(step.table).size / sizeof(uint64_t),
                       "Bloom filter");
    switch (step.operation) {
    case OP_BUILD_COLUMN:
        table(step.table).check_once(step.operation, [](ProgramTable whole) {
            check_column(static_cast<const Column *>(whole.data), whole.size);
        });
        return require(static_cast<const Column *>(program_.tables[step.table].data)->shape ==
                           step.shape,
                       "build column");
    case OP_MAP:
    case OP_UTC_TO_LOCAL:
    case OP_LOCAL_TO_UTC:
        return check_word_map(table(step.table).contents());
    case OP_TEXT_AT:
    case OP_TEXT_FIND:
        return table(step.table).check_once(OP_TEXT_AT, check_string_table);
    default:
        return;
    }
}

void ProgramChecker::check_step(int id)
{
    const Step &step = program_.steps[id];
    Signature signature = operation_signature(step.operation);

    require(step.operation < OPERATION_COUNT && step.shape >= SHAPE_WORD &&
                step.shape <= SHAPE_TEXT &&
                (signature.result == SHAPE_ANY || signature.result == step.shape),
            "step");

    auto wanted = [&](Shape shape) {
        return shape == SHAPE_ANY && signature.result == SHAPE_ANY ? (Shape)step.shape : shape;
    };

    check_operand(step.a, id, wanted(signature.a));
    check_operand(step.b, id, wanted(signature.b));
    check_operand(step.c, id, wanted(signature.c));
    check_table_of(step);
    switch (step.operation) {
    case OP_COLUMN:
    case OP_POSITION:
        return require((uint64_t)step.x < program_.column_count, "column number");
    case OP_MATCH:
        return require((uint64_t)step.x < program_.join_count, "join number");

    case OP_CONSTANT:
        return require(step.shape != SHAPE_TEXT || step.fault, "constant");
    case OP_DECIMAL_FROM_FIXED:
    case OP_DECIMAL_ROUND:
        return require(step.x >= -MAX_SCALE_ARGUMENT && step.x <= MAX_SCALE_ARGUMENT, "scale");
    default:
        return;
    }
}

void ProgramChecker::check_stage(const Stage &stage, int &joins) const
{
    require(stage.kind <= STAGE_JOIN, "stage");
    if (stage.kind != STAGE_JOIN)
        return check_word(stage.value);
    require(stage.join == joins++ && stage.join < program_.join_count, "join number");

    const HashJoinSpec &join = program_.joins[stage.join];

    require(join.kind <= HASH_JOIN_FULL && join.key_count <= MAX_JOIN_KEYS, "join");
    table(join.table).check_once(OPERATION_COUNT + join.key_count, [&](ProgramTable whole) {
        check_join_table(whole, join.key_count);
    });

    bool unnests = join_table_of(&program_, stage.join)->method == JOIN_BY_ARRAY;

    require(!unnests || !hash_join_marks_matches(join.kind), "join");
    for (int i = 0; i < join.key_count; i++)
        check_operand(join.keys[i], program_.step_count, unnests ? SHAPE_TEXT : SHAPE_WORD);
    if (join.residual != NO_STEP)
        check_word(join.residual);
}

void ProgramChecker::check_accumulator(const Accumulator &accumulator) const
{
    int words = accumulator.words;

    switch (accumulator.kind) {
    case ACCUMULATE_COUNT:
        return require(words == 1, "count");
    case ACCUMULATE_ARG_MIN:
        return require(words >= 1 && accumulator.order_words <= words &&
                           accumulator.first + words <= program_.sink.word_count,
                       "pick");
    case ACCUMULATE_DECIMAL_SUM:
        require(words == accumulator_words(accumulator.kind), "sum");
        return check_operand(accumulator.value, program_.step_count, SHAPE_PAIR);
    case ACCUMULATE_FLOAT_SUM:
        require(words > FLOAT_TERM_DIGITS, "sum");
        return check_word(accumulator.value);
    default:
        require(words == accumulator_words(accumulator.kind), "accumulator");
        return check_word(accumulator.value);
    }
}

void ProgramChecker::check_sink() const
{
    const Sink &sink = program_.sink;
    auto flags = reinterpret_cast<const uint8_t *>(sink.interned);

    require(sink.terminal < TERMINAL_ROWS && sink.word_count <= MAX_SINK_WORDS &&
                sink.key_words <= sink.word_count && sink.key_words <= sink.record_words &&
                sink.accumulator_count <= MAX_ACCUMULATORS &&
                sink.record_words <= MAX_RECORD_WORDS &&
                *reinterpret_cast<const uint8_t *>(&sink.keep_ties) <= 1,
            "sink");
    require(sink.terminal != TERMINAL_TOTALS || sink.key_words == 0, "sink");
    require(sink.terminal != TERMINAL_TOP_K || sink.limit >= 1, "limit");
    require(terminal_has_groups(sink.terminal) ||
                (sink.record_words == sink.word_count && sink.accumulator_count == 0),
            "sink");
    for (int i = 0; i < sink.record_words; i++)
        require(flags[i] <= 1, "sink");
    for (int i = 0; i < sink.word_count; i++)
        check_word(sink.words[i]);

    std::vector<bool> taken(sink.record_words);

    for (int i = 0; i < sink.accumulator_count; i++) {
        const Accumulator &accumulator = sink.accumulators[i];

        require(accumulator.kind <= ACCUMULATE_ARG_MIN && accumulator.offset >= sink.key_words &&
                    accumulator.offset + accumulator.words <= sink.record_words &&
                    (accumulator.value == NO_STEP || accumulator.value < program_.step_count),
                "accumulator");
        for (int word = 0; word < accumulator.words; word++) {
            require(!taken[accumulator.offset + word], "accumulator");
            taken[accumulator.offset + word] = true;
        }
        check_accumulator(accumulator);
    }
}

void ProgramChecker::check()
{
    int joins = 0;

    require(program_.step_count <= MAX_STEPS && program_.stage_count <= MAX_STAGES &&
                program_.join_count <= MAX_JOINS && program_.column_count <= MAX_COLUMNS,
            "program");
    for (int id = 0; id < program_.step_count; id++)
        check_step(id);
    for (int i = 0; i < program_.stage_count; i++)
        check_stage(program_.stages[i], joins);
    require(joins == program_.join_count, "program");
    check_sink();
}

void check_program(const Program &program, const LookupTables &tables)
{
    ProgramChecker(program, tables).check();
}
