/*
 * Builds a range join's table by a sweep over the sorted ends of the ranges: the window lists of
 * Chazelle's filtering search.
 *
 * A window ends before it would list twice as many rows as contain any one of its words. So most of
 * the rows that a point finds do contain it, and however the ranges overlap, the lists have at most
 * four entries for each row.
 */
#include "host/range_build.h"

#include "program/range_table.h"
#include "split/polling.h"
#include "split/record_sort.h"

#define MAX_LISTINGS_PER_ROW 4
#define MAX_WINDOWS_PER_ROW 2

/* A record to be sorted on its first word. */
typedef struct RowRange {
    int64_t low;
    int64_t high;
    int64_t row;
} RowRange;

#define ROW_RANGE_WORDS ((int)(sizeof(RowRange) / sizeof(int64_t)))

typedef struct Sweep {
    const Workers *workers;
    RowRange *ranges; /* by their lows */
    int64_t *highs;   /* ascending */
    size_t count;
    size_t windows;
    size_t listings;
    JoinTable *table; /* NULL in the first sweep, which only counts */
} Sweep;

static size_t table_bytes(size_t windows, size_t listings)
{
    return sizeof(JoinTable) + windows * sizeof(int64_t) + (windows + 1) * sizeof(uint32_t) +
           listings * sizeof(int32_t);
}

size_t range_table_bytes(size_t rows)
{
    return table_bytes(MAX_WINDOWS_PER_ROW * rows + 1, rows) +
           rows * (sizeof(RowRange) + sizeof(int64_t));
}

static bool is_stopping(const Sweep *sweep, size_t step)
{
    return step % WORDS_BETWEEN_POLLS == 0 && workers_stopping(sweep->workers, 0);
}

static bool read_ranges(Sweep *sweep, const Records *rows, int skip_word)
{
    RecordWalk walk = {rows};
    const int64_t *record;

    for (int64_t row = 0; records_list(&walk, &record, 1); row++) {
        RowRange range = {record[RANGE_WORD + RANGE_LOW], record[RANGE_WORD + RANGE_HIGH], row};

        if (is_stopping(sweep, row))
            return false;
        if (range.low > range.high || (skip_word != NO_WORD && record[skip_word]))
            continue;
        sweep->highs[sweep->count] = range.high;
        sweep->ranges[sweep->count++] = range;
    }
    return true;
}

/* Starts a window at `bound`, which lists the last window's `open` ranges that reach it. */
static bool add_window(Sweep *sweep, int64_t bound, size_t open)
{
    size_t window = sweep->windows++;
    size_t start = sweep->listings;

    sweep->listings += open;
    if (!sweep->table)
        return true;

    uint32_t *starts = (uint32_t *)range_table_starts(sweep->table);
    int32_t *listed = (int32_t *)range_table_listed(sweep->table);

    ((int64_t *)range_table_bounds(sweep->table))[window] = bound;
    starts[window] = (uint32_t)start;
    for (size_t from = open ? starts[window - 1] : 0, to = start; to < sweep->listings; from++) {
        if (is_stopping(sweep, from))
            return false;
        if (sweep->ranges[listed[from]].high >= bound)
            listed[to++] = listed[from];
    }
    return true;
}

/* Adds ranges to the last window. Until the sweep ends, a list has their places in `ranges`. */
static bool list_ranges(Sweep *sweep, size_t start, size_t stop)
{
    for (size_t place = start; place < stop; place++, sweep->listings++) {
        if (is_stopping(sweep, place))
            return false;
        if (sweep->table)
            ((int32_t *)range_table_listed(sweep->table))[sweep->listings] = (int32_t)place;
    }
    return true;
}

/* Finds the next word at which a range starts, or is the first past one. False if there is none. */
static bool next_change(const Sweep *sweep, size_t started, size_t ended, int64_t *word)
{
    bool has_start = started < sweep->count;
    bool has_end = ended < sweep->count && sweep->highs[ended] < INT64_MAX;

    if (has_end && (!has_start || sweep->highs[ended] < sweep->ranges[started].low))
        *word = sweep->highs[ended] + 1;
    else if (has_start)
        *word = sweep->ranges[started].low;
    return has_start || has_end;
}

static bool sweep_ranges(Sweep *sweep)
{
    size_t started = 0;
    size_t ended = 0;
    size_t listed = 0; /* by the last window */
    size_t fewest = 0; /* ranges that contain one of its words */

    sweep->windows = sweep->listings = 0;
    add_window(sweep, INT64_MIN, 0);
    for (int64_t word = 0; next_change(sweep, started, ended, &word);) {
        size_t earlier = started;

        for (; ended < earlier && sweep->highs[ended] < word; ended++) {
            if (is_stopping(sweep, ended))
                return false;
        }
        for (; started < sweep->count && sweep->ranges[started].low == word; started++) {
            if (is_stopping(sweep, started))
                return false;
        }
        listed += started - earlier;
        fewest = started - ended < fewest ? started - ended : fewest;
        if (listed >= 2 * fewest) {
            listed = fewest = started - ended;
            if (!add_window(sweep, word, earlier - ended))
                return false;
        }
        if (!list_ranges(sweep, earlier, started))
            return false;
    }
    return true;
}

static bool finish_lists(const Sweep *sweep)
{
    int32_t *listed = (int32_t *)range_table_listed(sweep->table);

    ((uint32_t *)range_table_starts(sweep->table))[sweep->windows] = (uint32_t)sweep->listings;
    for (size_t i = 0; i < sweep->listings; i++) {
        if (is_stopping(sweep, i))
            return false;
        listed[i] = (int32_t)sweep->ranges[listed[i]].row;
    }
    return true;
}

static ProgramTable make_table(Sweep *sweep, size_t rows, Memory *memory)
{
    RecordRun ranges = {(int64_t *)sweep->ranges, sweep->count};
    RecordRun highs = {sweep->highs, sweep->count};

    if (!record_sort(ranges, ROW_RANGE_WORDS, 1, sweep->workers, 0, memory) ||
        !record_sort(highs, 1, 1, sweep->workers, 0, memory) || !sweep_ranges(sweep))
        return (ProgramTable){0};

    size_t size = table_bytes(sweep->windows, sweep->listings);
    JoinTable *table = sweep->table = memory_alloc(memory, size);

    if (!table)
        return (ProgramTable){0};
    /* The header has padding, which goes to the GPU service too. */
    memset(table, 0, sizeof *table);
    table->method = JOIN_BY_RANGE;
    table->rows = (uint32_t)rows;
    table->slot_count = (uint32_t)sweep->windows;
    table->key_count = RANGE_KEYS;
    if (sweep_ranges(sweep) && finish_lists(sweep))
        return (ProgramTable){table, size};
    memory_free(memory, table);
    return (ProgramTable){0};
}

ProgramTable build_range_table(const Records *rows, int skip_word, Memory *memory,
                               const Workers *workers)
{
    size_t count = records_count(rows);
    ProgramTable table = {0};

    if (count > INT32_MAX / MAX_LISTINGS_PER_ROW)
        return table;

    Sweep sweep = {workers, memory_alloc(memory, count * sizeof(RowRange)),
                   memory_alloc(memory, count * sizeof(int64_t))};

    if (sweep.ranges && sweep.highs && read_ranges(&sweep, rows, skip_word))
        table = make_table(&sweep, count, memory);
    memory_free(memory, sweep.ranges);
    memory_free(memory, sweep.highs);
    return table;
}
