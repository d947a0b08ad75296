/*
 * Whether a snapshot can rely on a NOT NULL constraint or a partition's bounds. A constraint holds
 * for the rows that were live when it was added, and an older snapshot may still see others.
 */
#ifndef EXECUTOR_CONSTRAINTS_H
#define EXECUTOR_CONSTRAINTS_H

#include "utils/rel.h"
#include "utils/snapshot.h"

bool snapshot_sees_no_null(Snapshot snapshot, Relation relation, AttrNumber attribute);
bool snapshot_sees_bounds(Snapshot snapshot, Relation partition);

#endif
