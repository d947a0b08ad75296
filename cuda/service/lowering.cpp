/*
 * Emits the scan kernel's bytecode. A step is emitted where its value is first needed, so that
 * it runs only on rows that passed the earlier filters, and its live range is short. The code is in
 * SSA form until assign_slots: operands name values, each written only once.
 */
#include "service/lowering.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "program/scalar.h"
#include "service/errors.h"

constexpr uint32_t END_OF_TILE = UINT32_MAX;

namespace
{
class Lowerer
{
  public:
    Lowerer(const Program &program, const Placement &placement)
        : program_(program), sink_(program.sink), placement_(placement), values_(program.step_count)
    {
    }
    Lowered run();

  private:
    Instruction &add(Code code);
    Instruction &add(Code code, const std::vector<SlotOperand> &list);
    SlotOperand new_value(unsigned shape = SHAPE_WORD);
    SlotOperand constant_of(const Step &step) const;
    SlotOperand value_of(StepId id);
    std::vector<SlotOperand> values_of(const StepId *ids, int count);
    SlotOperand compute(const Step &step);
    StepId dictionary_under(StepId id) const;
    SlotOperand compute_by_entry(StepId id, StepId column);
    void intern_all_under(StepId id, std::vector<bool> &seen);

    bool needs_loop(int number) const;
    bool multiplies_rows(const Stage &stage) const;
    void lower_join(int number);
    void lower_stage(const Stage &stage, bool rounds_are_counted);
    void lay_out_records();
    void lower_groups();
    void lower_rows();

    const Program &program_;
    const Sink &sink_;
    const Placement &placement_;
    Lowered lowered_;
    std::vector<std::optional<SlotOperand>> values_;
    std::optional<SlotOperand> matches_[MAX_JOINS];
    int32_t value_count_ = 0;
    std::vector<LoopRange> loops_;
    uint32_t innermost_loop_ = END_OF_TILE;
    bool in_dictionary_ = false;
};
} // namespace

/* The reference lasts until the next one is added. */
Instruction &Lowerer::add(Code code)
{
    Instruction &instruction = lowered_.instructions.emplace_back();

    instruction.code = code;
    instruction.when_empty = innermost_loop_;
    return instruction;
}

Instruction &Lowerer::add(Code code, const std::vector<SlotOperand> &list)
{
    Instruction &instruction = add(code);

    instruction.list_start = lowered_.lists.size();
    instruction.list_count = list.size();
    lowered_.lists.insert(lowered_.lists.end(), list.begin(), list.end());
    return instruction;
}

SlotOperand Lowerer::new_value(unsigned shape)
{
    SlotOperand operand;

    operand.low_slot = value_count_++;
    if (shape != SHAPE_WORD)
        operand.high_slot = value_count_++;
    return operand;
}

static bool is_constant(const Step &step)
{
    return step.operation == OP_CONSTANT || step.operation == OP_TEXT_CONSTANT;
}

SlotOperand Lowerer::constant_of(const Step &step) const
{
    SlotOperand operand;

    if (step.operation == OP_TEXT_CONSTANT) {
        operand.low = (int64_t)placement_.tables[step.table];
        operand.high = step.x;
    } else {
        operand.low = step.x;
        operand.high = step.y;
        memset(&operand.states, step.fault, sizeof operand.states);
    }
    return operand;
}

/* The text column from which strict steps and constants alone lead to this step, or NO_STEP. */
StepId Lowerer::dictionary_under(StepId id) const
{
    for (;;) {
        const Step &step = program_.steps[id];
        StepId varying = NO_STEP;

        if (step.operation == OP_COLUMN)
            return step.shape == SHAPE_TEXT ? id : NO_STEP;
        if (!operation_is_strict(step.operation))
            return NO_STEP;
        for (StepId operand : {step.a, step.b, step.c}) {
            if (operand == NO_STEP ||
                (is_constant(program_.steps[operand]) && !program_.steps[operand].fault))
                continue;
            if (varying != NO_STEP)
                return NO_STEP;
            varying = operand;
        }
        if (varying == NO_STEP || (program_.steps[varying].shape != SHAPE_TEXT))
            return NO_STEP;
        id = varying;
    }
}

/* Computes a step once per dictionary entry of a text column, rather than once per row. */
SlotOperand Lowerer::compute_by_entry(StepId id, StepId column)
{
    auto outside = std::exchange(values_, decltype(values_)(values_.size()));
    Instruction &enter = add(Code::EnterDictionary);

    enter.column = program_.steps[column].x;
    values_[column] = enter.result = new_value(SHAPE_TEXT);
    in_dictionary_ = true;

    SlotOperand by_entry = value_of(id);
    Instruction &leave = add(Code::LeaveDictionary);

    in_dictionary_ = false;
    values_ = std::move(outside);
    leave.column = program_.steps[column].x;
    leave.a = by_entry;
    return leave.result = new_value();
}

SlotOperand Lowerer::compute(const Step &step)
{
    SlotOperand a = value_of(step.a);
    SlotOperand b = value_of(step.b);
    SlotOperand c = value_of(step.c);
    Instruction &instruction = add(step.operation == OP_COLUMN     ? Code::Column
                                   : step.operation == OP_POSITION ? Code::Position
                                   : step.operation == OP_INTERN   ? Code::Intern
                                                                   : Code::Compute);

    lowered_.interns |= step.operation == OP_INTERN;
    instruction.step = step;
    instruction.column = step.x;
    instruction.table = step.table < program_.table_count ? placement_.tables[step.table] : nullptr;
    instruction.a = a;
    instruction.b = b;
    instruction.c = c;
    return instruction.result = new_value(step.shape);
}

SlotOperand Lowerer::value_of(StepId id)
{
    if (id == NO_STEP)
        return {};

    const Step &step = program_.steps[id];

    if (is_constant(step))
        return constant_of(step);
    if (step.operation == OP_MATCH) {
        const std::optional<SlotOperand> &match = matches_[step.x];

        if (!match)
            throw JobError("the GPU service refused a match ahead of its join");
        return *match;
    }

    std::optional<SlotOperand> value = values_[id];

    if (!value) {
        StepId column =
            step.shape == SHAPE_WORD && !in_dictionary_ ? dictionary_under(id) : NO_STEP;

        value = column == NO_STEP ? compute(step) : compute_by_entry(id, column);
        values_[id] = value;
    }
    return *value;
}

std::vector<SlotOperand> Lowerer::values_of(const StepId *ids, int count)
{
    std::vector<SlotOperand> operands(count);

    std::transform(ids, ids + count, operands.begin(), [&](StepId id) { return value_of(id); });
    return operands;
}

bool Lowerer::needs_loop(int number) const
{
    const HashJoinSpec &join = program_.joins[number];
    const JoinTable *table = join_table_of(&program_, number);

    return join.residual != NO_STEP || table->method != JOIN_BY_HASH ||
           (!hash_join_tests_existence(join.kind) && !table->unique);
}

bool Lowerer::multiplies_rows(const Stage &stage) const
{
    return stage.kind == STAGE_JOIN &&
           !hash_join_tests_existence(program_.joins[stage.join].kind) && needs_loop(stage.join);
}

void Lowerer::lower_join(int number)
{
    const HashJoinSpec &join = program_.joins[number];
    std::vector<SlotOperand> keys = values_of(join.keys, join.key_count);
    auto of_join = [&](Instruction &instruction) -> Instruction & {
        instruction.join = number;
        instruction.join_kind = join.kind;
        instruction.table = placement_.tables[join.table];
        instruction.matched = placement_.matched[number];
        return instruction;
    };
    SlotOperand match = new_value();

    matches_[number] = match;
    if (!needs_loop(number)) {
        of_join(add(Code::Lookup, keys)).result = match;
        return;
    }

    SlotOperand cursors = of_join(add(Code::Probe, keys)).result = new_value();
    uint32_t head = lowered_.instructions.size();

    of_join(add(Code::NextMatch)).a = cursors;
    lowered_.instructions[head].result = match;
    if (join_table_of(&program_, number)->method == JOIN_BY_ARRAY)
        lowered_.instructions[head].b = keys[0];

    uint32_t outer_loop = std::exchange(innermost_loop_, head);

    /* Rows that leave by the loop's exit have not been through the residual's steps. */
    if (join.residual != NO_STEP) {
        auto before = values_;
        SlotOperand passes = value_of(join.residual);

        add(Code::Filter).a = passes;
        values_ = std::move(before);
    }
    of_join(add(Code::Accept)).a = cursors;
    lowered_.instructions.back().b = match;
    if (hash_join_tests_existence(join.kind)) {
        add(Code::Continue);
        innermost_loop_ = outer_loop;
    }
    lowered_.instructions[head].loop_exit = lowered_.instructions.size();
    loops_.push_back({head, hash_join_tests_existence(join.kind)
                                ? (uint32_t)lowered_.instructions.size() - 1
                                : END_OF_TILE});
}

/*
 * The top-k boundary tightens between launches, but a resumed tile must count the same join rounds
 * as before. So it is applied only past the Checkpoint, where `rounds_are_counted`.
 */
void Lowerer::lower_stage(const Stage &stage, bool rounds_are_counted)
{
    if (stage.kind == STAGE_JOIN)
        return lower_join(stage.join);
    if (stage.kind == STAGE_BOUNDARY) {
        if (rounds_are_counted && sink_.terminal == TERMINAL_TOP_K && sink_.key_words > 0)
            add(Code::TopKFilter, {value_of(stage.value)});
        return;
    }

    const Step &step = program_.steps[stage.value];
    bool on_column = stage.kind == STAGE_RANGE && step.operation == OP_COLUMN;
    SlotOperand value = on_column ? SlotOperand{} : value_of(stage.value);
    Instruction &instruction = add(on_column                   ? Code::ColumnRange
                                   : stage.kind == STAGE_RANGE ? Code::Range
                                                               : Code::Filter);

    instruction.a = value;
    instruction.column = step.x;
    instruction.step.x = stage.low;
    instruction.step.y = stage.high;
}

void Lowerer::lay_out_records()
{
    RecordLayout &layout = lowered_.layout;
    std::vector<int64_t> &empty = layout.empty_record;
    bool locks = false;

    empty.resize(sink_.record_words);
    reset_accumulators(&sink_, empty.data());
    for (int i = 0; i < sink_.accumulator_count; i++) {
        const Accumulator &accumulator = sink_.accumulators[i];

        layout.accumulators.push_back(accumulator);
        locks |=
            accumulator.kind == ACCUMULATE_ARG_MIN || accumulator.kind == ACCUMULATE_DECIMAL_SUM;
    }
    /* Ordered groups are keyed groups that also find their first row, and are sorted on it. */
    if (sink_.terminal == TERMINAL_ORDERED_GROUPS) {
        layout.sort_words.push_back(empty.size());
        layout.accumulators.push_back({ACCUMULATE_MIN, NO_STEP, (uint16_t)empty.size(), 1, 0, 0});
        empty.push_back(INT64_MAX);
    }
    /*
     * Rows sort on their key. Groups need it only to break ties, if a join gave one row to several.
     */
    if (!terminal_has_groups(sink_.terminal) ||
        (sink_.terminal == TERMINAL_ORDERED_GROUPS && innermost_loop_ != END_OF_TILE)) {
        for (uint32_t word = 0; word < sink_.key_words; word++)
            layout.sort_words.push_back(word);
    }
    layout.lock_word = empty.size();
    if (locks || empty.empty())
        empty.push_back(0);
    layout.stride = empty.size();
}

void Lowerer::intern_all_under(StepId id, std::vector<bool> &seen)
{
    if (id == NO_STEP || seen[id] || values_[id])
        return;
    seen[id] = true;

    const Step &step = program_.steps[id];

    if (step.operation == OP_INTERN)
        value_of(id);
    else
        for (StepId operand : {step.a, step.b, step.c})
            intern_all_under(operand, seen);
}

void Lowerer::lower_groups()
{
    std::vector<bool> seen(program_.step_count);
    SlotOperand groups;

    /* Interning can pause a warp, so it comes before anything is accumulated. */
    for (int i = 0; i < sink_.word_count; i++)
        intern_all_under(sink_.words[i], seen);
    for (const Accumulator &accumulator : lowered_.layout.accumulators)
        intern_all_under(accumulator.value, seen);
    if (sink_.terminal != TERMINAL_TOTALS)
        groups = add(Code::FindGroups, values_of(sink_.words, sink_.key_words)).result =
            new_value();

    for (const Accumulator &accumulator : lowered_.layout.accumulators) {
        bool finds_first_row = accumulator.offset >= sink_.record_words;
        SlotOperand value = finds_first_row ? add(Code::RowNumber).result = new_value()
                                            : value_of(accumulator.value);
        Instruction &instruction = add(
            Code::Accumulate, accumulator.kind == ACCUMULATE_ARG_MIN
                                  ? values_of(sink_.words + accumulator.first, accumulator.words)
                                  : std::vector<SlotOperand>());

        instruction.accumulator = accumulator;
        instruction.a = value;
        instruction.b = groups;
    }
}

void Lowerer::lower_rows()
{
    if (sink_.terminal == TERMINAL_TOP_K)
        add(Code::TopKFilter, values_of(sink_.words, sink_.key_words));
    add(Code::Append, values_of(sink_.words, sink_.word_count));
}

Lowered Lowerer::run()
{
    int last_multiplier = -1;

    for (int i = 0; i < program_.stage_count; i++)
        last_multiplier = multiplies_rows(program_.stages[i]) ? i : last_multiplier;
    for (int i = 0; i < program_.stage_count; i++) {
        lower_stage(program_.stages[i], i > last_multiplier);
        if (i == last_multiplier)
            add(Code::Checkpoint);
    }
    lay_out_records();
    if (terminal_has_groups(sink_.terminal))
        lower_groups();
    else
        lower_rows();
    if (innermost_loop_ != END_OF_TILE)
        add(Code::Continue);
    assign_slots(lowered_, loops_, value_count_);
    return std::move(lowered_);
}

Lowered lower(const Program &program, const Placement &placement)
{
    return Lowerer(program, placement).run();
}
