/* Everything that differs between PostgreSQL 15, 16, 17 and 18. Include it after postgres.h. */
#ifndef SPLIT_EXEC_COMPAT_H
#define SPLIT_EXEC_COMPAT_H

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Storage */

#include "access/xact.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#if PG_VERSION_NUM >= 160000
typedef RelFileLocator RelationFile;
#define relation_file(relation) ((relation)->rd_locator)
#define file_database(file) ((file).dbOid)
#define file_tablespace(file) ((file).spcOid)
#define file_number(file) ((file).relNumber)
#define relation_file_subtransaction(relation) ((relation)->rd_firstRelfilelocatorSubid)
#define relation_rows_returned(relation) ((relation)->pgstat_info->counts.tuples_returned)
#define owns_relation(relation, user) object_ownercheck(RelationRelationId, relation, user)
#else
typedef RelFileNode RelationFile;
#define relation_file(relation) ((relation)->rd_node)
#define file_database(file) ((file).dbNode)
#define file_tablespace(file) ((file).spcNode)
#define file_number(file) ((file).relNode)
#define relation_file_subtransaction(relation) ((relation)->rd_firstRelfilenodeSubid)
#define relation_rows_returned(relation) ((relation)->pgstat_info->t_counts.t_tuples_returned)
#define owns_relation(relation, user) pg_class_ownercheck(relation, user)
#endif

#if PG_VERSION_NUM >= 180000
#define attribute_is_virtual(attribute) ((attribute)->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
#else
#define attribute_is_virtual(attribute) false
#endif

/* A BlockStream pins the blocks that a callback names. Before 17, only the kernel reads ahead. */
#if PG_VERSION_NUM >= 170000
#include "storage/read_stream.h"

typedef ReadStream BlockStream;
#define block_stream_begin(relation, strategy, next, context)                                      \
    read_stream_begin_relation(READ_STREAM_FULL, strategy, relation, MAIN_FORKNUM, next, context, 0)
#define block_stream_next(stream) read_stream_next_buffer(stream, NULL)
#define block_stream_end(stream) read_stream_end(stream)

#define snapshots_may_expire() false
#define check_snapshot_age(snapshot, relation, page) ((void)0)
#else
typedef struct BlockStream {
    Relation relation;
    BufferAccessStrategy strategy;
    BlockNumber (*next)(struct BlockStream *stream, void *context, void *unused);
    void *context;
} BlockStream;

static inline BlockStream *block_stream_begin(Relation relation, BufferAccessStrategy strategy,
                                              BlockNumber (*next)(BlockStream *, void *, void *),
                                              void *context)
{
    BlockStream *stream = palloc(sizeof *stream);

    *stream = (BlockStream){relation, strategy, next, context};
    return stream;
}

#define block_stream_next(stream)                                                                  \
    ReadBufferExtended((stream)->relation, MAIN_FORKNUM,                                           \
                       (stream)->next(stream, (stream)->context, NULL), RBM_NORMAL,                \
                       (stream)->strategy)
#define block_stream_end(stream) pfree(stream)

#define snapshots_may_expire() OldSnapshotThresholdActive()
#define check_snapshot_age(snapshot, relation, page) TestForOldSnapshot(snapshot, relation, page)
#endif

/* Index scans, and the pages of a TID bitmap in order, which end with InvalidBlockNumber. */
#include "nodes/tidbitmap.h"

#if PG_VERSION_NUM >= 180000
#define begin_index_scan(heap, index, snapshot, keys)                                              \
    index_beginscan(heap, index, snapshot, NULL, keys, 0)
#define begin_bitmap_scan(index, snapshot, keys) index_beginscan_bitmap(index, snapshot, NULL, keys)

typedef TBMPrivateIterator BitmapPages;
#define bitmap_pages_begin(bitmap) tbm_begin_private_iterate(bitmap)
#define bitmap_pages_end(pages) tbm_end_private_iterate(pages)

static inline BlockNumber bitmap_pages_next(BitmapPages *pages)
{
    TBMIterateResult page;

    return tbm_private_iterate(pages, &page) ? page.blockno : InvalidBlockNumber;
}
#else
#define begin_index_scan(heap, index, snapshot, keys)                                              \
    index_beginscan(heap, index, snapshot, keys, 0)
#define begin_bitmap_scan(index, snapshot, keys) index_beginscan_bitmap(index, snapshot, keys)

typedef TBMIterator BitmapPages;
#define bitmap_pages_begin(bitmap) tbm_begin_iterate(bitmap)
#define bitmap_pages_end(pages) tbm_end_iterate(pages)

static inline BlockNumber bitmap_pages_next(BitmapPages *pages)
{
    const TBMIterateResult *page = tbm_iterate(pages);

    return page ? page->blockno : InvalidBlockNumber;
}
#endif

/* Planner and executor */

#include "catalog/pg_proc.h"
#include "nodes/plannodes.h"
#include "optimizer/appendinfo.h"
#include "partitioning/partprune.h"
#include "utils/datetime.h"
#include "utils/pg_locale.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM >= 160000
#define forget_presorted_input(call) ((call)->aggpresorted = false)
#define needed_group_clauses(root) ((root)->processed_groupClause)
#define needed_distinct_clauses(root) ((root)->processed_distinctClause)
#define translate_to_child(root, expressions, child, table)                                        \
    (List *)adjust_appendrel_attrs_multilevel(root, (Node *)(expressions), child, table)
#define may_execute_function(function)                                                             \
    (object_aclcheck(ProcedureRelationId, function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK)
#else
#define check_can_set_role(member, role) check_is_member_of_role(member, role)
#define forget_presorted_input(call) ((void)0)
#define needed_group_clauses(root) ((root)->parse->groupClause)
#define needed_distinct_clauses(root) ((root)->parse->distinctClause)
#define translate_to_child(root, expressions, child, table)                                        \
    (List *)adjust_appendrel_attrs_multilevel(root, (Node *)(expressions), (child)->relids,        \
                                              (table)->relids)
#define may_execute_function(function)                                                             \
    (pg_proc_aclcheck(function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK)
#endif

/* NULL if there is nothing to prune. From 18 on, PostgreSQL lists the result for its own nodes. */
static inline PartitionPruneInfo *make_pruning_info(PlannerInfo *root, RelOptInfo *rel, List *paths,
                                                    List *clauses)
{
#if PG_VERSION_NUM >= 180000
    if (make_partition_pruneinfo(root, rel, paths, clauses) < 0)
        return NULL;

    PartitionPruneInfo *info = llast(root->partPruneInfos);

    root->partPruneInfos = list_delete_last(root->partPruneInfos);
    return info;
#else
    return make_partition_pruneinfo(root, rel, paths, clauses);
#endif
}

/* From 16 on, a Var above an outer join names the join if that can make it NULL. */
#if PG_VERSION_NUM >= 160000
#define mark_nulled_by_join(column, join) ((column)->varnullingrels = bms_make_singleton(join))
#define is_nulled_by_join(column) ((column)->varnullingrels != NULL)
#else
#define is_nulled_by_join(column) false
#define mark_nulled_by_join(column, join) ((void)0)
#endif

/* For a new query's only table, which is a copy. Before 16, an entry holds its own permissions. */
#if PG_VERSION_NUM >= 160000
#define copy_permissions(query, table, from)                                                       \
    ((query)->rteperminfos =                                                                       \
         list_make1(copyObject(getRTEPermissionInfo((from)->rteperminfos, table))),                \
     (table)->perminfoindex = 1)
#else
#define copy_permissions(query, table, from) ((void)0)
#endif

/* From 18 on, the parser keeps group keys in a range table entry, and refers to them by Vars. */
#if PG_VERSION_NUM >= 180000
#define group_expressions(entry) ((entry)->groupexprs)
#define without_group_entry(query, node) flatten_group_exprs(NULL, query, node)
#define column_is_virtual(table, number)                                                           \
    (get_attgenerated(table, number) == ATTRIBUTE_GENERATED_VIRTUAL)
#else
#define group_expressions(entry) NIL
#define without_group_entry(query, node) (node)
#define column_is_virtual(table, number) false
#endif

/* TZ or DTZ for an abbreviation with a fixed offset, DYNTZ for another, or else UNKNOWN_FIELD. */
static inline int zone_abbreviation_kind(char *lowercase, int *offset)
{
    pg_tz *zone;

#if PG_VERSION_NUM >= 160000
    DateTimeErrorExtra error;
    int kind;

    return DecodeTimezoneAbbrev(0, lowercase, &kind, offset, &zone, &error) ? DYNTZ : kind;
#else
    return DecodeTimezoneAbbrev(0, lowercase, offset, &zone);
#endif
}

/* Prepares a new executor to start some of a statement's plan nodes. */
#if PG_VERSION_NUM >= 180000
#include "executor/execPartition.h"

#define start_range_table(executor, statement)                                                     \
    (ExecInitRangeTable(executor, (statement)->rtable, (statement)->permInfos,                     \
                        bms_copy((statement)->unprunableRelids)),                                  \
     (executor)->es_part_prune_infos = (statement)->partPruneInfos,                                \
     ExecDoInitialPruning(executor))
#elif PG_VERSION_NUM >= 160000
#define start_range_table(executor, statement)                                                     \
    ExecInitRangeTable(executor, (statement)->rtable, (statement)->permInfos)
#else
#define start_range_table(executor, statement) ExecInitRangeTable(executor, (statement)->rtable)
#endif

/* The parameters of ExecutorRun, and the arguments that pass them on. */
#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define RUN_ARGUMENTS query, direction, count
#else
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define RUN_ARGUMENTS query, direction, count, once
#endif

/* The conditions that a window's node tests, since they cannot become true again in a partition. */
#if PG_VERSION_NUM >= 170000
#define window_run_condition(path) ((path)->runCondition)
#define is_run_condition_node(node) IsA(node, WindowFuncRunCondition)
#else
#define window_run_condition(path) ((path)->winclause->runCondition)
#define is_run_condition_node(node) false
#endif

#if PG_VERSION_NUM >= 170000
#define is_sql_json_query_node(node) (IsA(node, JsonExpr) || IsA(node, JsonBehavior))
#define is_toast_id_function(function) ((function) == F_PG_COLUMN_TOAST_CHUNK_ID)
#define json_table_path(node)                                                                      \
    (IsA(node, JsonTable) ? ((JsonTable *)(node))->pathspec->string                                \
     : IsA(node, JsonTableColumn) && ((JsonTableColumn *)(node))->pathspec                         \
         ? ((JsonTableColumn *)(node))->pathspec->string                                           \
         : NULL)
#else
#define is_toast_id_function(function) false
#define json_table_path(node) ((Node *)NULL)
#define is_sql_json_query_node(node) false
#endif

#if PG_VERSION_NUM >= 160000
#define is_sql_json_node(node)                                                                     \
    (IsA(node, JsonConstructorExpr) || IsA(node, JsonIsPredicate) || IsA(node, JsonValueExpr) ||   \
     IsA(node, JsonFormat) || IsA(node, JsonReturning) || is_sql_json_query_node(node))
#else
#define is_sql_json_node(node) false
#endif

/* `known` keeps the event's number between calls. */
#if PG_VERSION_NUM >= 170000
#define named_wait_event(known, name)                                                              \
    (*(known) ? *(known) : (*(known) = WaitEventExtensionNew(name)))
#else
#define named_wait_event(known, name) (*(known) = PG_WAIT_EXTENSION)
#endif

#if PG_VERSION_NUM >= 180000
#include "catalog/pg_constraint.h"
#include "commands/explain_format.h"
#include "commands/explain_state.h"

#define collation_is_c(collation) (pg_newlocale_from_collation(collation)->collate_is_c)
#define attribute_is_never_null(columns, number)                                                   \
    (TupleDescCompactAttr(columns, (number)-1)->attnullability == ATTNULLABLE_VALID)
#define path_is_disabled(path) ((path)->disabled_nodes > 0)
#define SORT_INPUT_COSTS 0, 0 /* for cost_sort: the disabled nodes, and the cost */
#define copy_not_null_row(table, number) findNotNullConstraintAttnum(table, number)
#else
#define collation_is_c(collation) lc_collate_is_c(collation)
#define attribute_is_never_null(columns, number) (TupleDescAttr(columns, (number)-1)->attnotnull)
#define path_is_disabled(path) ((path)->total_cost >= disable_cost)
#define SORT_INPUT_COSTS 0
#define copy_not_null_row(table, number) SearchSysCacheCopyAttNum(table, number)
#endif

#endif
