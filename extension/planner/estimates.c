/* Estimates each scan's and join's likely rows, once, when they are first asked for. */
#include "postgres.h"

#include <math.h>

#include "access/stratnum.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "utils/hsearch.h"
#include "utils/selfuncs.h"

#include "planner/estimates.h"
#include "planner/tree.h"

#define EXPECTED_ENTRIES 64
/* A guessed selectivity is raised to this power: the default for an equality becomes a quarter. */
#define GUESS_EXPONENT 0.25
/* A key with no more than this many times the other's values is taken to be covered by it. */
#define MIN_UNCOVERED_RATIO 4
#define MIN_ANTI_JOIN_SHARE 0.1

struct RowEstimates {
    HTAB *entries;
    int edges_done;
};

/* For a relation its rows, and for a join's condition its selectivity. */
typedef struct Estimate {
    const void *subject;
    double value;
    bool is_corrected; /* it is not PostgreSQL's */
    /* For an equality: its side with more values, of which the other's range covers only a part. */
    const RelOptInfo *dimension;
    double dimension_values, covered_values;
} Estimate;

/* One side of a join's equality. */
typedef struct JoinKey {
    const RelOptInfo *rel; /* NULL if it reads several */
    double distinct;
    bool is_guess;
} JoinKey;

RowEstimates *create_row_estimates(void)
{
    return palloc0(sizeof(RowEstimates));
}

static const Estimate *recall(const Observations *seen, const void *subject)
{
    HTAB *entries = seen->estimates->entries;

    return entries ? hash_search(entries, &subject, HASH_FIND, NULL) : NULL;
}

static const Estimate *remember(const Observations *seen, Estimate estimate)
{
    HASHCTL control = {.keysize = sizeof estimate.subject,
                       .entrysize = sizeof estimate,
                       .hcxt = CurrentMemoryContext};

    if (!seen->estimates->entries)
        seen->estimates->entries = hash_create("split_exec estimates", EXPECTED_ENTRIES, &control,
                                               HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    return memcpy(hash_search(seen->estimates->entries, &estimate.subject, HASH_ENTER, NULL),
                  &estimate, sizeof estimate);
}

/* Its likely rows over its estimated ones. */
static double growth_of_query(const Observations *seen, PlannerInfo *root)
{
    const Query *query = root->parse;
    int only;

    if (query->setOperations || query->limitCount || (query->hasAggs && !query->groupClause))
        return 1;

    const RelOptInfo *input = bms_get_singleton_member(root->all_baserels, &only)
                                  ? root->simple_rel_array[only]
                              : root->join_rel_list ? llast(root->join_rel_list)
                                                    : NULL;

    return input && input->rows > 0 ? Max(likely_rows(seen, root, input) / input->rows, 1) : 1;
}

double likely_unfiltered_rows(const Observations *seen, PlannerInfo *root, const RelOptInfo *rel)
{
    const RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);
    PlannerInfo *below =
        rel->rtekind == RTE_CTE && !entry->self_reference ? root_of_cte(root, entry) : rel->subroot;

    check_stack_depth();
    return rel->tuples * (below ? growth_of_query(seen, below) : 1);
}

static double estimate_subquery(const Observations *seen, PlannerInfo *root, const RelOptInfo *rel)
{
    double rows = 0;
    ListCell *cell;

    if (!planner_rt_fetch(rel->relid, root)->inh)
        return likely_unfiltered_rows(seen, root, rel) *
               pow(Min(rel->rows / Max(rel->tuples, 1), 1), GUESS_EXPONENT);
    foreach (cell, root->append_rel_list) {
        const AppendRelInfo *link = lfirst(cell);
        const RelOptInfo *branch = root->simple_rel_array[link->child_relid];

        if (link->parent_relid == rel->relid && branch && branch->rows > 0)
            rows += likely_rows(seen, root, branch);
    }
    return rows;
}

static const Estimate *estimate_of(const Observations *seen, PlannerInfo *root,
                                   const RelOptInfo *rel);

static JoinKey examine_key(PlannerInfo *root, Node *expression)
{
    VariableStatData variable;
    JoinKey key;

    examine_variable(root, expression, 0, &variable);
    key.rel = variable.rel && IS_SIMPLE_REL(variable.rel) ? variable.rel : NULL;
    key.distinct = get_variable_numdistinct(&variable, &key.is_guess);
    key.is_guess = key.rel && (key.rel->rtekind == RTE_CTE || key.rel->rtekind == RTE_SUBQUERY) &&
                   !HeapTupleIsValid(variable.statsTuple);
    ReleaseVariableStats(variable);
    return key;
}

static Estimate with_coverage(PlannerInfo *root, const RestrictInfo *equality, JoinKey left,
                              JoinKey right, double selectivity)
{
    bool left_is_larger = left.distinct > right.distinct;
    JoinKey larger = left_is_larger ? left : right;
    double fewer = Min(left.distinct, right.distinct);
    Selectivity starts[2];
    Selectivity ends[2];

    if (larger.distinct < MIN_UNCOVERED_RATIO * fewer || !larger.rel || !equality->mergeopfamilies)
        return (Estimate){equality, selectivity};
    mergejoinscansel(root, (Node *)equality->clause, linitial_oid(equality->mergeopfamilies),
                     BTLessStrategyNumber, false, &starts[0], &ends[0], &starts[1], &ends[1]);

    double covered = ends[!left_is_larger] - starts[!left_is_larger];

    return (Estimate){equality,        selectivity,
                      false,           covered * MIN_UNCOVERED_RATIO < 1 ? larger.rel : NULL,
                      larger.distinct, Max(fewer, covered * larger.distinct)};
}

/*
 * PostgreSQL spreads a filtered dimension's rows over all its keys. But where the facts lie in a
 * small part of the keys' range, queries ask for that part.
 */
static double coverage_factor(const Observations *seen, const JoinEdge *edge,
                              const Estimate *equality)
{
    if (!equality->dimension)
        return 1;

    const RelOptInfo *input =
        bms_is_subset(equality->dimension->relids, edge->outer->relids) ? edge->outer : edge->inner;
    double rows = Min(equality->dimension->rows, likely_rows(seen, edge->root, input));

    return Max(equality->dimension_values / Max(equality->covered_values, rows), 1);
}

static Selectivity stock_selectivity(const JoinEdge *edge, const RestrictInfo *condition)
{
    SpecialJoinInfo inner = edge->details;

    inner.jointype = JOIN_INNER;
    /* Without the RestrictInfo, whose cached selectivity PostgreSQL's own estimates use. */
    return clause_selectivity(edge->root, (Node *)condition->clause, 0, JOIN_INNER, &inner);
}

/* A subquery's values are taken to be among the table's, or else to be a key. */
static const Estimate *estimate_equality(const Observations *seen, const JoinEdge *edge,
                                         const RestrictInfo *equality)
{
    PlannerInfo *root = edge->root;
    const Estimate *known = recall(seen, equality);

    if (known)
        return known;

    JoinKey left = examine_key(root, get_leftop(equality->clause));
    JoinKey right = examine_key(root, get_rightop(equality->clause));

    if (left.is_guess && right.is_guess)
        return remember(seen, (Estimate){equality,
                                         1 / Max(likely_rows(seen, root, left.rel),
                                                 likely_rows(seen, root, right.rel)),
                                         true});
    if (left.is_guess || right.is_guess)
        return remember(seen,
                        (Estimate){equality, 1 / (left.is_guess ? right : left).distinct, true});

    return remember(seen,
                    with_coverage(root, equality, left, right, stock_selectivity(edge, equality)));
}

static bool is_equality(const JoinEdge *edge, const RestrictInfo *condition)
{
    return condition->can_join && OidIsValid(condition->hashjoinoperator) &&
           !is_post_filter(edge, condition);
}

static bool has_unique_index_within(const RelOptInfo *table, const List *columns)
{
    ListCell *cell;

    foreach (cell, table->indexlist) {
        const IndexOptInfo *index = lfirst(cell);
        bool is_within = index->unique && !index->indpred;

        for (int key = 0; key < index->nkeycolumns; key++)
            is_within &= list_member_int(columns, index->indexkeys[key]);
        if (is_within)
            return true;
    }
    return false;
}

/* The one relation that an input's keys are columns of, or NULL. */
static const RelOptInfo *key_table(const JoinEdge *edge, const RelOptInfo *input, List **columns)
{
    int table = 0;
    ListCell *cell;

    foreach (cell, edge->restrictions) {
        const RestrictInfo *condition = lfirst(cell);

        if (!is_equality(edge, condition))
            continue;

        const Var *key = (Var *)strip_implicit_coercions(
            bms_is_subset(condition->left_relids, input->relids) ? get_leftop(condition->clause)
                                                                 : get_rightop(condition->clause));

        if (!IsA(key, Var) || (table && key->varno != table))
            return NULL;
        table = key->varno;
        *columns = lappend_int(*columns, key->varattno);
    }
    return find_base_rel(edge->root, table);
}

/* A key of several columns has no more values than the table that it refers to has rows. */
static double composite_key_values(const JoinEdge *edge)
{
    List *columns[2] = {NIL, NIL};
    const RelOptInfo *tables[2] = {key_table(edge, edge->outer, &columns[0]),
                                   key_table(edge, edge->inner, &columns[1])};

    if (!tables[0] || !tables[1])
        return INFINITY;

    int larger = tables[1]->tuples > tables[0]->tuples;

    return Max(
        tables[has_unique_index_within(tables[larger], columns[larger]) ? larger : !larger]->tuples,
        1);
}

/* The share of all pairs that match. */
static Estimate estimate_conditions(const Observations *seen, const JoinEdge *edge)
{
    double others = 1;
    double product = 1;
    double least = 1;
    bool is_corrected = false;
    ListCell *cell;

    foreach (cell, edge->restrictions) {
        RestrictInfo *condition = lfirst(cell);

        if (is_equality(edge, condition)) {
            const Estimate *equality = estimate_equality(seen, edge, condition);

            double factor = coverage_factor(seen, edge, equality);
            double selectivity = Min(factor * equality->value, 1);

            product *= selectivity;
            least = Min(least, selectivity);
            is_corrected |= equality->is_corrected || factor > 1;
        } else if (!is_post_filter(edge, condition)) {
            const Estimate *known = recall(seen, condition);

            others *=
                (known ? known
                       : remember(seen, (Estimate){condition, stock_selectivity(edge, condition)}))
                    ->value;
        }
    }

    double keys =
        product < least ? Min(least, Max(product, 1 / composite_key_values(edge))) : least;

    return (Estimate){edge, keys * others, is_corrected || keys > product};
}

static Estimate estimate_join(const Observations *seen, const JoinEdge *edge)
{
    const Estimate *outer = estimate_of(seen, edge->root, edge->outer);
    const Estimate *inner = estimate_of(seen, edge->root, edge->inner);
    Estimate conditions = estimate_conditions(seen, edge);
    double share = edge->joined->rows / Max(edge->outer->rows, 1);
    double rows = outer->value * inner->value * conditions.value;

    if (!outer->is_corrected && !inner->is_corrected && !conditions.is_corrected)
        return (Estimate){edge->joined, edge->joined->rows};
    if (edge->type == JOIN_SEMI)
        rows = Min(rows, outer->value);
    if (edge->type == JOIN_ANTI)
        rows = outer->value * Max(share, MIN_ANTI_JOIN_SHARE);
    if (edge->type == JOIN_LEFT || edge->type == JOIN_FULL)
        rows = Max(rows, outer->value);
    if (edge->type == JOIN_RIGHT || edge->type == JOIN_FULL)
        rows = Max(rows, inner->value);
    return (Estimate){edge->joined, clamp_row_est(rows), true};
}

/* A join's inputs were joined before it. Of the ways to make it, the highest estimate stands. */
static void estimate_new_joins(const Observations *seen)
{
    while (seen->estimates->edges_done < list_length(seen->edges)) {
        const JoinEdge *edge = list_nth(seen->edges, seen->estimates->edges_done++);
        const Estimate *known = recall(seen, edge->joined);

        CHECK_FOR_INTERRUPTS();
        if (known && (edge->type != JOIN_INNER || !IS_SIMPLE_REL(edge->inner)))
            continue;

        Estimate estimate = estimate_join(seen, edge);

        if (!known || estimate.value > known->value)
            remember(seen, estimate);
    }
}

static const Estimate *estimate_of(const Observations *seen, PlannerInfo *root,
                                   const RelOptInfo *rel)
{
    if (IS_JOIN_REL(rel) && !recall(seen, rel))
        estimate_new_joins(seen);

    const Estimate *known = recall(seen, rel);

    if (known)
        return known;

    bool is_subquery =
        IS_SIMPLE_REL(rel) && (rel->rtekind == RTE_SUBQUERY || rel->rtekind == RTE_CTE);
    double rows = is_subquery ? clamp_row_est(estimate_subquery(seen, root, rel)) : rel->rows;

    return remember(seen, (Estimate){rel, rows, rows > rel->rows});
}

double likely_rows(const Observations *seen, PlannerInfo *root, const RelOptInfo *rel)
{
    return estimate_of(seen, root, rel)->value;
}
