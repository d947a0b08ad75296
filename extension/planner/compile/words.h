/*
 * The row layout of records. A value becomes 64-bit words in one of three roles:
 *
 *   payload    (carry)          words from which the value can be rebuilt
 *   group key  (add_group_key)  words that are equal where the values are equal
 *   sort key   (add_order)      a normalized key: words that compare as the values do
 */
#ifndef PLANNER_COMPILE_WORDS_H
#define PLANNER_COMPILE_WORDS_H

#include "nodes/parsenodes.h"

#include "planner/compile/operand.h"
#include "program/tables.h"

/* The steps that will be a sink's words. add_word keeps them free of duplicates. */
typedef struct WordList {
    int count;
    int sealed; /* this many leading words are not reused */
    StepId steps[MAX_SINK_WORDS];
    bool interned[MAX_SINK_WORDS];
} WordList;

typedef enum CarriedForm {
    CARRIED_WORDS,
    CARRIED_DATE,     /* a timestamp, as the date that it was made from */
    CARRIED_INTERNED, /* text, as its number in the sink's string pool; negative for NULL */
    CARRIED_IN_TABLE, /* the same, in a build side's StringTable */
    CARRIED_FETCHED   /* a column of the split table, as its row's position; negative for NULL */
} CarriedForm;

/* Where a payload value lies in a record. Words that it does not need are NO_WORD. */
typedef struct Carried {
    CarriedForm form;
    Operand operand;
    int16 type_length;
    bool by_value;
    int input; /* FETCHED: the column's number among the plan's inputs */
    const TableSource *table;
    int low, high, dscale, null;
} Carried;

/* How values are ordered. */
typedef struct Ordering {
    Oid sort_operator;
    Oid collation;
    bool nulls_first;
} Ordering;

Ordering ordering_of(const SortGroupClause *clause, Expr *expression);
bool ordering_descends(Ordering ordering);
bool reverse_ordering(Ordering *ordering); /* false unless its operator is built in */

/*
 * These return the word's place. add_null_word adds a NULL flag, or returns NO_WORD if none is
 * needed.
 */
int add_word(Builder *builder, WordList *words, StepId step);
int add_word_or(Builder *builder, WordList *words, StepId step, int64 if_null);
int add_null_word(Builder *builder, WordList *words, StepId value);

/* Makes the sink a top-k, with a stage that drops the rows beyond its current boundary. */
void limit_sink(Builder *builder, int64 limit);

/* Replaces the sink by one with these words, of which the first `key_words` are its key. */
void start_sink(Builder *builder, Terminal terminal, const WordList *words, int key_words);
WordList sink_key(const Builder *builder);

/* A word of the input records, for a sink of this program's: a string gets a new number. */
StepId emit_copied_word(Builder *builder, int word, bool interned);
/* The text that a sink's word numbers. NO_STEP if that is always NULL. */
StepId interned_text(const Builder *builder, StepId number);

Carried carried_in(CarriedForm form, Operand operand);
Carried carry(Builder *builder, WordList *words, Operand operand);
/* Like carry, in words that depend only on the type of `like`, unless a number cannot take its
 * form. */
Carried carry_like(Builder *builder, WordList *words, Operand operand, Expr *like);
Carried carry_position(Builder *builder, WordList *words, const Var *column);

/* Like carry, for an arg-min's payload: a text column is fetched late, for the kept row only. */
Carried carry_one_row(Builder *builder, WordList *words, Expr *expression, Operand operand);

/* Reads the value back in a program over such records. UNSUPPORTED if it lies outside them. */
Operand carried_operand(Builder *builder, const Carried *carried);

/* Whether values that the clause holds equal are carried as the same words. */
bool equal_means_same(Operand operand, const SortGroupClause *clause, Oid collation);

/* Adds words that are equal exactly where the clause holds the values equal, or both are NULL. */
void add_group_key(Builder *builder, WordList *words, Operand operand,
                   const SortGroupClause *clause, Oid collation);

/* Emits a normalized key, which is NULL where the value is. Returns the number of its words. */
int emit_ordered(Builder *builder, Operand operand, Ordering ordering, StepId *steps);
bool needs_rank(Builder *builder, Operand operand, Ordering ordering);
StepId emit_reversed(Builder *builder, StepId word);
void add_order(Builder *builder, WordList *words, Operand operand, Ordering ordering);
/* Adds the row's position and its join matches as a tie-breaker, so that no two keys are equal. */
void add_heap_order(Builder *builder, WordList *words, bool backward);

/*
 * Adds an arg-min accumulator. It keeps `words` of the row whose leading `order_words` are least,
 * among those where `present` is not NULL. Returns where they lie in the record.
 */
int add_arg_min(Builder *builder, StepId present, const WordList *words, int order_words);
Carried carried_at(Carried carried, int offset);

/* rank.c */
StepId emit_rank(Builder *builder, Operand text, Ordering ordering);

/*
 * For a top-k's key that follows the words `before`: ranks only the values of the rows that can
 * still be in the result. Later calls of emit_rank give this rank.
 */
void rank_contenders(Builder *builder, Operand text, Ordering ordering, const WordList *before);

/* The table of a text step that reads a build side, unless that is spilled; else NULL. */
const TableSource *lasting_text_table(const Builder *builder, StepId text);

#endif
