/*
 * AT TIME ZONE where a column names the zone. A first pipeline collects the column's distinct
 * names, and the backend numbers them and lists their transitions (executor/zone_tables.c). All
 * zones share one ZoneTable, in seconds, in which each has a range of keys of its own.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "planner/compile/words.h"
#include "program/tables.h"
#include "storage/time_zones.h"

/* More seconds than lie between the first and the last time covered. */
#define KEYS_PER_ZONE ((int64)1 << 37)
/* A row outside the years 1800 to 2200 causes the rerun. */
#define FIRST_COVERED_TIME (-200 * 365 * USECS_PER_DAY)
#define LAST_COVERED_TIME (200 * 365 * USECS_PER_DAY)
/* PostgreSQL reads a local time by the first transition after the same time a day earlier. */
#define MIN_PERIOD (2 * USECS_PER_DAY)

void start_zone_offsets(StringInfo table)
{
    initStringInfo(table);
    appendBinaryStringInfo(table, (char *)&(ZoneTable){0}, sizeof(ZoneTable));
}

/*
 * Of the two readings of a skipped or repeated local time, PostgreSQL takes the later instant. So
 * in local time, a period starts at its first instant plus its own offset.
 */
bool append_zone_offsets(StringInfo table, pg_tz *zone, int64 number, Operation direction)
{
    const TimestampTz first = FIRST_COVERED_TIME - MIN_PERIOD;
    ZonePeriod period = {.stop = first};

    while (period.stop < LAST_COVERED_TIME + MIN_PERIOD) {
        if (!zone_period_from(zone, period.stop, &period) || labs(period.offset) >= SECS_PER_DAY ||
            period.stop < period.start + MIN_PERIOD)
            return false;

        int64 shift = direction == OP_LOCAL_TO_UTC ? period.offset : 0;
        WordMapEntry entry = {number * KEYS_PER_ZONE + period.start / USECS_PER_SEC + shift,
                              period.offset};

        appendBinaryStringInfo(table, (char *)&entry, sizeof entry);
    }
    return true;
}

ProgramTable finish_zone_offsets(StringInfo table)
{
    WordMapEntry end = {INT64_MAX, 0};

    appendBinaryStringInfo(table, (char *)&end, sizeof end);
    ((ZoneTable *)table->data)->count = (int64)((table->len - sizeof(ZoneTable)) / sizeof end);
    return (ProgramTable){table->data, table->len};
}

/* Accepts one column, alone or in a COALESCE with constants. That can raise no error in any row. */
static bool find_names(Expr *name, ZoneColumn *zones)
{
    ListCell *cell;

    if (IsA(name, RelabelType))
        return find_names(((RelabelType *)name)->arg, zones);
    if (IsA(name, Var) && !zones->column) {
        zones->column = (Var *)name;
        return type_class(getBaseType(zones->column->vartype)) == CLASS_TEXT;
    }
    if (IsA(name, Const) && !((Const *)name)->constisnull) {
        Value text = encode_datum(ENCODING_BYTES, 0, ((Const *)name)->constvalue, -1, false);

        zones->defaults = lappend(zones->defaults, memcpy(palloc(sizeof text), &text, sizeof text));
    }
    if (!IsA(name, CoalesceExpr))
        return IsA(name, Const);
    foreach (cell, ((CoalesceExpr *)name)->args) {
        if (!find_names(lfirst(cell), zones))
            return false;
    }
    return true;
}

static Builder *create_name_collector(Compilation *compilation, Var *column)
{
    Builder *collector = builder_create(compilation, side_of_input(column));
    StepId number =
        emit_unary(collector, OP_INTERN, compile_column(collector, (Expr *)column).step);
    WordList key = {0};

    key.interned[add_word_or(collector, &key, number, NOT_FOUND)] = true;
    start_sink(collector, TERMINAL_KEYED_GROUPS, &key, key.count);
    return collector;
}

/* Returns the number of the table of offsets. That of the names is the next. */
static int add_zone_tables(Builder *builder, ZoneColumn wanted)
{
    Compilation *compilation = builder->compilation;
    ListCell *cell;

    foreach (cell, compilation->tables) {
        const ZoneColumn *known = ((TableSource *)lfirst(cell))->zones;

        if (known && known->direction == wanted.direction && equal(known->name, wanted.name))
            return foreach_current_index(cell);
    }

    ZoneColumn *zones = memcpy(palloc(sizeof wanted), &wanted, sizeof wanted);
    int offsets = add_table(builder, (TableSource){.kind = TABLE_GIVEN, .zones = zones});

    zones->names = table_source(compilation, add_table(builder, (TableSource){TABLE_GIVEN}));
    zones->collector = create_name_collector(compilation, zones->column);
    return offsets;
}

StepId emit_shift_by_column(Builder *builder, Operation direction, const Call *call)
{
    ZoneColumn zones = {.name = linitial(call->arguments), .direction = direction};

    /* The build sides are read before any names are collected. */
    if (builder->side != PROBE_SIDE || !find_names(zones.name, &zones) || !zones.column ||
        side_is_unnest(builder->compilation->plan, side_of_input(zones.column)))
        return NO_STEP;

    int offsets = add_zone_tables(builder, zones);
    StepId name = compile_argument(builder, call, 0).step;
    StepId time = compile_argument(builder, call, 1).step;
    StepId number = emit_within(builder, emit_lookup(builder, OP_TEXT_FIND, offsets + 1, name), 0,
                                INT32_MAX, FAULT_UNFIT);
    StepId covered = emit_within(builder, time, FIRST_COVERED_TIME, LAST_COVERED_TIME, FAULT_UNFIT);
    StepId key = emit_binary(
        builder, OP_ADD, emit_with(builder, OP_MULTIPLY, number, KEYS_PER_ZONE),
        emit_mode(builder, OP_DIVIDE, ROUND_DOWN, covered, emit_word(builder, USECS_PER_SEC)));
    /* Whatever the direction, this step adds the key's offset to it. */
    StepId offset =
        emit_binary(builder, OP_SUBTRACT, emit_lookup(builder, OP_UTC_TO_LOCAL, offsets, key), key);
    StepId shifted = emit_binary(builder, direction == OP_UTC_TO_LOCAL ? OP_ADD : OP_SUBTRACT, time,
                                 emit_with(builder, OP_MULTIPLY, offset, USECS_PER_SEC));
    /* Even an infinite time is NULL where the name is. */
    StepId unshifted =
        emit_binary(builder, OP_ADD, time, emit_with(builder, OP_BIT_AND, number, 0));

    return emit_unless_infinite(builder, unshifted, shifted);
}
