/* Small grid-stride kernels: filling and rehashing tables, and the steps around the radix sort. */
#include "kernels/grid_stride.cuh"

static __global__ void fill_records(RecordList records, const int64_t *model)
{
    FOR_EACH_ITEM(i, word_count(records))
    records.words[i] = model[i % records.stride];
}

cudaError_t launch_fill_records(RecordList records, const int64_t *model, cudaStream_t stream)
{
    return LAUNCH(fill_records, blocks_for(word_count(records)), 0, stream, records, model);
}

/* A slot's hash tag gives its position, so the keys are not read. */
static __global__ void rehash(HashIndex from, HashIndex into)
{
    FOR_EACH_ITEM(i, (uint64_t)from.slot_mask + 1)
    {
        Counter slot = from.slots[i];
        uint32_t place = (uint32_t)(slot >> 32);

        while (slot && atomicCAS(into.slots + (place & into.slot_mask), 0, slot) != 0)
            place++;
    }
}

cudaError_t launch_rehash(HashIndex from, HashIndex into, cudaStream_t stream)
{
    return LAUNCH(rehash, blocks_for(from.slot_mask), 0, stream, from, into);
}

static __global__ void gather(RecordList from, const uint32_t *order, RecordList into)
{
    FOR_EACH_ITEM(i, word_count(into))
    {
        uint64_t number = i / into.stride;

        into.words[i] = word_at(from, order ? order[number] : number, i % into.stride);
    }
}

cudaError_t launch_gather(RecordList from, const uint32_t *order, RecordList into,
                          cudaStream_t stream)
{
    return LAUNCH(gather, blocks_for(word_count(into)), 0, stream, from, order, into);
}

static __global__ void find_varying_bits(RecordList records, uint32_t words, Counter *bits)
{
    for (uint32_t word = 0; word < words; word++) {
        Counter varying = 0;

        FOR_EACH_ITEM(i, records.count)
        varying |= (Counter)(word_at(records, i, word) ^ word_at(records, 0, word));
        for (int distance = 1; distance < WARP_LANES; distance *= 2)
            varying |= __shfl_xor_sync(ALL_LANES, varying, distance);
        if (lane() == 0 && varying)
            atomicOr(bits + word, varying);
    }
}

cudaError_t launch_find_varying_bits(RecordList records, uint32_t words, Counter *bits,
                                     cudaStream_t stream)
{
    return LAUNCH(find_varying_bits, blocks_for(records.count), 0, stream, records, words, bits);
}

static __global__ void make_pairs(RecordList records, const uint32_t *order, uint32_t word,
                                  SortPairs pairs)
{
    FOR_EACH_ITEM(i, records.count)
    {
        uint32_t number = order ? order[i] : (uint32_t)i;

        pairs.keys[i] = (uint64_t)(word_at(records, number, word) ^ INT64_MIN);
        pairs.numbers[i] = number;
    }
}

cudaError_t launch_make_pairs(RecordList records, const uint32_t *order, uint32_t word,
                              SortPairs pairs, cudaStream_t stream)
{
    return LAUNCH(make_pairs, blocks_for(records.count), 0, stream, records, order, word, pairs);
}
