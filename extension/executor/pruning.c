/*
 * Partitions are pruned in two ways: by PostgreSQL's own pruning steps, and then, as in constraint
 * exclusion, if the filters refute their bounds.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "partitioning/partdesc.h"
#include "utils/builtins.h"
#include "utils/partcache.h"

#include "compat.h"
#include "executor/constraints.h"
#include "executor/pruning.h"
#include "planner/pruning_steps.h"

/* A walk down the partition tree, by one kind of steps. */
typedef struct PruningWalk {
    const List *levels;
    PruningLevelField steps;
    Constants *constants;
    List *survivors; /* OIDs */
} PruningWalk;

/* A copy with constants for its expressions. NIL, which prunes nothing, if one raises an error. */
static List *bind_steps(List *steps, Constants *constants)
{
    List *bound = copyObject(steps);
    ListCell *step;
    ListCell *value;

    foreach (step, bound) {
        if (!IsA(lfirst(step), PartitionPruneStepOp))
            continue;
        foreach (value, lfirst_node(PartitionPruneStepOp, step)->exprs) {
            lfirst(value) = constants_value(constants, lfirst(value));
            if (!lfirst(value))
                return NIL;
        }
    }
    return bound;
}

/* The partitions are those of the present, so one that was attached since planning does no harm. */
static List *matching_partitions(Oid table, List *steps)
{
    Relation relation = table_open(table, AccessShareLock);
    PartitionKey key = RelationGetPartitionKey(relation);
    PartitionDesc partitions = RelationGetPartitionDesc(relation, false);
    PartitionPruneContext context = {
        .strategy = key->strategy,
        .partnatts = key->partnatts,
        .nparts = partitions->nparts,
        .boundinfo = partitions->boundinfo,
        .partcollation = key->partcollation,
        .partsupfunc = key->partsupfunc,
        .stepcmpfuncs = palloc0(sizeof(FmgrInfo) * key->partnatts * list_length(steps)),
        .ppccontext = CurrentMemoryContext};
    Bitmapset *places = partitions->nparts > 0 ? get_matching_partitions(&context, steps) : NULL;
    List *matching = NIL;

    for (int place = -1; (place = bms_next_member(places, place)) >= 0;)
        matching = lappend_oid(matching, partitions->oids[place]);
    table_close(relation, NoLock);
    return matching;
}

static Oid table_of(const List *level)
{
    return linitial_oid((List *)list_nth(level, LEVEL_TABLE));
}

static void find_survivors(PruningWalk *walk, const List *level)
{
    List *matching = matching_partitions(table_of(level),
                                         bind_steps(list_nth(level, walk->steps), walk->constants));
    ListCell *cell;

    check_stack_depth();
    walk->survivors = list_concat(walk->survivors, matching);
    foreach (cell, walk->levels) {
        if (list_member_oid(matching, table_of(lfirst(cell))))
            find_survivors(walk, lfirst(cell));
    }
}

static bool has_steps(const PruningWalk *walk)
{
    ListCell *cell;

    foreach (cell, walk->levels) {
        if (list_nth(lfirst(cell), walk->steps))
            return true;
    }
    return false;
}

static bool is_survivor(const List *sorted, Oid table)
{
    ListCell wanted = {.oid_value = table};

    return sorted &&
           bsearch(&wanted, sorted->elements, list_length(sorted), sizeof wanted, oid_cmp);
}

/* Returns whether any member is left. */
static bool prune_members(SideRows *rows, PruningWalk walk)
{
    bool any_left = false;

    if (!has_steps(&walk))
        return true;
    find_survivors(&walk, linitial(walk.levels));
    list_sort(walk.survivors, list_oid_cmp);
    for (int i = 0; i < rows->member_count; i++) {
        rows->counts[i].is_pruned |=
            !is_survivor(walk.survivors, RelationGetRelid(rows->members[i].relation));
        any_left |= !rows->counts[i].is_pruned;
    }
    return any_left;
}

void prune_as_stock(Sides *sides, Constants *constants)
{
    for (int side = 0; side < list_length(sides->plan->sides); side++) {
        const List *levels = plan_side(sides->plan, side)->pruning;
        SideRows *rows = sides->rows[side];

        memset(rows->counts, 0, rows->member_count * sizeof *rows->counts);
        /* A stock plan runs no subquery for a table that has no partition left. */
        if (prune_members(rows, (PruningWalk){levels, LEVEL_INITIAL_STEPS, constants}))
            prune_members(rows, (PruningWalk){levels, LEVEL_SCAN_STEPS, constants});
    }
}

typedef struct MemberColumns {
    const SplitPlan *plan;
    const ScanMember *member;
} MemberColumns;

static Node *name_inputs(Node *node, MemberColumns *columns)
{
    if (!node || !IsA(node, Var))
        return expression_tree_mutator(node, name_inputs, columns);
    for (int i = 0; i < list_length(columns->plan->inputs); i++) {
        if (columns->member->attributes[i] == ((Var *)node)->varattno)
            return list_nth(columns->plan->inputs, i);
    }

    Var *unread = copyObject((Var *)node);

    unread->varno = MAX_SIDES + 1;
    return (Node *)unread;
}

/* In terms of the plan's inputs; NIL unless the member is a partition. */
static List *bounds_of(const Sides *sides, const ScanMember *member)
{
    Node *bounds = eval_const_expressions(NULL, (Node *)RelationGetPartitionQual(member->relation));

    return (List *)name_inputs(bounds, &(MemberColumns){sides->plan, member});
}

static bool is_never_true(const List *filters)
{
    ListCell *cell;

    foreach (cell, filters) {
        const Const *filter = lfirst(cell);

        if (IsA(filter, Const) && (filter->constisnull || !DatumGetBool(filter->constvalue)))
            return true;
    }
    return false;
}

bool member_is_refuted(const Sides *sides, const ScanMember *member, List *filters)
{
    return is_never_true(filters) ||
           (predicate_refuted_by(bounds_of(sides, member), filters, false) &&
            snapshot_sees_bounds(sides->snapshot, member->relation));
}
