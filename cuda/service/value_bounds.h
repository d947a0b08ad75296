/* Bounds on values, from the zone maps of columns through the steps of a program. */
#ifndef SERVICE_VALUE_BOUNDS_H
#define SERVICE_VALUE_BOUNDS_H

#include "program/program.h"
#include "program/segment.h"

struct Interval {
    bool is_within(Interval outer) const
    {
        return min >= outer.min && max <= outer.max;
    }
    int64_t min;
    int64_t max;
};

constexpr Interval ANY_WORD = {INT64_MIN, INT64_MAX};
constexpr Interval NARROW_WORD = {INT32_MIN, INT32_MAX};

/* The intervals hold for the live rows that have no state. */
struct ValueBounds {
    Interval low = {0, 0};
    Interval high = {0, 0};
    unsigned states = 0;  /* the bits that may occur */
    bool checked = false; /* the step that made it may fail by itself */
};

ValueBounds bounds_union(const ValueBounds &left, const ValueBounds &right);
ValueBounds column_bounds(const Column &header);
/* For any step but a constant or an input. Of `table`, only a build column's header is read. */
ValueBounds step_bounds(const Step &step, ProgramTable table, const ValueBounds &a,
                        const ValueBounds &b, const ValueBounds &c);

#endif
