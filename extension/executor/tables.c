/*
 * Builds the lookup tables that programs carry, before the main pass: the build phase of hash joins
 * (hash tables and payload columns), string dictionaries, and the collation ranks of strings.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/sortsupport.h"

#include "executor/execution.h"
#include "host/combine.h"
#include "host/string_table.h"
#include "interrupts.h"
#include "storage/row_encoder.h"

static Workspace *table_workspace(Execution *execution)
{
    return &execution->workspaces[WORK_TABLES];
}

/* Its size is bounded by the query's, so it is outside the budget. */
static ProgramTable make_text_list(Execution *execution, const List *texts)
{
    StringPool *pool = string_pool_create(execution->scratch);
    ListCell *cell;

    foreach (cell, texts) {
        CHECK_FOR_INTERRUPTS();
        if (!pool || string_pool_intern(pool, *(Value *)lfirst(cell)) < 0)
            raise_out_of_memory();
    }

    ProgramTable table =
        pool ? build_string_table(pool, execution->scratch, NULL) : (ProgramTable){0};

    if (!table.data)
        raise_out_of_memory();
    return table;
}

Pass finish_pass(Execution *execution, const Builder *builder)
{
    Pass pass = builder_finish(builder);

    for (int i = 0; i < pass.program->table_count; i++) {
        TableSource *source = pass.tables[i];

        if (source->kind == TABLE_TEXT_LIST && !source->table.data)
            source->table = make_text_list(execution, source->texts);
        pass.program->tables[i] = source->table;
    }
    return pass;
}

static void as_inputs(const SplitPlan *plan, int side, TupleTableSlot *row, TupleTableSlot *inputs)
{
    ListCell *input;
    ListCell *source;

    slot_getallattrs(row);
    ExecClearTuple(inputs);
    forboth (input, plan->inputs, source, plan->input_sources) {
        int place = foreach_current_index(input);
        bool given = side_of_input(lfirst(input)) == side;

        inputs->tts_isnull[place] = !given || row->tts_isnull[intVal(lfirst(source)) - 1];
        inputs->tts_values[place] = given ? row->tts_values[intVal(lfirst(source)) - 1] : 0;
    }
    ExecStoreVirtualTuple(inputs);
}

static Partial read_child(Execution *execution, const Builder *build)
{
    Sources *sources = execution->sources;
    Source *source = &sources->sides[build->side];
    Pass pass = finish_pass(execution, build);
    HostJob *job =
        host_job_create(pass.program, job_resources(execution, table_workspace(execution)));
    ColumnSet columns = column_set(execution, &pass, table_workspace(execution));
    TupleTableSlot *inputs = MakeSingleTupleTableSlot(sources->input, &TTSOpsVirtual);

    if (!job)
        return (Partial){.failure = FAILURE_MEMORY};

    RowEncoder *encoder = row_encoder_begin(&columns, job);

    kept_rows_rewind(source->child);
    for (TupleTableSlot *row; !host_job_failure(job) && (row = kept_rows_next(source->child));) {
        as_inputs(sources->plan, build->side, row, inputs);
        row_encoder_add(encoder, inputs);
    }
    row_encoder_end(encoder);
    return host_job_finish(job);
}

static Partial read_side(Execution *execution, const Builder *build)
{
    if (!sources_need_build_sides(execution->sources))
        return (Partial){.records.width = build->program.sink.word_count};
    return execution->sources->sides[build->side].child
               ? read_child(execution, build)
               : scan_side(execution, build, table_workspace(execution));
}

static unsigned read_sides(Execution *execution)
{
    for (int side = 1; side < list_length(execution->sources->plan->sides); side++) {
        Partial rows = read_side(execution, execution->query->compilation.builds[side]);

        if (rows.failure)
            return rows.failure;
        execution->builds[side] = rows.records;
    }
    return 0;
}

typedef struct Ranked {
    Datum value;
    int64 number;
} Ranked;

static int compare_ranked(const void *left, const void *right, void *order)
{
    CHECK_FOR_INTERRUPTS();
    return ApplySortComparator(((const Ranked *)left)->value, false, ((const Ranked *)right)->value,
                               false, order);
}

/* `ranks` holds 0 for each string that is to be ranked, and a negative for the others. */
static void rank_strings(const TableSource *source, const StringPool *pool, RecordRun ranks)
{
    MemoryContext sorting =
        AllocSetContextCreate(CurrentMemoryContext, "split_exec ranks", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(sorting);
    SortSupportData order = {.ssup_cxt = sorting, .ssup_collation = source->collation};
    Ranked *values = MemoryContextAllocHuge(sorting, ranks.count * sizeof *values);
    int16 length = get_typlen(source->type);
    size_t count = 0;

    for (int64 number = 0; number < (int64)ranks.count; number++) {
        CHECK_FOR_INTERRUPTS();
        if (ranks.words[number] == 0)
            values[count++] =
                (Ranked){bytes_datum(string_pool_at(pool, number), length, 0), number};
    }
    PrepareSortSupportFromOrderingOp(source->ordering, &order);
    qsort_arg(values, count, sizeof *values, compare_ranked, &order);
    for (size_t i = 1; i < count; i++)
        ranks.words[values[i].number] = ranks.words[values[i - 1].number] +
                                        (compare_ranked(&values[i - 1], &values[i], &order) != 0);
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(sorting);
}

static unsigned make_ranks(Execution *execution, TableSource *source, const Records *rows)
{
    Workers workers = team_workers(execution->team);
    Workspace *workspace = table_workspace(execution);
    Partial found = {.records = *rows};

    if (source->collector)
        found = scan_side(execution, source->collector, workspace);
    if (found.failure)
        return found.failure;

    RecordRun ranks = {.count = string_pool_count(workspace->strings)};
    RecordCursor cursor = {found.records};

    ranks.words = memory_alloc(workspace->memory, (ranks.count + 1) * sizeof(int64));
    if (!ranks.words)
        return FAILURE_MEMORY;
    EACH_BLOCK (start, count, ranks.count, WORDS_BETWEEN_POLLS, check_for_interrupts)
        memset(ranks.words + start, -1, count * sizeof(int64));
    for (const int64 *record; (record = cursor_next(&cursor));) {
        if (record[source->low_word] >= 0 &&
            (source->state_word == NO_WORD || !record[source->state_word]))
            ranks.words[record[source->low_word]] = 0;
    }
    if (source->collector)
        records_free(&found.records, workspace->memory);
    rank_strings(source, workspace->strings, ranks);
    source->table =
        build_column(&(Records){1, &ranks, 1}, 0, NO_WORD, NO_WORD, workspace->memory, &workers);
    memory_free(workspace->memory, ranks.words);
    return 0;
}

static int compare_positions(const void *left, const void *right)
{
    CHECK_FOR_INTERRUPTS();
    return record_compare(&((const WordMapEntry *)left)->key, &((const WordMapEntry *)right)->key,
                          1);
}

static unsigned make_row_set(Execution *execution, TableSource *source)
{
    Workspace *workspace = table_workspace(execution);
    Partial found = scan_side(execution, source->collector, workspace);

    if (found.failure)
        return found.failure;

    size_t count = records_count(&found.records);
    size_t size = sizeof(WordMap) + count * sizeof(WordMapEntry);
    WordMap *map = memory_alloc_zero(workspace->memory, size);
    RecordCursor cursor = {found.records};

    if (!map)
        return FAILURE_MEMORY;

    WordMapEntry *entries = (WordMapEntry *)word_map_entries(map);

    for (const int64 *record; (record = cursor_next(&cursor));)
        entries[map->count++].key = record[0];
    qsort(entries, count, sizeof *entries, compare_positions);
    records_free(&found.records, workspace->memory);
    source->table = (ProgramTable){map, size};
    return 0;
}

/* Scans a build side again. The rows must be those of its first scan, in the same order. */
static unsigned read_late(Execution *execution, LateBuild *late)
{
    if (late->is_read)
        return 0;

    Partial rows = read_side(execution, late->builder);
    const Records *first = &execution->builds[late->builder->side];

    late->is_read = true;
    late->rows = rows.records;
    if (rows.failure)
        return rows.failure;
    /* A filter that is wrongly marked immutable may pass other rows the second time. */
    return records_count(&late->rows) == records_count(first) ? 0 : FAULT_UNFIT;
}

static unsigned update_shared_text(Execution *execution)
{
    Workers workers = team_workers(execution->team);
    Workspace *workspace = table_workspace(execution);
    ListCell *cell;

    foreach (cell, execution->query->compilation.tables) {
        TableSource *source = lfirst(cell);
        const StringTable *table = source->table.data;

        if (source->kind != TABLE_SHARED_TEXT ||
            (table && table->count == string_pool_count(workspace->strings)))
            continue;
        memory_free(workspace->memory, (void *)table);
        source->table = build_string_table(workspace->strings, workspace->memory, &workers);
        return source->table.data ? 0 : FAILURE_MEMORY;
    }
    return 0;
}

/* A collector's pass needs only the tables that were added before its own. */
static unsigned make_table(Execution *execution, TableSource *source)
{
    Workers workers = team_workers(execution->team);
    const Records *rows = source->late ? &source->late->rows : &execution->builds[source->side];
    Memory *memory = table_workspace(execution)->memory;
    unsigned failure = source->late ? read_late(execution, source->late) : 0;

    if (failure)
        return failure;
    if (source->kind == TABLE_JOIN)
        source->table = build_join_table(
            rows, execution->query->compilation.builds[source->side]->program.sink.key_words,
            source->state_word, memory, &workers);
    else if (source->kind == TABLE_BUILD_COLUMN)
        source->table = build_column(rows, source->low_word, source->high_word, source->state_word,
                                     memory, &workers);
    else if (source->kind == TABLE_RANKS)
        failure = make_ranks(execution, source, rows);
    else if (source->kind == TABLE_ROW_SET)
        failure = make_row_set(execution, source);
    else
        return 0;
    return failure ? failure : source->table.data ? update_shared_text(execution) : FAILURE_MEMORY;
}

unsigned prepare_tables(Execution *execution)
{
    unsigned failure = read_sides(execution);
    ListCell *cell;

    if (!failure)
        failure = update_shared_text(execution);
    foreach (cell, execution->query->compilation.tables) {
        if (!failure)
            failure = make_table(execution, lfirst(cell));
    }
    for (int side = 1; side < MAX_SIDES; side++)
        records_free(&execution->builds[side], table_workspace(execution)->memory);
    foreach (cell, execution->query->compilation.late_builds)
        records_free(&((LateBuild *)lfirst(cell))->rows, table_workspace(execution)->memory);
    return failure;
}
