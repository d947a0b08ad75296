/*
 * The planner's state for one grouping, DISTINCT, sort or join that it may split, as a query block.
 * Splitting runs it on two "arms" at once, the GPU and CPU threads, and merges their partial
 * results. A candidate goes through these stages (path.c). A "refusal" ends them with a reason, and
 * leaves the stock plan alone.
 *
 *   1. shape.c    recognizes the operation, its keys and its outputs
 *   2. chain.c    chooses the probe side and the order of the hash joins
 *   3. flatten.c  rewrites the expressions over the plan's own inputs
 *   4. query.c    compiles them on trial
 *   5. cost.c     prices the custom path, to which rerun.c adds the stock fallback plan
 */
#ifndef PLANNER_CANDIDATE_H
#define PLANNER_CANDIDATE_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"
#include "utils/hsearch.h"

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

/* The scan or join whose rows a subquery returns. */
typedef struct FinalInput {
    PlannerInfo *root;
    RelOptInfo *input, *output;
} FinalInput;

/* A UNION ALL whose branches cannot be blocks. */
typedef struct RefusedUnion {
    const RelOptInfo *rel;
    const char *obstacle;
} RefusedUnion;

typedef struct RowEstimates RowEstimates;

/* What the hooks have seen of the stock planner's work on one statement. */
typedef struct Observations {
    bool runs_to_end; /* the plan is not for a cursor */
    List *edges;
    List *absorbed_paths; /* copies of the paths by which a subquery or a CTE would be absorbed */
    List *final_inputs;   /* of FinalInput */
    List *refused_unions; /* of RefusedUnion */
    List *hinted_rels;    /* those for which enable_seqscan was off when an index scan was priced */
    HTAB *index_scans;    /* see index_search.h; NULL for none */
    RowEstimates *estimates;
} Observations;

typedef struct Candidate {
    PlannerInfo *root;
    const Observations *seen;
    UpperRelationKind stage; /* UPPERREL_FINAL if it just returns rows */
    bool is_sub_join;        /* it joins some of the query's tables, for the block that reads it */
    bool is_branch;          /* of a UNION ALL, for the block that reads that */
    bool is_optional;        /* no one expects it to be split, so a refusal is not reported */
    List *set_clauses;       /* if set, it is a DISTINCT on these below a set operation */
    bool only_sorts;         /* it leaves all the windows to stock nodes */
    RelOptInfo *input;       /* the scan or join */
    RelOptInfo *output;
    Path *input_block; /* if set, the input is not a scan or a join but this block's result */
    PathTarget *target;
    List *having;
    List *pathkeys; /* the order of its rows; NIL unless it sorts */
    /* Stock paths of the windows that the block computes, and of those that stay above it. */
    List *windows_within, *windows_above;
    PathTarget *window_input;
    SplitPlan *draft;          /* before flatten_plan, so still in the query's own Vars */
    Path *stock_join;          /* the cheapest stock join, or NULL */
    FuncExpr *selected_unnest; /* a call among the keys, which is the last side; or NULL */
    List *side_rels;           /* NULL for that side */
    List *side_edges;          /* the JoinEdge of each side after the first */
    List *child_paths;         /* of the sides whose rows come from a child plan */
    bool fetches_late;         /* it reads some columns of its result from the heap */
    bool reads_only_heaps; /* as do the blocks below it, so that the rerun may read them again */
    bool has_range_test;   /* it reads every heap itself, and its rerun uses the best scans */
    List *inputs;          /* the query's Var for each of the plan's inputs */
    Cost probe_cost;       /* of one scan of the probe side */
    Cost join_cost;        /* of the children, and of building and probing */
    double groups;         /* on all the keys */
    double result_groups;  /* the same, or those of all the grouping sets */
    Eligibility *eligibility;
} Candidate;

/* Records the first refusal and returns false, as the stages below do when they refuse. */
bool refuse_candidate(Candidate *candidate, const char *reason);

/* shape.c. recognize_shape returns false, with no refusal, where there is nothing to split. */
bool recognize_shape(Candidate *candidate, const GroupPathExtraData *grouping);
bool has_known_input(const Candidate *candidate);
bool is_plain_subquery(const Candidate *candidate);    /* not a CTE or a branch of a UNION ALL */
const char *rows_obstacle(const Candidate *candidate); /* to splitting plain rows; or NULL */
void read_block(Candidate *candidate, Path *block);    /* makes it the input */
bool is_column_of_input_block(const Candidate *candidate, const Node *expression);
void recognize_sub_join(Candidate *candidate, PathTarget *target);
KeyList keys_of(const Candidate *candidate, List *clauses);
List *limit_of(const Query *query); /* NIL unless the arms can use its LIMIT */
bool check_shape(Candidate *candidate);
const char *output_name(const Candidate *candidate, int output);
bool refine_shape(Candidate *candidate); /* once the tables are known */

/* grouping_sets.c */
void recognize_grouping_sets(Candidate *candidate);
const char *grouping_sets_refusal(const Candidate *candidate);
bool has_repeated_key(const SplitPlan *plan);
Path *create_grouping_sets_rerun(const Candidate *candidate, Path *rows, PathTarget *outputs);

/* windows.c */
bool recognize_windows(Candidate *candidate);
bool recognize_next_windows(Candidate *next, const Candidate *below, Path *block);
Path *stack_windows(const Candidate *candidate, const List *windows, Path *rows);
void name_window_outputs(CustomScan *scan); /* once the plan's references are set */

/* union_all.c. NULL unless the relation is a UNION ALL whose branches can all be blocks. */
Path *create_union_all_path(PlannerInfo *root, const Observations *seen, RelOptInfo *rel,
                            const char **obstacle);

/*
 * set_operation.c. If the query is an input of a set operation that ignores its duplicates: a
 * clause for each of its columns, numbered from 1. Otherwise NIL.
 */
List *set_operation_clauses(PlannerInfo *root);

/* chain.c */
typedef struct Chain Chain;

bool choose_sides(Candidate *candidate);
void choose_only_side(Candidate *candidate); /* for a branch: its heaps, or else its own plan */
void add_sides(Candidate *candidate, const Chain *chain);
bool is_post_filter(const JoinEdge *edge, const RestrictInfo *restriction);
Path *absorbed_path_of(const Observations *seen, const RelOptInfo *rel); /* or NULL */
Path *side_path(const Candidate *candidate, int side);                   /* NULL for a heap */

/* heaps.c */
List *heap_leaves(PlannerInfo *root, RelOptInfo *rel); /* NIL unless all its rows are in heaps */
RelOptInfo *largest_heap(PlannerInfo *root, RelOptInfo *rel); /* of those; or NULL */
bool reads_user_table(PlannerInfo *root, const RelOptInfo *rel);
List *ordered_clauses(List *conditions); /* in stock's evaluation order, without RestrictInfos */

/* stock_time.c: whether a stock plan over indexes is quicker in memory than the block's scans. */
bool loses_to_indexes(const Candidate *candidate, const Path *stock);
const RelOptInfo *first_scanned(const Path *path);                 /* NULL if that is not known */
Cost trusted_rerun_cost(const SplitPlan *plan, const Path *rerun); /* in memory; or else 0 */

/* stock_scans.c */
bool has_only_stock_scans(const Candidate *candidate, const RelOptInfo *rel);
bool seq_scan_is_disabled(const Candidate *candidate, RelOptInfo *rel);
bool all_paths(const List *paths, bool (*test)(const Path *path));

/* filter_order.c: a table's conditions, without RestrictInfos. */
List *ordered_filters(PlannerInfo *root, RelOptInfo *rel);

/* stored_form.c */
bool statement_reads_stored_form(const Candidate *candidate);

/* flatten.c */
SplitPlan *flatten_plan(Candidate *candidate); /* NULL for a refusal */
bool arms_may_evaluate(Node *expression);
const char *expression_obstacle(Node *expression); /* why not; or NULL */
bool arms_may_evaluate_columns(const Candidate *candidate, const RelOptInfo *rel);

/* cost.c */
#define SPLIT_STARTUP_COST 500.0
double limit_rows(const Candidate *candidate); /* that a top-k keeps; -1 if that is unknown */
/* The share of all pairs that PostgreSQL expects to pass two inequalities. */
#define RANGE_SELECTIVITY (1.0 / 9)
Cost heap_scan_cost(const Candidate *candidate, RelOptInfo *rel);
double side_rows(const Candidate *candidate, int side); /* that its scan reads */
Cost record_scan_cost(double rows);
Cost sub_join_cost(const RelOptInfo *rel, double rows); /* of keeping them for the block above */

typedef struct JoinRows {
    double probe, build, joined;
} JoinRows;

Cost join_step_cost(const JoinEdge *edge, JoinRows rows, bool has_keys);
Cost reduced_join_cost(const JoinEdge *edge, JoinRows rows, double keys); /* of the probe side */
Cost range_join_cost(const JoinEdge *edge, JoinRows rows);
Cost unnest_cost(double arrays, double elements);
Cost saving_above(const Candidate *candidate); /* for the set operation or the readers of a CTE */
bool drops_too_few_rows(const Candidate *candidate);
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

/* For a candidate that has its sides. NULL after a refusal. */
Path *create_priced_path(Candidate *candidate);

/* A block that returns the chain's rows; NULL after a refusal. */
Path *create_sub_join_path(const Candidate *parent, const Chain *chain, const JoinEdge *last);
const Candidate *candidate_of_path(const Path *path); /* NULL unless it is a split path */
extern const CustomScanMethods *split_scan_methods;

#endif
