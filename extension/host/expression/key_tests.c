/*
 * Tests a scan's keys against the bitmap or the Bloom filter of a join's build side
 * (host/key_filter.h). A bitmap may also decide a whole segment, by the bits of its zone map.
 */
#include <assert.h>

#include "host/expression/methods.h"
#include "program/dispatch.h"
#include "program/tables.h"

/* Reading more bits than this for each segment would cost more than testing its rows. */
#define MAX_ZONE_BITS 65536

/*
 * Finds each bit's byte, and its place in that. A key outside the bitmap gets the bit that follows
 * it, which is 0.
 */
VECTOR_LOOP static void locate_bits(uint32_t *restrict bytes, uint8_t *restrict places,
                                    uint64_t bit_count, PackedVector bits, size_t count)
{
    uint32_t byte_order = little_endian(0x0706050403020100) & 7;
    uint64_t base = bits.base;

    WITH_WIDTH(Element, bits.width, {
        const Element *restrict data = bits.data;

        EACH_ROW (i, count) {
            uint64_t bit = base + data[i];
            uint64_t within = bit < bit_count ? bit : bit_count;

            bytes[i] = (uint32_t)(within / 8) ^ byte_order;
            places[i] = within % 8;
        }
    });
}

VECTOR_LOOP static void pick_bits(uint8_t *restrict bytes, const uint8_t *restrict places,
                                  size_t count)
{
    EACH_ROW (i, count) {
        uint8_t byte = bytes[i];

        byte = places[i] & 4 ? byte >> 4 : byte;
        byte = places[i] & 2 ? byte >> 2 : byte;
        bytes[i] = (places[i] & 1 ? byte >> 1 : byte) & 1;
    }
}

/* Only the loads are scalar. */
static void compute_bit_test(ExpressionExecutor *executor, Node *node)
{
    const Vector *key = node_vector(executor, node->a);
    PackedVector bits = key->low.width ? key->low : packed_of_words(node_words(executor, node->a));
    uint8_t *flags = executor_alloc(executor, 1);
    uint8_t *places = executor_alloc(executor, 1);
    uint32_t *bytes = executor_alloc(executor, sizeof *bytes);
    size_t count = executor->batch.count;

    assert(node->step->x / 8 <= UINT32_MAX);
    bits.base = (int64_t)((uint64_t)bits.base - (uint64_t)node->step->y);
    locate_bits(bytes, places, node->step->x, bits, count);
    packed_gather(flags, node_table(executor, node), 1, SIZE_MAX,
                  (PackedVector){bytes, 0, sizeof *bytes}, count);
    pick_bits(flags, places, count);
    node->vector = (Vector){.low = packed_of_flags(flags), .states = key->states};
}

static uint64_t count_bits(const uint64_t *bitmap, uint64_t first, uint64_t last)
{
    uint64_t count = 0;

    for (uint64_t word = first / 64; word <= last / 64; word++)
        count += __builtin_popcountll(
            bitmap[word] & (word == first / 64 ? UINT64_MAX << first % 64 : UINT64_MAX) &
            (word == last / 64 ? UINT64_MAX >> (63 - last % 64) : UINT64_MAX));
    return count;
}

void plan_bit_test(ExpressionExecutor *executor, Node *node)
{
    ZoneMap key = node->a->zone_map;
    Wide first = (Wide)key.min - node->step->y;
    Wide last = (Wide)key.max - node->step->y;

    use_method(node, compute_bit_test, COST_GATHER);
    first = first < 0 ? 0 : first;
    last = last < node->step->x ? last : node->step->x - 1;
    if (last - first > MAX_ZONE_BITS)
        return;

    uint64_t set = first <= last ? count_bits(node_table(executor, node), first, last) : 0;

    set_range(node, set > zone_map_span(key), set > 0, 1);
}

VECTOR_LOOP static void test_hashes(uint8_t *restrict flags, const uint64_t *restrict filter,
                                    uint64_t word_count, const int64_t *restrict hashes,
                                    size_t count)
{
    EACH_ROW (i, count)
        flags[i] = bloom_has(filter, word_count, hashes[i]);
}

static void compute_bloom_test(ExpressionExecutor *executor, Node *node)
{
    const int64_t *hashes = node_words(executor, node->a);
    uint8_t *flags = executor_alloc(executor, 1);

    test_hashes(flags, node_table(executor, node), node->step->x, hashes, executor->batch.count);
    node->vector = (Vector){.low = packed_of_flags(flags), .states = node->a->vector.states};
}

void plan_bloom_test(Node *node)
{
    use_method(node, compute_bloom_test, 2 * COST_GATHER);
}
