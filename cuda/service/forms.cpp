/* Abstract interpretation of the bytecode: one pass in which each slot holds bounds on its value.
 */
#include "service/forms.h"

#include "program/tables.h"

constexpr size_t MAX_MEMO_BYTES = 20 << 10;
constexpr int64_t MAX_THREAD_ROWS = (int64_t)(MAX_WORK_LIMIT + MAX_ROUNDS_FOR_A_TILE) * THREAD_ROWS;
constexpr Interval SAFE_ADDEND = {INT64_MIN / 2 / MAX_THREAD_ROWS, INT64_MAX / 2 / MAX_THREAD_ROWS};
/* Of groups, of interned strings, and of an unnest's matches. */
constexpr Interval NUMBER = {0, INT32_MAX};

void ColumnProfile::add(const ColumnProfile &other)
{
    if (other.bounds)
        bounds = bounds ? bounds_union(*bounds, *other.bounds) : other.bounds;
    small_dictionary = std::max(small_dictionary, other.small_dictionary);
}

void ColumnProfile::add(const Column &header)
{
    add({column_bounds(header), header.entries <= memo_entries(LARGE_MEMO) ? header.entries : 0});
}

static size_t memo_bytes(Form form)
{
    return (size_t)BLOCK_WARPS * memo_words(form) * sizeof(int64_t);
}

size_t memo_bytes(const Forms &forms)
{
    size_t bytes = 0;

    for (Form form : forms)
        bytes += memo_bytes(form);
    return bytes;
}

static Form form_of(const ValueBounds &bounds, bool has_high)
{
    return (bounds.low.is_within(NARROW_WORD) ? 0 : WIDE_LOW) | (has_high ? HAS_HIGH : 0) |
           (has_high && !bounds.high.is_within(NARROW_WORD) ? WIDE_HIGH : 0) |
           (bounds.states ? HAS_STATES : 0) | (bounds.checked ? CHECKED : 0);
}

namespace
{
class FormChooser
{
  public:
    FormChooser(const Program &program, const Lowered &lowered,
                const std::vector<ColumnProfile> &columns)
        : program_(program), lowered_(lowered), columns_(columns), slots_(lowered.slot_count)
    {
    }
    Forms run();

  private:
    ValueBounds bounds_of(const SlotOperand &operand) const;
    ValueBounds match_bounds(const Instruction &instruction) const;
    ValueBounds result_bounds(const Instruction &instruction) const;
    Form take_memo(uint32_t entries);

    const Program &program_;
    const Lowered &lowered_;
    const std::vector<ColumnProfile> &columns_;
    std::vector<ValueBounds> slots_;
    size_t memo_bytes_left_ = MAX_MEMO_BYTES;
};
} // namespace

ValueBounds FormChooser::bounds_of(const SlotOperand &operand) const
{
    if (operand.low_slot != NO_SLOT)
        return slots_[operand.low_slot];
    return {{operand.low, operand.low}, {operand.high, operand.high}, (uint8_t)operand.states};
}

ValueBounds FormChooser::match_bounds(const Instruction &instruction) const
{
    const JoinTable *table = join_table_of(&program_, instruction.join);
    Interval rows = {0, std::max<int64_t>(table->rows, 1) - 1};

    return {table->method == JOIN_BY_ARRAY ? NUMBER : rows,
            {0, 0},
            hash_join_keeps_unmatched(instruction.join_kind) ? unsigned{STATE_NULL} : 0};
}

ValueBounds FormChooser::result_bounds(const Instruction &instruction) const
{
    constexpr ValueBounds UNKNOWN = {ANY_WORD, ANY_WORD, STATE_NULL | FAULT_ANY};
    const Step &step = instruction.step;
    ValueBounds a = bounds_of(instruction.a);

    switch (instruction.code) {
    case Code::Column:
    case Code::ColumnRange:
    case Code::EnterDictionary:
        return columns_[instruction.column].bounds.value_or(UNKNOWN);
    case Code::Position:
        return {ANY_WORD, {0, 0}, columns_[instruction.column].bounds.value_or(UNKNOWN).states};
    case Code::RowNumber:
        return {ANY_WORD};
    case Code::Compute:
        return step_bounds(
            step, step.table < program_.table_count ? program_.tables[step.table] : ProgramTable{},
            a, bounds_of(instruction.b), bounds_of(instruction.c));
    case Code::Intern:
        return {NUMBER, {0, 0}, a.states};
    case Code::LeaveDictionary:
        return {a.low, {0, 0}, a.states};
    case Code::Lookup:
    case Code::NextMatch:
        return match_bounds(instruction);
    case Code::Probe:
        /* Cursors keep the loop's rows in their states. A hash join's have no mark. */
        return {join_table_of(&program_, instruction.join)->method == JOIN_BY_HASH ? NARROW_WORD
                                                                                   : ANY_WORD,
                {0, 0},
                STATE_NULL};
    case Code::FindGroups:
        return {NUMBER};
    case Code::Accumulate:
        return {{0, 0},
                {0, 0},
                0,
                instruction.accumulator.kind == ACCUMULATE_SUM && !a.low.is_within(SAFE_ADDEND)};
    default:
        return {};
    }
}

/* Once shared memory is short, later dictionaries are computed row by row. */
Form FormChooser::take_memo(uint32_t entries)
{
    Form form = entries <= memo_entries(SMALL_MEMO) ? SMALL_MEMO : SMALL_MEMO | LARGE_MEMO;

    if (entries == 0 || memo_bytes(form) > memo_bytes_left_)
        return 0;
    memo_bytes_left_ -= memo_bytes(form);
    return form;
}

Forms FormChooser::run()
{
    Forms forms;

    for (const Instruction &instruction : lowered_.instructions) {
        ValueBounds result = result_bounds(instruction);

        forms.push_back(form_of(result, instruction.result.high_slot != NO_SLOT));
        if (instruction.code == Code::LeaveDictionary)
            forms.back() |= take_memo(columns_[instruction.column].small_dictionary);
        for (const SlotOperand *operand : {&instruction.a, &instruction.b, &instruction.c})
            forms.push_back(operand->low_slot == NO_SLOT ? form_of(bounds_of(*operand), true) : 0);
        if (instruction.result.low_slot != NO_SLOT)
            slots_[instruction.result.low_slot] = result;
    }
    return forms;
}

Forms choose_forms(const Program &program, const Lowered &lowered,
                   const std::vector<ColumnProfile> &columns)
{
    return FormChooser(program, lowered, columns).run();
}
