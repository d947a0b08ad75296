/*
 * A vectorized expression executor: one thread's interpreter of a program's steps, a batch of rows
 * at a time.
 *
 * A batch names its rows by a range or a selection vector, with a selection mask on top, and lists
 * their join matches. A step is a function of a row and its matches, so the batch is the whole
 * state. Steps are evaluated lazily, and their vectors are cached until the batch changes.
 *
 * The first request in each segment plans the step: it propagates the columns' zone maps (minimum
 * and maximum) to the step, and picks the cheapest method, or loop, that the result allows.
 *
 * A row's "state" is a byte that is 0 for an ordinary value, and otherwise marks a NULL or a fault,
 * which is a deferred error. See program/value.h.
 */
#ifndef HOST_EXPRESSION_EXECUTOR_H
#define HOST_EXPRESSION_EXECUTOR_H

#include "host/expression/packed_vector.h"
#include "host/job.h"

typedef struct ExpressionExecutor ExpressionExecutor;
typedef struct Node Node;

/* A step's values for the batch's rows. The words of a row that has a state are arbitrary. */
typedef struct Vector {
    PackedVector low;
    PackedVector high;
    const uint8_t *states;    /* NULL only if no row has one */
    const Column *dictionary; /* if set, `low` holds the entry numbers of this text column */
} Vector;

/* Bounds on a step's values throughout a segment. They hold for masked-out rows too. */
typedef struct ZoneMap {
    int64_t min; /* of words that have no state */
    int64_t max;
    uint64_t stride; /* each is a multiple of this away from `min`; 0 if they are all `min` */
    uint8_t states;  /* those that may occur */
    bool constant;   /* every row has the node's `value` */
} ZoneMap;

/* What a row costs, in vector instructions or so. */
enum {
    COST_VECTOR = 1,
    COST_GATHER = 4,
    COST_SCALAR = 12,
    MAX_COST = 1000
};

typedef void Method(ExpressionExecutor *executor, Node *node);

/* A step's value for each value of its root (see tabulate.c) from `min` on, and perhaps NULL. */
typedef struct LookupTable {
    Column *column;
    const Node *root;
    int64_t min;
    int64_t max;
    bool has_null;
    ZoneMap zone_map;
    size_t missed_rows; /* how many it could have served since it was last built */
} LookupTable;

typedef struct LikeSearch LikeSearch;

/* A step's run-time state: its plan for the current segment, and its vector for the batch. */
struct Node {
    Vector vector;
    uint64_t computed_in; /* a batch number */
    const int64_t *words; /* `vector.low` at full width, if that has been made */
    Method *method;
    const Step *step;
    Node *a, *b, *c;

    /* The method's arguments. */
    Node *source;
    int64_t x, y;
    Value value;

    ZoneMap zone_map;
    uint64_t planned_in; /* a segment number */
    uint64_t tabulated_in;
    unsigned cost;      /* of the step and all that it needs */
    unsigned root_cost; /* the part of `cost` that a look-up table on `root` would save */

    bool fixed;   /* it depends on no input */
    Node *parent; /* the nearest step whose value alone determines this one's */
    Node *root;   /* an ancestor by `parent` that has few distinct values in this segment */
    LookupTable table;
    Value scalar; /* its value for one entry, while a look-up table is built */
    LikeSearch *like;
    int64_t max_unpolled_length; /* apply_step polls for a cancel if text `a` is longer */
};

typedef struct Batch {
    size_t count;
    size_t live;          /* rows in the mask */
    const uint8_t *mask;  /* selection mask, a byte a row; NULL if all are live */
    uint32_t start;       /* the first of consecutive rows, if `rows` is NULL */
    const uint32_t *rows; /* selection vector: row numbers in the segment */
    int first_join;       /* the first join that has `matches` */
    int join_count;       /* one past the last */
    const int32_t *matches[MAX_JOINS];
    struct BatchStore *store;
} Batch;

/*
 * Buffers for a batch's mask, selection vector and matches. Each join that can multiply rows builds
 * its output batches in a store of its own.
 */
typedef struct BatchStore {
    uint8_t *mask;
    uint32_t *rows;
    int32_t *matches[MAX_JOINS];
    /* For that join: each pair's position in the probe batch, and each probe row's MatchCursor. */
    uint16_t *origins;
    int32_t *heads;
    int32_t *marks;
    Value *arrays; /* only for an unnest: each probe row's */
} BatchStore;

/* What a thread has seen of a filter: see stages.c. */
typedef struct FilterHistory {
    int stage;
    int skips; /* batches until it is tested again */
    float kept_share;
} FilterHistory;

/* What all of a job's executors share. */
typedef struct JobState {
    const Program *program;
    JobResources resources;
    size_t batch_rows;
    uint8_t *matched[MAX_JOINS];
    _Atomic unsigned failure;
    /* For host/sink/overflow.c. */
    atomic_size_t record_bytes;
    atomic_int pool_users;
    atomic_bool pool_is_freed;
    /* The top-k boundary: a row whose first key word is greater cannot be in the result. */
    _Alignas(MEMORY_ALIGNMENT) _Atomic int64_t boundary;
} JobState;

struct ExpressionExecutor {
    JobState *shared;
    const Program *program;
    int thread;
    Node *nodes;

    StringPool *strings;

    const Segment *segment; /* without one, every column is NULL */
    uint64_t segment_number;
    size_t rows_given;        /* before any filter, in the batches so far */
    size_t batches_left;      /* in this span, the current one included */
    bool stages_have_effects; /* a stage so far may fault or mark build rows in this segment */
    bool segment_is_pruned;   /* zone maps show that the rest of the segment can be skipped */

    FilterHistory *filters; /* for each stage, in the order in which they run */

    Batch batch;
    uint64_t batch_number;
    BatchStore stores[MAX_JOINS + 1];
    uint16_t *positions; /* these three are scratch space for any stage or sink */
    uint8_t *flags;
    int64_t *words;

    uint8_t *arena; /* the batch's vectors */
    size_t arena_used;
    Node **region; /* the steps of the look-up table being built */

    void (*consume)(ExpressionExecutor *executor); /* the sink */
    void *sink;
};

/* Returns NULL for want of memory. */
ExpressionExecutor *executor_create(JobState *shared, int thread);
void executor_destroy(ExpressionExecutor *executor);

void executor_fail(ExpressionExecutor *executor, unsigned failure);
/* True if the query is cancelled, or the job has failed. */
bool executor_stopping(ExpressionExecutor *executor);

/*
 * The poll for work that can take long within one batch. On thread 0 a cancel leaves by longjmp.
 * Elsewhere this turns true and stays so. Nobody will read the results then, so a step may give 0
 * for the rows that it has not reached.
 */
bool executor_cancelled(ExpressionExecutor *executor);

/* Changes the string pool between two batches, and forgets the numbers that the old one gave. */
void executor_use_pool(ExpressionExecutor *executor, StringPool *strings);

void executor_start_segment(ExpressionExecutor *executor, const Segment *segment);
void executor_set_batch(ExpressionExecutor *executor, Batch batch);

/*
 * Narrows the batch to the rows at these positions, as a selection vector in `store`. If that is
 * the batch's own store, the positions must ascend.
 */
void batch_select(Batch *batch, BatchStore *store, const uint16_t *positions, size_t count);

/* Turns the mask into a selection vector. That starts a new batch, so cached vectors are lost. */
void executor_compact(ExpressionExecutor *executor);
/* Compacts if that pays, given the cost per row of the work that follows. */
void executor_compact_for(ExpressionExecutor *executor, unsigned cost);
/* Masks out the rows that have a state or lack a flag. False if none is left. */
bool executor_restrict(ExpressionExecutor *executor, const uint8_t *flags, const uint8_t *states);
/* Fails the job, and returns false, if a live row has a fault. `states` may be NULL. */
bool executor_check(ExpressionExecutor *executor, const uint8_t *states);

/* A step, planned for the current segment. */
Node *executor_node(ExpressionExecutor *executor, StepId step);

/*
 * Allocates `size` bytes for each row from the arena, until the batch changes. A step may take
 * STEP_BYTES_PER_ROW in all, and the sink SPARE_BYTES_PER_ROW.
 */
#define STEP_BYTES_PER_ROW 48
#define SPARE_BYTES_PER_ROW 32

static inline void *executor_alloc(ExpressionExecutor *executor, size_t size)
{
    void *room = executor->arena + executor->arena_used;

    executor->arena_used +=
        (executor->batch.count * size + MEMORY_ALIGNMENT - 1) & -MEMORY_ALIGNMENT;
    return room;
}

/* About how many rows will get this far in the rest of the span. */
static inline size_t executor_rows_ahead(const ExpressionExecutor *executor)
{
    return executor->batch.live * executor->batches_left;
}

/* Evaluates a planned step, at most once for each batch. */
static inline const Vector *node_vector(ExpressionExecutor *executor, Node *node)
{
    if (node->computed_in != executor->batch_number) {
        node->computed_in = executor->batch_number;
        node->words = NULL;
        node->method(executor, node);
    }
    return &node->vector;
}

/* The low words at full width; for text, the addresses. */
const int64_t *node_words(ExpressionExecutor *executor, Node *node);
/* The union of two vectors' states. Each may be NULL. */
const uint8_t *merge_states(ExpressionExecutor *executor, const uint8_t *left,
                            const uint8_t *right);
/* Both words at full width, and text as addresses and lengths. */
Vector node_wide_vector(ExpressionExecutor *executor, Node *node);
/* Flags the rows whose word is not 0, whatever their state. */
void node_flag_true(ExpressionExecutor *executor, Node *node, uint8_t *flags);

/* The range that holds both ranges; it has no states. */
ZoneMap zone_map_hull(ZoneMap left, ZoneMap right);

static inline uint64_t zone_map_span(ZoneMap zone_map)
{
    return (uint64_t)zone_map.max - (uint64_t)zone_map.min;
}

#endif
