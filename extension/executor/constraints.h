/*
 * A constraint holds for the rows that were live when it was added. An older snapshot may still see
 * others, so these say whether the query's own can rely on it.
 */
#ifndef EXECUTOR_CONSTRAINTS_H
#define EXECUTOR_CONSTRAINTS_H

#include "utils/rel.h"
#include "utils/snapshot.h"

bool snapshot_sees_no_null(Snapshot snapshot, Relation relation, AttrNumber attribute);
bool snapshot_sees_bounds(Snapshot snapshot, Relation partition);

#endif
