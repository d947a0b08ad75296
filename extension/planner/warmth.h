/* Judges how much of a scan the column cache will serve, by a sample of the table's segments. */
#ifndef PLANNER_WARMTH_H
#define PLANNER_WARMTH_H

#include "nodes/pathnodes.h"
#include "utils/rel.h"

#include "scan_times.h"

/* The shares of the segments that have none of the needed columns cached, and only some. */
typedef struct Warmth {
    double cold, partial;
} Warmth;

bool may_be_cached(Relation table);

/* The columns are offset as by pull_varattnos. */
bool segment_lacks_columns(Relation table, uint32 segment, const Bitmapset *columns);
Warmth sample_warmth(Relation table, BlockNumber pages, const Bitmapset *columns);
PageShape page_shape(Oid table, double rows, const Bitmapset *columns);

Bitmapset *columns_of_scan(const RelOptInfo *heap);
Warmth heap_warmth(PlannerInfo *root, const RelOptInfo *heap);

/* The share of a scan's cost that remains. */
double uncached_share(PlannerInfo *root, const RelOptInfo *heap);

#endif
