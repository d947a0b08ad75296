/* A constraint is trusted if its catalog row was committed before the snapshot was taken. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "executor/constraints.h"

/* Our own transaction validates a constraint under a newer snapshot than a repeatable read's. */
static bool is_older_than(Snapshot snapshot, HeapTuple row)
{
    TransactionId writer = HeapTupleHeaderGetXmin(row->t_data);

    return snapshot->snapshot_type == SNAPSHOT_MVCC &&
           !TransactionIdIsCurrentTransactionId(writer) && !XidInMVCCSnapshot(writer, snapshot);
}

bool snapshot_sees_no_null(Snapshot snapshot, Relation relation, AttrNumber attribute)
{
    HeapTuple row = attribute_is_never_null(RelationGetDescr(relation), attribute)
                        ? copy_not_null_row(RelationGetRelid(relation), attribute)
                        : NULL;

    return row && is_older_than(snapshot, row);
}

bool snapshot_sees_bounds(Snapshot snapshot, Relation partition)
{
    HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(RelationGetRelid(partition)));

    return row && is_older_than(snapshot, row);
}
