/*
 * The build phase of a hash join: turns the build side's rows, given as records, into a hash table
 * and payload columns. The program carries these to both the CPU and the GPU.
 */
#ifndef HOST_BUILD_SIDE_H
#define HOST_BUILD_SIDE_H

#include "program/program.h"
#include "split/records.h"

#define NO_WORD (-1)

/*
 * These give the same bytes on any number of threads. The table's data is NULL for want of memory,
 * past 2^31 rows, or if the workers are stopping.
 *
 * Call them from thread 0. With NULL for `workers`, they use only that thread and never poll. With
 * workers, the records' words must not be on the stack, and neither must an array of several runs.
 */

/* A JoinTable keyed on the leading words. Rows whose word `skip_word` is not 0 never match. */
ProgramTable build_join_table(const Records *rows, int key_count, int skip_word, Memory *memory,
                              const Workers *workers);

/* Makes each key's chain start at its last row. False if the workers are stopping. */
bool reverse_join_chains(ProgramTable built, const Workers *workers);

/* A packed Column of these record words. The last two may be NO_WORD, as may skip_word above. */
ProgramTable build_column(const Records *rows, int low_word, int high_word, int state_word,
                          Memory *memory, const Workers *workers);

/* The most that build_join_table needs, for any keys: the table and its temporaries. */
size_t join_table_bytes(size_t rows, int key_count);

#endif
