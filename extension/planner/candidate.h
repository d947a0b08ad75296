/*
 * The planner's state for one grouping, DISTINCT or sort that it may split. Splitting runs it on
 * two "arms" at once, the GPU and CPU threads, and merges their partial results. A candidate goes
 * through these stages (path.c). A "refusal" ends them with a reason, and leaves the stock plan
 * alone.
 *
 *   1. shape.c    recognizes the operation, its keys and its outputs
 *   2. chain.c    chooses the table to split and the order of the hash joins
 *   3. flatten.c  rewrites the expressions over the plan's own inputs
 *   4. query.c    compiles them on trial
 *   5. cost.c     prices the custom path, to which rerun.c adds the stock fallback plan
 */
#ifndef PLANNER_CANDIDATE_H
#define PLANNER_CANDIDATE_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"

#include "planner/eligibility.h"
#include "planner/query.h"

/* A join that the stock planner considered. */
typedef struct JoinEdge {
    PlannerInfo *root;
    RelOptInfo *joined, *outer, *inner;
    JoinType type;
    List *restrictions;
    SpecialJoinInfo details;
    PathTarget *target; /* the joined rows' columns, before the query's own replace them */
    bool may_hash,
        may_loop;     /* enable_hashjoin and enable_nestloop, which a hint sets for one join */
    Path *stock_path; /* for a join of all the tables: the cheapest so far, or NULL */
} JoinEdge;

#define MAX_JOINED_TABLES 10

/* What the hooks have seen of the stock planner's work on one statement. */
typedef struct Observations {
    List *edges;
    List *hinted_rels; /* those for which enable_seqscan was off when an index scan was priced */
} Observations;

typedef struct Candidate {
    PlannerInfo *root;
    const Observations *seen;
    UpperRelationKind stage;
    RelOptInfo *input; /* the scan or join */
    RelOptInfo *output;
    PathTarget *target;
    List *having;
    SplitPlan *draft; /* before flatten_plan, so still in the query's own Vars */
    Path *stock_join; /* the cheapest stock join, or NULL */
    List *side_rels;
    List *side_edges;  /* the JoinEdge of each side after the first */
    List *child_paths; /* of the build sides whose rows come from a child plan */
    List *inputs;      /* the query's Var for each of the plan's inputs */
    Cost join_cost;    /* of building and probing */
    double groups;
    Eligibility *eligibility;
} Candidate;

/* Records the first refusal and returns false, as the stages below do when they refuse. */
bool refuse_candidate(Candidate *candidate, const char *reason);

/* shape.c. recognize_shape returns false, with no refusal, where there is nothing to split. */
bool recognize_shape(Candidate *candidate, const GroupPathExtraData *grouping);
bool check_shape(Candidate *candidate);
const char *output_name(const Candidate *candidate, int output);
bool refine_shape(Candidate *candidate); /* once the tables are known */

/* chain.c */
bool choose_sides(Candidate *candidate);

/* heaps.c */
List *heap_leaves(PlannerInfo *root, RelOptInfo *rel); /* NIL unless all its rows are in heaps */
bool reads_user_table(PlannerInfo *root, const RelOptInfo *rel);
List *ordered_clauses(List *conditions); /* in stock's evaluation order, without RestrictInfos */

/* stock_scans.c */
bool has_only_stock_scans(const Candidate *candidate, const RelOptInfo *rel);
bool seq_scan_is_disabled(const Candidate *candidate, RelOptInfo *rel);

/* stored_form.c */
bool statement_reads_stored_form(const Candidate *candidate);

/* flatten.c */
SplitPlan *flatten_plan(Candidate *candidate); /* NULL for a refusal */
bool arms_may_evaluate(Node *expression);

/* cost.c */
#define SPLIT_STARTUP_COST 500.0
Cost heap_scan_cost(PlannerInfo *root, RelOptInfo *rel);
Cost join_step_cost(const JoinEdge *edge, Cost rows_cost, bool has_keys);
void cost_split_path(const Candidate *candidate, const SplitQuery *query, Path *path);

/* rerun.c */
PathTarget *target_of(PlannerInfo *root, List *expressions); /* with its cost and width */
Path *create_rerun_path(const Candidate *candidate);
void keep_order_within_groups(const Candidate *candidate, Plan *rerun);

/* rerun_join.c */
Path *copy_cheapest_join(const RelOptInfo *joined);
Path *create_rerun_join(const Candidate *candidate);
extern const CustomScanMethods *kept_scan_methods;

/* path.c */
void consider_split(Candidate *candidate);
extern const CustomScanMethods *split_scan_methods;

#endif
