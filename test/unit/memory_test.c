/* Counted memory, and the block cache behind it. */
#include "split_fixture.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MEGABYTE ((size_t)1 << 20)

/* From the C library, from pages of their own, and from huge pages. */
static const size_t SIZES[] = {0, 1, 300, 5000, 40000, 700000, 2 * MEGABYTE, 5 * MEGABYTE + 1};

static atomic_bool system_is_full;

/* These two stand before the C library's. A sanitizer may call them while it starts. */
__attribute__((no_sanitize("address", "thread"))) void *mmap(void *addr, size_t len, int prot,
                                                             int flags, int fd, off_t offset)
{
    if (system_is_full)
        return MAP_FAILED;
    return ((__typeof__(&mmap))dlsym(RTLD_NEXT, "mmap"))(addr, len, prot, flags, fd, offset);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    void *block;

    return !system_is_full && posix_memalign(&block, alignment, size) == 0 ? block : NULL;
}

static bool is_filled(const unsigned char *bytes, size_t size, unsigned char value)
{
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void the_system_may_refuse(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);
    unsigned char *kept[] = {memset(memory_alloc(memory, 1000), 7, 1000),
                             memset(memory_alloc(memory, 3 * MEGABYTE), 7, 3 * MEGABYTE)};
    size_t available = memory_available(memory);
    bool refused = true;

    system_is_full = true;
    for (size_t i = 0; i < COUNT_OF(SIZES); i++)
        refused = refused && !memory_alloc(memory, SIZES[i]);
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        refused = refused && !memory_grow(memory, kept[i], 9 * MEGABYTE);
    system_is_full = false;
    assert_true(refused);
    assert_int_equal(memory_available(memory), available);
    assert_true(is_filled(kept[0], 1000, 7) && is_filled(kept[1], 3 * MEGABYTE, 7));
    memory_destroy(memory);
}

static void blocks_count_against_the_limit(void **state)
{
    Memory *memory = memory_create(1000);
    void *block = memory_alloc(memory, 600);

    assert_int_equal(memory_available(memory), 400);
    assert_null(memory_alloc(memory, 401));
    assert_null(memory_grow(memory, block, 1001));
    block = memory_grow(memory, block, 1000);
    assert_non_null(block);
    block = memory_grow(memory, block, 10);
    assert_int_equal(memory_available(memory), 990);
    memory_free(memory, block);
    memory_free(memory, NULL);
    assert_int_equal(memory_peak(memory), 1000);
    destroy_emptied(memory, 1000);
}

static void absurd_sizes_are_refused(void **state)
{
    Memory *memory = memory_create(SIZE_MAX);

    assert_null(memory_alloc(memory, SIZE_MAX));
    assert_null(memory_alloc_zero(memory, SIZE_MAX / 2));
    destroy_emptied(memory, SIZE_MAX);
}

static void blocks_are_aligned_and_may_be_read_past_their_end(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        volatile char *block = memory_alloc(memory, SIZES[i]);

        assert_int_equal((uintptr_t)block % MEMORY_ALIGNMENT, 0);
        (void)block[SIZES[i] + MEMORY_ALIGNMENT - 1];
    }
    memory_destroy(memory);
}

static void a_zeroed_block_is_zero_even_if_it_was_used_before(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (size_t i = 0; i < 3 * COUNT_OF(SIZES); i++) {
        unsigned char *block = memory_alloc_zero(memory, SIZES[i / 3]);

        assert_true(is_filled(block, SIZES[i / 3], 0));
        memory_free(memory, memset(block, 0xFF, SIZES[i / 3]));
    }
    destroy_emptied(memory, AMPLE_MEMORY);
}

static void a_block_keeps_its_bytes_at_any_new_size(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (size_t from = 0; from < COUNT_OF(SIZES); from++) {
        for (size_t to = 0; to < COUNT_OF(SIZES); to++) {
            unsigned char mark = (unsigned char)(1 + from * COUNT_OF(SIZES) + to);
            unsigned char *block =
                memset(memory_grow(memory, NULL, SIZES[from]), mark, SIZES[from]);

            block = memory_grow(memory, block, SIZES[to]);
            assert_true(is_filled(block, SIZES[from < to ? from : to], mark));
            memory_free(memory, memset(block, 0, SIZES[to]));
        }
    }
    destroy_emptied(memory, AMPLE_MEMORY);
}

static void the_block_cache_is_bounded_and_serves_the_next_query(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    memory_cache_for_threads(1);
    for (int i = 0; i < 200; i++)
        assert_non_null(memory_alloc(memory, MEGABYTE));
    memory_destroy(memory);
    assert_in_range(memory_cached_bytes(), 32 * MEGABYTE, 64 * MEGABYTE);
    memory_cache_for_threads(0);
    size_t cached = memory_cached_bytes();

    assert_in_range(cached, MEGABYTE, 16 * MEGABYTE);
    memory = memory_create(AMPLE_MEMORY);
    assert_non_null(memory_alloc(memory, MEGABYTE));
    assert_int_equal(memory_cached_bytes(), cached - MEGABYTE);
    memory_destroy(memory);
}

static void the_block_cache_gives_way_to_a_budget(void **state)
{
    Memory *memory = memory_create(AMPLE_MEMORY);

    for (int i = 0; i < 8; i++)
        assert_non_null(memory_alloc(memory, MEGABYTE));
    memory_destroy(memory);
    memory_cache_within(6 * MEGABYTE);
    assert_in_range(memory_cached_bytes(), 4 * MEGABYTE, 6 * MEGABYTE);
    memory = memory_create(AMPLE_MEMORY);
    assert_non_null(memory_alloc(memory, 4 * MEGABYTE));
    assert_in_range(memory_cached_bytes(), 0, 2 * MEGABYTE);
    memory_destroy(memory);
    memory_cache_within(SIZE_MAX);
}

static atomic_int spoilt_blocks;

static void churn(void *memory, size_t index, int thread)
{
    size_t size = 1 + index * 7919 % 100000;
    unsigned char *block = memory_alloc(memory, size);
    unsigned char *grown =
        block ? memory_grow(memory, memset(block, thread, size), 2 * size) : NULL;

    spoilt_blocks += grown && !is_filled(grown, size, (unsigned char)thread);
    memory_free(memory, grown ? grown : block);
}

static void threads_share_one_limit(void **state)
{
    Memory *memory = memory_create(250000);
    Team *team = team_create(3, patient_leader());

    team_for_each(team, 5000, churn, memory);
    team_destroy(team);
    assert_int_equal(spoilt_blocks, 0);
    assert_in_range(memory_peak(memory), 190000, 250000);
    destroy_emptied(memory, 250000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_system_may_refuse),
        cmocka_unit_test(blocks_count_against_the_limit),
        cmocka_unit_test(absurd_sizes_are_refused),
        cmocka_unit_test(blocks_are_aligned_and_may_be_read_past_their_end),
        cmocka_unit_test(a_zeroed_block_is_zero_even_if_it_was_used_before),
        cmocka_unit_test(a_block_keeps_its_bytes_at_any_new_size),
        cmocka_unit_test(the_block_cache_is_bounded_and_serves_the_next_query),
        cmocka_unit_test(the_block_cache_gives_way_to_a_budget),
        cmocka_unit_test(threads_share_one_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
