/* The cluster's pool of memory beyond work_mem: split_exec.extra_memory. */
#ifndef EXECUTOR_EXTRA_MEMORY_H
#define EXECUTOR_EXTRA_MEMORY_H

#include "split/memory.h"

void extra_memory_install(void);
MemoryPool extra_memory_pool(void);

#endif
