/*
 * The column cache's hooks: creation at server start, which tables it may serve, and the removal of
 * tables and databases that are dropped.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/tableam.h"
#include "catalog/catalog.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "catalog/storage.h"
#include "miscadmin.h"
#include "storage/ipc.h"

#include "compat.h"
#include "settings.h"
#include "storage/cache.h"
#include "storage/cache_directory.h"

#define LOCK_NAME "split_exec_cache"

typedef struct FileList {
    RelationFile *files;
    int count;
} FileList;

static shmem_request_hook_type earlier_request_hook;
static shmem_startup_hook_type earlier_startup_hook;
static object_access_hook_type earlier_access_hook;

const char *cache_refusal(Relation relation)
{
    char kind = relation->rd_rel->relkind;

    if (!cache_memory.base)
        return "the server has no column cache";
    if ((kind != RELKIND_RELATION && kind != RELKIND_MATVIEW) ||
        relation->rd_tableam != GetHeapamTableAmRoutine() || !RelationIsPopulated(relation))
        return "it is neither a heap table nor a populated materialized view";
    if (!RelationIsPermanent(relation))
        return "changes to unlogged and temporary tables leave no trace in the WAL";
    if (IsSystemRelation(relation))
        return "system tables are updated in place";
    if (IsParallelWorker())
        return "a parallel worker cannot tell whether a table is new";
    if (relation->rd_createSubid != InvalidSubTransactionId ||
        relation_file_subtransaction(relation) != InvalidSubTransactionId)
        return "it was created or rewritten in this transaction";
    if (IsolationIsSerializable())
        return "serializable transactions must read the heap";
    if (snapshots_may_expire())
        return "old_snapshot_threshold is set";
    return NULL;
}

static void request_shared_memory(void)
{
    if (earlier_request_hook)
        earlier_request_hook();
    RequestNamedLWLockTranche(LOCK_NAME, 1);
}

static void create_shared_memory(void)
{
    size_t size = split_settings.cache_size < 0 ? (size_t)NBuffers * BLCKSZ
                                                : (size_t)split_settings.cache_size * 1024;

    if (earlier_startup_hook)
        earlier_startup_hook();
    cache_memory_create(size, &GetNamedLWLockTranche(LOCK_NAME)->lock);
}

static int compare_files(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(RelationFile));
}

static bool is_in_files(const SegmentKey *key, const void *context)
{
    const FileList *list = context;
    RelationFile file;

    file_database(file) = key->database;
    file_tablespace(file) = key->tablespace;
    file_number(file) = key->file;
    return bsearch(&file, list->files, list->count, sizeof file, compare_files) != NULL;
}

/* Dropping, truncating and every kind of rewrite end in deleting a file at commit. */
static void forget_deleted_files(XactEvent event, void *unused)
{
    FileList list;

    if (!cache_memory.base || (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE))
        return;
    list.count = smgrGetPendingDeletes(true, &list.files);
    if (list.count == 0)
        return;
    qsort(list.files, list.count, sizeof(RelationFile), compare_files);
    cache_remove(is_in_files, &list);
    pfree(list.files);
}

static bool is_in_database(const SegmentKey *key, const void *database)
{
    return key->database == *(const Oid *)database;
}

static void forget_dropped_database(ObjectAccessType access, Oid catalog, Oid object, int part,
                                    void *argument)
{
    if (earlier_access_hook)
        earlier_access_hook(access, catalog, object, part, argument);
    if (cache_memory.base && access == OAT_DROP && catalog == DatabaseRelationId)
        cache_remove(is_in_database, &object);
}

void cache_install(void)
{
    earlier_request_hook = shmem_request_hook;
    shmem_request_hook = request_shared_memory;
    earlier_startup_hook = shmem_startup_hook;
    shmem_startup_hook = create_shared_memory;
    earlier_access_hook = object_access_hook;
    object_access_hook = forget_dropped_database;
    RegisterXactCallback(forget_deleted_files, NULL);
}
