/*
 * A chained hash table of segments, each with a list of its columns, with reference counts and
 * clock eviction (clock sweep, as in PostgreSQL's buffer manager).
 *
 * One lock covers the directory and the allocator; contents are copied in and read without it. An
 * item that is removed while held is only unlisted, and is freed after its last reference.
 *
 * For scan resistance, one scan may move the clock hand through only one revolution. So a scan
 * larger than the cache cannot evict what has been used since the last such scan, nor the items
 * that it added itself, which it holds.
 */
#include "postgres.h"

#include <assert.h>

#include "common/hashfn.h"

#include "storage/cache_directory.h"

/* The cap on usage counts: an unused item survives at most this many revolutions of the clock. */
#define MAX_USAGE 2
#define FIRST_HELD_CAPACITY 256
#define MAX_MANIFESTS_OF_TABLE 32

/* A segment shares its bucket with its patches. */
static ItemNumber *bucket_for(const SegmentKey *key)
{
    uint32 hash = hash_bytes((const uint8 *)key, offsetof(SegmentKey, patch));

    return &cache_memory.buckets[hash % cache_memory.bucket_count];
}

static ItemNumber find_segment(const SegmentKey *key)
{
    ItemNumber number = *bucket_for(key);

    while (number != NO_ITEM && memcmp(&cache_item(number)->segment_key, key, sizeof *key) != 0)
        number = cache_item(number)->next;
    return number;
}

static ItemNumber find_column(ItemNumber segment, const ColumnKey *key)
{
    ItemNumber number = cache_item(segment)->first_column;

    while (number != NO_ITEM && memcmp(&cache_item(number)->column_key, key, sizeof *key) != 0)
        number = cache_item(number)->next;
    return number;
}

static RecordedValidity *validity_of(ItemNumber segment)
{
    return &((PageMap *)cache_contents(segment))->validity;
}

static bool is_held(ItemNumber number)
{
    return pg_atomic_read_u32(&cache_item(number)->references) > 0;
}

/* Reserves room in `held`. Done before locking, so that recording a reference cannot fail. */
static void prepare_to_hold(CacheUser *user, int count)
{
    if (user->held_count + count <= user->held_capacity)
        return;

    int capacity = Max(2 * (user->held_count + count), FIRST_HELD_CAPACITY);
    size_t size = capacity * sizeof(ItemNumber);

    user->held = user->held ? repalloc(user->held, size) : MemoryContextAlloc(user->context, size);
    user->held_capacity = capacity;
}

static void hold(CacheUser *user, ItemNumber number)
{
    CacheItem *item = cache_item(number);

    assert(user->held_count < user->held_capacity);
    pg_atomic_fetch_add_u32(&item->references, 1);
    user->held[user->held_count++] = number;
    if (item->usage < MAX_USAGE)
        item->usage++;
}

CacheUsage cache_usage(void)
{
    CacheHeader *header = cache_memory.header;

    if (!header)
        return (CacheUsage){0};
    LWLockAcquire(cache_memory.lock, LW_SHARED);

    CacheUsage usage = {(int64)cache_memory.size, header->used_bytes, header->evictions,
                        header->evicted_bytes};

    LWLockRelease(cache_memory.lock);
    return usage;
}

void cache_reset_counters(void)
{
    CacheHeader *header = cache_memory.header;

    if (!header)
        return;
    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    header->evictions = header->evicted_bytes = 0;
    LWLockRelease(cache_memory.lock);
}

const PackedDefinition *cache_definition(ItemNumber column)
{
    const char *contents = cache_contents(column);

    return cache_item(column)->has_definition
               ? (const PackedDefinition *)(contents + INTALIGN(((const Column *)contents)->size))
               : NULL;
}

ItemNumber cache_find(CacheUser *user, const SegmentKey *key, const ColumnKey *const *column_keys,
                      int column_count, const Column **columns, RecordedValidity *validity)
{
    prepare_to_hold(user, column_count + 1);
    LWLockAcquire(cache_memory.lock, LW_SHARED);

    ItemNumber segment = find_segment(key);

    if (segment != NO_ITEM) {
        *validity = *validity_of(segment);
        hold(user, segment);
        for (int i = 0; i < column_count; i++) {
            ItemNumber column = column_keys[i] ? find_column(segment, column_keys[i]) : NO_ITEM;

            if (column != NO_ITEM) {
                hold(user, column);
                columns[i] = cache_contents(column);
            }
        }
    }
    LWLockRelease(cache_memory.lock);
    return segment;
}

bool cache_has_attribute(const SegmentKey *key, AttrNumber attribute)
{
    LWLockAcquire(cache_memory.lock, LW_SHARED);

    ItemNumber segment = find_segment(key);
    ItemNumber column = segment == NO_ITEM ? NO_ITEM : cache_item(segment)->first_column;

    while (column != NO_ITEM && cache_item(column)->column_key.attribute != attribute)
        column = cache_item(column)->next;
    LWLockRelease(cache_memory.lock);
    return column != NO_ITEM;
}

void cache_revalidate(ItemNumber segment, const RecordedValidity *found)
{
    RecordedValidity *recorded = validity_of(segment);
    RecordedValidity merged = *found;

    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    merged.valid = page_set_common(recorded->valid, found->valid);
    merged.checked_at = Max(recorded->checked_at, found->checked_at);
    *recorded = merged;
    LWLockRelease(cache_memory.lock);
}

uint32 cache_count_heap_reads(ItemNumber segment, int pages)
{
    return pg_atomic_add_fetch_u32(&cache_item(segment)->heap_reads, pages);
}

static const ItemNumber *members_of(const Manifest *manifest)
{
    return (const ItemNumber *)((const char *)manifest + manifest->size) - manifest->member_count;
}

static void free_if_abandoned(ItemNumber number)
{
    const CacheItem *item = cache_item(number);

    if (item->kind == ITEM_FREE || item->listed || is_held(number))
        return;
    if (item->kind == ITEM_MANIFEST) {
        const Manifest *manifest = cache_contents(number);

        for (uint32 i = 0; i < manifest->member_count; i++) {
            CacheItem *member = cache_item(members_of(manifest)[i]);

            /* The clock has passed over it since the manifest was made. */
            member->usage = Min(member->usage, 1);
            pg_atomic_sub_fetch_u32(&member->references, 1);
            free_if_abandoned(members_of(manifest)[i]);
        }
    }
    cache_free(number);
}

/* Takes an item, and a segment's columns, out of the directory. Returns their bytes. */
static int64 unlist(ItemNumber number)
{
    CacheItem *item = cache_item(number);
    bool is_segment = item->kind != ITEM_COLUMN;
    ItemNumber *link =
        is_segment ? bucket_for(&item->segment_key) : &cache_item(item->segment)->first_column;
    int64 bytes = (int64)item->pages * FPM_PAGE_SIZE;

    assert(item->listed);
    while (is_segment && item->first_column != NO_ITEM)
        bytes += unlist(item->first_column);
    while (*link != number)
        link = &cache_item(*link)->next;
    *link = item->next;
    item->listed = false;
    free_if_abandoned(number);
    return bytes;
}

/*
 * The clock cannot evict a manifest's members. So each scan that needs room first removes the
 * manifests that were not used since the last such scan.
 */
static void free_all_abandoned(CacheUser *user)
{
    for (ItemNumber number = NO_ITEM + 1; number < cache_memory.header->items_used; number++) {
        CacheItem *item = cache_item(number);

        if (item->kind != ITEM_MANIFEST || !item->listed || user->has_aged_manifests)
            free_if_abandoned(number);
        else if (item->usage == 0 || user->evicts_freely)
            unlist(number);
        else
            item->usage = 0;
    }
    user->has_aged_manifests = true;
}

/* Needs the lock. */
static uint64 *clock_steps_of(CacheUser *user)
{
    return user->shared_clock_steps ? user->shared_clock_steps : &user->clock_steps;
}

static void evict(ItemNumber number)
{
    CacheHeader *header = cache_memory.header;
    const CacheItem *item = cache_item(number);
    ItemNumber column = item->kind == ITEM_SEGMENT ? item->first_column : NO_ITEM;

    header->evictions += item->kind == ITEM_COLUMN;
    for (; column != NO_ITEM; column = cache_item(column)->next)
        header->evictions++;
    header->evicted_bytes += unlist(number);
}

/* The clock sweep. False if this user has moved the hand as far as it may, and found no victim. */
static bool evict_one(CacheUser *user)
{
    CacheHeader *header = cache_memory.header;
    uint64 items = header->items_used - 1;
    uint64 *steps = clock_steps_of(user);
    uint64 limit = user->evicts_freely ? *steps + items * (MAX_USAGE + 1) : items;

    while (*steps < limit) {
        ItemNumber number = header->clock_hand = header->clock_hand % items + 1;
        CacheItem *item = cache_item(number);

        ++*steps;
        if (!item->listed || is_held(number) || item->kind == ITEM_MANIFEST)
            continue;
        if (item->usage == 0) {
            evict(number);
            return true;
        }
        item->usage--;
    }
    return false;
}

static bool allocate_and_hold(CacheUser *user, ItemKind kind, size_t bytes)
{
    ItemNumber number = cache_allocate(kind, bytes);

    if (number == NO_ITEM && *clock_steps_of(user) == 0) {
        free_all_abandoned(user);
        number = cache_allocate(kind, bytes);
    }
    while (number == NO_ITEM && evict_one(user))
        number = cache_allocate(kind, bytes);
    if (number != NO_ITEM)
        user->held[user->held_count++] = number;
    return number != NO_ITEM;
}

static size_t stored_size(const NewColumn *column)
{
    size_t size = column->column->size;

    return column->definition ? INTALIGN(size) + column->definition->size : size;
}

static bool write_column(ItemNumber number, const NewColumn *new, uint64 generation)
{
    Column *column = new->column;
    const PackedDefinition *definition = new->definition;

    column->generation = generation;

    bool written = cache_write(number, 0, column, column->size);

    column->generation = 0;
    return written && (!definition ||
                       cache_write(number, INTALIGN(column->size), definition, definition->size));
}

/*
 * Copies the columns, then the map if there is one, into new unlisted items, which are appended to
 * the user's `held` in that order. False if there is no room.
 */
static bool store(CacheUser *user, const PageMap *map, const NewColumn *columns, int count)
{
    int first = user->held_count;
    bool stored = true;

    prepare_to_hold(user, count + 1);
    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    for (int i = 0; i < count && stored; i++)
        stored = allocate_and_hold(user, ITEM_COLUMN, stored_size(&columns[i]));
    stored = stored && (!map || allocate_and_hold(user, ITEM_SEGMENT, sizeof *map));

    uint64 generation = cache_memory.header->next_generation;

    cache_memory.header->next_generation += count;
    LWLockRelease(cache_memory.lock);

    for (int i = 0; i < count && stored; i++)
        stored = write_column(user->held[first + i], &columns[i], generation + i);
    stored = stored && (!map || cache_write(user->held[first + count], 0, map, sizeof *map));
    if (!stored)
        cache_release(user, first);
    return stored;
}

static void list_in(ItemNumber *head, ItemNumber number)
{
    CacheItem *item = cache_item(number);

    item->next = *head;
    item->listed = true;
    item->usage = 1;
    *head = number;
}

static void list_columns(ItemNumber segment, const ItemNumber *items, const NewColumn *columns,
                         int count)
{
    for (int i = count - 1; i >= 0; i--) {
        if (find_column(segment, columns[i].key) != NO_ITEM)
            continue;
        cache_item(items[i])->column_key = *columns[i].key;
        cache_item(items[i])->has_definition = columns[i].definition != NULL;
        cache_item(items[i])->segment = segment;
        list_in(&cache_item(segment)->first_column, items[i]);
    }
}

static bool has_columns(ItemNumber segment, const NewColumn *columns, int count)
{
    for (int i = 0; i < count; i++) {
        if (find_column(segment, columns[i].key) == NO_ITEM)
            return false;
    }
    return true;
}

static void remove_patches(const SegmentKey *key)
{
    for (ItemNumber number = *bucket_for(key), next; number != NO_ITEM; number = next) {
        next = cache_item(number)->next;
        if (memcmp(&cache_item(number)->segment_key, key, offsetof(SegmentKey, patch)) == 0)
            unlist(number);
    }
}

/*
 * Removes the cached segment with this key, to make way for a new one. Returns false instead if it
 * is as good as the new one, because another scan has just filled it.
 */
static bool remove_unless_current(const SegmentKey *key, const RecordedValidity *fresh,
                                  const NewColumn *columns, int count)
{
    ItemNumber segment = find_segment(key);

    if (segment == NO_ITEM)
        return true;

    const RecordedValidity *present = validity_of(segment);
    PageSet known = page_set_union(present->valid, present->refused);
    PageSet offered = page_set_union(fresh->valid, fresh->refused);

    if (memcmp(present->vm_lsns, fresh->vm_lsns, sizeof fresh->vm_lsns) == 0 &&
        page_set_is_empty(page_set_less(offered, known)) && has_columns(segment, columns, count)) {
        pg_atomic_write_u32(&cache_item(segment)->heap_reads, 0);
        return false;
    }
    unlist(segment);
    if (key->patch == 0)
        remove_patches(key);
    return true;
}

bool cache_add_segment(CacheUser *user, const SegmentKey *key, const PageMap *map,
                       const NewColumn *columns, int count)
{
    int first = user->held_count;

    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    bool wanted = remove_unless_current(key, &map->validity, columns, count);
    LWLockRelease(cache_memory.lock);
    if (!wanted)
        return true;
    if (!store(user, map, columns, count))
        return false;

    ItemNumber segment = user->held[first + count];

    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    wanted = remove_unless_current(key, &map->validity, columns, count);
    if (wanted) {
        cache_item(segment)->segment_key = *key;
        pg_atomic_init_u32(&cache_item(segment)->heap_reads, 0);
        list_in(bucket_for(key), segment);
        list_columns(segment, user->held + first, columns, count);
    }
    LWLockRelease(cache_memory.lock);
    if (!wanted)
        cache_release(user, first);
    return true;
}

bool cache_add_columns(CacheUser *user, ItemNumber segment, PageSet pages, const NewColumn *columns,
                       int count)
{
    int first = user->held_count;

    if (!store(user, NULL, columns, count))
        return false;
    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    if (cache_item(segment)->listed) {
        validity_of(segment)->valid = page_set_common(validity_of(segment)->valid, pages);
        list_columns(segment, user->held + first, columns, count);
    }
    LWLockRelease(cache_memory.lock);
    return true;
}

ItemNumber cache_find_manifest(CacheUser *user, const SegmentKey *key)
{
    prepare_to_hold(user, 1);
    LWLockAcquire(cache_memory.lock, LW_SHARED);

    ItemNumber manifest = find_segment(key);

    if (manifest != NO_ITEM)
        hold(user, manifest);
    LWLockRelease(cache_memory.lock);
    return manifest;
}

/* Removes the manifest with this key, and the table's oldest beyond the limit. */
static void make_way_for_manifest(const SegmentKey *key)
{
    int kept = 0;

    for (ItemNumber number = *bucket_for(key), next; number != NO_ITEM; number = next) {
        const SegmentKey *other = &cache_item(number)->segment_key;

        next = cache_item(number)->next;
        if (memcmp(other, key, offsetof(SegmentKey, patch)) == 0 &&
            (other->patch == key->patch || ++kept >= MAX_MANIFESTS_OF_TABLE))
            unlist(number);
    }
}

/* Until it holds its members, the new item is freed as a column would be. */
void cache_add_manifest(CacheUser *user, const SegmentKey *key, Manifest *manifest)
{
    const ItemNumber *members = members_of(manifest);
    int first = user->held_count;

    prepare_to_hold(user, 1);
    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    bool stored = allocate_and_hold(user, ITEM_COLUMN, manifest->size);

    manifest->generation = cache_memory.header->next_generation++;
    LWLockRelease(cache_memory.lock);
    stored = stored && cache_write(user->held[first], 0, manifest, manifest->size);
    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    for (uint32 i = 0; i < manifest->member_count && stored; i++)
        stored = cache_item(members[i])->listed;
    if (stored) {
        CacheItem *item = cache_item(user->held[first]);

        for (uint32 i = 0; i < manifest->member_count; i++)
            pg_atomic_fetch_add_u32(&cache_item(members[i])->references, 1);
        make_way_for_manifest(key);
        item->kind = ITEM_MANIFEST;
        item->segment_key = *key;
        pg_atomic_init_u32(&item->heap_reads, 0);
        list_in(bucket_for(key), user->held[first]);
    }
    LWLockRelease(cache_memory.lock);
    cache_release(user, first);
}

void cache_remove_manifests(const SegmentKey *key)
{
    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    remove_patches(key);
    LWLockRelease(cache_memory.lock);
}

void cache_release(CacheUser *user, int keep)
{
    bool locked = false;

    assert(keep <= user->held_count);
    while (user->held_count > keep) {
        ItemNumber number = user->held[--user->held_count];
        CacheItem *item = cache_item(number);

        /* Without the lock `listed` is only a hint. Eviction frees any item that this misses. */
        if (pg_atomic_sub_fetch_u32(&item->references, 1) > 0 || item->listed)
            continue;
        if (!locked)
            LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
        locked = true;
        free_if_abandoned(number);
    }
    if (locked)
        LWLockRelease(cache_memory.lock);
}

void cache_abandon(CacheUser *user)
{
    while (user->held_count > 0)
        pg_atomic_sub_fetch_u32(&cache_item(user->held[--user->held_count])->references, 1);
}

int64 cache_remove(bool (*matches)(const SegmentKey *key, const void *context), const void *context)
{
    int64 bytes = 0;

    LWLockAcquire(cache_memory.lock, LW_EXCLUSIVE);
    for (ItemNumber number = NO_ITEM + 1; number < cache_memory.header->items_used; number++) {
        const CacheItem *item = cache_item(number);

        if (item->listed && item->kind == ITEM_SEGMENT && matches(&item->segment_key, context))
            bytes += unlist(number);
        else if (item->listed && item->kind == ITEM_MANIFEST &&
                 matches(&item->segment_key, context))
            unlist(number);
        else
            free_if_abandoned(number);
    }
    LWLockRelease(cache_memory.lock);
    return bytes;
}
