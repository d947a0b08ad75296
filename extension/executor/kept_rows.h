/*
 * A child plan runs once for each scan of the node. Its rows are kept in a tuplestore, from which
 * every attempt in the arms and the rerun read them.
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

/* Runs the child to its end, unless it has been. */
void kept_rows_fill(KeptRows *rows);

/* The arms' place among the rows. A row lasts until the next call; NULL follows the last. */
void kept_rows_rewind(KeptRows *rows);
TupleTableSlot *kept_rows_next(KeptRows *rows);

/* Gives each of a newly started rerun's scans its rows, from a list with one entry a child. */
void kept_rows_connect(PlanState *rerun, List *children);

/* Drops the rows if the child's parameters have changed. `rerun` may be NULL. */
void kept_rows_rescan(KeptRows *rows, PlanState *rerun);

#endif
