/*
 * A temporary file that any thread may append to and read.
 *
 * Only the backend may create the file and account for its size. It does both whenever it polls for
 * interrupts (executor/temp_file.c), and a writer waits for that if it has to.
 */
#ifndef HOST_SPILL_SPILL_FILE_H
#define HOST_SPILL_SPILL_FILE_H

#include <stdint.h>

#include "host/thread_pool.h"

#define NO_OFFSET (-1)

typedef struct SpillFile {
    atomic_int descriptor; /* negative until the file exists */
    _Atomic int64_t size;  /* with what writers have reserved, but not yet written */
    _Atomic int64_t limit; /* no write ends past this */
    atomic_int error;      /* the errno of a read or a write that failed */
} SpillFile;

/* Returns where the bytes lie, or NO_OFFSET after an error or if the team is stopping. */
int64_t spill_file_append(SpillFile *file, const void *bytes, size_t size, TeamThread thread);
bool spill_file_read(SpillFile *file, void *into, size_t size, int64_t offset);

#endif
