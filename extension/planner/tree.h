/*
 * A split plan is a tree of query blocks (split_plan.h). Each block is stored as a custom scan,
 * with its own rerun, and is the child plan of the block that reads it. The topmost "absorbs" the
 * others: it runs their pipelines itself, and EXPLAIN shows one node.
 *
 * A block is absorbed if it groups or just returns rows, and the nodes between it and its parent (a
 * subquery scan, a CTE scan, a projection) only filter and compute what the arms may evaluate.
 */
#ifndef PLANNER_TREE_H
#define PLANNER_TREE_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

/* A node's inputs, without its subplans and bitmap index scans. */
List *child_plans(const Plan *plan);

/* The block that a child plan would be absorbed as, or NULL. `subplans` are the statement's. */
const CustomScan *absorbed_block(const Plan *plan, const List *subplans);

/* Whether the child plan is the Append of a UNION ALL's branches (union_all.c). */
bool is_absorbed_union(const Plan *plan, const List *subplans);

/* Whether a child path would be absorbed as one block. */
bool path_is_absorbed(PlannerInfo *root, const Path *path);

/* A CTE that only this tree reads is part of it, and so no initplan of the query. */
void absorb_ctes(PlannerInfo *root, const CustomScan *scan);

/* The query level of a CTE that has been planned. */
PlannerInfo *root_of_cte(PlannerInfo *root, const RangeTblEntry *entry);

#endif
