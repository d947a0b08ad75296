/*
 * Plans GROUPING SETS, ROLLUP and CUBE. The arms group once, by all the keys, and each set is then
 * aggregated from those groups (executor/roll_up.c).
 */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"

#include "planner/aggregates/aggregate.h"
#include "planner/candidate.h"

/* PostgreSQL names a key by its clause's reference number. */
static List *places_of_keys(const KeyList *keys, const List *references)
{
    List *places = NIL;
    ListCell *reference;
    ListCell *clause;

    foreach (reference, references) {
        foreach (clause, keys->clauses) {
            if ((int)lfirst_node(SortGroupClause, clause)->tleSortGroupRef != lfirst_int(reference))
                continue;
            places = lappend_int(places, foreach_current_index(clause));
            break;
        }
    }
    return places;
}

static List *keys_of_output(const KeyList *keys, const Node *output)
{
    ListCell *key;

    if (IsA(output, GroupingFunc))
        return places_of_keys(keys, ((const GroupingFunc *)output)->refs);
    foreach (key, keys->expressions) {
        if (equal(lfirst(key), output))
            return list_make1_int(foreach_current_index(key));
    }
    return NIL;
}

/* By now the planner has expanded ROLLUP and CUBE into plain lists. */
void recognize_grouping_sets(Candidate *candidate)
{
    SplitPlan *draft = candidate->draft;
    ListCell *cell;

    foreach (cell, candidate->root->parse->groupingSets)
        draft->grouping_sets =
            lappend(draft->grouping_sets, places_of_keys(&draft->keys, lfirst(cell)));
    foreach (cell, draft->outputs)
        draft->output_keys =
            lappend(draft->output_keys, keys_of_output(&draft->keys, lfirst(cell)));
}

static const GroupingSetsPath *cheapest_stock_path(const Candidate *candidate)
{
    ListCell *cell;

    foreach (cell, candidate->output->pathlist) {
        if (IsA(lfirst(cell), GroupingSetsPath))
            return lfirst(cell);
    }
    return NULL;
}

static const char *output_refusal(const Node *output, const List *keys)
{
    if (!IsA(output, Aggref))
        return keys ? NULL : "it selects a column that is in no grouping set; add it to the sets";

    const AggregateDefinition *definition = aggregate_definition((const Aggref *)output);

    /* Passes and sorted rows are for one grouping, and the rerun's sorts would lose heap order. */
    if (definition->methods == &collected_methods)
        return "it has grouping sets beside an aggregate that collects its rows; write a query for "
               "each set";
    if (definition->kind == KIND_MEDIAN || definition->methods == &first_last_methods)
        return "it has grouping sets beside a percentile, first or last; write a query for each "
               "set";
    return NULL;
}

static bool is_in_every_set(const SplitPlan *draft, int place)
{
    ListCell *set;

    foreach (set, draft->grouping_sets) {
        if (!list_member_int(lfirst(set), place))
            return false;
    }
    return true;
}

static int count_pathkeys(PlannerInfo *root, List *clauses)
{
    return list_length(make_pathkeys_for_sortclauses(root, clauses, root->processed_tlist));
}

/*
 * Before 18, PostgreSQL does not sort the groups by a key that WHERE equates with a constant or
 * another key, though a set may make it NULL. The result then depends on its own node's order.
 */
static bool sorts_skip_a_key(const Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    const Query *query = root->parse;
    List *clauses = candidate->draft->keys.clauses;

    if ((!query->sortClause && !query->distinctClause && !query->hasWindowFuncs) ||
        !grouping_is_sortable(clauses))
        return false;

    int needed = count_pathkeys(root, clauses);

    for (int place = 0; place < list_length(clauses); place++) {
        if (!is_in_every_set(candidate->draft, place) &&
            count_pathkeys(root, list_delete_nth_cell(list_copy(clauses), place)) == needed)
            return true;
    }
    return false;
}

const char *grouping_sets_refusal(const Candidate *candidate)
{
    const SplitPlan *draft = candidate->draft;
    ListCell *cell;
    ListCell *keys;

    if (list_length(draft->keys.clauses) > MAX_GROUPING_KEYS)
        return "its grouping sets have too many keys; write a query for each set";
    if (!cheapest_stock_path(candidate))
        return "its grouping sets need no scan; nothing needs to change";
    /* The projection could not tell such a key, which may be NULL, from the constant itself. */
    foreach (cell, draft->keys.expressions) {
        if (!contain_var_clause(lfirst(cell)))
            return "a grouping set has a constant; write a query for each set";
    }
    if (sorts_skip_a_key(candidate))
        return "it sorts grouping sets with a key that a condition fixes; sort in an outer query";
    forboth (cell, draft->outputs, keys, draft->output_keys) {
        if (output_refusal(lfirst(cell), lfirst(keys)))
            return output_refusal(lfirst(cell), lfirst(keys));
    }
    return NULL;
}

bool has_repeated_key(const SplitPlan *plan)
{
    return list_length(list_concat_unique(NIL, plan->keys.expressions)) <
           list_length(plan->keys.expressions);
}

/* The stock plan's division into sorted and hashed sets is kept, over the rerun's own rows. */
Path *create_grouping_sets_rerun(const Candidate *candidate, Path *rows, PathTarget *outputs)
{
    PlannerInfo *root = candidate->root;
    GroupingSetsPath *rerun = makeNode(GroupingSetsPath);

    *rerun = *cheapest_stock_path(candidate);
    if (rerun->aggstrategy != AGG_HASHED && root->group_pathkeys &&
        pathkeys_contained_in(root->group_pathkeys, rerun->subpath->pathkeys))
        rows = (Path *)create_sort_path(root, candidate->output, rows, root->group_pathkeys, -1);
    rerun->subpath = rows;
    rerun->qual = NIL;
    rerun->path.pathtarget = outputs;
    rerun->path.parallel_safe &= rows->parallel_safe;
    return &rerun->path;
}
