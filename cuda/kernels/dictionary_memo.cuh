/*
 * Memoization of the steps on a dictionary's entries. A warp computes them once for each segment
 * and keeps the results in shared memory, so that a row costs one look-up, whatever its text.
 */
#ifndef KERNELS_DICTIONARY_MEMO_CUH
#define KERNELS_DICTIONARY_MEMO_CUH

#include "kernels/columns.cuh"
#include "kernels/steps.cuh"

template <Form FORM> struct Memo {
    int64_t *words;
    uint8_t *states;
    const Column *column; /* whose entries these are for */
};

/* Takes the block's memos from the front of `shared`, and returns this warp's. */
template <Form FORM> DEVICE Memo<FORM> take_memo(int64_t *&shared)
{
    int64_t *words = shared + threadIdx.x / WARP_LANES * memo_words(FORM);

    shared += BLOCK_WARPS * memo_words(FORM);
    return {words, (uint8_t *)(words + memo_entries(FORM)), nullptr};
}

/*
 * Ends what enter_dictionary began, which returned `live`. If the dictionary is too large for the
 * memo, the steps ran on the rows themselves, and `computed` is the result.
 */
template <Form FORM, typename Result, typename Operand>
DEVICE void leave_dictionary(Tile &tile, const Column *column, RowMask live, Memo<FORM> &memo,
                             Result &result, const Operand &computed)
{
    if (column->entries > memo_entries(FORM))
        return copy_words(tile, result, computed);
    __syncwarp();
    FOR_EACH_ROW(row, tile.live)
    {
        Value value = value_of(tile, computed, states_of(tile, computed), row);

        memo.words[row * WARP_LANES + lane()] = value.low;
        memo.states[row * WARP_LANES + lane()] = value.state;
    }
    __syncwarp();
    memo.column = column;
    tile.live = live;
}

template <Form FORM, typename Result>
DEVICE void recall_entries(const Tile &tile, const Column *column, const Memo<FORM> &memo,
                           Result &result)
{
    if (memo_entries(FORM) == 0 || memo.column != column)
        return;
    spread_entries<FORM>(tile, column, result, [&](uint32_t entry) {
        return value_make(memo.words[entry], 0, memo.states[entry]);
    });
}

#endif
