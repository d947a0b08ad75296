/*
 * Window functions that the node computes itself, from the records of its sort. Each record of the
 * result is made of words of its own row, words of another row, counters and aggregate states
 * (executor/windows.c).
 */
#ifndef PLANNER_WINDOW_FUNCTIONS_H
#define PLANNER_WINDOW_FUNCTIONS_H

#include "planner/query.h"

typedef enum WindowFunctionKind {
    /* These need no row but the previous one. */
    WINDOW_ROW_NUMBER,
    WINDOW_RANK,
    WINDOW_DENSE_RANK,
    WINDOW_CURRENT_VALUE, /* a plain output */

    WINDOW_PERCENT_RANK,
    WINDOW_CUME_DIST,
    WINDOW_NTILE,
    WINDOW_LAG,
    WINDOW_LEAD,
    WINDOW_FIRST_VALUE,
    WINDOW_LAST_VALUE,
    WINDOW_NTH_VALUE,
    WINDOW_AGGREGATE
} WindowFunctionKind;

/* Copies a word of a sorted record, or 0 for NO_WORD. `if_missing` is for a row that there is not.
 */
typedef struct WordMove {
    int from, to;
    int64 if_missing;
} WordMove;

#define MAX_WORD_MOVES 4

typedef struct WindowFunction {
    WindowFunctionKind kind;
    int window;     /* its place among the program's */
    int64 argument; /* the offset, the row's number or the number of buckets */
    int move_count; /* a function that counts has one, of which only `to` matters */
    WordMove moves[MAX_WORD_MOVES];
} WindowFunction;

typedef enum FrameBoundKind {
    BOUND_PARTITION,
    BOUND_PEERS,
    BOUND_ROW
} FrameBoundKind;

typedef struct FrameBound {
    FrameBoundKind kind;
    int64 offset; /* BOUND_ROW: from the current row */
} FrameBound;

typedef struct Window {
    /* Rows that agree in this many leading words are in one partition, or are peers. */
    int partition_words, peer_words;
    FrameBound start, end;
    /*
     * The states of its aggregates, which lie at `state_base` in a result record. A sorted record
     * has each accumulator's input in the words that `inputs` gives: two for a decimal, else one.
     * For an arg-min they are the first of its consecutive words, and a word that marks a NULL.
     */
    Sink states;
    int state_base;
    int inputs[MAX_ACCUMULATORS][2];
} Window;

typedef struct WindowProgram {
    List *windows;
    List *functions;
    Sink layout; /* of the result */
    /* Beside a top-k: a program over all the rows, whose totals are the only window's states. */
    Builder *totals;
} WindowProgram;

/* False for a call or a frame that is left to PostgreSQL's own node, whatever its types. */
bool window_call_is_known(const WindowFunc *call, const WindowClause *window);

/* The aggregate call that computes the same for one frame. */
Aggref *window_call_as_aggregate(const WindowFunc *call);

/* Compiles the outputs and the sink. `key_ends` has the number of words up to each key, from 0. */
void compile_windows(SplitQuery *query, WordList *words, const List *key_ends);

#endif
