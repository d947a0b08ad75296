/*
 * The build phase of a hash join: turns the build side's rows, given as records, into a hash table
 * and payload columns. The program carries these to both the CPU and the GPU.
 */
#ifndef HOST_BUILD_SIDE_H
#define HOST_BUILD_SIDE_H

#include "program/program.h"
#include "split/polling.h"
#include "split/records.h"

#define NO_WORD (-1)

/* For want of memory, or past 2^31 rows, these return a table whose data is NULL. */

/* A JoinTable keyed on the leading words. Rows whose word `skip_word` is not 0 never match. */
ProgramTable build_join_table(const Records *rows, int key_count, int skip_word, Memory *memory,
                              InterruptCheck *check);

/* A packed Column of these record words. The last two may be NO_WORD, as may skip_word above. */
ProgramTable build_column(const Records *rows, int low_word, int high_word, int state_word,
                          Memory *memory, InterruptCheck *check);

#endif
