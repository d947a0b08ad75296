/*
 * One thread's interpreter of a program's steps, a batch of rows at a time.
 *
 * A step is a function of a row and its join matches, so the batch that lists those is the whole
 * state. Steps are computed when something asks for them, and forgotten when the batch changes.
 *
 * The first request in each segment plans the step: from the columns' ranges it derives facts about
 * the step's values, and picks the cheapest method that these allow.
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

/* What holds for a step throughout a segment, in masked rows too. */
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
    COST_MOST = 1000
};

typedef void Method(ExpressionExecutor *executor, Node *node);

/* A step's value for each value of its root, from `min` on, and then perhaps for NULL. */
typedef struct StepTable {
    Column *column;
    const Node *root;
    int64_t min;
    int64_t max;
    bool has_null;
    ZoneMap zone_map;
    size_t missed_rows; /* how many it could have served since it was last built */
} StepTable;

typedef struct LikeSearch LikeSearch;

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
    unsigned root_cost; /* of that, the part after its root */

    bool fixed;   /* it depends on no input */
    Node *parent; /* the nearest step that it is a function of alone */
    Node *root;   /* such a step that has few values in this segment */
    StepTable table;
    Value scalar; /* while a table is built */
    LikeSearch *like;
    int64_t max_unpolled_length; /* apply_step polls for a cancel if text `a` is longer */
};

typedef struct Batch {
    size_t count;
    size_t live;          /* rows in the mask */
    const uint8_t *mask;  /* NULL if all are live */
    uint32_t start;       /* the rows are consecutive from this one, */
    const uint32_t *rows; /* unless they are listed */
    int first_join;       /* matches from this join */
    int join_count;       /* up to this one exist */
    const int32_t *matches[MAX_JOINS];
    struct BatchStore *store;
} Batch;

/* Where a batch keeps its lists. Each join that multiplies rows makes batchs in one of its own. */
typedef struct BatchStore {
    uint8_t *mask;
    uint32_t *rows;
    int32_t *matches[MAX_JOINS];
    /* The join's own working lists. */
    uint16_t *origins;
    int32_t *heads;
} BatchStore;

/* Where rows come from; with neither a segment nor records, every input is NULL. */
typedef struct Origin {
    const Segment *segment;
    const int64_t *records;
    size_t record_words;
} Origin;

/* What all of a job's executors share. */
typedef struct Shared {
    const Program *program;
    JobResources resources;
    size_t batch_rows;
    uint8_t *matched[MAX_JOINS];
    _Atomic unsigned failure;
    _Alignas(MEMORY_ALIGNMENT) _Atomic int64_t boundary; /* no greater first word can win a top-k */
} Shared;

struct ExpressionExecutor {
    Shared *shared;
    const Program *program;
    int thread;
    Node *nodes;

    Origin source;
    uint64_t segment_number;
    size_t batches_left;  /* in this span, the current one included */
    bool stages_matter;   /* one so far may fault or mark build rows in this segment */
    bool segment_is_dead; /* no row of it can matter */

    Batch batch;
    uint64_t batch_number;
    BatchStore stores[MAX_JOINS + 1];
    uint16_t *positions; /* these three are free for any stage or sink to use */
    uint8_t *flags;
    int64_t *words;

    uint8_t *arena; /* the batch's vectors */
    size_t arena_used;
    Node **region; /* the steps of the table being built */

    void (*consume)(ExpressionExecutor *executor); /* the sink */
    void *sink;
};

/* Returns NULL for want of memory. */
ExpressionExecutor *executor_create(Shared *shared, int thread);
void executor_destroy(ExpressionExecutor *executor);

void executor_fail(ExpressionExecutor *executor, unsigned failure);
bool executor_stopping(
    ExpressionExecutor *executor); /* the query is cancelled, or the job has failed */

/*
 * The poll for work that can take long within one batch. On thread 0 a cancel leaves by longjmp.
 * Elsewhere this turns true and stays so. Nobody will read the results then, so a step may give 0
 * for the rows that it has not reached.
 */
bool executor_cancelled(ExpressionExecutor *executor);

void executor_start_segment(ExpressionExecutor *executor, Origin source);
void executor_set_batch(ExpressionExecutor *executor, Batch batch);

/* Lists the batch's rows at these positions in `store`. If that is its own, they must ascend. */
void batch_select(Batch *batch, BatchStore *store, const uint16_t *positions, size_t count);

/* Drops the rows that are not in the mask. */
void executor_compact(ExpressionExecutor *executor);
/* Does so if that saves more than it costs, ahead of work of this cost. */
void executor_compact_for(ExpressionExecutor *executor, unsigned cost);
/* Masks out the rows that have a state or lack a flag. False if none is left. */
bool executor_restrict(ExpressionExecutor *executor, const uint8_t *flags, const uint8_t *states);
/* Fails the job, and returns false, if a live row has a fault. `states` may be NULL. */
bool executor_check(ExpressionExecutor *executor, const uint8_t *states);

/* A step, planned for the current segment. */
Node *executor_node(ExpressionExecutor *executor, StepId step);

/*
 * Room for a value of this size in each row, until the batch changes. A step may take
 * STEP_BYTES_PER_ROW in all, and the sink SPARE_BYTES_PER_ROW.
 */
#define STEP_BYTES_PER_ROW 48
#define SPARE_BYTES_PER_ROW 32

static inline void *executor_room(ExpressionExecutor *executor, size_t size)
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
