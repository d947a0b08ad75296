/* All that a generated kernel calls. service/kernel_source.cpp writes the calls. */
#ifndef KERNELS_GENERATED_CUH
#define KERNELS_GENERATED_CUH

#include "kernels/dictionary_memo.cuh"
#include "kernels/private_states.cuh"
#include "kernels/registers.cuh"
#include "kernels/rows.cuh"
#include "kernels/warp_loop.cuh"

/* The instruction's step, with the fields that choose among code as constants. */
DEVICE Step step_of(const Instruction &instruction, uint8_t mode, uint8_t fault)
{
    Step step = {};

    step.mode = mode;
    step.fault = fault;
    step.x = instruction.step.x;
    step.y = instruction.step.y;
    return step;
}

/* For steps that are not CHECKED. They wrap, since the words of a dead row can be anything. */

DEVICE Value unchecked_ADD(Operands in)
{
    return value_word((int64_t)((uint64_t)in.a.low + (uint64_t)in.b.low));
}

DEVICE Value unchecked_SUBTRACT(Operands in)
{
    return value_word((int64_t)((uint64_t)in.a.low - (uint64_t)in.b.low));
}

DEVICE Value unchecked_MULTIPLY(Operands in)
{
    return value_word((int64_t)((uint64_t)in.a.low * (uint64_t)in.b.low));
}

DEVICE Value unchecked_CHECK(Operands in)
{
    return in.a;
}

#endif
