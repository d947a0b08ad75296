/*
 * Forms: all that a generated kernel assumes of its data. Each instruction has a form for its
 * result and one for each constant operand.
 *
 * A flag only ever makes the code more general. So a kernel serves any data whose forms are subsets
 * of its own.
 */
#ifndef KERNELS_FORM_H
#define KERNELS_FORM_H

#include "kernels/code.h"

using Form = uint8_t;

constexpr Form WIDE_LOW = 1; /* the low word needs more than 32 bits */
constexpr Form HAS_HIGH = 2;
constexpr Form WIDE_HIGH = 4;
constexpr Form HAS_STATES = 8; /* a row may be NULL or have a fault */
constexpr Form ANY_VALUE = WIDE_LOW | HAS_HIGH | WIDE_HIGH | HAS_STATES;
constexpr Form CHECKED = 16; /* arithmetic may overflow, or a thread's sum may carry */
constexpr Form SMALL_MEMO = 32;
constexpr Form LARGE_MEMO = 64;

/* The most entries of a dictionary that a warp keeps results for: see dictionary_memo.cuh. */
BOTH_ARMS constexpr uint32_t memo_entries(Form form)
{
    return form & LARGE_MEMO ? TILE_ROWS : form & SMALL_MEMO ? WARP_LANES : 0;
}

/* A word and a state byte for each. */
BOTH_ARMS constexpr uint32_t memo_words(Form form)
{
    return memo_entries(form) + memo_entries(form) / sizeof(int64_t);
}

#endif
