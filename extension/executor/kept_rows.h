/*
 * Materialized child plans. A child runs once for each scan of the node, and its rows are kept in a
 * tuplestore. Every attempt in the arms reads them from there, and so does the stock fallback plan
 * (the rerun).
 */
#ifndef EXECUTOR_KEPT_ROWS_H
#define EXECUTOR_KEPT_ROWS_H

#include "nodes/execnodes.h"
#include "nodes/extensible.h"

typedef struct KeptRows KeptRows;

/* Registers the custom scan by which a rerun reads kept rows. */
const CustomScanMethods *kept_rows_install(void);

KeptRows *kept_rows_begin(PlanState *child);
void kept_rows_end(KeptRows *rows);

/* Runs the child to its end, if it is not there yet. */
void kept_rows_fill(KeptRows *rows);

int64 kept_rows_count(const KeptRows *rows); /* so far */

/* Iterates over the rows for the arms. A row lasts until the next call; NULL follows the last. */
void kept_rows_rewind(KeptRows *rows);
TupleTableSlot *kept_rows_next(KeptRows *rows);

/*
 * Connects a newly started rerun's scans to their rows. `children` has a KeptRows for each child.
 */
void kept_rows_connect(PlanState *rerun, List *children);

/* Drops the rows if the child's parameters have changed. `rerun` may be NULL. */
void kept_rows_rescan(KeptRows *rows, PlanState *rerun);

#endif
