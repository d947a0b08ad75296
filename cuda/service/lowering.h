/* Lowering: compiles a validated program into the scan kernel's bytecode. */
#ifndef SERVICE_LOWERING_H
#define SERVICE_LOWERING_H

#include <vector>

#include "kernels/code.h"

/* The device addresses of a program's tables, and of its right and full joins' match flags. */
struct Placement {
    std::vector<const void *> tables;
    uint8_t *matched[MAX_JOINS] = {};
};

/* On the device, a record may have extra words after the sink's: its first row, and a lock. */
struct RecordLayout {
    uint32_t stride = 0;
    uint32_t lock_word = 0;
    std::vector<Accumulator> accumulators;
    std::vector<int64_t> empty_record;
    std::vector<uint32_t> sort_words; /* the result's order */
};

struct Lowered {
    std::vector<Instruction> instructions;
    std::vector<SlotOperand> lists;
    uint32_t slot_count = 0;
    bool interns = false;
    RecordLayout layout;
};

Lowered lower(const Program &program, const Placement &placement);

/* The instructions from `head` to `end` may run again after `end`. */
struct LoopRange {
    uint32_t head;
    uint32_t end;
};

/* Register allocation: maps the `value_count` values to slots, reusing them where it can. */
void assign_slots(Lowered &lowered, const std::vector<LoopRange> &loops, int32_t value_count);

#endif
