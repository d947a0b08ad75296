/* The second phase of external hash aggregation. */
#ifndef HOST_SPILL_MERGE_PARTITIONS_H
#define HOST_SPILL_MERGE_PARTITIONS_H

#include "host/spill/spill.h"

/*
 * Folds the spilled groups that have equal keys, so that the store has each key once. All keys that
 * agree in the partitioning words end in one partition, which fitted in a thread's memory unless it
 * could not be split. Call only on the team's leader.
 */
unsigned merge_spilled_groups(Spill *spill, Team *team);

#endif
