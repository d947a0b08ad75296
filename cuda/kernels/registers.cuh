/*
 * Operands in registers, each as narrow as its Form allows. A value without states has the constant
 * 0 for them, so that the compiler drops all handling of NULLs and faults.
 */
#ifndef KERNELS_REGISTERS_CUH
#define KERNELS_REGISTERS_CUH

#include "kernels/form.h"
#include "kernels/tile.cuh"

template <bool WIDE> struct WordOfWidth {
    using Type = int64_t;
};

template <> struct WordOfWidth<false> {
    using Type = int32_t;
};

template <Form FORM> using LowWord = typename WordOfWidth<(FORM & WIDE_LOW) != 0>::Type;
template <Form FORM> using HighWord = typename WordOfWidth<(FORM & WIDE_HIGH) != 0>::Type;

/* A value for each of a thread's rows. Narrowing changes only the words of dead or absent rows. */
template <Form FORM> struct Registers {
    LowWord<FORM> low[THREAD_ROWS];
    HighWord<FORM> high[THREAD_ROWS];
    States states;
};

template <typename Word> DEVICE Word word_for(const Word (&words)[THREAD_ROWS], UnrolledRow row)
{
    return words[row];
}

template <typename Word>
DEVICE void put_word(Word (&words)[THREAD_ROWS], UnrolledRow row, Word word)
{
    words[row] = word;
}

template <typename Word> DEVICE Word either(int condition, Word if_set, Word otherwise)
{
    return condition ? if_set : otherwise;
}

/* Indexing by a variable would move the array to local memory, so these two select instead. */
template <typename Word> DEVICE Word word_for(const Word (&words)[THREAD_ROWS], int row)
{
    static_assert(THREAD_ROWS == 8);
    return either(
        row & 4,
        either(row & 2, either(row & 1, words[7], words[6]), either(row & 1, words[5], words[4])),
        either(row & 2, either(row & 1, words[3], words[2]), either(row & 1, words[1], words[0])));
}

template <typename Word> DEVICE void put_word(Word (&words)[THREAD_ROWS], int row, Word word)
{
    FOR_ALL_ROWS(each)
    words[each] = either(each == row, word, words[each]);
}

template <Form FORM, typename Row>
DEVICE int64_t low_word(const Tile &, const Registers<FORM> &operand, Row row)
{
    return word_for(operand.low, row);
}

template <Form FORM, typename Row>
DEVICE int64_t high_word(const Tile &, const Registers<FORM> &operand, Row row)
{
    return FORM & HAS_HIGH ? word_for(operand.high, row) : 0;
}

template <Form FORM> DEVICE States states_of(const Tile &, const Registers<FORM> &operand)
{
    return FORM & HAS_STATES ? operand.states : 0;
}

template <Form FORM, typename Row>
DEVICE void set_low(const Tile &, Registers<FORM> &result, Row row, int64_t word)
{
    put_word(result.low, row, (LowWord<FORM>)word);
}

template <Form FORM, typename Row>
DEVICE void set_high(const Tile &, Registers<FORM> &result, Row row, int64_t word)
{
    if (FORM & HAS_HIGH)
        put_word(result.high, row, (HighWord<FORM>)word);
}

template <Form FORM> DEVICE void set_states(const Tile &, Registers<FORM> &result, States states)
{
    result.states = states;
}

/* The same value in every row. */
struct Constant {
    int64_t low;
    int64_t high;
    States states;
};

template <Form FORM> DEVICE Constant constant(const SlotOperand &operand)
{
    return {(LowWord<FORM>)operand.low, (HighWord<FORM>)operand.high,
            FORM & HAS_STATES ? operand.states : 0};
}

DEVICE int64_t low_word(const Tile &, const Constant &operand, int)
{
    return operand.low;
}

DEVICE int64_t high_word(const Tile &, const Constant &operand, int)
{
    return operand.high;
}

DEVICE States states_of(const Tile &, const Constant &operand)
{
    return operand.states;
}

#endif
