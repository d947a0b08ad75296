/*
 * A program is a query pipeline in flat form. Both arms run it, each over its share of the rows:
 * the host arm on CPU threads, and the device arm on the GPU.
 *
 *   steps   expression bytecode in SSA form: each computes one value from earlier steps
 *   stages  filters and hash join probes, applied in order
 *   sink    aggregates or collects the rows that remain, as fixed-size records of 64-bit words
 *
 * A step has no side effect, so an arm may compute it late, twice or not at all. Apart from its
 * tables' addresses, a program holds no pointer.
 */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "program/operations.h"
#include "program/value.h"

#define MAX_STEPS 2048
#define MAX_STAGES 128
#define MAX_JOINS 8
#define MAX_JOIN_KEYS 16
#define MAX_COLUMNS 128
#define MAX_TABLES 256
#define MAX_SINK_WORDS 256
#define MAX_ACCUMULATORS 256
#define MAX_RECORD_WORDS 2048

typedef uint16_t StepId;
#define NO_STEP ((StepId)0xFFFF)
#define NO_TABLE ((uint16_t)0xFFFF)

typedef struct Step {
    uint8_t operation;
    uint8_t shape;
    uint8_t fault;
    uint8_t mode;
    StepId a, b, c;
    uint16_t table;
    int64_t x, y;
} Step;

typedef enum StageKind {
    STAGE_FILTER,   /* keeps rows whose value is true */
    STAGE_RANGE,    /* keeps rows whose value lies from low to high */
    STAGE_BOUNDARY, /* top-k: may drop rows whose first key word is past the top-k boundary */
    STAGE_JOIN
} StageKind;

typedef struct Stage {
    uint8_t kind;
    uint8_t join;
    StepId value;
    StepId step_end;     /* the stage uses only steps before this one, a join's residual aside */
    uint8_t is_optional; /* a later join drops the same rows, so an arm may skip it */
    int64_t low, high;
} Stage;

typedef enum HashJoinKind {
    HASH_JOIN_INNER,
    HASH_JOIN_LEFT,
    HASH_JOIN_RIGHT, /* an inner join that also marks the build rows that matched */
    HASH_JOIN_SEMI,
    HASH_JOIN_ANTI,
    HASH_JOIN_FULL /* a left join that also marks the build rows that matched */
} HashJoinKind;

/*
 * The probe of a hash join. A probe-side row matches the build rows that have its key words (none,
 * if one is NULL) and pass the residual condition. Steps from the stage's step_end on may depend on
 * the match, so they are computed afresh for each match, and for the NULL-extended row of a left or
 * full join.
 */
typedef struct HashJoinSpec {
    uint8_t kind;
    uint8_t key_count;
    uint16_t table;  /* a JoinTable */
    StepId residual; /* or NO_STEP */
    StepId keys[MAX_JOIN_KEYS];
} HashJoinSpec;

/* A terminal is the operator that ends the pipeline. It decides how partial results merge. */
typedef enum Terminal {
    TERMINAL_TOTALS,         /* aggregates without GROUP BY */
    TERMINAL_KEYED_GROUPS,   /* GROUP BY, merged by hash */
    TERMINAL_ORDERED_GROUPS, /* GROUP BY over rows that come in key order, merged in order */
    TERMINAL_TOP_K,          /* ORDER BY with LIMIT */
    TERMINAL_SORTED_RUNS,    /* a full sort */
    TERMINAL_ROWS            /* host only: every row, in the source's order */
} Terminal;

/* clang-format off */

/* The accumulators of one word: name, initial value, and what `held` becomes when given `word`. */
#define WORD_ACCUMULATORS(X)                                                                       \
    X(MIN, INT64_MAX, word < held ? word : held)                                                   \
    X(MAX, INT64_MIN, word > held ? word : held)                                                   \
    X(BIT_AND, -1, held & word)                                                                    \
    X(BIT_OR, 0, held | word)                                                                      \
    X(BIT_XOR, 0, held ^ word)

#define ACCUMULATOR_ENUM(name, initial, fold) ACCUMULATE_##name,

/* accumulator.h gives their words and their arithmetic. */
typedef enum AccumulatorKind {
    ACCUMULATE_COUNT, /* of every row, if `value` is NO_STEP */
    ACCUMULATE_SUM,
    WORD_ACCUMULATORS(ACCUMULATOR_ENUM)
    ACCUMULATE_FLOAT_SUM,
    ACCUMULATE_DECIMAL_SUM,
    ACCUMULATE_ARG_MIN
} AccumulatorKind;

/* clang-format on */

/* An aggregate's state within a group's record. It skips the rows whose value is NULL. */
typedef struct Accumulator {
    uint8_t kind;
    StepId value;
    uint16_t offset; /* of its words in a record */
    uint16_t words;
    /*
     * ARG_MIN: its key and payload are the sink's words from `first` on, and the leading
     * `order_words` of them are the key. They are not read for a skipped row.
     * FLOAT_SUM: it stores only a window of the digits, which starts at digit `first`.
     */
    uint16_t first;
    uint16_t order_words;
} Accumulator;

/*
 * The layout of the result's records:
 *
 *   a group  its key words, then its accumulators' words
 *   a row    all the sink's words, the sort key first
 *
 * The key words form a normalized key, compared word by word as signed integers. Totals are one
 * group with no key, which exists even without rows. Each of `words` is a step that gives a single
 * word and is never NULL.
 */
typedef struct Sink {
    uint8_t terminal;
    bool keep_ties; /* top-k, host only: also keep the rows that tie with the k-th */
    uint16_t key_words;
    uint16_t word_count;
    uint16_t accumulator_count;
    uint16_t record_words;
    /* See sink_limits_partitions. */
    uint16_t partition_words;
    uint16_t peer_words;
    bool ranks_densely;
    /* Sorted runs: greater keys come first. The arms sort upwards, and each run is then reversed.
     */
    bool descends;
    int64_t limit; /* top-k: at least 1 */
    StepId words[MAX_SINK_WORDS];
    Accumulator accumulators[MAX_ACCUMULATORS];
    /* Record words that hold a string's OP_INTERN number (negative for none). Never sort keys. */
    bool interned[MAX_RECORD_WORDS];
} Sink;

/* A block with no pointers inside, aligned to 8 bytes: see tables.h. */
typedef struct ProgramTable {
    const void *data;
    uint64_t size;
} ProgramTable;

typedef struct Program {
    uint16_t step_count;
    uint16_t stage_count;
    uint16_t join_count;
    uint16_t column_count;
    uint16_t table_count;
    Step steps[MAX_STEPS];
    Stage stages[MAX_STAGES];
    HashJoinSpec joins[MAX_JOINS]; /* in the order of their stages */
    ProgramTable tables[MAX_TABLES];
    Sink sink;
} Program;

BOTH_ARMS bool terminal_has_groups(unsigned terminal)
{
    return terminal <= TERMINAL_ORDERED_GROUPS;
}

/*
 * Whether a sort needs only the rows that rank within `limit` in their partition. Its leading key
 * words say which rows are in one partition, and which have one rank. The device keeps all rows.
 */
BOTH_ARMS bool sink_limits_partitions(const Sink *sink)
{
    return sink->terminal == TERMINAL_SORTED_RUNS && sink->limit > 0;
}

BOTH_ARMS bool sink_has_text(const Sink *sink)
{
    for (int word = 0; word < sink->record_words; word++) {
        if (sink->interned[word])
            return true;
    }
    return false;
}

/* Semi and anti joins need only a row's first match. */
BOTH_ARMS bool hash_join_tests_existence(unsigned kind)
{
    return kind == HASH_JOIN_SEMI || kind == HASH_JOIN_ANTI;
}

/* Right and full joins mark the build rows that match, so that the others can be added later. */
BOTH_ARMS bool hash_join_marks_matches(unsigned kind)
{
    return kind == HASH_JOIN_RIGHT || kind == HASH_JOIN_FULL;
}

/* Whether a probe row without a match goes on, NULL-extended. */
BOTH_ARMS bool hash_join_keeps_unmatched(unsigned kind)
{
    return kind == HASH_JOIN_LEFT || kind == HASH_JOIN_FULL || kind == HASH_JOIN_ANTI;
}

#endif
