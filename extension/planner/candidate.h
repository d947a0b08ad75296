/* A split plan in the making: its shape, then its tables, then its cost, then its path. */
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
    SplitPlan *draft; /* in the query's own Vars */
    Path *stock_join; /* the cheapest stock join, or NULL */
    List *side_rels;
    List *side_edges;  /* the JoinEdge of each side after the first */
    List *child_paths; /* of the sides that a plan feeds */
    List *inputs;      /* the query's Var for each of the plan's inputs */
    Cost join_cost;    /* of building and probing */
    double groups;
    Eligibility *eligibility;
} Candidate;

/* These return false after putting a refusal in the eligibility. */
bool refuse_candidate(Candidate *candidate, const char *reason);

/* shape.c. The first returns false where there is nothing to split, and so nothing to refuse. */
bool recognize_shape(Candidate *candidate, const GroupPathExtraData *grouping);
bool check_shape(Candidate *candidate);
const char *output_name(const Candidate *candidate, int output);
bool refine_shape(Candidate *candidate); /* once the tables are known */

/* chain.c */
bool choose_sides(Candidate *candidate);

/* heaps.c */
List *heap_leaves(PlannerInfo *root, RelOptInfo *rel); /* NIL unless all its rows are in heaps */
bool reads_user_table(PlannerInfo *root, const RelOptInfo *rel);
List *ordered_clauses(List *conditions); /* as a stock node would test them, and unwrapped */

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
