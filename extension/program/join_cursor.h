/* The walk over a probe row's matches, for every method of join. Both arms use it. */
#ifndef PROGRAM_JOIN_CURSOR_H
#define PROGRAM_JOIN_CURSOR_H

#include "program/range_table.h"
#include "program/scalar_array.h"

/*
 * Returns the cursor's match, and steps past it. `method` is the table's, which a loop may know as
 * a constant. Only an unnest reads `array`.
 */
BOTH_ARMS int32_t join_take_match(const JoinTable *table, unsigned method, Value array,
                                  MatchCursor *cursor)
{
    int32_t row = cursor->at;

    if (method == JOIN_BY_RANGE)
        return range_table_take(table, cursor);
    if (method == JOIN_BY_ARRAY)
        return array_take((const ArrayTable *)table, array, cursor);
    cursor->at = join_table_next(table)[row];
    return row;
}

#endif
