/*
 * The merge is a hash join with the host's groups as its build side, which are the fewer. Each of
 * them is folded by exactly one thread, so no state needs a lock or an atomic operation.
 */
#include "kernels/grid_stride.cuh"
#include "kernels/hash_index.cuh"
#include "kernels/results.h"
#include "program/accumulator.h"

DEVICE bool has_key(const int64_t *record, const int64_t *key, uint32_t key_words)
{
    for (uint32_t word = 0; word < key_words; word++) {
        if (record[word] != key[word])
            return false;
    }
    return true;
}

static __global__ void count_ties(RecordList records, const uint32_t *order, uint32_t key_words,
                                  uint32_t limit, Counter *ties)
{
    const int64_t *last = &word_at(records, order[limit - 1], 0);
    Counter count = 0;

    FOR_EACH_ITEM(i, records.count - limit)
    {
        if (!has_key(&word_at(records, order[limit + i], 0), last, key_words))
            break;
        count++;
    }
    if (count)
        atomicAdd(ties, count);
}

cudaError_t launch_count_ties(RecordList records, const uint32_t *order, uint32_t key_words,
                              uint32_t limit, Counter *ties, cudaStream_t stream)
{
    return LAUNCH(count_ties, blocks_for(records.count - limit), 0, stream, records, order,
                  key_words, limit, ties);
}

static __global__ void pick(RecordList from, RecordList picks, RecordList into)
{
    FOR_EACH_ITEM(i, word_count(into))
    {
        uint64_t number = word_at(picks, i / into.stride, picks.stride - 1);

        into.words[i] = word_at(from, number < from.count ? number : 0, i % into.stride);
    }
}

cudaError_t launch_pick(RecordList from, RecordList picks, RecordList into, cudaStream_t stream)
{
    return LAUNCH(pick, blocks_for(word_count(into)), 0, stream, from, picks, into);
}

static __global__ void intern(const __grid_constant__ Scan scan, NewStrings strings)
{
    FOR_EACH_ITEM(i, strings.count)
    {
        StringPlace place = strings.places[i];

        strings.numbers[i] =
            number_string(scan, value_text(strings.bytes + place.start, (int64_t)place.length));
        if (strings.numbers[i] == NO_ROOM)
            break;
    }
}

cudaError_t launch_intern(const Scan &scan, NewStrings strings, cudaStream_t stream)
{
    return LAUNCH(intern, blocks_for(strings.count), 0, stream, scan, strings);
}

static __global__ void renumber(RecordList records, uint32_t word, NewStrings strings)
{
    FOR_EACH_ITEM(i, records.count)
    {
        int64_t &number = word_at(records, i, word);

        if ((uint64_t)number < strings.count)
            number = strings.numbers[number];
    }
}

cudaError_t launch_renumber(RecordList records, uint32_t word, NewStrings strings,
                            cudaStream_t stream)
{
    return LAUNCH(renumber, blocks_for(records.count), 0, stream, records, word, strings);
}

/* One atomic addition takes both a code and room for the bytes, so the starts ascend. */
static __global__ void make_dictionary(StringView strings, Dictionary dictionary)
{
    FOR_EACH_ITEM(i, dictionary.count)
    {
        StringPlace place = strings.places[dictionary.numbers ? dictionary.numbers[i] : i];
        Counter taken = atomicAdd(dictionary.cursor, Counter{1} << 32 | place.length);
        uint32_t code = (uint32_t)(taken >> 32);
        uint32_t start = (uint32_t)taken;

        dictionary.codes[i] = code;
        dictionary.starts[code + 1] = start + (uint32_t)place.length;
        for (uint64_t at = 0; at < place.length; at++)
            dictionary.bytes[start + at] = strings.bytes[place.start + at];
    }
}

cudaError_t launch_make_dictionary(StringView strings, Dictionary dictionary, cudaStream_t stream)
{
    return LAUNCH(make_dictionary, blocks_for(dictionary.count), 0, stream, strings, dictionary);
}

/* A word that numbers no string is NULL. */
DEVICE void pack_text(RecordList records, int32_t word, uint64_t row, uint32_t *codes,
                      uint8_t *nulls, const Dictionary &dictionary)
{
    uint64_t number = word_at(records, row, word);
    unsigned bits = 0;

    codes[row] = number < dictionary.count ? dictionary.codes[number] : 0;
    if (row % 8 != 0)
        return;
    for (unsigned bit = 0; bit < 8 && row + bit < records.count; bit++)
        bits |= ((uint64_t)word_at(records, row + bit, word) >= dictionary.count) << bit;
    nulls[row / 8] = (uint8_t)bits;
}

static __global__ void pack_column(RecordList records, int32_t word, Column header, Column *into,
                                   Dictionary dictionary)
{
    uint8_t *stream = (uint8_t *)into + header.low.offset;

    if (blockIdx.x == 0 && threadIdx.x == 0)
        *into = header;
    FOR_EACH_ITEM(row, records.count)
    {
        if (header.shape == SHAPE_TEXT)
            pack_text(records, word, row, (uint32_t *)stream, (uint8_t *)into + header.nulls,
                      dictionary);
        else
            ((uint64_t *)stream)[row] =
                (word < 0 ? row : (uint64_t)word_at(records, row, word)) - (uint64_t)header.low.min;
    }
}

cudaError_t launch_pack_column(RecordList records, int32_t word, Column header, Column *into,
                               Dictionary dictionary, cudaStream_t stream)
{
    return LAUNCH(pack_column, blocks_for(records.count), 0, stream, records, word, header, into,
                  dictionary);
}

DEVICE uint32_t *head_for(const GroupMerge &merge, const int64_t *key)
{
    uint64_t hash = 0;

    for (uint32_t word = 0; word < merge.key_words; word++)
        hash = hash_mix(hash, key[word]);
    return merge.heads + (hash & merge.head_mask);
}

/* The first link from this one on whose record has the key, or 0. */
DEVICE uint32_t find_key(const GroupMerge &merge, uint32_t link, const int64_t *key)
{
    while (link && !has_key(&word_at(merge.added, link - 1, 0), key, merge.key_words))
        link = merge.links[link - 1];
    return link;
}

DEVICE void fold_record(const GroupMerge &merge, int64_t *into, uint32_t link)
{
    const int64_t *from = &word_at(merge.added, link - 1, 0);
    unsigned faults = 0;

    for (uint32_t i = 0; i < merge.accumulator_count; i++) {
        const Accumulator *accumulator = &merge.accumulators[i];

        faults |=
            accumulator_fold(accumulator, into + accumulator->offset, from + accumulator->offset);
    }
    if (faults)
        atomicOr(&merge.status->faults, faults);
}

static __global__ void chain_added(const __grid_constant__ GroupMerge merge)
{
    FOR_EACH_ITEM(i, merge.added.count)
    {
        merge.links[i] =
            __nv_atomic_exchange_n(head_for(merge, &word_at(merge.added, i, 0)), (uint32_t)i + 1,
                                   __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
    }
}

static __global__ void fold_matches(const __grid_constant__ GroupMerge merge)
{
    FOR_EACH_ITEM(i, merge.groups.count)
    {
        int64_t *group = &word_at(merge.groups, i, 0);

        for (uint32_t link = *head_for(merge, group); (link = find_key(merge, link, group)) != 0;
             link = merge.links[link - 1]) {
            fold_record(merge, group, link);
            merge.is_folded[link - 1] = true;
        }
    }
}

/* Of the records with a new key, the first in their chain makes the group. */
static __global__ void append_others(const __grid_constant__ GroupMerge merge)
{
    FOR_EACH_ITEM(i, merge.added.count)
    {
        const int64_t *first = &word_at(merge.added, i, 0);

        if (merge.is_folded[i] || find_key(merge, *head_for(merge, first), first) != i + 1)
            continue;

        int64_t *group =
            &word_at(merge.groups, merge.groups.count + atomicAdd(&merge.status->new_groups, 1), 0);

        for (uint32_t word = 0; word < merge.added.stride; word++)
            group[word] = first[word];
        for (uint32_t link = merge.links[i]; (link = find_key(merge, link, first)) != 0;
             link = merge.links[link - 1])
            fold_record(merge, group, link);
    }
}

cudaError_t launch_merge_groups(const GroupMerge &merge, cudaStream_t stream)
{
    cudaError_t error = LAUNCH(chain_added, blocks_for(merge.added.count), 0, stream, merge);

    if (error == cudaSuccess)
        error = LAUNCH(fold_matches, blocks_for(merge.groups.count), 0, stream, merge);
    if (error == cudaSuccess)
        error = LAUNCH(append_others, blocks_for(merge.added.count), 0, stream, merge);
    return error;
}
