/* Builds the tables for a time zone that varies by row, from the names that its column holds. */
#include "postgres.h"

#include "miscadmin.h"

#include "executor/pipeline.h"
#include "host/combine.h"
#include "host/string_table.h"
#include "planner/compile/operand.h"
#include "storage/time_zones.h"

/* About twice as many as there are zones. Each takes a file's look-up, and memory for good. */
#define MAX_ZONE_NAMES 1024

typedef struct ZoneCollection {
    Execution *execution;
    const ZoneColumn *column;
    StringPool *names;
    StringInfoData offsets;
} ZoneCollection;

/* A name that is left out causes the rerun, but only if a row needs it. */
static void add_name(ZoneCollection *zones, Value name)
{
    int64 number = string_pool_count(zones->names);
    pg_tz *zone = name.high <= TZ_STRLEN_MAX
                      ? zone_for_name(pnstrdup((const char *)text_bytes(name), name.high))
                      : NULL;
    int known_bytes = zones->offsets.len;

    CHECK_FOR_INTERRUPTS();
    if (!zone || !append_zone_offsets(&zones->offsets, zone, number, zones->column->direction)) {
        zones->offsets.len = known_bytes;
        return;
    }

    int64 interned = string_pool_intern(zones->names, name);

    if (interned < 0)
        raise_lack_of_memory(zones->execution);
    if (interned < number)
        zones->offsets.len = known_bytes;
}

static unsigned add_column_names(ZoneCollection *zones)
{
    Execution *execution = zones->execution;
    const Builder *collector = zones->column->collector;
    SinkState *found =
        run_into_sink(execution, side_source(execution, collector->side), collector, &group_sink);
    RecordCursor cursor;
    const int64 *record;

    if (found->failure)
        return found->failure;
    cursor_open(&cursor, execution, found);
    for (int i = 0; i < MAX_ZONE_NAMES && (record = cursor_next(&cursor)); i++) {
        if (record[0] != NOT_FOUND)
            add_name(zones, text_at(cursor.text, record[0]));
    }
    cursor_close(&cursor);
    sink_free(found);
    return 0;
}

/* Their size is bounded, so like a list of constants they are outside the budget. */
unsigned make_zone_tables(Execution *execution, TableSource *offsets)
{
    ZoneCollection zones = {execution, offsets->zones, string_pool_create(execution->scratch)};
    Workers workers = team_workers(execution->team);
    ListCell *cell;

    if (!zones.names)
        raise_lack_of_memory(execution);
    start_zone_offsets(&zones.offsets);
    foreach (cell, zones.column->defaults)
        add_name(&zones, *(Value *)lfirst(cell));

    unsigned failure = add_column_names(&zones);

    if (failure)
        return failure;
    zones.column->names->table = build_string_table(zones.names, execution->scratch, &workers);
    if (!zones.column->names->table.data)
        raise_lack_of_memory(execution);
    offsets->table = finish_zone_offsets(&zones.offsets);
    return 0;
}
