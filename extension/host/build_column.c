/*
 * Packs a hash join's payload column straight from the build side's records, in two parallel
 * passes: one measures the range, and the other stores the rows at the width that it needs.
 */
#include "host/build_side.h"
#include "host/row_blocks.h"
#include "program/column_pack.h"

typedef struct ColumnBuild {
    RowBlocks blocks;
    RecordIndex *records;
    int low_word;
    int high_word;
    int state_word;
    Column *column;
    ColumnSummary summaries[]; /* of each block */
} ColumnBuild;

typedef struct VectorBuffers {
    int64_t low[ROWS_PER_VECTOR];
    int64_t high[ROWS_PER_VECTOR];
    uint8_t states[ROWS_PER_VECTOR];
} VectorBuffers;

static Shape shape_of(const ColumnBuild *build)
{
    return build->high_word == NO_WORD ? SHAPE_WORD : SHAPE_PAIR;
}

static ColumnVectors read_vectors(const ColumnBuild *build, size_t row, size_t count,
                                  VectorBuffers *buffers)
{
    ColumnVectors vectors = {shape_of(build), (uint32_t)count, buffers->low, buffers->high};

    if (build->state_word != NO_WORD) {
        record_index_read(build->records, row, count, build->state_word, buffers->low, 1);
        for (size_t i = 0; i < count; i++)
            buffers->states[i] = (uint8_t)buffers->low[i];
        vectors.states = buffers->states;
    }
    record_index_read(build->records, row, count, build->low_word, buffers->low, 1);
    if (build->high_word != NO_WORD)
        record_index_read(build->records, row, count, build->high_word, buffers->high, 1);
    return vectors;
}

static void measure_block(void *state, size_t block, int thread)
{
    ColumnBuild *build = state;
    ColumnSummary summary = EMPTY_COLUMN_SUMMARY;
    VectorBuffers buffers;

    EACH_VECTOR (row, count, block, build->blocks.rows) {
        ColumnVectors vectors = read_vectors(build, row, count, &buffers);

        summary = column_summary_union(summary, column_measure(&vectors));
    }
    build->summaries[block] = summary;
}

static void store_block(void *state, size_t block, int thread)
{
    const ColumnBuild *build = state;
    VectorBuffers buffers;

    EACH_VECTOR (row, count, block, build->blocks.rows) {
        ColumnVectors vectors = read_vectors(build, row, count, &buffers);

        column_store(build->column, row, &vectors);
    }
}

static Column *make_column(ColumnBuild *build, Memory *memory)
{
    const RowBlocks *blocks = &build->blocks;
    ColumnSummary summary = EMPTY_COLUMN_SUMMARY;

    if (!row_blocks_run(blocks, blocks->count, measure_block, build))
        return NULL;
    for (size_t block = 0; block < blocks->count; block++)
        summary = column_summary_union(summary, build->summaries[block]);
    build->column =
        column_create(&(ColumnVectors){shape_of(build), (uint32_t)blocks->rows}, summary, memory);
    if (build->column && row_blocks_run(blocks, blocks->count, store_block, build))
        return build->column;
    memory_free(memory, build->column);
    return NULL;
}

ProgramTable build_column(const Records *rows, int low_word, int high_word, int state_word,
                          Memory *memory, const Workers *workers)
{
    size_t count = records_count(rows);
    size_t size = sizeof(ColumnBuild) + block_count(count) * sizeof(ColumnSummary);
    ColumnBuild *build = count <= INT32_MAX ? memory_alloc(memory, size) : NULL;

    if (!build)
        return (ProgramTable){0};
    *build = (ColumnBuild){row_blocks(count, workers), record_index_create(rows, memory), low_word,
                           high_word, state_word};

    Column *column = build->records ? make_column(build, memory) : NULL;

    memory_free(memory, build->records);
    memory_free(memory, build);
    return (ProgramTable){column, column ? column->size : 0};
}
