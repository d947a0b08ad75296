/*
 * Memory that threads may use, counted against a limit.
 *
 * Every block belongs to a Memory and goes when that does, so code that an error or a cancel
 * interrupts leaks nothing. All calls but create and destroy are thread-safe.
 */
#ifndef SPLIT_MEMORY_H
#define SPLIT_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

typedef struct Memory Memory;

/* Bytes in a line of the processor's cache. */
#define MEMORY_LINE 64
/* Blocks are aligned to this, and this many bytes past their end may be read. */
#define MEMORY_ALIGNMENT MEMORY_LINE

Memory *memory_create(size_t limit);
void memory_destroy(Memory *memory);

/* These return NULL past the limit or when the system has no more. A failed grow keeps its block.
 */
void *memory_alloc(Memory *memory, size_t size);
void *memory_alloc_zero(Memory *memory, size_t size);
void *memory_grow(Memory *memory, void *block, size_t size); /* also from NULL, or to less */
void memory_free(Memory *memory, void *block);               /* also NULL */

/*
 * Counts `size` bytes that are held elsewhere. The peak gets them all, and the limit at most
 * `most`, as far as they fit. Returns what the limit got, which memory_uncount gives back.
 */
size_t memory_count(Memory *memory, size_t size, size_t most);
void memory_uncount(Memory *memory, size_t counted);

size_t memory_available(const Memory *memory);
size_t memory_peak(const Memory *memory);

/*
 * The process keeps some freed blocks for later queries: few while it has no extra threads, more
 * for each that it has, and none that would take all its blocks past the latest query's budget.
 */
void memory_cache_for_threads(int extra_threads);
void memory_cache_within(size_t budget);
size_t memory_cached_bytes(void);

#endif
