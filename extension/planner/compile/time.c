/* Compiles date and time functions into integer arithmetic and a few calendar steps. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "program/scalar.h"
#include "storage/time_zones.h"

#define UNIX_EPOCH_DATE (UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE)
#define MICROSECOND_DIGITS 6
#define LOW_HALF 0xFFFFFFFFLL

typedef struct Field {
    const char *name;
    DateUnit unit;
    int64 length; /* in microseconds for a part of a day, else 0 */
    int64 within; /* the length of the next larger part */
} Field;

static const Field fields[] = {{"second", UNIT_DAY, USECS_PER_SEC, USECS_PER_MINUTE},
                               {"minute", UNIT_DAY, USECS_PER_MINUTE, USECS_PER_HOUR},
                               {"hour", UNIT_DAY, USECS_PER_HOUR, USECS_PER_DAY},
                               {"day", UNIT_DAY},
                               {"week", UNIT_WEEK},
                               {"month", UNIT_MONTH},
                               {"quarter", UNIT_QUARTER},
                               {"year", UNIT_YEAR},
                               {"dow", UNIT_DAY_OF_WEEK},
                               {"isodow", UNIT_ISO_DAY_OF_WEEK},
                               {"doy", UNIT_DAY_OF_YEAR},
                               {"isoyear", UNIT_ISO_YEAR}};

static const char *field_name(const Call *call)
{
    const Const *name = argument_class(call, 0) == CLASS_TEXT ? constant_argument(call, 0) : NULL;

    return name ? TextDatumGetCString(name->constvalue) : "";
}

static const Field *field_named(const char *name)
{
    for (size_t i = 0; i < lengthof(fields); i++) {
        if (pg_strcasecmp(name, fields[i].name) == 0)
            return &fields[i];
    }
    return NULL;
}

static bool is_timestamp(TypeClass class)
{
    return class == CLASS_TIMESTAMP || class == CLASS_TIMESTAMPTZ;
}

static StepId emit_floor_quotient(Builder *builder, StepId value, int64 divisor)
{
    return emit_mode(builder, OP_DIVIDE, ROUND_DOWN, value, emit_word(builder, divisor));
}

static StepId emit_floor_rest(Builder *builder, StepId value, int64 divisor)
{
    StepId whole =
        emit_with(builder, OP_MULTIPLY, emit_floor_quotient(builder, value, divisor), divisor);

    return emit_binary(builder, OP_SUBTRACT, value, whole);
}

static StepId emit_finite(Builder *builder, Operand instant)
{
    int64 infinity = instant.class == CLASS_DATE ? INT32_MAX : INT64_MAX;

    return emit_within(builder, instant.step, -infinity, infinity - 1, FAULT_UNFIT);
}

/* From 17 on, the extreme months mark infinite intervals. */
IntervalSteps emit_interval_parts(Builder *builder, StepId interval)
{
    StepId high = emit_unary(builder, OP_HIGH, interval);
    StepId months = emit_floor_quotient(builder, high, LOW_HALF + 1);
    StepId biased_days = emit_with(
        builder, OP_BIT_XOR, emit_with(builder, OP_BIT_AND, high, LOW_HALF), -(int64)INT32_MIN);

    return (IntervalSteps){emit_within(builder, months, INT32_MIN + 1, INT32_MAX - 1, FAULT_UNFIT),
                           emit_with(builder, OP_ADD, biased_days, INT32_MIN),
                           emit_unary(builder, OP_LOW, interval)};
}

/* A timestamp that was made from a date gives that date back, if it was in range. */
StepId emit_date_of(Builder *builder, StepId timestamp)
{
    if (step_at(builder, timestamp)->operation != OP_DATE_TO_TIMESTAMP)
        return emit_unary(builder, OP_TIMESTAMP_TO_DATE, timestamp);

    StepId date = step_at(builder, timestamp)->a;
    StepId finite_or_early =
        emit_within(builder, date, INT32_MIN, LAST_TIMESTAMP_DATE, FAULT_ERROR);

    return emit_select(builder, emit_with(builder, OP_EQUAL, date, INT32_MAX), date,
                       finite_or_early);
}

static StepId emit_local(Builder *builder, Operand instant, pg_tz *zone)
{
    if (instant.class == CLASS_DATE)
        return emit_unary(builder, OP_DATE_TO_TIMESTAMP, instant.step);
    if (instant.class == CLASS_TIMESTAMP)
        return instant.step;
    return emit_zone_shift(builder, OP_UTC_TO_LOCAL, instant.step, zone);
}

static Operand from_local(Builder *builder, StepId local, TypeClass class, pg_tz *zone)
{
    if (class == CLASS_DATE)
        return operand_of(DATEOID, emit_date_of(builder, local));
    if (class == CLASS_TIMESTAMP)
        return operand_of(TIMESTAMPOID, local);
    return operand_of(TIMESTAMPTZOID, emit_zone_shift(builder, OP_LOCAL_TO_UTC, local, zone));
}

Operand to_instant_class(Builder *builder, Operand operand, TypeClass class)
{
    if (operand.class == class)
        return operand;
    return from_local(builder, emit_local(builder, operand, session_timezone), class,
                      session_timezone);
}

/* Months and days are added to the local time, each in a step of its own. */
static Operand add_calendar(Builder *builder, Operand instant, Operation operation, int64 amount)
{
    if (amount == 0)
        return instant;

    StepId local = emit_local(builder, instant, session_timezone);
    StepId date = emit_date_of(builder, local);
    StepId days =
        emit_binary(builder, OP_SUBTRACT, emit_with(builder, operation, date, amount), date);
    StepId moved =
        emit_binary(builder, OP_ADD, local, emit_with(builder, OP_MULTIPLY, days, USECS_PER_DAY));

    return from_local(builder, emit_unless_infinite(builder, local, moved), instant.class,
                      session_timezone);
}

static Operand add_interval(Builder *builder, const Call *call, int instant_at, int sign)
{
    const Const *constant = list_nth(call->arguments, !instant_at);

    if (!IsA(constant, Const))
        return UNSUPPORTED;

    Operand instant = to_instant_class(builder, compile_argument(builder, call, instant_at),
                                       type_class(call->type));

    if (constant->constisnull)
        return operand_absent(builder, instant, STATE_NULL);

    const Interval *span = DatumGetIntervalP(constant->constvalue);

    if (span->month == INT32_MIN || span->month == INT32_MAX || span->day == INT32_MIN ||
        span->time == INT64_MIN)
        return UNSUPPORTED;
    instant = add_calendar(builder, instant, OP_DATE_ADD_MONTHS, (int64)sign * span->month);
    instant = add_calendar(builder, instant, OP_ADD, (int64)sign * span->day);
    return operand_with_step(
        instant, emit_unless_infinite(builder, instant.step,
                                      emit_with(builder, OP_ADD, instant.step, sign * span->time)));
}

static Operand add_days(Builder *builder, const Call *call, int date_at, int sign)
{
    StepId date = compile_argument(builder, call, date_at).step;
    StepId days = compile_argument(builder, call, !date_at).step;
    StepId infinite = emit_binary(builder, OP_OR, emit_with(builder, OP_EQUAL, date, INT32_MIN),
                                  emit_with(builder, OP_EQUAL, date, INT32_MAX));
    StepId moved = emit_binary(builder, sign > 0 ? OP_ADD : OP_SUBTRACT, date, days);
    /* Like the sum, this is NULL where the days are. */
    StepId unmoved = emit_binary(builder, OP_ADD, date, emit_with(builder, OP_BIT_AND, days, 0));

    return operand_of(DATEOID,
                      emit_select(builder, infinite, unmoved,
                                  emit_within(builder, moved, FIRST_DATE, LAST_DATE, FAULT_ERROR)));
}

static Operand subtract_instants(Builder *builder, const Call *call)
{
    StepId later = emit_finite(builder, compile_argument(builder, call, 0));
    StepId distance = emit_binary(builder, OP_SUBTRACT, later,
                                  emit_finite(builder, compile_argument(builder, call, 1)));

    if (call->type == INT4OID)
        return operand_of(INT4OID, distance);

    StepId days = emit_with(builder, OP_DIVIDE, distance, USECS_PER_DAY);
    StepId time = emit_binary(builder, OP_SUBTRACT, distance,
                              emit_with(builder, OP_MULTIPLY, days, USECS_PER_DAY));

    return operand_of(INTERVALOID, emit_binary(builder, OP_PAIR, time,
                                               emit_with(builder, OP_BIT_AND, days, LOW_HALF)));
}

static StepId emit_date_part(Builder *builder, DateUnit unit, StepId date)
{
    return emit_mode(builder, OP_DATE_PART, unit, date, NO_STEP);
}

/* A local time, in the three parts that an interval has. Its months count from the year 0. */
static IntervalSteps emit_calendar_parts(Builder *builder, StepId local)
{
    StepId date = emit_date_of(builder, local);
    StepId years = emit_date_part(builder, UNIT_YEAR, date);

    return (IntervalSteps){emit_binary(builder, OP_ADD,
                                       emit_with(builder, OP_MULTIPLY, years, MONTHS_PER_YEAR),
                                       emit_date_part(builder, UNIT_MONTH, date)),
                           emit_date_part(builder, UNIT_DAY, date),
                           emit_binary(builder, OP_SUBTRACT, local,
                                       emit_with(builder, OP_MULTIPLY, date, USECS_PER_DAY))};
}

static StepId emit_days_in_month(Builder *builder, StepId local)
{
    StepId first =
        emit_mode(builder, OP_DATE_TRUNCATE, UNIT_MONTH, emit_date_of(builder, local), NO_STEP);

    return emit_binary(builder, OP_SUBTRACT, emit_with(builder, OP_DATE_ADD_MONTHS, first, 1),
                       first);
}

static StepId emit_signed_difference(Builder *builder, StepId sign, StepId left, StepId right)
{
    return emit_binary(builder, OP_MULTIPLY, emit_binary(builder, OP_SUBTRACT, left, right), sign);
}

/* Makes up a negative `part` from one of the next larger part, which is worth `size`. */
static void borrow(Builder *builder, StepId *part, StepId *larger, StepId size)
{
    StepId is_short = emit_with(builder, OP_LESS, *part, 0);

    *part = emit_binary(builder, OP_ADD, *part, emit_binary(builder, OP_MULTIPLY, is_short, size));
    *larger = emit_binary(builder, OP_SUBTRACT, *larger, is_short);
}

/*
 * Subtracts the earlier local time from the later, part by part, and then restores the sign. A
 * borrowed month is as long as the earlier time's.
 */
static Operand compile_age(Builder *builder, const Call *call, int unused)
{
    if (list_length(call->arguments) != 2 || !is_timestamp(argument_class(call, 0)))
        return UNSUPPORTED;

    Operand instants[] = {compile_argument(builder, call, 0), compile_argument(builder, call, 1)};
    StepId locals[] = {emit_local(builder, instants[0], session_timezone),
                       emit_local(builder, instants[1], session_timezone)};
    IntervalSteps left = emit_calendar_parts(builder, locals[0]);
    IntervalSteps right = emit_calendar_parts(builder, locals[1]);
    StepId is_negative = emit_binary(builder, OP_LESS, instants[0].step, instants[1].step);
    StepId sign = emit_with(builder, OP_ADD, emit_with(builder, OP_MULTIPLY, is_negative, -2), 1);
    IntervalSteps age = {emit_signed_difference(builder, sign, left.months, right.months),
                         emit_signed_difference(builder, sign, left.days, right.days),
                         emit_signed_difference(builder, sign, left.time, right.time)};

    borrow(builder, &age.time, &age.days, emit_word(builder, USECS_PER_DAY));
    borrow(builder, &age.days, &age.months,
           emit_select(builder, is_negative, emit_days_in_month(builder, locals[0]),
                       emit_days_in_month(builder, locals[1])));

    StepId months = emit_binary(builder, OP_MULTIPLY, age.months, sign);
    StepId days = emit_binary(builder, OP_MULTIPLY, age.days, sign);
    StepId high =
        emit_binary(builder, OP_ADD, emit_with(builder, OP_MULTIPLY, months, LOW_HALF + 1),
                    emit_with(builder, OP_BIT_AND, days, LOW_HALF));

    return operand_of(
        INTERVALOID,
        emit_binary(builder, OP_PAIR, emit_binary(builder, OP_MULTIPLY, age.time, sign), high));
}

static Operand compile_addition(Builder *builder, const Call *call, int sign)
{
    for (int at = 0; at < 2; at++) {
        TypeClass class = argument_class(call, at);
        TypeClass other = argument_class(call, !at);

        if (class != CLASS_DATE && !is_timestamp(class))
            continue;
        if (other == class)
            return subtract_instants(builder, call);
        if (other == CLASS_INTERVAL)
            return add_interval(builder, call, at, sign);
        if (other == CLASS_INTEGER)
            return add_days(builder, call, at, sign);
    }
    return UNSUPPORTED;
}

static Operand compile_truncation(Builder *builder, const Call *call, int unused)
{
    const Field *field = field_named(field_name(call));
    pg_tz *zone = list_length(call->arguments) == 3 ? zone_named(constant_argument(call, 2))
                                                    : session_timezone;

    if (!field || field->unit > UNIT_YEAR || !zone || !is_timestamp(argument_class(call, 1)))
        return UNSUPPORTED;

    Operand instant = compile_argument(builder, call, 1);
    StepId local = emit_local(builder, instant, zone);

    /* Within a day the offset stays the one that the instant has. */
    if (field->length) {
        StepId earlier = emit_binary(builder, OP_SUBTRACT, instant.step,
                                     emit_floor_rest(builder, local, field->length));

        return operand_with_step(instant, emit_unless_infinite(builder, instant.step, earlier));
    }

    StepId date = emit_date_of(builder, local);

    if (field->unit != UNIT_DAY)
        date = emit_mode(builder, OP_DATE_TRUNCATE, field->unit, date, NO_STEP);
    return from_local(builder, emit_unary(builder, OP_DATE_TO_TIMESTAMP, date), instant.class,
                      zone);
}

static Operand compile_bin(Builder *builder, const Call *call, int unused)
{
    const Const *stride = constant_argument(call, 0);
    const Const *origin = constant_argument(call, 2);

    if (!stride || !origin || timestamp_is_infinite(DatumGetInt64(origin->constvalue)))
        return UNSUPPORTED;

    const Interval *span = DatumGetIntervalP(stride->constvalue);
    Wide length = (Wide)span->day * USECS_PER_DAY + span->time;

    if (span->month != 0 || span->day < 0 || length <= 0 || length > INT64_MAX)
        return UNSUPPORTED;

    Operand instant = compile_argument(builder, call, 1);
    StepId since = emit_with(builder, OP_SUBTRACT, instant.step, DatumGetInt64(origin->constvalue));
    StepId start = emit_binary(builder, OP_SUBTRACT, instant.step,
                               emit_floor_rest(builder, since, (int64)length));

    return operand_with_step(instant, emit_unless_infinite(builder, instant.step, start));
}

/* A year has 365.25 days here, and the remaining months 30 each. */
static StepId emit_interval_length(Builder *builder, StepId interval)
{
    IntervalSteps parts = emit_interval_parts(builder, interval);
    StepId years = emit_with(builder, OP_DIVIDE, parts.months, MONTHS_PER_YEAR);
    StepId days = emit_binary(builder, OP_ADD, parts.days,
                              emit_with(builder, OP_MULTIPLY, parts.months, DAYS_PER_MONTH));
    int64 year_surplus =
        (int64)((DAYS_PER_YEAR - MONTHS_PER_YEAR * DAYS_PER_MONTH) * USECS_PER_DAY);
    StepId length =
        emit_binary(builder, OP_ADD, emit_with(builder, OP_MULTIPLY, days, USECS_PER_DAY),
                    emit_with(builder, OP_MULTIPLY, years, year_surplus));

    return emit_binary(builder, OP_ADD, length, parts.time);
}

static Operand extract_epoch(Builder *builder, Operand source)
{
    if (source.class == CLASS_INTERVAL)
        return fixed_operand(emit_interval_length(builder, source.step), MICROSECOND_DIGITS);

    StepId finite = emit_finite(builder, source);

    if (source.class != CLASS_DATE)
        return fixed_operand(
            emit_with(builder, OP_SUBTRACT, finite, UNIX_EPOCH_DATE * USECS_PER_DAY),
            MICROSECOND_DIGITS);
    return fixed_operand(emit_with(builder, OP_MULTIPLY,
                                   emit_with(builder, OP_SUBTRACT, finite, UNIX_EPOCH_DATE),
                                   SECS_PER_DAY),
                         0);
}

/* Each field has the sign of its part, and hours are not carried into days. */
static Operand extract_interval_field(Builder *builder, StepId interval, const Field *field)
{
    IntervalSteps parts = emit_interval_parts(builder, interval);
    /* Zero, or the months' fault if the interval is infinite. */
    StepId if_finite = emit_with(builder, OP_BIT_AND, parts.months, 0);

    if (field->unit == UNIT_YEAR || field->unit == UNIT_MONTH)
        return fixed_operand(emit_with(builder, field->unit == UNIT_YEAR ? OP_DIVIDE : OP_MODULO,
                                       parts.months, MONTHS_PER_YEAR),
                             0);
    if (field->unit != UNIT_DAY)
        return UNSUPPORTED;

    StepId part = emit_binary(builder, OP_ADD, field->length ? parts.time : parts.days, if_finite);

    if (!field->length)
        return fixed_operand(part, 0);
    if (field->length != USECS_PER_HOUR)
        part = emit_with(builder, OP_MODULO, part, field->within);
    if (field->length == USECS_PER_SEC)
        return fixed_operand(part, MICROSECOND_DIGITS);
    return fixed_operand(emit_with(builder, OP_DIVIDE, part, field->length), 0);
}

static Operand extract_field(Builder *builder, Operand source, const Field *field)
{
    if (!field || (source.class == CLASS_DATE && field->length))
        return UNSUPPORTED;
    if (source.class == CLASS_INTERVAL)
        return extract_interval_field(builder, source.step, field);
    if (!field->length)
        return fixed_operand(emit_date_part(builder, field->unit,
                                            to_instant_class(builder, source, CLASS_DATE).step),
                             0);
    source.step = emit_finite(builder, source);

    StepId rest =
        emit_floor_rest(builder, emit_local(builder, source, session_timezone), field->within);

    if (field->length == USECS_PER_SEC)
        return fixed_operand(rest, MICROSECOND_DIGITS);
    return fixed_operand(emit_floor_quotient(builder, rest, field->length), 0);
}

/* extract gives a numeric, and date_part a float. */
static Operand compile_extraction(Builder *builder, const Call *call, int unused)
{
    TypeClass class = argument_class(call, 1);
    bool is_epoch = pg_strcasecmp(field_name(call), "epoch") == 0;

    if (class != CLASS_DATE && class != CLASS_INTERVAL && !is_timestamp(class))
        return UNSUPPORTED;

    Operand source = compile_argument(builder, call, 1);
    Operand part = is_epoch ? extract_epoch(builder, source)
                            : extract_field(builder, source, field_named(field_name(call)));

    if (part.step == NO_STEP || call->type == NUMERICOID)
        return part.step == NO_STEP ? UNSUPPORTED : numeric_operand(builder, part.step, part.scale);

    StepId whole = to_double(builder, operand_of(INT8OID, part.step)).step;

    if (part.scale == 0)
        return operand_of(FLOAT8OID, whole);
    /* PostgreSQL sums the other fractional results from floats, each with its own rounding. */
    if (!is_epoch || class == CLASS_INTERVAL)
        return UNSUPPORTED;
    return operand_of(FLOAT8OID,
                      emit_with(builder, OP_FLOAT_DIVIDE, whole, bits_of(USECS_PER_SEC)));
}

static Operand compile_at_time_zone(Builder *builder, const Call *call, int unused)
{
    TypeClass class = argument_class(call, 1);

    if (argument_class(call, 0) != CLASS_TEXT || !is_timestamp(class))
        return UNSUPPORTED;
    if (!IsA(linitial(call->arguments), Const))
        return operand_of(
            call->type,
            emit_shift_by_column(
                builder, class == CLASS_TIMESTAMP ? OP_LOCAL_TO_UTC : OP_UTC_TO_LOCAL, call));

    pg_tz *zone = zone_named(constant_argument(call, 0));

    if (!zone)
        return UNSUPPORTED;
    return from_local(builder, emit_local(builder, compile_argument(builder, call, 1), zone),
                      type_class(call->type), zone);
}

static Operand compile_instant_cast(Builder *builder, const Call *call, int class)
{
    TypeClass from = argument_class(call, 0);

    if (list_length(call->arguments) != 1 || (from != CLASS_DATE && !is_timestamp(from)))
        return UNSUPPORTED;
    return to_instant_class(builder, compile_argument(builder, call, 0), class);
}

/*
 * A NULL unit, stride or zone makes the result NULL. The planner's trial compilation has NULL for
 * each parameter, and would otherwise price such a call as the backend's work, or refuse it.
 */
static bool has_null_option(const Call *call)
{
    static const char *const names[] = {"date_trunc", "date_bin", "date_part", "timezone"};
    bool has_null = false;
    ListCell *cell;

    foreach (cell, call->arguments)
        has_null |= IsA(lfirst(cell), Const) && lfirst_node(Const, cell)->constisnull;
    for (size_t i = 0; i < lengthof(names) && has_null; i++) {
        if (strcmp(call->name, names[i]) == 0)
            return list_length(call->arguments) > 1;
    }
    return false;
}

Operand compile_time_call(Builder *builder, const Call *call)
{
    static const CallCompiler functions[] = {
        {"+", compile_addition, 1},
        {"-", compile_addition, -1},
        {"age", compile_age},
        {"date_trunc", compile_truncation},
        {"date_bin", compile_bin},
        {"extract", compile_extraction},
        {"date_part", compile_extraction},
        {"timezone", compile_at_time_zone},
        {"date", compile_instant_cast, CLASS_DATE},
        {"timestamp", compile_instant_cast, CLASS_TIMESTAMP},
        {"timestamptz", compile_instant_cast, CLASS_TIMESTAMPTZ}};

    if (!has_null_option(call))
        return compile_by_name(builder, call, functions, lengthof(functions));
    compile_argument(builder, call, 1); /* so that its columns are priced */
    return compile_constant(builder, makeNullConst(call->type, -1, InvalidOid));
}
