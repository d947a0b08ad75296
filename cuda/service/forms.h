/* Chooses the forms (kernels/form.h) that a pipeline's values need, for the segments that it reads.
 */
#ifndef SERVICE_FORMS_H
#define SERVICE_FORMS_H

#include <optional>

#include "kernels/form.h"
#include "service/lowering.h"
#include "service/value_bounds.h"

/* What holds for a column in all of some segments. It must cover each that a launch reads. */
struct ColumnProfile {
    void add(const Column &header);
    void add(const ColumnProfile &other);

    std::optional<ValueBounds> bounds; /* none before the first segment */
    uint32_t small_dictionary = 0;     /* the most entries among those that a memo can hold */
};

/* For each instruction, the forms of its result and of its operands a, b and c. */
constexpr int FORMS_PER_INSTRUCTION = 4;
using Forms = std::vector<Form>;

/* A thread that works no more than this in a launch cannot carry in a sum that is not CHECKED. */
constexpr uint32_t MAX_WORK_LIMIT = MAX_ROUNDS_FOR_A_TILE;

Forms choose_forms(const Program &program, const Lowered &lowered,
                   const std::vector<ColumnProfile> &columns);
size_t memo_bytes(const Forms &forms); /* of a block */

#endif
