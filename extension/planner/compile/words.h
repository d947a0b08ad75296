/* Lays values out as a record's words: to carry them, to tell them apart, or to order them. */
#ifndef PLANNER_COMPILE_WORDS_H
#define PLANNER_COMPILE_WORDS_H

#include "nodes/parsenodes.h"

#include "planner/compile/operand.h"
#include "program/tables.h"

/* Words on their way into a sink. None occurs twice. */
typedef struct WordList {
    int count;
    StepId steps[MAX_SINK_WORDS];
    bool interned[MAX_SINK_WORDS];
} WordList;

typedef enum CarriedForm {
    CARRIED_WORDS,
    CARRIED_DATE,     /* a timestamp, as the date that it was made from */
    CARRIED_INTERNED, /* text, as its number in the pass's pool; negative for NULL */
    CARRIED_SHARED,   /* the same, in the pool of the build sides */
    CARRIED_FETCHED   /* a column of the split table, as its row's position; negative for NULL */
} CarriedForm;

/* Where a value lies in a record. Words that it does not need are NO_WORD. */
typedef struct Carried {
    CarriedForm form;
    Operand operand;
    int16 type_length;
    bool by_value;
    int input; /* what is fetched */
    int low, high, shown, null;
} Carried;

/* How values are ordered. */
typedef struct Ordering {
    Oid sort_operator;
    Oid collation;
    bool nulls_first;
} Ordering;

Ordering ordering_of(const SortGroupClause *clause, Expr *expression);

int add_word(Builder *builder, WordList *words, StepId step);
int add_word_or(Builder *builder, WordList *words, StepId step, int64 if_null);
int add_null_word(Builder *builder, WordList *words, StepId value);

/* Makes the words the sink's, in place of all it had; its key is the leading ones. */
void start_sink(Builder *builder, Terminal terminal, const WordList *words, int key_words);
WordList sink_key(const Builder *builder);

Carried carried_in(CarriedForm form, Operand operand);
Carried carry(Builder *builder, WordList *words, Operand operand);
Carried carry_position(Builder *builder, WordList *words, const Var *column);

/* For a value of which few rows' are wanted: a wide column is fetched for those alone. */
Carried carry_one_row(Builder *builder, WordList *words, Expr *expression, Operand operand);

/* The value as a program over such records sees it. Text is LACKING. */
Operand carried_operand(Builder *builder, const Carried *carried);

/* Whether values that the clause holds equal are carried as the same words. */
bool equal_means_same(Operand operand, const SortGroupClause *clause, Oid collation);

/* Words that are equal exactly where the clause holds the values equal, or both are NULL. */
void add_identity(Builder *builder, WordList *words, Operand operand, const SortGroupClause *clause,
                  Oid collation);

/* Words that ascend as the values do, and are NULL where they are. Returns their number. */
int emit_ordered(Builder *builder, Operand operand, Ordering ordering, StepId *steps);
StepId emit_reversed(Builder *builder, StepId word);
void add_order(Builder *builder, WordList *words, Operand operand, Ordering ordering);
void add_heap_order(Builder *builder, WordList *words, bool backward);

/*
 * Keeps `words` of the row whose leading `order_words` are least, among those where `present` is
 * not NULL. Returns where they lie in the record.
 */
int add_arg_min(Builder *builder, StepId present, const WordList *words, int order_words);
Carried carried_at(Carried carried, int offset);

/* A word that is equal for equal leading key words, whatever numbers their text is given. */
StepId emit_key_hash(Builder *builder, int key_words);

/* rank.c */
StepId emit_rank(Builder *builder, Operand text, Ordering ordering);
StepId shared_text_number(const Builder *builder, StepId text); /* NO_STEP for other text */

#endif
