/*
 * The program builder. A program is straight-line code in SSA form, one step for each value, which
 * both arms interpret (program/program.h).
 *
 * Constant folding and common subexpression elimination happen as steps are added, and dead code
 * elimination at the end, so callers emit freely. A refusal (the query cannot be compiled) does not
 * unwind: it is noted, a NULL stands in for the value, and the caller checks at the end.
 */
#ifndef PLANNER_COMPILE_BUILDER_H
#define PLANNER_COMPILE_BUILDER_H

#include "host/build_side.h"
#include "planner/split_plan.h"
#include "program/tables.h"
#include "storage/encoding.h"

typedef struct Builder Builder;

typedef struct SplitOutput SplitOutput;

typedef enum TableKind {
    TABLE_GIVEN,        /* `table` is set by whoever added it */
    TABLE_TEXT_LIST,    /* a StringTable of `texts` */
    TABLE_JOIN,         /* the JoinTable of `side` */
    TABLE_BUILD_COLUMN, /* a Column of that side's record words */
    TABLE_BUILD_TEXT,   /* a StringTable of the strings that those words number */
    TABLE_CHILD_TEXT,   /* one that another program has made, and whose numbers it has stored */
    TABLE_RANKS,        /* a Column with the rank of each string that `ranking` finds */
    TABLE_RANKED_TEXT,  /* a StringTable of those strings */
    TABLE_ROW_SET       /* a WordMap from each position that `collector` finds to its place */
} TableKind;

/* A second scan of a build side, to evaluate an expression on its matched rows only. */
typedef struct LateBuild {
    Builder *builder;
    const struct TableSource *matched;
} LateBuild;

/* An order of values that only the backend can compare: see rank.c. */
typedef struct Ranking {
    Oid type, ordering, collation;
    Builder
        *collector; /* finds the values, as each record's last word; NULL for a build column's */
    int64 limit;    /* only this many of the collector's least records need a rank */
    int side;       /* where ranks come by a join, the build side that has them; else 0 */
    struct TableSource *texts;

    const Builder *builder;
    StepId text, rank;
} Ranking;

/* How the executor is to make one of a program's lookup tables (executor/tables.c). */
typedef struct TableSource {
    TableKind kind;
    ProgramTable table;
    List *texts; /* of Value */
    int side;
    LateBuild *late; /* if set, the words are of its records */
    int low_word, high_word, state_word;
    Builder *collector;
    const Ranking *ranking;
    JoinMethod method;
    bool is_in_result; /* the records have its strings' numbers */
    bool latest_first; /* a join meets each key's rows in reverse */
    /* If set, `table` and the table of these zones' names are made once the names are known. */
    const struct ZoneColumn *zones;
} TableSource;

/* What the programs of one execution share. */
typedef struct Compilation {
    const SplitPlan *plan;
    int64 limit;          /* how many rows a top-k keeps */
    bool wide;            /* numerics take 128 bits, and float sums span every exponent */
    const bool *not_null; /* for each input; may be NULL */
    int awaited;          /* the deferred constant whose use gives FAULT_PENDING */
    /* For each input that is in an earlier pipeline's records, its place there. May be NULL. */
    const SplitOutput *const *stored_inputs;
    bool is_subquery; /* later pipelines read its records, so they may not refer to a heap */
    bool outlived_by_children; /* so its records may refer to their tables */

    unsigned spilled_sides; /* a bit for each build side that is joined a partition at a time */

    unsigned large_text_sides; /* a bit for each whose strings a subquery is not to keep */

    char *refusal;
    List *tables; /* of TableSource */
    List *time_zones;
    List *rankings;
    List *late_builds;
    Builder *builds[MAX_SIDES];
} Compilation;

/* An input column, and the guards under which the backend computes it, if it does. */
typedef struct GuardedColumn {
    ColumnRequest request;
    List *guards;
} GuardedColumn;

/* As a builder's side: its rows are the records of another program. */
#define RECORD_SIDE (-1)

struct Builder {
    Compilation *compilation;
    int side;
    unsigned nullable_sides; /* those that an outer join so far may have filled with NULLs */
    List *columns;           /* of GuardedColumn */
    List *guards;            /* see guard.c */
    List *known;             /* of KnownOperand */
    List *parts;             /* memo of the current expression's compiled subexpressions */
    int depth;               /* of nesting within that expression */
    int record_base;         /* added to the numbers of input records' words */
    const SplitOutput *const *stored_inputs;
    StepId join_keys[MAX_JOIN_KEYS]; /* a build side's, with their NULLs */
    bool folds_in_order; /* its accumulators are a window's, which get their rows one by one */
    List *more_sinks;    /* of Sink: those that get the same rows as the program's own */
    uint8_t states[MAX_STEPS]; /* for each step, whether it may be NULL or have each fault */
    Program program;           /* its table numbers index the compilation's tables */
};

/* A finished program, with what it needs. */
typedef struct Pass {
    Program *program;
    List *programs; /* that one, then a copy for each further sink */
    ColumnRequest *columns;
    TableSource **tables;
} Pass;

Builder *builder_create(Compilation *compilation, int side);
Builder *builder_clone(const Builder *builder); /* without the further sinks */
/* Copies out the steps, columns and tables that are used. The builder stays usable. */
Pass builder_finish(const Builder *builder);

/* cut.c: the two halves of a program that is cut before one of its joins. */
typedef struct ProgramCut {
    Builder *before; /* its sink takes rows: the join's keys, then all that `after` needs */
    Builder *after;  /* reads those records, and begins with the join */
} ProgramCut;

ProgramCut cut_before_join(const Builder *whole, int stage);

void refuse(Builder *builder, const char *format, ...) pg_attribute_printf(2, 3);
void refuse_wide_result(Builder *builder);

/* The step's shape is filled in unless its signature leaves it open. */
StepId emit_step(Builder *builder, Step step);
StepId append_step(Builder *builder, Step step); /* as it is, without simplifying it */
Step step_of(Operation operation, StepId a, StepId b, StepId c);

StepId emit_unary(Builder *builder, Operation operation, StepId a);
StepId emit_binary(Builder *builder, Operation operation, StepId a, StepId b);
StepId emit_mode(Builder *builder, Operation operation, int mode, StepId a, StepId b);
StepId emit_checked(Builder *builder, Operation operation, unsigned fault, StepId a, StepId b);
StepId emit_input(Builder *builder, Operation operation, int64 index);
StepId emit_record_word(Builder *builder, int word);
StepId emit_record_text(Builder *builder, int word);
StepId emit_lookup(Builder *builder, Operation operation, int table, StepId a);
StepId emit_select(Builder *builder, StepId condition, StepId if_true, StepId otherwise);
StepId emit_not(Builder *builder, StepId a);
StepId emit_word(Builder *builder, int64 word);
StepId emit_value(Builder *builder, Shape shape, Value value);
/* emit_within gives `a`, or `fault` outside [low, high]; emit_unless, `fault` where `is_bad`. */
StepId emit_within(Builder *builder, StepId a, int64 low, int64 high, unsigned fault);
StepId emit_unless(Builder *builder, StepId is_bad, unsigned fault, StepId value);
StepId emit_column(Builder *builder, ColumnRequest request, unsigned states);

/* columns.c: STATE_NULL if a row that reaches the sink may lack this side, else 0. */
unsigned missing_state(const Builder *builder, int side);

/* guard.c: what is known of a step in the rows for which the current expression is evaluated. */
typedef enum GuardKind {
    GUARD_TRUE,
    GUARD_NOT_FALSE,
    GUARD_NOT_TRUE,
    GUARD_NULL,
    GUARD_KEYS_MATCH /* the expression is in the last join's condition; the step is its match */
} GuardKind;

void push_guard(Builder *builder, GuardKind kind, StepId step);
void pop_guards(Builder *builder, int remaining);
bool guards_begin_with(const List *guards, const List *first);
RowGuard emit_guard(Builder *builder); /* their conjunction; builder_finish adds the stages */

/* An operation on `a` and a constant. */
StepId emit_with(Builder *builder, Operation operation, StepId a, int64 word);

static inline const Step *step_at(const Builder *builder, StepId step)
{
    return &builder->program.steps[step];
}

static inline bool may_be_null(const Builder *builder, StepId step)
{
    return builder->states[step] & STATE_NULL;
}

static inline const HashJoinSpec *stage_join(const Builder *builder, int stage)
{
    const Stage *found = &builder->program.stages[stage];

    return found->kind == STAGE_JOIN ? &builder->program.joins[found->join] : NULL;
}

static inline bool side_is_spilled(const Compilation *compilation, int side)
{
    return compilation->spilled_sides >> side & 1;
}

/* Whether the step is a single word that is the same for all rows; if so, which. */
bool constant_word(const Builder *builder, StepId step, int64 *word);

int add_table(Builder *builder, TableSource source);
int add_given_table(Builder *builder, const void *data, size_t size);
int build_text_table(Builder *builder, int side, LateBuild *late);
TableSource *table_source(const Compilation *compilation, int table);

static inline JoinMethod join_method(const Builder *builder, const HashJoinSpec *join)
{
    return table_source(builder->compilation, join->table)->method;
}

void add_stage(Builder *builder, Stage stage);
void add_filter(Builder *builder, StepId condition);

/* Adds a hash join's probe stage, with no residual condition yet, and returns its number. */
int add_join(Builder *builder, HashJoinKind kind, int table, const StepId *keys, int key_count);

/* These return where the word, or the accumulator's first, lies in a record. */
int add_sink_word(Builder *builder, StepId word, bool interned);
int add_accumulator(Builder *builder, Accumulator accumulator);
int append_accumulator(Builder *builder, Accumulator accumulator); /* even if it has one like it */

/* Marks the sink's words so far as its key. */
void end_sink_key(Builder *builder);

#endif
