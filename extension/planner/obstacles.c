/* Puts into words why the tests of shape.c, chain.c and heaps.c have failed. */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/obstacles.h"
#include "planner/unnest.h"

static bool is_volatile(Oid function, void *found)
{
    *(Oid *)found = function;
    return func_volatile(function) == PROVOLATILE_VOLATILE;
}

/* A function in FROM is a child plan, which runs once as in stock, unless it is lateral. */
static bool find_volatile(Node *node, void *found)
{
    ListCell *cell;

    if (!node)
        return false;
    if (IsA(node, NextValueExpr))
        return is_volatile(F_NEXTVAL, found);
    if (!IsA(node, Query))
        return check_functions_in_node(node, is_volatile, found) ||
               expression_tree_walker(node, find_volatile, found);
    foreach (cell, ((Query *)node)->rtable) {
        RangeTblEntry *entry = lfirst(cell);

        if ((entry->rtekind != RTE_FUNCTION || entry->lateral) &&
            range_table_entry_walker(entry, find_volatile, found, 0))
            return true;
    }
    return query_tree_walker((Query *)node, find_volatile, found, QTW_IGNORE_RANGE_TABLE);
}

/* The arms and the rerun would call it more or less often than a stock plan. */
const char *volatile_obstacle(Node *query_or_expression)
{
    Oid function;

    if (!find_volatile(query_or_expression, &function))
        return NULL;
    return psprintf("it calls volatile function \"%s\"; %s", get_func_name(function),
                    function >= FirstNormalObjectId
                        ? "declare that IMMUTABLE or STABLE, if it is"
                        : "store its results in a temporary table first, and query that");
}

const char *clause_obstacle(const Query *query, bool allows_sets)
{
    if (query->hasTargetSRFs && !allows_sets)
        return "it selects a set-returning function; where that applies to the finished groups or "
               "sorted rows, call it in an outer query";
    if (query->rowMarks)
        return "it locks its rows; leave out FOR UPDATE or FOR SHARE, if you need no locks";
    return volatile_obstacle((Node *)query);
}

static RelOptInfo *next_base_rel(const Candidate *candidate, int *index)
{
    while ((*index = bms_next_member(candidate->input->relids, *index)) >= 0) {
        if (candidate->root->simple_rel_array[*index])
            return candidate->root->simple_rel_array[*index];
    }
    return NULL;
}

static const char *name_of(PlannerInfo *root, const RelOptInfo *rel)
{
    const RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);

    return entry->rtekind == RTE_RELATION ? get_rel_name(entry->relid) : entry->eref->aliasname;
}

/* The relation itself, or one of its partitions or children. */
static const char *foreign_obstacle(PlannerInfo *root, const RelOptInfo *rel)
{
    for (int index = 1; index < root->simple_rel_array_size; index++) {
        const RelOptInfo *part = root->simple_rel_array[index];

        if (part && (part == rel || bms_overlap(part->top_parent_relids, rel->relids)) &&
            planner_rt_fetch(index, root)->relkind == RELKIND_FOREIGN_TABLE)
            return psprintf("\"%s\" is a foreign table; enable splitting on the server that has "
                            "its rows",
                            name_of(root, part));
    }
    return NULL;
}

static const char *union_obstacle(const Observations *seen, const RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, seen->refused_unions) {
        const RefusedUnion *refused = lfirst(cell);

        if (refused->rel == rel)
            return psprintf("in its UNION ALL, %s", refused->obstacle);
    }
    return NULL;
}

static const char *input_obstacle(const Candidate *candidate)
{
    const char *found = "it reads no table itself, only functions, values or subqueries that are "
                        "not split";
    const RelOptInfo *rel;

    if (is_dummy_rel(candidate->stage == UPPERREL_FINAL ? candidate->output : candidate->input))
        return "its conditions rule out every row; nothing needs to change";
    for (int index = -1; (rel = next_base_rel(candidate, &index));) {
        const char *obstacle = foreign_obstacle(candidate->root, rel);

        if (obstacle || (obstacle = union_obstacle(candidate->seen, rel)))
            return obstacle;
        if (rel->rtekind == RTE_RELATION)
            found = psprintf("\"%s\" is a system catalog or a sequence, not an ordinary table",
                             name_of(candidate->root, rel));
    }
    return found;
}

const char *why_no_shape(const Candidate *candidate)
{
    if (candidate->input->reloptkind == RELOPT_UPPER_REL)
        return "it only combines subqueries that are not split";
    if (!has_known_input(candidate))
        return input_obstacle(candidate);
    if (candidate->stage == UPPERREL_WINDOW)
        return "its windows need no sort, and only their sort is split; take a total of all rows "
               "from a plain aggregate in a subquery";
    if (candidate->stage == UPPERREL_ORDERED)
        return candidate->root->sort_pathkeys
                   ? "its subquery's rows are in order already; nothing needs to change"
                   : "its ORDER BY has only constant keys, and sorts nothing; leave that out";
    if (is_plain_subquery(candidate))
        return NULL;
    /* A lock adds a system column to the outputs, which would be blamed in its place. */
    return candidate->root->parse->rowMarks ? clause_obstacle(candidate->root->parse, true)
                                            : rows_obstacle(candidate);
}

static bool has_inputs_of_other_types(const Query *query)
{
    List *types = castNode(SetOperationStmt, query->setOperations)->colTypes;
    ListCell *cell;

    foreach (cell, query->rtable) {
        const Query *input = lfirst_node(RangeTblEntry, cell)->subquery;

        if (input && !tlist_same_datatypes(input->targetList, types, true))
            return true;
    }
    return false;
}

const char *why_subquery_is_apart(const PlannerInfo *root, const RelOptInfo *rel)
{
    const Query *query = root->parse;
    const Query *outer = root->parent_root->parse;
    const char *clause = clause_obstacle(query, false);

    if (clause)
        return clause;
    if (root->parent_root->hasRecursion)
        return "it is a step of a recursive query, and only returns rows";
    if (query->limitCount)
        return "its subquery stops at a LIMIT, as only a stock scan can; nothing needs to change";
    if (query->limitOffset)
        return "an OFFSET keeps its subquery apart from the query that reads it; leave that out "
               "if it is 0";
    if (outer->setOperations && has_inputs_of_other_types(outer))
        return "the inputs of its set operation differ in type; cast each to the result's types";
    if (outer->setOperations)
        return "its set operation is cheaper in the stock plan, or may not be rewritten beside "
               "row security, a lock, a write or a volatile function; try split_exec.force";
    if (!rel && root->tuple_fraction >= 1)
        return "an EXISTS stops at its first row, as only a stock scan can; nothing needs to "
               "change";
    if (!rel)
        return "a subquery within an expression only returns rows; select them in a MATERIALIZED "
               "CTE, and join that";
    if (planner_rt_fetch(rel->relid, root->parent_root)->security_barrier)
        return "a security-barrier view must filter its rows before the query sees them; a row "
               "security policy with the same condition can be split";
    return "PostgreSQL plans its subquery apart from the query that reads it; write the "
           "subquery's tables and conditions in that query";
}

static const char *table_obstacle(const Candidate *candidate, RelOptInfo *rel)
{
    PlannerInfo *root = candidate->root;
    const char *found = foreign_obstacle(root, rel);

    if (found || rel->lateral_relids)
        return found;
    if (planner_rt_fetch(rel->relid, root)->tablesample)
        return psprintf("table \"%s\" is sampled, which only a stock scan can do",
                        name_of(root, rel));
    if (!heap_leaves(root, rel))
        return psprintf("table \"%s\" is not stored wholly in heaps; change that with ALTER TABLE "
                        "SET ACCESS METHOD heap",
                        name_of(root, rel));
    if (!has_only_stock_scans(candidate, rel))
        return psprintf("another extension supplies the scan of table \"%s\", whose heap may lack "
                        "some of its rows",
                        name_of(root, rel));
    found = expression_obstacle((Node *)ordered_clauses(rel->baserestrictinfo));
    return found || arms_may_evaluate_columns(candidate, rel)
               ? found
               : expression_obstacle((Node *)rel->reltarget->exprs);
}

static bool is_unnested(const Candidate *candidate, const RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, candidate->seen->edges) {
        if (((JoinEdge *)lfirst(cell))->inner == rel && unnested_array(lfirst(cell)))
            return true;
    }
    return false;
}

static const char *lateral_obstacle(const Candidate *candidate)
{
    const RelOptInfo *rel;

    for (int index = -1; (rel = next_base_rel(candidate, &index));) {
        if (rel->lateral_relids && !is_unnested(candidate, rel))
            return psprintf("\"%s\" is lateral, and of such only unnest of one array of plain "
                            "values is split, without ORDINALITY; if it reads only group keys, "
                            "join it to the groups instead",
                            name_of(candidate->root, rel));
    }
    return NULL;
}

/* The largest table's own obstacle comes first, since that table is the one worth splitting. */
const char *why_no_probe_side(const Candidate *candidate)
{
    RelOptInfo *largest = NULL;
    RelOptInfo *rel;

    for (int index = -1; (rel = next_base_rel(candidate, &index));) {
        if (reads_user_table(candidate->root, rel) && !IS_DUMMY_REL(rel) &&
            (!largest || rel->tuples > largest->tuples))
            largest = rel;
    }

    const char *found = largest ? table_obstacle(candidate, largest) : NULL;

    if (found || (found = lateral_obstacle(candidate)))
        return found;
    for (int index = -1; (rel = next_base_rel(candidate, &index));) {
        if (reads_user_table(candidate->root, rel) && !IS_DUMMY_REL(rel) &&
            (found = table_obstacle(candidate, rel)))
            return found;
    }
    return "its joins must start from rows that come from neither a table nor a grouping; select "
           "those in a MATERIALIZED CTE, or store them in a temporary table";
}
