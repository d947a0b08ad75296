/* The build phase of a range join. */
#ifndef HOST_RANGE_BUILD_H
#define HOST_RANGE_BUILD_H

#include "host/build_side.h"

/* A build record starts with a key that is the same for all rows, and then has its range. */
#define RANGE_WORD 1

/*
 * The table of program/range_table.h. Rows with an empty range are in no window, nor are those
 * whose word `skip_word` is not 0. It fails as build_join_table does, and needs `workers`.
 */
ProgramTable build_range_table(const Records *rows, int skip_word, Memory *memory,
                               const Workers *workers);

/* About the most that it needs: the table and its temporaries. */
size_t range_table_bytes(size_t rows);

#endif
