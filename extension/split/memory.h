/*
 * A Memory is a thread-safe memory context with a limit, for code that cannot call palloc.
 *
 * Every block belongs to a Memory and is freed with it, so code that an error or a cancel
 * interrupts leaks nothing. Allocating and freeing are thread-safe.
 */
#ifndef SPLIT_MEMORY_H
#define SPLIT_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct Memory Memory;

/* Bytes in a line of the processor's cache. */
#define MEMORY_LINE 64
/* Blocks are aligned to this, and this many bytes past their end may be read. */
#define MEMORY_ALIGNMENT MEMORY_LINE

/* Bytes that several processes may borrow. `lent` may lie in shared memory. */
typedef struct MemoryPool {
    atomic_size_t *lent;
    size_t size;
} MemoryPool;

Memory *memory_create(size_t limit);

/*
 * A budget has a soft limit, for operators that can spill. Past its own bytes it borrows from the
 * pool, and past those it is overdrawn: no allocation fails, but memory_available gives 0.
 */
Memory *memory_create_budget(size_t own_bytes, MemoryPool pool);
void memory_repay(Memory *budget); /* returns to the pool what is no longer in use */

/* A part counts against its budget, and goes with it at the latest. Any thread may make one. */
Memory *memory_create_part(Memory *budget);

void memory_reset(Memory *memory); /* frees every block */
void memory_destroy(Memory *memory);

/* These return NULL past the limit or if out of memory. A failed grow keeps its block. */
void *memory_alloc(Memory *memory, size_t size);
void *memory_alloc_zero(Memory *memory, size_t size);
void *memory_grow(Memory *memory, void *block, size_t size); /* also from NULL, or to less */
void memory_free(Memory *memory, void *block);               /* also NULL */

/*
 * Accounts for `size` bytes that were allocated elsewhere, and never fails. All of them count
 * towards the peak. At most `most` are charged to the limit, fewer if they do not fit. Returns the
 * bytes charged, to be passed to memory_uncount.
 */
size_t memory_count(Memory *memory, size_t size, size_t most);
void memory_uncount(Memory *memory, size_t counted);

size_t memory_used(const Memory *memory);
size_t memory_available(const Memory *memory); /* with what the pool could lend now */
size_t memory_peak(const Memory *memory);
size_t memory_take_peak(Memory *memory); /* and measures afresh from here */

/*
 * Bounds of the block cache, which keeps freed blocks for later queries. It keeps few while the
 * process has no extra threads, more for each that it has, and none that would take all the
 * process's blocks past the latest query's budget.
 */
void memory_cache_for_threads(int extra_threads);
void memory_cache_within(size_t budget);
size_t memory_cached_bytes(void);

#endif
