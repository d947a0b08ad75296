/* Time zone conversion, by binary search in a table of the zone's UTC offset transitions. */
#include "postgres.h"

#include "utils/timestamp.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "program/scalar_time.h"
#include "storage/time_zones.h"

/* Daylight saving's transitions never end. A row outside the years 2 to 2200 causes the rerun. */
#define FIRST_COVERED_DATE (FIRST_DATE_OF_YEAR_ONE + 365)
#define LAST_COVERED_DATE (200 * 365)

typedef struct KnownZone {
    pg_tz *zone;
    int table;
} KnownZone;

static int add_zone_table(Builder *builder, pg_tz *zone)
{
    const int64 end = LAST_COVERED_DATE * DAY_MICROSECONDS;
    WordMapEntry entry = {FIRST_COVERED_DATE * DAY_MICROSECONDS, 0};
    ZoneTable header = {0};
    StringInfoData table;

    initStringInfo(&table);
    appendBinaryStringInfo(&table, (char *)&header, sizeof header);
    for (ZonePeriod period; entry.key < end && zone_period_from(zone, entry.key, &period);) {
        entry.value = period.offset * USECS_PER_SEC;
        appendBinaryStringInfo(&table, (char *)&entry, sizeof entry);
        entry.key = period.stop == DT_NOEND ? END_TIMESTAMP - 2 * DAY_MICROSECONDS : period.stop;
    }
    appendBinaryStringInfo(&table, (char *)&entry, sizeof entry);
    ((ZoneTable *)table.data)->count = (int64)((table.len - sizeof header) / sizeof entry);
    return add_given_table(builder, table.data, table.len);
}

static int zone_table(Builder *builder, pg_tz *zone)
{
    Compilation *compilation = builder->compilation;
    ListCell *cell;

    foreach (cell, compilation->time_zones) {
        if (((KnownZone *)lfirst(cell))->zone == zone)
            return ((KnownZone *)lfirst(cell))->table;
    }

    KnownZone *known = palloc(sizeof *known);

    *known = (KnownZone){zone, add_zone_table(builder, zone)};
    compilation->time_zones = lappend(compilation->time_zones, known);
    return known->table;
}

/* An infinite timestamp stays as it is; a finite result must be in range. */
StepId emit_unless_infinite(Builder *builder, StepId timestamp, StepId result)
{
    StepId infinite =
        emit_binary(builder, OP_OR, emit_with(builder, OP_EQUAL, timestamp, INT64_MIN),
                    emit_with(builder, OP_EQUAL, timestamp, INT64_MAX));

    return emit_select(builder, infinite, timestamp,
                       emit_within(builder, result, MIN_TIMESTAMP, END_TIMESTAMP - 1, FAULT_ERROR));
}

StepId emit_zone_shift(Builder *builder, Operation direction, StepId timestamp, pg_tz *zone)
{
    long offset;

    if (!pg_get_timezone_offset(zone, &offset))
        return emit_lookup(builder, direction, zone_table(builder, zone), timestamp);
    if (offset == 0)
        return timestamp;
    return emit_unless_infinite(builder, timestamp,
                                emit_with(builder,
                                          direction == OP_UTC_TO_LOCAL ? OP_ADD : OP_SUBTRACT,
                                          timestamp, offset * USECS_PER_SEC));
}
