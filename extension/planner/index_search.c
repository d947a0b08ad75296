/* Makes index searches from the stock planner's index and bitmap paths. */
#include "postgres.h"

#include "access/skey.h"
#include "catalog/pg_am.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "utils/hsearch.h"

#include "compat.h"
#include "planner/index_search.h"

#define EXPECTED_SCANS 16
/* About what PostgreSQL charges for an entry, with its share of an index page. */
#define ENTRY_COST (cpu_index_tuple_cost + 2 * cpu_operator_cost + random_page_cost / 250)

typedef struct NotedScan {
    const RelOptInfo *heap;
    const Path *path;
} NotedScan;

static Path *copy_scan(const Path *path)
{
    size_t size = IsA(path, IndexPath) ? sizeof(IndexPath) : sizeof(BitmapHeapPath);

    return memcpy(palloc(size), path, size);
}

void note_index_scan(Observations *seen, const RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, rel->pathlist) {
        const Path *path = lfirst(cell);

        if (path->param_info)
            continue;
        if ((!IsA(path, IndexPath) && !IsA(path, BitmapHeapPath)) || path_is_disabled(path))
            return;
        if (!seen->index_scans)
            seen->index_scans = hash_create("split_exec index scans", EXPECTED_SCANS,
                                            &(HASHCTL){.keysize = sizeof(RelOptInfo *),
                                                       .entrysize = sizeof(NotedScan),
                                                       .hcxt = CurrentMemoryContext},
                                            HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
        ((NotedScan *)hash_search(seen->index_scans, &rel, HASH_ENTER, NULL))->path =
            copy_scan(path);
        return;
    }
}

/* What finds the scan's rows: an IndexPath, a BitmapAndPath or a BitmapOrPath. */
static Path *search_path_of(const Path *scan)
{
    return IsA(scan, BitmapHeapPath) ? ((const BitmapHeapPath *)scan)->bitmapqual : (Path *)scan;
}

/* An index without conditions serves only for its order, or to spare the heap. */
static const Path *noted_scan(const Candidate *candidate, const RelOptInfo *heap)
{
    HTAB *scans = candidate->seen->index_scans;
    const NotedScan *noted = scans ? hash_search(scans, &heap, HASH_FIND, NULL) : NULL;
    const IndexPath *index = noted ? (const IndexPath *)noted->path : NULL;

    if (!index || (IsA(index, IndexPath) && !index->indexclauses && !index->indexinfo->indpred))
        return NULL;
    return noted->path;
}

Path *copy_index_scan(const Candidate *candidate, RelOptInfo *heap, bool in_heap_order)
{
    const Path *scan = noted_scan(candidate, heap);

    if (!scan || !in_heap_order || IsA(scan, BitmapHeapPath))
        return scan ? copy_scan(scan) : NULL;
    if (!((const IndexPath *)scan)->indexinfo->amhasgetbitmap ||
        ((const IndexPath *)scan)->indexorderbys)
        return NULL;
    return (Path *)create_bitmap_heap_path(candidate->root, heap, copy_scan(scan), NULL, 1, 0);
}

/* The partitions of a table share their values. */
static int place_of_value(Side *side, Expr *value)
{
    ListCell *cell;

    foreach (cell, side->search_values) {
        if (equal(lfirst(cell), value))
            return foreach_current_index(cell);
    }
    side->search_values = lappend(side->search_values, value);
    return list_length(side->search_values) - 1;
}

/* The index's column is on the left of an index condition. NIL for a comparison of rows. */
static List *make_key(const Expr *condition, int column, Side *side)
{
    const OpExpr *plain = (const OpExpr *)condition;
    const ScalarArrayOpExpr *any = (const ScalarArrayOpExpr *)condition;

    if (IsA(condition, OpExpr))
        return list_make5_int(0, column, (int)plain->opno, (int)plain->inputcollid,
                              place_of_value(side, lsecond(plain->args)));
    if (IsA(condition, ScalarArrayOpExpr))
        return list_make5_int(SK_SEARCHARRAY, column, (int)any->opno, (int)any->inputcollid,
                              place_of_value(side, lsecond(any->args)));
    if (!IsA(condition, NullTest))
        return NIL;

    bool wants_null = ((const NullTest *)condition)->nulltesttype == IS_NULL;

    return list_make5_int(SK_ISNULL | (wants_null ? SK_SEARCHNULL : SK_SEARCHNOTNULL), column,
                          InvalidOid, InvalidOid, -1);
}

static bool has_costly_test(const IndexOptInfo *index)
{
    return index->indexprs || (index->relam != BTREE_AM_OID && index->relam != BRIN_AM_OID &&
                               index->relam != HASH_AM_OID);
}

bool search_is_costly(const List *search)
{
    ListCell *cell;

    if (search && !search_combines(search))
        return boolVal(list_nth(search, SEARCH_IS_COSTLY));
    for_each_from (cell, search, SEARCH_KIND + 1) {
        if (search_is_costly(lfirst(cell)))
            return true;
    }
    return false;
}

static List *make_index_search(const IndexPath *path, bool is_index_only, Side *side)
{
    const IndexOptInfo *index = path->indexinfo;
    double entries = path->indexselectivity * index->rel->tuples;
    Cost overhead = Max(path->indextotalcost - entries * ENTRY_COST, 0);
    List *search =
        list_make5(makeInteger(is_index_only ? SEARCH_INDEX_ONLY : SEARCH_INDEX),
                   makeInteger((int)index->indexoid), makeFloat(psprintf("%e", entries)),
                   makeFloat(psprintf("%e", overhead)), makeBoolean(has_costly_test(index)));
    ListCell *clause;
    ListCell *condition;

    foreach (clause, path->indexclauses) {
        const IndexClause *on_column = lfirst(clause);

        foreach (condition, on_column->indexquals) {
            search = lappend(search, make_key(lfirst_node(RestrictInfo, condition)->clause,
                                              on_column->indexcol, side));
            if (!llast(search))
                return NIL;
        }
    }
    return index->hypothetical ? NIL : search;
}

static List *make_search(const Path *path, bool is_index_only, Side *side)
{
    if (IsA(path, IndexPath))
        return make_index_search((const IndexPath *)path, is_index_only, side);

    bool is_and = IsA(path, BitmapAndPath);
    const List *parts = is_and ? ((const BitmapAndPath *)path)->bitmapquals
                               : ((const BitmapOrPath *)path)->bitmapquals;
    List *search = list_make1(makeInteger(is_and ? SEARCH_AND : SEARCH_OR));
    ListCell *cell;

    foreach (cell, parts) {
        search = lappend(search, make_search(lfirst(cell), false, side));
        if (!llast(search))
            return NIL;
    }
    return search;
}

void add_searches(const Candidate *candidate, RelOptInfo *rel, Side *side)
{
    bool has_search = false;
    ListCell *cell;

    foreach (cell, heap_leaves(candidate->root, rel)) {
        const Path *scan = noted_scan(candidate, lfirst(cell));
        List *search =
            scan ? make_search(search_path_of(scan), scan->pathtype == T_IndexOnlyScan, side) : NIL;

        side->searches = lappend(side->searches, search);
        has_search |= search != NIL;
    }
    if (!has_search)
        side->searches = side->search_values = NIL;
}

/* A path does not keep its pages, but what is left of its cost bounds them. */
IndexReads index_reads(const Path *scan)
{
    const RelOptInfo *heap = scan->parent;
    IndexReads reads = {0};
    Selectivity share;

    cost_bitmap_tree_node(search_path_of(scan), &reads.search, &share);
    reads.rows = share * heap->tuples;

    Cost reading = scan->total_cost - reads.search - reads.rows * cpu_tuple_cost;

    reads.pages = Min(reads.rows, heap->pages);
    if (reading < reads.pages * seq_page_cost)
        reads.pages = reading > 0 ? reading / seq_page_cost : 0;
    return reads;
}

IndexReads picked_reads(const Candidate *candidate, const RelOptInfo *heap)
{
    const Path *scan = noted_scan(candidate, heap);

    if (!scan)
        return (IndexReads){0, heap->tuples, heap->pages};

    IndexReads reads = index_reads(scan);

    reads.is_costly = search_is_costly(make_search(search_path_of(scan), false, &(Side){0}));
    /* Its cost does not tell how the rows are spread. */
    if (scan->pathtype == T_IndexOnlyScan)
        reads.pages = Min(reads.rows, heap->pages);
    return reads;
}
