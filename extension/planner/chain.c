/*
 * Join ordering: chooses the table to split (the probe side) and a left-deep chain of hash joins on
 * it, by dynamic programming over the joins that the stock planner considered.
 *
 * Using only those makes every chain a legal join order that has each of the query's conditions
 * exactly once.
 */
#include "postgres.h"

#include <assert.h>

#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"

#include "planner/candidate.h"
#include "settings.h"

/* The cheapest known chain that ends in a relation. */
typedef struct Chain {
    RelOptInfo *rel;
    const struct Chain *before;
    const JoinEdge *edge; /* NULL for the split table itself */
    bool reads_heap;      /* the last build side is read from its heaps, not a child plan */
    int joins;
    Cost cost;
} Chain;

/* The cheapest way to read a relation as a build side: from its heaps, or by a child plan. */
typedef struct BuildInput {
    RelOptInfo *rel;
    bool possible;
    bool reads_heap;
    Cost cost;
} BuildInput;

static bool hash_join_kind(JoinType type, HashJoinKind *kind)
{
    *kind = type == JOIN_LEFT    ? HASH_JOIN_LEFT
            : type == JOIN_RIGHT ? HASH_JOIN_RIGHT
            : type == JOIN_SEMI  ? HASH_JOIN_SEMI
            : type == JOIN_ANTI  ? HASH_JOIN_ANTI
                                 : HASH_JOIN_INNER;
    return *kind != HASH_JOIN_INNER || type == JOIN_INNER;
}

/* One search for the cheapest chain. */
typedef struct Search {
    const Candidate *candidate;
    bool obeys_hints; /* and enable_seqscan, enable_hashjoin and enable_nestloop */
    HTAB *build_inputs;
} Search;

static bool may_read_heaps(const Search *search, RelOptInfo *rel)
{
    const Candidate *candidate = search->candidate;

    return heap_leaves(candidate->root, rel) && has_only_stock_scans(candidate, rel) &&
           !(search->obeys_hints && seq_scan_is_disabled(candidate, rel));
}

static bool arms_may_read(const Search *search, RelOptInfo *rel)
{
    return may_read_heaps(search, rel) && arms_may_evaluate((Node *)rel->reltarget->exprs) &&
           arms_may_evaluate((Node *)ordered_clauses(rel->baserestrictinfo));
}

static const BuildInput *build_input_of(const Search *search, RelOptInfo *rel)
{
    PlannerInfo *root = search->candidate->root;
    bool known;
    BuildInput *build = hash_search(search->build_inputs, &rel, HASH_ENTER, &known);
    const Path *stock = rel->cheapest_total_path;

    if (known)
        return build;
    *build = (BuildInput){rel, !stock->param_info, false,
                          stock->total_cost + stock->rows * cpu_tuple_cost};
    if (arms_may_read(search, rel) && (!build->possible || heap_scan_cost(root, rel) < build->cost))
        *build = (BuildInput){rel, true, true, heap_scan_cost(root, rel)};
    return build;
}

static bool is_post_filter(const JoinEdge *edge, const RestrictInfo *restriction)
{
    return IS_OUTER_JOIN(edge->type) && RINFO_IS_PUSHED_DOWN(restriction, edge->joined->relids);
}

/* The restriction as a hash clause with the build side on the right; NULL if it is not one. */
static Expr *as_equality(const JoinEdge *edge, const RestrictInfo *restriction)
{
    if (!OidIsValid(restriction->hashjoinoperator) || !restriction->can_join ||
        is_post_filter(edge, restriction))
        return NULL;
    if (bms_is_subset(restriction->left_relids, edge->outer->relids) &&
        bms_is_subset(restriction->right_relids, edge->inner->relids))
        return restriction->clause;
    if (!bms_is_subset(restriction->right_relids, edge->outer->relids) ||
        !bms_is_subset(restriction->left_relids, edge->inner->relids) ||
        !OidIsValid(get_commutator(restriction->hashjoinoperator)))
        return NULL;

    OpExpr *commuted = makeNode(OpExpr);

    *commuted = *castNode(OpExpr, restriction->clause);
    commuted->opno = get_commutator(commuted->opno);
    commuted->opfuncid = InvalidOid;
    commuted->args = list_make2(lsecond(commuted->args), linitial(commuted->args));
    return (Expr *)commuted;
}

static bool has_equality(const JoinEdge *edge)
{
    ListCell *cell;

    foreach (cell, edge->restrictions) {
        if (as_equality(edge, lfirst(cell)))
            return true;
    }
    return false;
}

static HTAB *create_map_by_rel(size_t entry_size)
{
    HASHCTL control = {
        .keysize = sizeof(RelOptInfo *), .entrysize = entry_size, .hcxt = CurrentMemoryContext};

    return hash_create("split_exec joins", MAX_JOINED_TABLES, &control,
                       HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void offer_chain(HTAB *chains, Chain offered)
{
    bool known;
    Chain *chain = hash_search(chains, &offered.rel, HASH_ENTER, &known);

    if (!known || offered.cost < chain->cost)
        *chain = offered;
}

/* The stock planner joins smaller relations first, so one pass over its joins is enough. */
static const Chain *cheapest_chain(const Candidate *candidate, bool obeys_hints)
{
    PlannerInfo *root = candidate->root;
    HTAB *chains = create_map_by_rel(sizeof(Chain));
    Search search = {candidate, obeys_hints, create_map_by_rel(sizeof(BuildInput))};
    ListCell *cell;

    for (int index = 1; index < root->simple_rel_array_size; index++) {
        RelOptInfo *rel = root->simple_rel_array[index];

        if (rel && (rel == candidate->input ? may_read_heaps : arms_may_read)(&search, rel))
            offer_chain(chains, (Chain){.rel = rel, .cost = heap_scan_cost(root, rel)});
    }
    foreach (cell, candidate->seen->edges) {
        const JoinEdge *edge = lfirst(cell);
        const Chain *before =
            edge->root == root ? hash_search(chains, &edge->outer, HASH_FIND, NULL) : NULL;
        HashJoinKind kind;

        if (!before || before->joins == MAX_JOINS || !hash_join_kind(edge->type, &kind) ||
            (obeys_hints && !(has_equality(edge) ? edge->may_hash : edge->may_loop)))
            continue;

        const BuildInput *build = build_input_of(&search, edge->inner);

        if (build->possible)
            offer_chain(
                chains,
                (Chain){edge->joined, before, edge, build->reads_heap, before->joins + 1,
                        before->cost + join_step_cost(edge, build->cost, has_equality(edge))});
    }
    return hash_search(chains, &candidate->input, HASH_FIND, NULL);
}

static void read_heaps(PlannerInfo *root, RelOptInfo *rel, Side *side)
{
    ListCell *cell;

    foreach (cell, heap_leaves(root, rel))
        side->relations = lappend_oid(
            side->relations, planner_rt_fetch(lfirst_node(RelOptInfo, cell)->relid, root)->relid);
    side->filters = ordered_clauses(rel->baserestrictinfo);
}

static void add_join_conditions(const JoinEdge *edge, Side *side)
{
    List *conditions = NIL;
    List *post_filters = NIL;
    ListCell *cell;

    hash_join_kind(edge->type, &side->kind);
    foreach (cell, edge->restrictions) {
        Expr *equality = as_equality(edge, lfirst(cell));

        if (equality)
            side->equalities = lappend(side->equalities, equality);
        else if (is_post_filter(edge, lfirst(cell)))
            post_filters = lappend(post_filters, lfirst(cell));
        else
            conditions = lappend(conditions, lfirst(cell));
    }
    side->conditions = ordered_clauses(conditions);
    side->post_filters = ordered_clauses(post_filters);
}

static void add_sides(Candidate *candidate, const Chain *chain)
{
    RelOptInfo *rel = chain->edge ? chain->edge->inner : chain->rel;
    Side *side = palloc0(sizeof *side);

    if (chain->edge) {
        add_sides(candidate, chain->before);
        add_join_conditions(chain->edge, side);
        candidate->side_edges = lappend(candidate->side_edges, (void *)chain->edge);
    }
    if (!chain->edge || chain->reads_heap) {
        read_heaps(candidate->root, rel, side);
    } else {
        candidate->child_paths = lappend(candidate->child_paths, rel->cheapest_total_path);
        side->child = RERUN_CHILD + list_length(candidate->child_paths);
    }
    candidate->side_rels = lappend(candidate->side_rels, rel);
    candidate->draft->sides = lappend(candidate->draft->sides, side);
}

static Path *find_stock_join(const Candidate *candidate)
{
    Path *path = NULL;
    ListCell *cell;

    foreach (cell, candidate->seen->edges) {
        const JoinEdge *edge = lfirst(cell);

        if (edge->joined == candidate->input && edge->stock_path)
            path = edge->stock_path;
    }
    return path;
}

static const char *why_no_chain(const Candidate *candidate)
{
    if (!split_settings.force && cheapest_chain(candidate, false))
        return "a hint or an enable_ setting rules out its sequential scan or its joins; remove "
               "that, or set split_exec.force";
    if (IS_JOIN_REL(candidate->input))
        return "its joins are no chain of up to 8 inner, left, right, semi or anti joins "
               "from one heap table, over at most 10 tables; move some into a subquery";
    if (heap_leaves(candidate->root, candidate->input))
        return "another extension supplies its table's scan; read plain tables";
    return "its table is sampled, or not all in local heaps; read plain tables";
}

bool choose_sides(Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    bool joins = IS_JOIN_REL(candidate->input);

    if (joins && root->hasPseudoConstantQuals)
        return refuse_candidate(candidate, "a condition of its join reads no column; test that "
                                           "condition outside the query");
    if (joins && IS_PARTITIONED_REL(candidate->input))
        return refuse_candidate(candidate, "it is joined partition by partition; turn "
                                           "enable_partitionwise_join off");

    const Chain *chain = cheapest_chain(candidate, !split_settings.force);

    if (!chain)
        return refuse_candidate(candidate, why_no_chain(candidate));
    candidate->stock_join = find_stock_join(candidate);
    add_sides(candidate, chain);
    assert(list_length(candidate->draft->sides) <= MAX_SIDES);
    candidate->join_cost = chain->cost - heap_scan_cost(root, linitial(candidate->side_rels));
    candidate->eligibility->relations = plan_side(candidate->draft, PROBE_SIDE)->relations;
    return true;
}
