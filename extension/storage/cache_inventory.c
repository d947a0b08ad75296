/* Walks the cache's items under its lock, and sums them in a hash table. */
#include "postgres.h"

#include "utils/hsearch.h"

#include "storage/cache_directory.h"
#include "storage/cache_inventory.h"

#define EXPECTED_COLUMNS 64

static void add_share(HTAB *columns, CachedColumn share)
{
    bool found;
    CachedColumn *column = hash_search(columns, &share.key, HASH_ENTER, &found);

    if (!found) {
        *column = share;
        if (share.definition)
            column->definition =
                memcpy(palloc(share.definition->size), share.definition, share.definition->size);
        return;
    }
    column->first_segment = Min(column->first_segment, share.first_segment);
    column->stop_segment = Max(column->stop_segment, share.stop_segment);
    column->segments += share.segments;
    column->pages += share.pages;
    column->rows += share.rows;
    column->bytes += share.bytes;
}

/* The first of a segment's columns is charged for its page map too. A patch adds only bytes. */
static void add_segment(HTAB *columns, ItemNumber number)
{
    const CacheItem *segment = cache_item(number);
    const SegmentKey *key = &segment->segment_key;
    const PageMap *map = cache_contents(number);
    PageSet pages = key->patch ? (PageSet){0} : map->validity.valid;
    CachedColumn share = {.key = {key->database, key->relation, key->file, {NO_ATTRIBUTE}},
                          .first_segment = key->segment,
                          .stop_segment = key->segment + 1,
                          .segments = !key->patch,
                          .pages = page_set_count(pages),
                          .bytes = (int64)segment->pages * FPM_PAGE_SIZE};

    for_each_page (page, &pages)
        share.rows += map->row_starts[page + 1] - map->row_starts[page];
    if (segment->first_column == NO_ITEM)
        add_share(columns, share);
    for (number = segment->first_column; number != NO_ITEM; number = cache_item(number)->next) {
        share.key.column = cache_item(number)->column_key;
        share.definition = cache_definition(number);
        share.bytes += (int64)cache_item(number)->pages * FPM_PAGE_SIZE;
        add_share(columns, share);
        share.bytes = 0;
    }
}

List *cache_inventory(Oid database)
{
    HASHCTL options = {.keysize = sizeof(TableColumnKey),
                       .entrysize = sizeof(CachedColumn),
                       .hcxt = CurrentMemoryContext};
    HTAB *columns = hash_create("split_exec cached columns", EXPECTED_COLUMNS, &options,
                                HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    HASH_SEQ_STATUS each;
    List *list = NIL;

    LWLockAcquire(cache_memory.lock, LW_SHARED);
    for (ItemNumber number = NO_ITEM + 1; number < cache_memory.header->items_used; number++) {
        const CacheItem *item = cache_item(number);

        if (item->listed && item->kind == ITEM_SEGMENT &&
            (!OidIsValid(database) || item->segment_key.database == database))
            add_segment(columns, number);
    }
    LWLockRelease(cache_memory.lock);
    hash_seq_init(&each, columns);
    for (CachedColumn *column; (column = hash_seq_search(&each));)
        list = lappend(list, column);
    return list;
}
