/* Time zone look-up and fingerprints, through PostgreSQL's own time zone library. */
#include "postgres.h"

#include "common/hashfn.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "storage/time_zones.h"

/* Recurring rules apply outside these years, 1800 to 2500, and repeat every 400 years. */
#define FIRST_HASHED_TIME (-200 * 365 * USECS_PER_DAY)
#define LAST_HASHED_TIME (500 * 365 * USECS_PER_DAY)

typedef struct Fingerprint {
    pg_tz *zone;
    uint64 hash;
} Fingerprint;

pg_tz *zone_for_name(const char *name)
{
    char *lower = downcase_truncate_identifier(name, (int)strlen(name), false);
    int offset;
    int kind = zone_abbreviation_kind(lower, &offset);
    pg_tz *zone = NULL;

    if (kind == TZ || kind == DTZ)
        zone = pg_tzset_offset(-offset);
    else if (kind == UNKNOWN_FIELD)
        zone = pg_tzset(name);
    pfree(lower);
    return zone && pg_tz_acceptable(zone) ? zone : NULL;
}

pg_tz *zone_named(const Const *name)
{
    return name ? zone_for_name(TextDatumGetCString(name->constvalue)) : NULL;
}

bool zone_period_from(pg_tz *zone, TimestampTz start, ZonePeriod *period)
{
    pg_time_t from = timestamptz_to_time_t(start);
    pg_time_t change;
    long next_offset;
    int is_summer;
    int found = pg_next_dst_boundary(&from, &period->offset, &is_summer, &change, &next_offset,
                                     &is_summer, zone);

    period->start = start;
    period->stop = found > 0 ? time_t_to_timestamptz(change) : DT_NOEND;
    return found >= 0;
}

static uint64 hash_text(const char *text, uint64 seed)
{
    return hash_bytes_extended((const unsigned char *)text, (int)strlen(text), seed);
}

static uint64 hash_rules(pg_tz *zone)
{
    uint64 hash = hash_text(pg_get_timezone_name(zone), 0);
    ZonePeriod period = {.stop = FIRST_HASHED_TIME};

    while (period.stop < LAST_HASHED_TIME && zone_period_from(zone, period.stop, &period)) {
        pg_time_t start = timestamptz_to_time_t(period.start);
        const struct pg_tm *local = pg_localtime(&start, zone);

        hash = hash_combine64(hash_combine64(hash, period.start), period.offset);
        hash = hash_text(local ? local->tm_zone : "", hash);
    }
    return hash;
}

/* A backend never frees or reloads a zone. */
uint64 zone_fingerprint(pg_tz *zone)
{
    static List *known;
    ListCell *cell;

    foreach (cell, known) {
        if (((Fingerprint *)lfirst(cell))->zone == zone)
            return ((Fingerprint *)lfirst(cell))->hash;
    }

    MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
    Fingerprint *found = palloc(sizeof *found);

    *found = (Fingerprint){zone, hash_rules(zone)};
    known = lappend(known, found);
    MemoryContextSwitchTo(caller);
    return found->hash;
}
