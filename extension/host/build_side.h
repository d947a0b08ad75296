/* Turns a join's build rows, given as records, into the tables that a program carries. */
#ifndef HOST_BUILD_SIDE_H
#define HOST_BUILD_SIDE_H

#include "program/program.h"
#include "split/polling.h"
#include "split/records.h"

#define NO_WORD (-1)

/* For want of memory, or past 2^31 rows, these return a table whose data is NULL. */

/* A JoinTable on the leading words. Rows whose word `skip_word` is not 0 get no slot. */
ProgramTable build_join_table(const Records *rows, int key_count, int skip_word, Memory *memory,
                              InterruptCheck *check);

/* A Column of the given record words. The last two may be NO_WORD, as may skip_word above. */
ProgramTable build_column(const Records *rows, int low_word, int high_word, int state_word,
                          Memory *memory, InterruptCheck *check);

#endif
