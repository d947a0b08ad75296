/* Decides for each heap whether its index search pays, by the times in scan_times.h. */
#include "postgres.h"

#include "access/sysattr.h"

#include "executor/index_pages.h"
#include "executor/picked_pages.h"
#include "planner/warmth.h"
#include "scan_times.h"

/* To compile a block and start its pipeline. */
#define STARTUP_NANOSECONDS 150000.0
#define BUILD_ROW_NANOSECONDS 10.0
/* Scattered pages of a cached segment make short vectors. */
#define SHORT_VECTOR_NANOSECONDS 250.0
/* A run of this many pages is part of a range, whose segment is worth caching. */
#define MIN_RUN_TO_CACHE 32
/* By this much the arms may lose, if they cache enough for later runs to win clearly. */
#define MAX_FILLING_NANOSECONDS 3e6
/* Of a whole scan's time, for a search that passes over many entries. */
#define MAX_OVERHEAD_SHARE 0.5
/* A search may go on for one more entry for each such time in the heap, whose cost is less sure. */
#define READING_NANOSECONDS_PER_ENTRY 80.0

typedef struct Times {
    double arms, stock;
    double filling; /* the part of the arms' time that a later run will be spared */
} Times;

typedef struct HeapScan {
    ScanMember *member;
    const Bitmapset *columns;
    PageShape page;
} HeapScan;

static Times add_times(Times one, Times other)
{
    return (Times){one.arms + other.arms, one.stock + other.stock, one.filling + other.filling};
}

static Bitmapset *needed_columns(const Sides *sides, const ScanMember *member)
{
    Bitmapset *columns = NULL;

    for (int i = 0; i < sides->input->natts; i++) {
        if (member->attributes[i] && !list_member_int(sides->plan->fetched, i + 1))
            columns =
                bms_add_member(columns, member->attributes[i] - FirstLowInvalidHeapAttributeNumber);
    }
    return columns;
}

static int count_runs(const PageSet *pages)
{
    int runs = 0;

    for (int page = page_set_next(pages, 0); page < SEGMENT_PAGES;
         page = page_set_next(pages, page_set_run_stop(pages, page)))
        runs++;
    return runs;
}

/* Picks all the segment's pages if that is quicker, or caches a range. Returns the arms' times. */
static Times adjust_segment(const HeapScan *scan, int segment, PageSet *picked, double testing)
{
    Relation table = scan->member->relation;
    int all = (int)Min(scan->member->pages - (BlockNumber)segment * SEGMENT_PAGES, SEGMENT_PAGES);
    int count = page_set_count(*picked);
    int runs = count_runs(picked);
    bool is_cacheable = count > 0 && may_be_cached(table);

    if (is_cacheable && !segment_lacks_columns(table, segment, scan->columns)) {
        double page_time = cached_page_time(scan->page) + testing;
        double time = count * page_time + runs * SHORT_VECTOR_NANOSECONDS;

        if (all * page_time < time)
            *picked = page_set_below(all);
        return (Times){Min(time, all * page_time)};
    }
    if (is_cacheable && testing == 0 && count >= runs * MIN_RUN_TO_CACHE) {
        *picked = page_set_below(all);
        count = all;
    }

    double reading = count * heap_page_time(scan->page);

    return (Times){reading + count * testing, 0,
                   is_cacheable && reads_enough_to_fill(count, all) ? reading : 0};
}

static double overhead_time(const List *search)
{
    double time = 0;
    ListCell *cell;

    if (!search_combines(search))
        return floatVal(list_nth(search, SEARCH_OVERHEAD)) * SEARCH_NANOSECONDS_PER_COST;
    for_each_from (cell, search, SEARCH_KIND + 1)
        time += overhead_time(lfirst(cell));
    return time;
}

/* The stock plan's time includes the search's, since it would search again. */
static Times pick_member_pages(const HeapScan *scan, const List *search, SearchContext context)
{
    ScanMember *member = scan->member;
    double testing = search_is_costly(search) ? scan->page.rows * COSTLY_TEST_NANOSECONDS : 0;
    /* Columns that are only partly cached are worth completing, and so count as cached. */
    double cold = sample_warmth(member->relation, member->pages, scan->columns).cold;
    double reading = member->pages * cold * heap_page_time(scan->page);
    double whole = reading + member->pages * ((1 - cold) * cached_page_time(scan->page) + testing);
    bool is_index_only = search && search_kind(search) == SEARCH_INDEX_ONLY;
    double row_time = is_index_only ? INDEX_ONLY_ROW_NANOSECONDS : INDEX_ROW_NANOSECONDS;
    Times times = {.stock = search ? overhead_time(search) : 0};
    FoundPages found;

    context.member = member;
    context.max_rows =
        (whole + STARTUP_NANOSECONDS) / row_time + reading / READING_NANOSECONDS_PER_ENTRY;
    if (!search || times.stock > MAX_OVERHEAD_SHARE * whole + STARTUP_NANOSECONDS ||
        !search_pages(search, &context, &found))
        return (Times){whole, whole + member->pages * scan->page.rows * row_time};

    times.stock += found.rows * row_time;
    for (int i = 0; i < member_segments(member); i++) {
        times.stock += is_index_only ? 0 : page_set_count(found.pages[i]) * INDEX_PAGE_NANOSECONDS;
        times = add_times(times, adjust_segment(scan, i, &found.pages[i], testing));
    }
    member->picked = found.pages;
    return times;
}

bool pick_pages(Sides *sides, const SplitPlan *bound, bool may_decline)
{
    Times all = {STARTUP_NANOSECONDS};
    ListCell *cell;

    for (int number = 0; number < list_length(bound->sides); number++) {
        const Side *side = plan_side(bound, number);
        SearchContext context = {
            .snapshot = sides->snapshot,
            .values = side->search_values,
            .is_guess = !equal(side->search_values, plan_side(sides->plan, number)->search_values)};

        foreach (cell, side->searches) {
            ScanMember *member = &sides->rows[number]->members[foreach_current_index(cell)];
            const Bitmapset *columns = needed_columns(sides, member);
            HeapScan scan = {member, columns,
                             page_shape(RelationGetRelid(member->relation),
                                        member_rows_per_page(member), columns)};

            Times times =
                member->pages > 0 ? pick_member_pages(&scan, lfirst(cell), context) : (Times){0};

            all = number == PROBE_SIDE ? add_times(all, times) : all;
        }
        if (number != PROBE_SIDE && !sides->rows[number]->child)
            all.arms += side_row_count(sides->rows[number]) * BUILD_ROW_NANOSECONDS;
    }

    /* Later runs would read the pages again for an expression, which few rows do not get cached. */
    bool filling_pays = !bound->computes_columns && all.arms - all.filling <= all.stock / 2;
    double tolerated = filling_pays ? Min(all.filling, MAX_FILLING_NANOSECONDS) : 0;

    return !may_decline || all.arms - tolerated <= all.stock;
}

int64 skipped_pages(const SideRows *rows)
{
    int64 skipped = 0;

    for (int i = 0; i < rows->member_count; i++) {
        const ScanMember *member = &rows->members[i];

        if (!member->picked)
            continue;
        skipped += member->pages;
        for (int segment = 0; segment < member_segments(member); segment++)
            skipped -= page_set_count(member->picked[segment]);
    }
    return skipped;
}

static List *add_constants(List *numbers, const List *search, const List *values)
{
    ListCell *cell;

    /* The later parts of an AND are not started once it is known to be empty. */
    if (search_kind(search) == SEARCH_AND)
        return add_constants(numbers, list_nth(search, SEARCH_KIND + 1), values);
    if (search_kind(search) == SEARCH_OR) {
        for_each_from (cell, search, SEARCH_KIND + 1)
            numbers = add_constants(numbers, lfirst(cell), values);
        return numbers;
    }
    for_each_from (cell, search, SEARCH_KEYS) {
        int place = list_nth_int(lfirst(cell), KEY_VALUE);
        const Param *value = place < 0 ? NULL : list_nth(values, place);

        if (value && IsA(value, Param))
            numbers = list_append_unique_int(numbers, value->paramid);
    }
    return numbers;
}

/* A stock plan tests the conditions that read no column before it starts a scan. */
static bool is_sure_to_start(const Side *side)
{
    ListCell *cell;

    foreach (cell, side->filters) {
        const Const *filter = lfirst(cell);

        if (!expression_sides(filter) &&
            (!IsA(filter, Const) || filter->constisnull || !DatumGetBool(filter->constvalue)))
            return false;
    }
    return true;
}

List *constants_for_searches(const Sides *sides, const SplitPlan *bound)
{
    const Side *side = plan_side(bound, PROBE_SIDE);
    List *numbers = NIL;
    ListCell *cell;

    foreach (cell, is_sure_to_start(side) ? side->searches : NIL) {
        if (lfirst(cell) && sides->rows[PROBE_SIDE]->members[foreach_current_index(cell)].pages > 0)
            numbers = add_constants(numbers, lfirst(cell), side->search_values);
    }
    return numbers;
}
