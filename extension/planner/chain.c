/*
 * Join ordering, by dynamic programming over the joins that the stock planner considered. Using
 * only those makes every plan a legal join order that has each of the query's conditions once.
 *
 * A block is a left-deep chain of hash joins on its probe side. A side may itself be a chain, in a
 * block of its own: that makes bushy plans, and continues a chain that is too long for one program.
 *
 * The order also weighs the likely rows (estimates.h). Its price goes only by PostgreSQL's
 * estimates, like that of the stock plans that it competes with.
 */
#include "postgres.h"

#include <assert.h>

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"

#include "planner/estimates.h"
#include "planner/index_search.h"
#include "planner/obstacles.h"
#include "planner/pruning_steps.h"
#include "planner/range_join.h"
#include "planner/unnest.h"
#include "settings.h"

#define EXPECTED_RELS 64

typedef struct Costs {
    Cost price, likely;
} Costs;

/* How a side gets a relation's rows: from its heaps, unless a path or a chain gives them. */
typedef struct SideInput {
    RelOptInfo *rel;
    bool possible;
    Path *path;
    const Chain *chain;
    Costs cost;
} SideInput;

/* The cheapest known chain that ends in a relation. */
struct Chain {
    RelOptInfo *rel;
    const Chain *before;
    const JoinEdge *edge; /* NULL for the probe side */
    SideInput input;      /* the last side */
    int joins;
    Costs cost;
    bool is_refused; /* the arms cannot test one of its conditions */
    const RelOptInfo *probe;
};

static Costs add_costs(Costs one, Costs other)
{
    return (Costs){one.price + other.price, one.likely + other.likely};
}

static bool hash_join_kind(JoinType type, HashJoinKind *kind)
{
    *kind = type == JOIN_LEFT    ? HASH_JOIN_LEFT
            : type == JOIN_RIGHT ? HASH_JOIN_RIGHT
            : type == JOIN_FULL  ? HASH_JOIN_FULL
            : type == JOIN_SEMI  ? HASH_JOIN_SEMI
            : type == JOIN_ANTI  ? HASH_JOIN_ANTI
                                 : HASH_JOIN_INNER;
    return *kind != HASH_JOIN_INNER || type == JOIN_INNER;
}

/* Both count, so that an order is not ruinous by either estimate. */
static bool is_cheaper(Costs one, Costs other)
{
    return one.price + one.likely < other.price + other.likely;
}

/* One search for the cheapest chain. */
typedef struct Search {
    const Candidate *candidate;
    bool obeys_hints; /* and enable_seqscan, enable_hashjoin and enable_nestloop */
    HTAB *chains;
    HTAB *build_inputs;
} Search;

static double rows_of(const Search *search, const RelOptInfo *rel)
{
    return likely_rows(search->candidate->seen, search->candidate->root, rel);
}

static bool may_read_heaps(const Search *search, RelOptInfo *rel)
{
    const Candidate *candidate = search->candidate;

    return heap_leaves(candidate->root, rel) && has_only_stock_scans(candidate, rel) &&
           !(search->obeys_hints && seq_scan_is_disabled(candidate, rel));
}

static bool arms_may_read(const Search *search, RelOptInfo *rel)
{
    return may_read_heaps(search, rel) && arms_may_evaluate_columns(search->candidate, rel) &&
           arms_may_evaluate((Node *)ordered_clauses(rel->baserestrictinfo));
}

Path *absorbed_path_of(const Observations *seen, const RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, seen->absorbed_paths) {
        if (((Path *)lfirst(cell))->parent == rel)
            return lfirst(cell);
    }
    return NULL;
}

/* A block has its whole result before its first tuple, and makes none for the block above. */
static SideInput direct_input(const Search *search, RelOptInfo *rel)
{
    const Candidate *candidate = search->candidate;
    Path *absorbed = absorbed_path_of(candidate->seen, rel);

    if (absorbed)
        return (SideInput){rel,
                           true,
                           absorbed,
                           NULL,
                           {absorbed->startup_cost + record_scan_cost(absorbed->rows),
                            absorbed->startup_cost + record_scan_cost(rows_of(search, rel))}};
    if (!(rel == candidate->input ? may_read_heaps : arms_may_read)(search, rel))
        return (SideInput){rel};

    Cost scan = heap_scan_cost(candidate, rel);

    return (SideInput){rel, true, .cost = {scan, scan}};
}

static SideInput sub_join_input(const Search *search, const Chain *chain)
{
    RelOptInfo *rel = chain->rel;
    /* The stock path stands in if the block is refused. */
    bool possible = !chain->is_refused && !rel->cheapest_total_path->param_info &&
                    arms_may_evaluate((Node *)chain->edge->target->exprs);
    Costs keeping = {sub_join_cost(rel, rel->rows), sub_join_cost(rel, rows_of(search, rel))};

    return (SideInput){rel, possible, NULL, chain, add_costs(chain->cost, keeping)};
}

static SideInput stock_input(const Search *search, RelOptInfo *rel)
{
    Path *stock = rel->cheapest_total_path;

    return (SideInput){rel,
                       !stock->param_info,
                       stock,
                       NULL,
                       {stock->total_cost + stock->rows * cpu_tuple_cost,
                        stock->total_cost + hidden_cost(search->candidate, stock) +
                            rows_of(search, rel) * cpu_tuple_cost}};
}

static const SideInput *build_input_of(const Search *search, RelOptInfo *rel)
{
    bool known;
    SideInput *build = hash_search(search->build_inputs, &rel, HASH_ENTER, &known);
    const Chain *chain = hash_search(search->chains, &rel, HASH_FIND, NULL);

    if (known)
        return build;

    SideInput ours = !chain        ? (SideInput){rel}
                     : chain->edge ? sub_join_input(search, chain)
                                   : chain->input;

    *build = stock_input(search, rel);
    if (ours.possible &&
        (!build->possible || is_cheaper(ours.cost, build->cost) ||
         (split_settings.force && (ours.path || ours.chain)) || search->candidate->has_range_test))
        *build = ours;
    return build;
}

bool is_post_filter(const JoinEdge *edge, const RestrictInfo *restriction)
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
        !bms_is_subset(restriction->left_relids, edge->inner->relids))
        return NULL;
    return (Expr *)commuted(castNode(OpExpr, restriction->clause));
}

static bool has_equality(const JoinEdge *edge)
{
    ListCell *cell;

    foreach (cell, unnested_array(edge) ? NIL : edge->restrictions) {
        if (as_equality(edge, lfirst(cell)))
            return true;
    }
    return false;
}

/*
 * Whether the executor will filter the build side by the probe side's keys (runtime_filters.c). An
 * inner join does better to exchange its sides.
 */
static bool reduces_build(const Search *search, const Chain *before, const JoinEdge *edge)
{
    ListCell *cell;

    if ((edge->type != JOIN_SEMI && edge->type != JOIN_ANTI && edge->type != JOIN_LEFT) ||
        rows_of(search, before->probe) * MIN_RATIO_TO_REDUCE > rows_of(search, edge->inner))
        return false;
    foreach (cell, edge->restrictions) {
        const RestrictInfo *restriction = lfirst(cell);

        if (as_equality(edge, restriction) &&
            (bms_is_subset(restriction->left_relids, before->probe->relids) ||
             bms_is_subset(restriction->right_relids, before->probe->relids)))
            return true;
    }
    return false;
}

static Cost edge_cost(const JoinEdge *edge, JoinRows rows, double reducing_keys)
{
    if (unnested_array(edge))
        return unnest_cost(rows.probe, rows.probe * rows.build);
    if (!has_equality(edge) && is_range_join(edge))
        return range_join_cost(edge, rows);
    return reducing_keys > 0 ? reduced_join_cost(edge, rows, reducing_keys)
                             : join_step_cost(edge, rows, has_equality(edge));
}

static Chain extend_chain(const Search *search, const Chain *before, const JoinEdge *edge,
                          const SideInput *build)
{
    JoinRows estimated = {edge->outer->rows, edge->inner->rows, edge->joined->rows};
    JoinRows likely = {rows_of(search, edge->outer), rows_of(search, edge->inner),
                       rows_of(search, edge->joined)};
    bool is_reduced = reduces_build(search, before, edge);
    Costs joining = {edge_cost(edge, estimated, is_reduced ? before->probe->rows : 0),
                     edge_cost(edge, likely, is_reduced ? rows_of(search, before->probe) : 0)};
    bool is_refused = before->is_refused;
    ListCell *cell;

    foreach (cell, edge->root->parse->hasSubLinks ? edge->restrictions : NIL)
        is_refused |= contain_subplans((Node *)lfirst_node(RestrictInfo, cell)->clause);
    return (Chain){edge->joined,
                   before,
                   edge,
                   *build,
                   before->joins + 1,
                   add_costs(add_costs(before->cost, build->cost), joining),
                   is_refused,
                   before->probe};
}

static HTAB *create_map_by_rel(size_t entry_size)
{
    HASHCTL control = {
        .keysize = sizeof(RelOptInfo *), .entrysize = entry_size, .hcxt = CurrentMemoryContext};

    return hash_create("split_exec joins", EXPECTED_RELS, &control,
                       HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void offer_chain(HTAB *chains, Chain offered)
{
    bool known;
    Chain *chain = hash_search(chains, &offered.rel, HASH_ENTER, &known);

    if (!known || (offered.is_refused != chain->is_refused ? chain->is_refused
                                                           : is_cheaper(offered.cost, chain->cost)))
        *chain = offered;
}

static Chain chain_from(SideInput probe)
{
    return (Chain){.rel = probe.rel, .input = probe, .cost = probe.cost, .probe = probe.rel};
}

/* A new chain whose probe side is the rows of this one; NULL if there can be none. */
static const Chain *continue_in_new_block(const Search *search, const Chain *before)
{
    SideInput rows = sub_join_input(search, before);
    Chain *continued = rows.possible ? palloc(sizeof *continued) : NULL;

    if (continued)
        *continued = chain_from(rows);
    return continued;
}

/* Keeping the rows so far pays if they are few, and so can reduce a large build side. */
static void offer_extensions(const Search *search, const Chain *before, const JoinEdge *edge)
{
    const SideInput *build = unnested_array(edge) ? &(SideInput){edge->inner, true}
                                                  : build_input_of(search, edge->inner);
    bool may_reduce = before->edge && reduces_build(search, &(Chain){.probe = before->rel}, edge);

    if (!build->possible)
        return;
    if (before->joins < MAX_JOINS)
        offer_chain(search->chains, extend_chain(search, before, edge, build));
    if ((before->joins == MAX_JOINS || may_reduce) &&
        (before = continue_in_new_block(search, before)))
        offer_chain(search->chains, extend_chain(search, before, edge, build));
}

/* The stock planner joins smaller relations first, so one pass over its joins is enough. */
static const Chain *cheapest_chain(const Candidate *candidate, bool obeys_hints)
{
    PlannerInfo *root = candidate->root;
    Search search = {candidate, obeys_hints, create_map_by_rel(sizeof(Chain)),
                     create_map_by_rel(sizeof(SideInput))};
    ListCell *cell;

    for (int index = 1; index < root->simple_rel_array_size; index++) {
        RelOptInfo *rel = root->simple_rel_array[index];
        SideInput probe = rel && !IS_OTHER_REL(rel) ? direct_input(&search, rel) : (SideInput){0};

        if (probe.possible)
            offer_chain(search.chains, chain_from(probe));
    }
    foreach (cell, candidate->seen->edges) {
        const JoinEdge *edge = lfirst(cell);
        const Chain *before =
            edge->root == root ? hash_search(search.chains, &edge->outer, HASH_FIND, NULL) : NULL;
        HashJoinKind kind;

        CHECK_FOR_INTERRUPTS();
        if (before && hash_join_kind(edge->type, &kind) &&
            (!obeys_hints || (has_equality(edge) ? edge->may_hash : edge->may_loop)))
            offer_extensions(&search, before, edge);
    }
    return hash_search(search.chains, &candidate->input, HASH_FIND, NULL);
}

static void read_heaps(PlannerInfo *root, RelOptInfo *rel, Side *side)
{
    ListCell *cell;

    foreach (cell, heap_leaves(root, rel))
        side->relations = lappend_oid(
            side->relations, planner_rt_fetch(lfirst_node(RelOptInfo, cell)->relid, root)->relid);
    side->filters = ordered_filters(root, rel);
    side->filtered_rows = rel->rows;
    side->pruning = pruning_levels(root, rel);
}

static void add_join_conditions(const Candidate *candidate, const JoinEdge *edge, Side *side)
{
    const Search search = {candidate};
    List *conditions = NIL;
    List *post_filters = NIL;
    ListCell *cell;
    double share = rows_of(&search, edge->joined) / Max(rows_of(&search, edge->outer), 1);

    hash_join_kind(edge->type, &side->kind);
    side->match_chance = (edge->type == JOIN_ANTI ? Max(1 - share, 0) : share) /
                         Max(rows_of(&search, edge->inner), 1);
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

static Path *child_path_for(const Candidate *candidate, SideInput input)
{
    Path *block =
        input.chain ? create_sub_join_path(candidate, input.chain, input.chain->edge) : NULL;

    return block ? block : input.chain ? input.rel->cheapest_total_path : input.path;
}

/* A UNION ALL does if each of its branches does. */
static bool reads_only_heaps(const Path *child)
{
    const Candidate *block = candidate_of_path(child);
    ListCell *cell;

    if (!IsA(child, AppendPath))
        return block && block->reads_only_heaps;
    foreach (cell, ((const AppendPath *)child)->subpaths) {
        if (!reads_only_heaps(lfirst(cell)))
            return false;
    }
    return true;
}

void add_sides(Candidate *candidate, const Chain *chain)
{
    Side *side = palloc0(sizeof *side);
    Path *child = child_path_for(candidate, chain->input);

    check_stack_depth();
    if (chain->edge) {
        add_sides(candidate, chain->before);
        add_join_conditions(candidate, chain->edge, side);
        candidate->side_edges = lappend(candidate->side_edges, (void *)chain->edge);
    } else {
        candidate->probe_cost = child ? record_scan_cost(child->rows) : chain->cost.price;
        candidate->reads_only_heaps = true;
    }
    if (child) {
        candidate->child_paths = lappend(candidate->child_paths, child);
        candidate->reads_only_heaps &= reads_only_heaps(child);
        side->child = RERUN_CHILD + list_length(candidate->child_paths);
    } else if (chain->edge && unnested_array(chain->edge)) {
        make_unnest_side(chain->edge, side);
    } else {
        read_heaps(candidate->root, chain->input.rel, side);
        add_searches(candidate, chain->input.rel, side);
    }
    candidate->join_cost = chain->cost.price - candidate->probe_cost;
    candidate->side_rels = lappend(candidate->side_rels, chain->input.rel);
    candidate->draft->sides = lappend(candidate->draft->sides, side);
}

/* A stock plan's computed columns cannot be told apart, so it serves only for plain ones. */
static bool has_plain_columns(const RelOptInfo *rel)
{
    ListCell *cell;

    foreach (cell, rel->reltarget->exprs) {
        if (!IsA(lfirst(cell), Var) && !IsA(lfirst(cell), Const))
            return false;
    }
    return true;
}

void choose_only_side(Candidate *candidate)
{
    const Search search = {candidate, !split_settings.force};
    SideInput ours = direct_input(&search, candidate->input);
    SideInput stock = stock_input(&search, candidate->input);
    bool prefers_stock = !split_settings.force && stock.cost.price < ours.cost.price &&
                         has_plain_columns(candidate->input);
    Chain chain = chain_from(ours.possible && !prefers_stock ? ours : stock);

    add_sides(candidate, &chain);
}

Path *side_path(const Candidate *candidate, int side)
{
    int child = plan_side(candidate->draft, side)->child;

    return child ? list_nth(candidate->child_paths, child - RERUN_CHILD - 1) : NULL;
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
    if (split_settings.force || !cheapest_chain(candidate, false))
        return why_no_probe_side(candidate);
    /* Under a sort that is ruled out, the scan looks as if it were. */
    if (candidate->pathkeys && !enable_sort)
        return SORT_OBSTACLE;
    return "a hint or an enable_ setting rules out its sequential scan or its joins; remove "
           "that, or set split_exec.force";
}

bool choose_sides(Candidate *candidate)
{
    PlannerInfo *root = candidate->root;
    bool joins = IS_JOIN_REL(candidate->input);

    if (candidate->input_block) {
        Cost cost = candidate->input_block->startup_cost + record_scan_cost(candidate->input->rows);
        Chain only = chain_from(
            (SideInput){candidate->input, true, candidate->input_block, NULL, {cost, cost}});

        add_sides(candidate, &only);
        return true;
    }

    if (joins && root->hasPseudoConstantQuals)
        return refuse_candidate(candidate, "a condition of its join reads no column; compute that "
                                           "first, and write its value in its place");
    if (joins && IS_PARTITIONED_REL(candidate->input))
        return refuse_candidate(candidate, "it is joined partition by partition; turn "
                                           "enable_partitionwise_join off");

    const Chain *chain = cheapest_chain(candidate, !split_settings.force);

    if (!chain)
        return refuse_candidate(candidate, why_no_chain(candidate));
    candidate->stock_join = find_stock_join(candidate);
    add_sides(candidate, chain);
    assert(list_length(candidate->draft->sides) <= MAX_SIDES);

    return !candidate->selected_unnest || add_selected_unnest(candidate);
}
