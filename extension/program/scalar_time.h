/*
 * Calendar and time zone operations. Dates are days, and timestamps microseconds, from 2000-01-01;
 * the extremes of their types are the infinities. Calendar arithmetic covers the years from 1 on.
 */
#ifndef PROGRAM_SCALAR_TIME_H
#define PROGRAM_SCALAR_TIME_H

#include "program/operands.h"
#include "program/tables.h"

#define DAY_MICROSECONDS 86400000000LL
#define FIRST_DATE (-2451545)
#define LAST_DATE 2145031948
#define LAST_TIMESTAMP_DATE 106751982
#define FIRST_DATE_OF_YEAR_ONE (-730119)
#define LAST_YEAR 5874897

/* Counting from 0000-03-01 puts each leap day at the end of its year, century and 400 years. */
#define DAYS_FROM_MARCH_OF_YEAR_ZERO 730425U
#define DAYS_IN_400_YEARS 146097U

typedef struct CivilDate {
    uint32_t year, month, day;
} CivilDate;

BOTH_ARMS bool date_is_infinite(int64_t date)
{
    return date == INT32_MIN || date == INT32_MAX;
}

BOTH_ARMS bool timestamp_is_infinite(int64_t timestamp)
{
    return timestamp == INT64_MIN || timestamp == INT64_MAX;
}

BOTH_ARMS bool date_in_calendar(int64_t date)
{
    return date >= FIRST_DATE_OF_YEAR_ONE && date <= LAST_DATE;
}

BOTH_ARMS CivilDate civil_from_date(int64_t date)
{
    uint32_t days = (uint32_t)date + DAYS_FROM_MARCH_OF_YEAR_ZERO;
    uint32_t in_era = days % DAYS_IN_400_YEARS;
    uint32_t century = (4 * in_era + 3) / DAYS_IN_400_YEARS;
    uint32_t in_century = in_era - century * 36524;
    uint32_t year = (4 * in_century + 3) / 1461;
    uint32_t in_year = in_century - year * 1461 / 4;
    uint32_t from_march = (5 * in_year + 2) / 153;
    CivilDate civil = {days / DAYS_IN_400_YEARS * 400 + century * 100 + year + (from_march >= 10),
                       from_march >= 10 ? from_march - 9 : from_march + 3,
                       in_year - (153 * from_march + 2) / 5 + 1};

    return civil;
}

/* The month may be 13. */
BOTH_ARMS int64_t first_of_month(uint32_t year, uint32_t month)
{
    uint32_t years = year - (month < 3);
    uint32_t from_march = month < 3 ? month + 9 : month - 3;

    return (int64_t)(years * 365 + years / 4 - years / 100 + years / 400 +
                     (153 * from_march + 2) / 5) -
           DAYS_FROM_MARCH_OF_YEAR_ZERO;
}

/* The first day of year 1 was a Monday. */
BOTH_ARMS int64_t days_since_monday(int64_t date)
{
    return (uint32_t)(date - FIRST_DATE_OF_YEAR_ONE) % 7;
}

BOTH_ARMS Value op_DATE_TO_TIMESTAMP(Operands in)
{
    if (date_is_infinite(in.a.low))
        return value_word(in.a.low < 0 ? INT64_MIN : INT64_MAX);
    if (in.a.low < FIRST_DATE || in.a.low > LAST_TIMESTAMP_DATE)
        return value_absent(FAULT_ERROR);
    return value_word(in.a.low * DAY_MICROSECONDS);
}

BOTH_ARMS Value op_TIMESTAMP_TO_DATE(Operands in)
{
    if (timestamp_is_infinite(in.a.low))
        return value_word(in.a.low < 0 ? INT32_MIN : INT32_MAX);
    return value_word(in.a.low / DAY_MICROSECONDS - (in.a.low % DAY_MICROSECONDS < 0));
}

BOTH_ARMS Value op_DATE_TRUNCATE(Operands in)
{
    if (date_is_infinite(in.a.low) || in.step->mode == UNIT_DAY)
        return in.a;
    if (!date_in_calendar(in.a.low))
        return value_absent(FAULT_UNFIT);
    if (in.step->mode == UNIT_WEEK)
        return value_word(in.a.low - days_since_monday(in.a.low));

    CivilDate civil = civil_from_date(in.a.low);

    if (in.step->mode == UNIT_MONTH)
        return value_word(in.a.low - (civil.day - 1));
    return value_word(
        first_of_month(civil.year, in.step->mode == UNIT_YEAR ? 1 : (civil.month - 1) / 3 * 3 + 1));
}

BOTH_ARMS Value op_DATE_PART(Operands in)
{
    int64_t date = in.a.low;

    if (!date_in_calendar(date))
        return value_absent(FAULT_UNFIT);
    /* An ISO week belongs to the year of its Thursday. */
    if (in.step->mode == UNIT_WEEK || in.step->mode == UNIT_ISO_YEAR)
        date += 3 - days_since_monday(date);

    CivilDate civil = civil_from_date(date);

    switch (in.step->mode) {
    case UNIT_DAY:
        return value_word(civil.day);
    case UNIT_WEEK:
        return value_word((date - first_of_month(civil.year, 1)) / 7 + 1);
    case UNIT_MONTH:
        return value_word(civil.month);
    case UNIT_QUARTER:
        return value_word((civil.month + 2) / 3);
    case UNIT_DAY_OF_WEEK:
        return value_word((days_since_monday(date) + 1) % 7);
    case UNIT_ISO_DAY_OF_WEEK:
        return value_word(days_since_monday(date) + 1);
    case UNIT_DAY_OF_YEAR:
        return value_word(date - first_of_month(civil.year, 1) + 1);
    default:
        return value_word(civil.year);
    }
}

/* A day that the new month lacks becomes its last. */
BOTH_ARMS Value op_DATE_ADD_MONTHS(Operands in)
{
    if (!date_in_calendar(in.a.low) || in.b.low != (int32_t)in.b.low)
        return value_absent(FAULT_UNFIT);

    CivilDate civil = civil_from_date(in.a.low);
    int64_t months = (int64_t)civil.year * 12 + civil.month - 1 + in.b.low;

    if (months < 12 || months / 12 > LAST_YEAR)
        return value_absent(FAULT_UNFIT);

    uint32_t year = (uint32_t)months / 12;
    uint32_t month = (uint32_t)months % 12 + 1;
    int64_t date = first_of_month(year, month) + civil.day - 1;
    int64_t last = first_of_month(year, month + 1) - 1;

    return value_word(date < last ? date : last);
}

BOTH_ARMS Value op_UTC_TO_LOCAL(Operands in)
{
    const ZoneTable *zone = (const ZoneTable *)in.table;
    int64_t rank = word_map_rank(zone, in.a.low);

    if (timestamp_is_infinite(in.a.low))
        return in.a;
    if (rank == 0 || rank == zone->count)
        return value_absent(FAULT_UNFIT);
    return value_word(in.a.low + word_map_entries(zone)[rank - 1].value);
}

/* Of the two readings of a skipped or repeated local time, PostgreSQL takes the later instant. */
BOTH_ARMS Value op_LOCAL_TO_UTC(Operands in)
{
    const ZoneTable *zone = (const ZoneTable *)in.table;

    if (timestamp_is_infinite(in.a.low))
        return in.a;

    int64_t rank = word_map_rank(zone, (int64_t)((uint64_t)in.a.low - DAY_MICROSECONDS));

    if (rank == 0 || rank == zone->count)
        return value_absent(FAULT_UNFIT);

    WordMapEntry change = word_map_entries(zone)[rank];
    int64_t before = in.a.low - word_map_entries(zone)[rank - 1].value;
    int64_t after = in.a.low - change.value;

    if (before < change.key && after < change.key)
        return value_word(before);
    if (before >= change.key && after >= change.key)
        return value_unless(rank + 1 == zone->count, FAULT_UNFIT, after);
    return value_word(before > after ? before : after);
}

#endif
