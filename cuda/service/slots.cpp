/*
 * Linear-scan register allocation of the interpreter's slots. A value that is defined before a loop
 * and read inside it stays live to the loop's end.
 */
#include <algorithm>
#include <utility>

#include "service/lowering.h"

template <typename Visit> static void visit_parts(SlotOperand &operand, Visit visit)
{
    for (int32_t *part : {&operand.low_slot, &operand.high_slot}) {
        if (*part != NO_SLOT)
            visit(*part);
    }
}

template <typename Visit>
static void visit_inputs(Lowered &lowered, Instruction &instruction, Visit visit)
{
    for (SlotOperand *operand : {&instruction.a, &instruction.b, &instruction.c})
        visit_parts(*operand, visit);
    for (uint32_t i = 0; i < instruction.list_count; i++)
        visit_parts(lowered.lists[instruction.list_start + i], visit);
}

/* For each instruction, the values that are not needed after it. */
static std::vector<std::vector<int32_t>>
find_deaths(Lowered &lowered, const std::vector<LoopRange> &loops, int32_t value_count)
{
    uint32_t count = lowered.instructions.size();
    std::vector<uint32_t> birth(value_count);
    std::vector<uint32_t> death(value_count);
    std::vector<std::vector<int32_t>> deaths(count + 1);

    for (uint32_t at = 0; at < count; at++) {
        visit_inputs(lowered, lowered.instructions[at], [&](int32_t value) {
            death[value] = std::max(death[value], at);
            for (LoopRange loop : loops) {
                if (birth[value] < loop.head && loop.head <= at)
                    death[value] = std::max(death[value], std::min(loop.end, count));
            }
        });
        visit_parts(lowered.instructions[at].result,
                    [&](int32_t value) { birth[value] = death[value] = at; });
    }
    for (int32_t value = 0; value < value_count; value++)
        deaths[death[value]].push_back(value);
    return deaths;
}

void assign_slots(Lowered &lowered, const std::vector<LoopRange> &loops, int32_t value_count)
{
    std::vector<std::vector<int32_t>> deaths = find_deaths(lowered, loops, value_count);
    std::vector<int32_t> slots(value_count, NO_SLOT);
    std::vector<int32_t> unused;

    for (size_t at = 0; at < lowered.instructions.size(); at++) {
        Instruction &instruction = lowered.instructions[at];
        auto release_the_dead = [&] {
            for (int32_t value : deaths[at]) {
                if (slots[value] != NO_SLOT)
                    unused.push_back(std::exchange(slots[value], NO_SLOT));
            }
        };

        visit_inputs(lowered, instruction, [&](int32_t &value) { value = slots[value]; });
        /* These read a row's operands before they write its result, and no other thread's. */
        if (instruction.code == Code::Compute || instruction.code == Code::Intern ||
            instruction.code == Code::FindGroups || instruction.code == Code::Lookup)
            release_the_dead();
        visit_parts(instruction.result, [&](int32_t &value) {
            if (unused.empty())
                unused.push_back((int32_t)lowered.slot_count++);
            value = slots[value] = unused.back();
            unused.pop_back();
        });
        release_the_dead();
    }
}
