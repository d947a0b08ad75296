/* Reads and decodes each segment that the cache lacks, and drops the rows. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "storage/cache.h"
#include "storage/prewarm.h"
#include "storage/scan_state.h"
#include "storage/speculate.h"

#define PROGRESS_INTERVAL_MS 2000

void require_cache(void)
{
    if (!cache_base())
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the server has no column cache"),
                errhint("Put split_exec in \"shared_preload_libraries\", with a "
                        "\"split_exec.cache_size\" other than 0."));
}

bool may_prewarm(const ScanMember *member, const ColumnRequest *request)
{
    return !column_is_computed(request) ||
           (may_speculate(request->expression) &&
            column_key(member->relation, member->attributes, request) &&
            !(guard_excludes_rows(request->guard) && may_hide_rows(member->relation)));
}

void prewarm_add_member(Prewarming *prewarming, ScanMember member)
{
    const char *refusal = cache_refusal(member.relation);

    if (refusal)
        ereport(NOTICE, errmsg("skipping relation \"%s\": %s",
                               RelationGetRelationName(member.relation), refusal));
    else
        prewarming->members[prewarming->member_count++] = member;
}

static void destroy_memory(void *memory)
{
    memory_destroy(memory);
}

/* It lasts as long as the current memory context. */
static Memory *create_memory(size_t limit)
{
    MemoryContextCallback *callback = palloc(sizeof *callback);
    Memory *memory = memory_create(limit);

    if (!memory)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
    *callback = (MemoryContextCallback){.func = destroy_memory, .arg = memory};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
    return memory;
}

PageScan *prewarm_begin(const Prewarming *prewarming)
{
    size_t budget = (size_t)maintenance_work_mem * 1024;

    return page_scan_begin(
        &(ScanRequest){.members = prewarming->members,
                       .member_count = prewarming->member_count,
                       .columns = {.input = prewarming->input,
                                   .requests = prewarming->columns,
                                   .count = prewarming->column_count,
                                   .resources = {.budget = create_memory(budget),
                                                 .scratch = create_memory(SIZE_MAX / 2)},
                                   .starter = current_identity(),
                                   .author = GetUserId()},
                       .snapshot = GetActiveSnapshot(),
                       .use_cache = true,
                       .prewarming = true,
                       .threads = 1});
}

int prewarm_segment(PageScan *scan, int64 page)
{
    const SegmentValidity *validity = page_scan_validity(scan, page);

    if (validity && validity->fill != FILL_NOTHING) {
        Morsel *morsel = page_scan_read(scan, page, page_scan_segment_stop(scan, page));

        if (morsel->stop_page == page_scan_segment_stop(scan, page) && !morsel_decode(morsel, 0))
            morsel_decode_rest(morsel);
        if (morsel->failure == FAILURE_MEMORY)
            ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
        morsel_release(morsel);
        validity = page_scan_validity(scan, page);
    }
    if (!validity || validity->base.absent_columns > 0)
        return 0;
    return page_set_count(page_set_union(validity->base.served, validity->patch.served));
}

static int64 prewarm_pages(PageScan *scan, const char *name, int64 pages)
{
    TimestampTz reported = GetCurrentTimestamp();
    int64 cached = 0;

    for (int64 page = 0; page < pages && !scan->stopped_filling;
         page = page_scan_segment_stop(scan, page)) {
        CHECK_FOR_INTERRUPTS();
        if (TimestampDifferenceExceeds(reported, GetCurrentTimestamp(), PROGRESS_INTERVAL_MS)) {
            ereport(NOTICE, errmsg("prewarming \"%s\": %lld of %lld pages read", name,
                                   (long long)page, (long long)pages));
            reported = GetCurrentTimestamp();
        }
        cached += prewarm_segment(scan, page);
    }
    if (cached < pages)
        ereport(NOTICE,
                errmsg("cached %lld of the %lld pages of \"%s\"", (long long)cached,
                       (long long)pages, name),
                scan->stopped_filling
                    ? errhint("The cache is full. Name fewer columns, or raise "
                              "\"split_exec.cache_size\".")
                    : errhint("A page is left out if its values are very large, if an expression "
                              "raises an error, or if a transaction "
                              "that this one takes to be running has written to it."));
    return cached;
}

int64 prewarm_members(const Prewarming *prewarming, const char *name)
{
    PageScan *scan = prewarm_begin(prewarming);
    int64 pages = 0;

    for (int i = 0; i < prewarming->member_count; i++)
        pages += prewarming->members[i].pages;

    int64 cached = prewarm_pages(scan, name, pages);

    page_scan_end(scan);
    return cached;
}
