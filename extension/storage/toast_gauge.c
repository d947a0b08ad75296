/*
 * A page of TOAST pointers can stand for gigabytes. Where a table's TOAST relation is larger than
 * the table, the backend adds up the text behind a piece's pages first, so that it can be cut
 * short.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "utils/builtins.h"

#include "compat.h"
#include "storage/scan_state.h"

#define MOST_DETOASTED_BYTES (16 * 1024 * 1024)

static List *add_if_toastable(List *numbers, const ScanMember *member, int input)
{
    AttrNumber number = member->attributes[input - 1];
    Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(member->relation), number - 1);

    if (attribute->attlen != -1)
        return numbers;

    int32 longest = type_maximum_size(attribute->atttypid, attribute->atttypmod);

    return longest >= 0 && longest < (int32)TOAST_TUPLE_THRESHOLD ? numbers
                                                                  : lappend_int(numbers, number);
}

static bool has_more_toast_than_heap(const ScanMember *member)
{
    if (!OidIsValid(member->relation->rd_rel->reltoastrelid))
        return false;

    Relation toast = table_open(member->relation->rd_rel->reltoastrelid, AccessShareLock);
    BlockNumber pages = RelationGetNumberOfBlocks(toast);

    table_close(toast, AccessShareLock);
    return pages > member->pages;
}

List *attributes_to_gauge(const PageScan *scan, const ScanMember *member)
{
    List *numbers = NIL;
    ListCell *cell;

    for (int i = 0; i < scan->request.column_count; i++) {
        const ColumnRequest *request = &scan->request.columns[i];

        if (encoding_shape(request->encoding) != SHAPE_TEXT)
            continue;
        if (!scan->computed[i]) {
            numbers = add_if_toastable(numbers, member, ((Var *)request->expression)->varattno);
            continue;
        }
        foreach (cell, computed_column_inputs(scan->computed[i]))
            numbers = add_if_toastable(numbers, member, lfirst_int(cell));
    }
    return numbers && has_more_toast_than_heap(member) ? numbers : NIL;
}

static size_t detoasted_size(const ScanTable *table, const HeapPage *page, ItemIdData line)
{
    HeapTupleData tuple = {.t_data = (HeapTupleHeader)(page->data + ItemIdGetOffset(&line))};
    size_t size = 0;
    ListCell *cell;

    if (!ItemIdIsNormal(&line) || !HeapTupleHasExternal(&tuple))
        return 0;
    foreach (cell, table->gauged_attributes) {
        bool is_null;
        Datum value = heap_getattr(&tuple, lfirst_int(cell),
                                   RelationGetDescr(table->member->relation), &is_null);

        size += is_null ? 0 : toast_raw_datum_size(value);
    }
    return size;
}

int first_unaffordable_page(const ScanPiece *piece, PageSet pages)
{
    HeapReader *reader = &piece->scan->reader;
    int unaffordable = SEGMENT_PAGES;
    size_t size = 0;

    if (piece->table->gauged_attributes == NIL)
        return unaffordable;

    PageBatch *batch = heap_read_pages(reader, piece->heap_segment, pages, (PageSet){0});

    if (!batch)
        return unaffordable;
    for (int i = 0; i < batch->count && unaffordable == SEGMENT_PAGES; i++) {
        const HeapPage *page = &batch->pages[i];

        for (int line = 0; line < page->line_count; line++)
            size += detoasted_size(piece->table, page, page->lines[line]);
        if (size > MOST_DETOASTED_BYTES && i > 0)
            unaffordable = page->number;
    }
    heap_release_pages(reader, batch);
    return unaffordable;
}
