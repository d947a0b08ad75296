/*
 * Every row that the snapshot sees has an index entry that points to its page, since a HOT chain
 * stays within one. Entries of rows that it does not see only add pages.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/index_pages.h"
#include "executor/sides.h"

/* A search for constants that is expected to fail gets this share of its rows, to be sure. */
#define DOUBTFUL_SHARE 0.1
#define DOUBTFUL_EXCESS 2
/* An index that only gives a whole bitmap cannot be stopped, so it is not asked for more. */
#define MAX_BITMAP_SHARE 0.1

typedef struct IndexSearch {
    const SearchContext *context;
    Relation index;
    ScanKey keys;
    int key_count;
    double max_rows;
    FoundPages *found;
} IndexSearch;

/* A page that was added after the heap was measured has no row that the snapshot sees. */
static void add_page(const IndexSearch *search, BlockNumber block)
{
    if (block < search->context->member->pages)
        page_set_add(&search->found->pages[block / SEGMENT_PAGES], (int)(block % SEGMENT_PAGES));
}

static bool read_entries(const IndexSearch *search)
{
    IndexScanDesc scan = begin_index_scan(search->context->member->relation, search->index,
                                          search->context->snapshot, search->key_count);
    ItemPointer entry;

    index_rescan(scan, search->keys, search->key_count, NULL, 0);
    while ((entry = index_getnext_tid(scan, ForwardScanDirection)) &&
           ++search->found->rows <= search->max_rows) {
        CHECK_FOR_INTERRUPTS();
        add_page(search, ItemPointerGetBlockNumber(entry));
    }
    index_endscan(scan);
    return !entry;
}

static void read_bitmap(const IndexSearch *search)
{
    IndexScanDesc scan =
        begin_bitmap_scan(search->index, search->context->snapshot, search->key_count);
    TIDBitmap *bitmap = tbm_create(work_mem * 1024L, NULL);
    bool finds_pages = search->index->rd_rel->relam == BRIN_AM_OID;
    double rows_per_page = member_rows_per_page(search->context->member);

    index_rescan(scan, search->keys, search->key_count, NULL, 0);

    int64 entries = index_getbitmap(scan, bitmap);
    BitmapPages *pages = bitmap_pages_begin(bitmap);

    search->found->rows += finds_pages ? 0 : (double)entries;
    for (BlockNumber block; BlockNumberIsValid(block = bitmap_pages_next(pages));) {
        CHECK_FOR_INTERRUPTS();
        add_page(search, block);
        search->found->rows += finds_pages ? rows_per_page : 0;
    }
    bitmap_pages_end(pages);
    tbm_free(bitmap);
    index_endscan(scan);
}

static bool scan_from_key(const IndexSearch *search, int first);

static bool scan_for_each_element(const IndexSearch *search, int place)
{
    ScanKeyData whole = search->keys[place];
    ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(whole.sk_argument), 0, NULL);
    bool has_ended = true;
    bool is_null;

    search->keys[place].sk_flags &= ~SK_SEARCHARRAY;
    while (has_ended && array_iterate(elements, &search->keys[place].sk_argument, &is_null))
        has_ended = is_null || scan_from_key(search, place + 1);
    search->keys[place] = whole;
    array_free_iterator(elements);
    return has_ended;
}

/* An index that cannot search for an array's elements at once is scanned for each. */
static bool scan_from_key(const IndexSearch *search, int first)
{
    const IndexAmRoutine *method = search->index->rd_indam;

    for (int i = first; i < search->key_count && !method->amsearcharray; i++) {
        if (search->keys[i].sk_flags & SK_SEARCHARRAY)
            return (search->keys[i].sk_flags & SK_ISNULL) || scan_for_each_element(search, i);
    }
    if (method->amgettuple)
        return read_entries(search);
    read_bitmap(search);
    return true;
}

static bool add_key(IndexSearch *search, const List *key)
{
    int column = list_nth_int(key, KEY_COLUMN);
    int flags = list_nth_int(key, KEY_FLAGS);
    Oid comparison = (Oid)list_nth_int(key, KEY_OPERATOR);
    int strategy = InvalidStrategy;
    Oid left = InvalidOid;
    Oid right = InvalidOid;
    Datum argument = 0;

    if (OidIsValid(comparison)) {
        const Const *value = list_nth(search->context->values, list_nth_int(key, KEY_VALUE));

        if (!IsA(value, Const))
            return false;
        get_op_opfamily_properties(comparison, search->index->rd_opfamily[column], false, &strategy,
                                   &left, &right);
        flags |= value->constisnull ? SK_ISNULL : 0;
        argument = value->constvalue;
    }
    ScanKeyEntryInitialize(&search->keys[search->key_count++], flags, (AttrNumber)(column + 1),
                           strategy, right, (Oid)list_nth_int(key, KEY_COLLATION),
                           OidIsValid(comparison) ? get_opcode(comparison) : InvalidOid, argument);
    return true;
}

static bool search_one_index(const List *plan, const SearchContext *context, FoundPages *found)
{
    Relation index = index_open(search_index(plan), AccessShareLock);
    Oid method = index->rd_rel->relam;
    double expected = context->is_guess ? 0 : floatVal(list_nth(plan, SEARCH_ENTRIES));
    IndexSearch search = {.context = context,
                          .index = index,
                          .keys = palloc(list_length(plan) * sizeof(ScanKeyData)),
                          .max_rows = context->max_rows,
                          .found = found};
    bool may_pay = index->rd_indam->amgettuple || method == BRIN_AM_OID ||
                   expected <= MAX_BITMAP_SHARE * context->member->pages *
                                   member_rows_per_page(context->member);
    ListCell *cell;

    for_each_from (cell, plan, SEARCH_KEYS)
        may_pay = may_pay && add_key(&search, lfirst(cell));
    if (expected > DOUBTFUL_EXCESS * search.max_rows)
        search.max_rows *= DOUBTFUL_SHARE;

    bool has_ended = may_pay && scan_from_key(&search, 0);

    index_close(index, NoLock);
    return has_ended;
}

/* The rows that two searches share are reckoned as if they were independent. */
static void combine(FoundPages *all, const FoundPages *part, bool is_and,
                    const SearchContext *context)
{
    double table_rows = context->member->pages * member_rows_per_page(context->member);

    for (int i = 0; i < member_segments(context->member); i++)
        all->pages[i] = (is_and ? page_set_common : page_set_union)(all->pages[i], part->pages[i]);
    all->rows =
        is_and ? all->rows * Min(part->rows / Max(table_rows, 1), 1) : all->rows + part->rows;
    pfree(part->pages);
}

bool search_pages(const List *search, const SearchContext *context, FoundPages *found)
{
    bool is_and = search_kind(search) == SEARCH_AND;
    ListCell *cell;

    check_stack_depth();
    *found = (FoundPages){0};
    if (!search_combines(search)) {
        found->pages = palloc0(member_segments(context->member) * sizeof(PageSet));
        return search_one_index(search, context, found);
    }
    for_each_from (cell, search, SEARCH_KIND + 1) {
        FoundPages part;

        if (!search_pages(lfirst(cell), context, &part)) {
            if (!is_and)
                return false;
        } else if (found->pages) {
            combine(found, &part, is_and, context);
        } else {
            *found = part;
        }
    }
    return found->pages != NULL;
}
