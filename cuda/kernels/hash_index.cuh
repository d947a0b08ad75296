/*
 * A concurrent hash table with linear probing, which gives dense numbers to group keys (hash
 * aggregation) and to strings (interning). A thread claims an empty slot by compare-and-swap.
 *
 * Inserting is idempotent, so a warp that finds the table full can pause, and repeat its round once
 * the service has grown the table.
 */
#ifndef KERNELS_HASH_INDEX_CUH
#define KERNELS_HASH_INDEX_CUH

#include "kernels/joins.cuh"

constexpr uint32_t NO_ROOM = UINT32_MAX;
/* In a slot's low half, while the key is being stored. */
constexpr uint32_t BEING_ADDED = UINT32_MAX;

/* add() stores the key and returns its number, or NO_ROOM. */
template <typename Equals, typename Add>
DEVICE uint32_t find_or_add(const HashIndex &index, uint64_t hash, Equals equals, Add add)
{
    uint32_t tag = (uint32_t)(hash >> 32);
    Counter tagged = (Counter)tag << 32;

    for (uint32_t place = tag;; place++) {
        Counter *slot = index.slots + (place & index.slot_mask);
        /* Slots and keys from earlier launches never change, so the L1 cache may serve them. */
        Counter seen = __ldca(slot);

        while ((uint32_t)seen - 1 >= index.stable_count) {
            seen = __nv_atomic_load_n(slot, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE);
            if (seen == (tagged | BEING_ADDED)) {
                __nanosleep(SPIN_NANOSECONDS);
            } else if (seen != 0) {
                break;
            } else if (atomicCAS(slot, 0, tagged | BEING_ADDED) == 0) {
                uint32_t number = add();

                __nv_atomic_store_n(slot, number == NO_ROOM ? 0 : tagged | (number + 1),
                                    __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE);
                return number;
            }
        }
        if (seen >> 32 == tag && equals((uint32_t)seen - 1))
            return (uint32_t)seen - 1;
    }
}

DEVICE uint32_t take_number(const HashIndex &index, Counter *count)
{
    Counter number = atomicAdd(count, 1);

    return number < index.capacity ? (uint32_t)number : NO_ROOM;
}

DEVICE uint32_t number_string(const Scan &scan, Value text)
{
    const StringView &strings = scan.strings;
    auto equals = [&](uint32_t number) {
        StringPlace place = strings.places[number];

        return text_equal(text, value_text(strings.bytes + place.start, (int64_t)place.length));
    };
    auto add = [&] {
        uint64_t length = (uint64_t)text.high;
        uint64_t start = atomicAdd(&scan.status->string_bytes, length);
        uint32_t number = start + length > strings.byte_capacity
                              ? NO_ROOM
                              : take_number(strings.index, &scan.status->strings);

        if (number != NO_ROOM) {
            strings.places[number] = {start, length};
            for (uint64_t i = 0; i < length; i++)
                strings.bytes[start + i] = text_bytes(text)[i];
        }
        return number;
    };

    return find_or_add(strings.index, hash_text(text), equals, add);
}

/* Returns false if any lane of the warp found the table full. */
template <typename Result, typename Text>
DEVICE bool intern_strings(const Scan &scan, const Tile &tile, Result &result, const Text &text)
{
    States states = states_of(tile, text);
    uint32_t number = 0;

    FOR_EACH_ROW(row, tile.live & ~rows_with(states))
    {
        number = number_string(scan, value_of(tile, text, 0, row));
        if (number == NO_ROOM)
            break;
        set_low(tile, result, row, number);
    }
    set_states(tile, result, states);
    return !warp_any(number == NO_ROOM);
}

DEVICE int64_t *record_at(const RecordView &records, uint64_t number)
{
    return records.words + number * records.stride;
}

/*
 * Tries each row's first slot for a group of an earlier launch. It is unrolled and has no branch,
 * so the cache misses of a thread's rows overlap. Returns the rows whose group it put in the
 * result.
 */
template <typename Result, typename List>
DEVICE RowMask find_stable_groups(const Scan &scan, const Tile &tile, Result &result, List keys)
{
    const HashIndex &index = scan.records.index;
    RowMask found = 0;

    if (index.stable_count == 0)
        return 0;
    FOR_ALL_ROWS(row)
    {
        /* Dead rows all read slot 0, which stays in the cache. */
        uint32_t tag = (uint32_t)(hash_keys(tile, keys, row) >> 32) * (tile.live >> row & 1);
        Counter seen = __ldca(index.slots + (tag & index.slot_mask));
        uint32_t number = (uint32_t)seen - 1;

        /* The keys decide, so a row that has no candidate may as well try group 0. */
        number = seen >> 32 == tag && number < index.stable_count ? number : 0;
        set_low(tile, result, row, number);
        found |= (RowMask)keys_equal(tile, keys, row, record_at(scan.records, number)) << row;
    }
    return found;
}

/*
 * Puts each row's group number in the result, unless it is `found` already. Returns false if any
 * lane found the table full.
 */
template <typename Result, typename List>
DEVICE bool find_groups(const Scan &scan, Tile &tile, Result &result, List keys, RowMask found)
{
    const RecordView &records = scan.records;
    uint32_t group = 0;

    tile.live = rows_without_faults(tile, tile.live, keys);
    FOR_EACH_ROW(row, tile.live & ~found)
    {
        auto equals = [&](uint32_t number) {
            return keys_equal(tile, keys, row, record_at(records, number));
        };
        auto add = [&] {
            uint32_t number = take_number(records.index, &scan.status->records);

            if (number != NO_ROOM)
                store_listed_words(tile, keys, row, record_at(records, number));
            return number;
        };

        group = find_or_add(records.index, hash_keys(tile, keys, row), equals, add);
        if (group == NO_ROOM)
            break;
        set_low(tile, result, row, group);
    }
    return !warp_any(group == NO_ROOM);
}

#endif
