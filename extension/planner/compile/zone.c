/* Time zone conversion, by binary search in a table of the zone's UTC offset transitions. */
#include "postgres.h"

#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "program/scalar_time.h"

/* Daylight saving's transitions never end. A row outside the years 2 to 2200 causes the rerun. */
#define FIRST_COVERED_DATE (FIRST_DATE_OF_YEAR_ONE + 365)
#define LAST_COVERED_DATE (200 * 365)

typedef struct KnownZone {
    pg_tz *zone;
    int table;
} KnownZone;

/*
 * Abbreviations come first in PostgreSQL's look-up, and none has a slash. A zone that counts leap
 * seconds is more than a table of offsets.
 */
pg_tz *zone_named(const Const *name)
{
    const char *spelling = name ? TextDatumGetCString(name->constvalue) : "";
    pg_tz *zone =
        strchr(spelling, '/') || pg_strcasecmp(spelling, "UTC") == 0 ? pg_tzset(spelling) : NULL;

    return zone && pg_tz_acceptable(zone) ? zone : NULL;
}

static int add_zone_table(Builder *builder, pg_tz *zone)
{
    const int64 end = LAST_COVERED_DATE * DAY_MICROSECONDS;
    WordMapEntry entry = {FIRST_COVERED_DATE * DAY_MICROSECONDS, 0};
    ZoneTable header = {0};
    StringInfoData table;

    initStringInfo(&table);
    appendBinaryStringInfo(&table, (char *)&header, sizeof header);
    while (entry.key < end) {
        pg_time_t from = timestamptz_to_time_t(entry.key);
        pg_time_t change;
        long offset;
        long next_offset;
        int is_summer;
        int found = pg_next_dst_boundary(&from, &offset, &is_summer, &change, &next_offset,
                                         &is_summer, zone);

        if (found < 0)
            break;
        entry.value = offset * USECS_PER_SEC;
        appendBinaryStringInfo(&table, (char *)&entry, sizeof entry);
        entry.key = found ? time_t_to_timestamptz(change) : END_TIMESTAMP - 2 * DAY_MICROSECONDS;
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
