/*
 * Builds the lookup tables that programs carry, before the main pipeline: the build phase of hash
 * joins (hash tables, payload columns and their strings), and the ranks of strings.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "executor/kept_tables.h"
#include "executor/pipeline.h"
#include "host/combine.h"
#include "host/key_filter.h"
#include "host/range_build.h"
#include "host/string_table.h"

/* A subquery's result leaves most of the budget to its readers, its sides' strings included. */
#define KEPT_TEXT_SHARES_OF_BUDGET 4

/* Its size is bounded by the query's, so it is outside the budget. */
static ProgramTable make_text_list(Execution *execution, const List *texts)
{
    StringPool *pool = string_pool_create(execution->scratch);
    Workers workers = team_workers(execution->team);
    ListCell *cell;

    foreach (cell, texts) {
        CHECK_FOR_INTERRUPTS();
        if (!pool || string_pool_intern(pool, *(Value *)lfirst(cell)) < 0)
            raise_lack_of_memory(execution);
    }

    ProgramTable table =
        pool ? build_string_table(pool, execution->scratch, &workers) : (ProgramTable){0};

    if (!table.data)
        raise_lack_of_memory(execution);
    return table;
}

void load_tables(Execution *execution, const Pass *pass)
{
    ListCell *program;

    for (int i = 0; i < pass->program->table_count; i++) {
        TableSource *source = pass->tables[i];

        if (source->kind == TABLE_TEXT_LIST && !source->table.data)
            source->table = make_text_list(execution, source->texts);
        foreach (program, pass->programs)
            ((Program *)lfirst(program))->tables[i] = source->table;
    }
}

static bool is_of_side(const TableSource *source, int side, const LateBuild *late)
{
    return source->side == side && source->late == late;
}

static void free_table(Execution *execution, TableSource *source)
{
    memory_free(execution->budget, (void *)source->table.data);
    source->table = (ProgramTable){0};
}

void free_side_tables(Execution *execution, int side)
{
    ListCell *cell;

    foreach (cell, execution->query->compilation.tables) {
        if (is_of_side(lfirst(cell), side, NULL))
            free_table(execution, lfirst(cell));
    }
}

void free_tables(Execution *execution)
{
    const Compilation *compilation = &execution->query->compilation;
    ListCell *cell;

    foreach (cell, compilation->tables) {
        TableSource *source = lfirst(cell);

        if (source->kind != TABLE_GIVEN && source->kind != TABLE_TEXT_LIST &&
            source->kind != TABLE_CHILD_TEXT && !source->is_in_result)
            free_table(execution, source);
    }
    for (int side = 1; side < MAX_SIDES; side++) {
        sink_free(execution->builds[side]);
        if (execution->key_filters[side])
            key_filter_free(execution->key_filters[side], execution->budget);
    }
}

static int key_words_of(const Compilation *compilation, const TableSource *join)
{
    return join->ranking ? 1 : compilation->builds[join->side]->program.sink.key_words;
}

unsigned make_side_tables(Execution *execution, int side, const LateBuild *late,
                          const Records *rows, const StringPool *strings)
{
    const Compilation *compilation = &execution->query->compilation;
    Workers workers = team_workers(execution->team);
    Memory *budget = execution->budget;
    ListCell *cell;

    foreach (cell, compilation->tables) {
        TableSource *source = lfirst(cell);

        if (!is_of_side(source, side, late))
            continue;
        if (source->kind == TABLE_JOIN && source->method == JOIN_BY_RANGE)
            source->table = build_range_table(rows, source->state_word, budget, &workers);
        else if (source->kind == TABLE_JOIN)
            source->table = build_join_table(rows, key_words_of(compilation, source),
                                             source->state_word, budget, &workers);
        else if (source->kind == TABLE_BUILD_COLUMN)
            source->table = build_column(rows, source->low_word, source->high_word,
                                         source->state_word, budget, &workers);
        else if (source->kind == TABLE_BUILD_TEXT)
            source->table = build_string_table(strings, budget, &workers);
        else
            source->table = rank_build_column(execution, source, rows, strings);
        if (!source->table.data ||
            (source->latest_first && !reverse_join_chains(source->table, &workers)))
            return FAILURE_MEMORY;
    }
    return 0;
}

/* Payload words mostly pack into half their size, and strings take as much again as in a pool. */
size_t side_tables_bytes(const Execution *execution, int side, size_t rows, size_t record_bytes)
{
    const Builder *main = execution->query->main;
    const Sink *layout = &execution->builds[side]->layout;
    bool is_range = side < list_length(main->compilation->plan->sides) &&
                    join_method(main, &main->program.joins[side - 1]) == JOIN_BY_RANGE;
    size_t key_bytes = rows * layout->key_words * sizeof(int64);
    size_t word_bytes = rows * layout->record_words * sizeof(int64);

    return (is_range ? range_table_bytes(rows) : join_table_bytes(rows, layout->key_words)) +
           (word_bytes - key_bytes) / 2 + (record_bytes - word_bytes);
}

SinkState *begin_build_sink(Execution *execution, const Sink *layout)
{
    SinkState *sink = begin_sink(execution, &join_build_sink, layout);

    sink->spill.max_held_bytes = Min(memory_available(execution->budget) / 2, MAX_SIDE_BYTES / 4);
    return sink;
}

static size_t tables_bytes_for(const Execution *execution, int side)
{
    const SinkState *build = execution->builds[side];

    return side_tables_bytes(execution, side, sink_rows(build), sink_bytes(build));
}

/* `promised` is for the tables of the sides that are already known to stay in memory. */
static unsigned keep_build(Execution *execution, int side, SinkState *build, size_t promised)
{
    execution->builds[side] = build;
    execution->build_origins[side] = build->origin;
    if (build->failure)
        return build->failure;
    execution->build_rows[side] = (double)sink_rows(build);
    if (!sink_is_stored(build) && sink_bytes(build) > 2 * MIN_THREAD_BYTES &&
        promised + tables_bytes_for(execution, side) > memory_available(execution->budget))
        sink_spill(build);
    if (execution->query->compilation.is_subquery &&
        memory_used(build->text_memory) >
            Max(MIN_THREAD_BYTES, memory_available(execution->budget) / KEPT_TEXT_SHARES_OF_BUDGET))
        execution->query->compilation.large_text_sides |= 1U << side;
    if (sink_is_stored(build)) {
        execution->query->compilation.spilled_sides |= 1U << side;
        execution->report->spilled = true;
    }
    return build->failure;
}

/* A semi or anti join that reads nothing but keys needs each key only once. */
static const Builder *without_repeats(const Builder *build, const HashJoinSpec *join)
{
    const Sink *sink = &build->program.sink;

    if (!hash_join_tests_existence(join->kind) || join->residual != NO_STEP ||
        sink->word_count > sink->key_words)
        return build;

    Builder *distinct = builder_clone(build);

    distinct->program.sink.terminal = TERMINAL_KEYED_GROUPS;
    return distinct;
}

/* Small sides come first: they get memory first, and an empty one saves reading the others. */
static int next_side_to_read(const Execution *execution)
{
    SideRows *const *rows = execution->sides->rows;
    int smallest = 0;

    for (int side = 1; side < list_length(execution->sides->plan->sides); side++) {
        if (!execution->builds[side] && !side_is_unnest(execution->sides->plan, side) &&
            (!smallest || side_row_count(rows[side]) < side_row_count(rows[smallest])))
            smallest = side;
    }
    return smallest;
}

static unsigned read_build_sides(Execution *execution)
{
    const Compilation *compilation = &execution->query->compilation;
    size_t promised = 0;

    for (int side; (side = next_side_to_read(execution));) {
        const Builder *builder = without_repeats(compilation->builds[side],
                                                 &execution->query->main->program.joins[side - 1]);
        PipelineReport *report = palloc0(sizeof *report);
        KeyFilter probe_keys = {0};

        if (!execution->has_no_rows)
            builder = reduce_build_side(execution, side, builder, &probe_keys, report);

        SinkState *build = begin_build_sink(execution, &builder->program.sink);

        if (!execution->has_no_rows)
            build->failure |= run_reported_pipeline(execution, side_source(execution, side),
                                                    builder, list_make1(build), report);
        key_filter_free(&probe_keys, execution->budget);
        if (keep_build(execution, side, build, promised))
            return build->failure;
        promised += sink_is_stored(build) ? 0 : tables_bytes_for(execution, side);
        execution->has_no_rows |= sink_rows(build) == 0 && needs_rows_of(compilation->plan, side);
    }
    return 0;
}

static unsigned finish_build_side(Execution *execution, int side)
{
    SinkState *build = execution->builds[side];

    if (!sink_is_stored(build))
        sort_build_strings(execution, build);

    unsigned failure = sink_is_stored(build) ? 0
                                             : make_side_tables(execution, side, NULL,
                                                                &build->records, build->strings);

    if (!failure)
        failure = summarize_build_keys(execution, side);
    if (!sink_is_stored(build)) {
        sink_free(build);
        execution->builds[side] = NULL;
    }
    return failure;
}

static int compare_positions(const void *left, const void *right)
{
    CHECK_FOR_INTERRUPTS();
    return record_compare(&((const WordMapEntry *)left)->key, &((const WordMapEntry *)right)->key,
                          1);
}

static unsigned make_row_set(Execution *execution, TableSource *source)
{
    SinkState *found = run_into_sink(execution, side_source(execution, PROBE_SIDE),
                                     source->collector, &group_sink);

    if (found->failure)
        return found->failure;

    size_t size = sizeof(WordMap) + sink_rows(found) * sizeof(WordMapEntry);
    WordMap *map = memory_alloc_zero(execution->budget, size);
    RecordCursor cursor;

    if (!map)
        return FAILURE_MEMORY;

    WordMapEntry *entries = (WordMapEntry *)word_map_entries(map);

    cursor_open(&cursor, execution, found);
    for (const int64 *record; (record = cursor_next(&cursor));) {
        if (record[0] != NOT_FOUND)
            entries[map->count++].key = record[0];
    }
    cursor_close(&cursor);
    sink_free(found);
    qsort(entries, map->count, sizeof *entries, compare_positions);
    for (int64 place = 0; place < map->count; place++)
        entries[place].value = place;
    source->table = (ProgramTable){map, sizeof(WordMap) + map->count * sizeof(WordMapEntry)};
    return 0;
}

/* Scans a build side again, for its matched rows. Their tables are not partitioned. */
static unsigned make_late_tables(Execution *execution, int side, const LateBuild *late)
{
    const WordMap *matched = late->matched->table.data;
    SinkState *rows =
        run_into_sink(execution, side_source(execution, side), late->builder, &row_sink);
    const SegmentStore *store = &rows->spill.store;
    RecordBuffer buffer = {0};
    unsigned failure = rows->failure;

    /* A filter that is wrongly marked immutable may pass other rows the second time. */
    if (!failure && (int64)sink_rows(rows) != matched->count)
        failure = FAULT_UNFIT;
    if (!failure)
        failure = buffer_read_range(&buffer, store, store_range(store), execution->team);
    if (!failure)
        failure = make_side_tables(execution, side, late, &buffer.records, buffer.strings);
    buffer_free(&buffer);
    sink_free(rows);
    return failure;
}

static unsigned make_ranking_side(Execution *execution, const Ranking *ranking)
{
    unsigned failure =
        keep_build(execution, ranking->side, rank_into_build_side(execution, ranking), 0);

    return failure ? failure : finish_build_side(execution, ranking->side);
}

/* A collector's pipeline needs only the build sides, and the tables that come before its own. */
static unsigned make_collected_table(Execution *execution, TableSource *source)
{
    if (source->table.data)
        return 0;
    if (source->late)
        return make_late_tables(execution, source->side, source->late);
    if (source->zones)
        return make_zone_tables(execution, source);
    if (source->kind == TABLE_ROW_SET)
        return make_row_set(execution, source);
    if (source->kind == TABLE_RANKS)
        return rank_into_tables(execution, source);
    return source->kind == TABLE_JOIN && source->ranking
               ? make_ranking_side(execution, source->ranking)
               : 0;
}

/* A result cannot refer to the strings of such sides. The build sides' programs stay the same. */
static void compile_for_large_sides(Execution *execution)
{
    Compilation again = execution->query->compilation;

    again.tables = again.time_zones = again.rankings = again.late_builds = NIL;
    execution->query = compile_query(again);
}

unsigned prepare_tables(Execution *execution)
{
    unsigned failure = read_build_sides(execution);
    ListCell *cell;

    if (!failure && (execution->query->compilation.spilled_sides ||
                     execution->query->compilation.large_text_sides))
        compile_for_large_sides(execution);

    const Compilation *compilation = &execution->query->compilation;

    if (compilation->refusal)
        return FAULT_UNFIT;
    for (int side = 1; side < list_length(compilation->plan->sides) && !failure; side++)
        failure = side_is_unnest(compilation->plan, side) ? 0 : finish_build_side(execution, side);
    for (int side = 1; side < list_length(compilation->plan->sides) && !failure; side++)
        failure = index_is_quicker(execution, side) ? FAILURE_FEW_MATCHES : 0;
    foreach (cell, compilation->tables) {
        if (!failure)
            failure = make_collected_table(execution, lfirst(cell));
    }
    return failure;
}
