/* Finds time zones by name as PostgreSQL does, and walks their transitions. Backend only. */
#ifndef STORAGE_TIME_ZONES_H
#define STORAGE_TIME_ZONES_H

#include "datatype/timestamp.h"
#include "nodes/primnodes.h"
#include "pgtime.h"

/* A time in which a zone's offset from UTC stays the same. */
typedef struct ZonePeriod {
    TimestampTz start;
    TimestampTz stop; /* DT_NOEND if the zone changes no more */
    long offset;      /* in seconds, east of Greenwich */
} ZonePeriod;

/*
 * The zone that AT TIME ZONE takes a name for. NULL if there is none, or if its offsets do not say
 * all: it counts leap seconds, or is an abbreviation whose meaning has changed over time.
 */
pg_tz *zone_for_name(const char *name);
pg_tz *zone_named(const Const *name); /* also NULL if `name` is */

/* The period from `start` to the zone's next transition. False if PostgreSQL cannot tell. */
bool zone_period_from(pg_tz *zone, TimestampTz start, ZonePeriod *period);

/* A hash of the zone's rules. Two backends may have read different releases of its file. */
uint64 zone_fingerprint(pg_tz *zone);

#endif
