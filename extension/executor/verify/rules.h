/* How far a block's rows may differ from its stock plan's, by docs/guarantees.md. */
#ifndef EXECUTOR_VERIFY_RULES_H
#define EXECUTOR_VERIFY_RULES_H

#include "executor/verify/float_error.h"
#include "executor/verify/sandbox.h"

/* What a column must have in common with stock's. */
typedef enum Likeness {
    SAME_TEXT,
    SAME_VALUE,      /* 1.0 may stand for 1.00 */
    SAME_CHARACTERS, /* a list of the same items, in any order */
    SAME_NULLNESS,
    SAME_BUT_ROUNDING,
    SAME_IN_NOTHING /* it depends on how ties fell */
} Likeness;

typedef struct ColumnRule {
    Likeness likeness;
    const FloatError *error; /* for SAME_BUT_ROUNDING */
} ColumnRule;

/* The Vars of its expressions are the rows' columns. */
typedef struct Rules {
    Plan *stock; /* gives every row, in any order, and perhaps further columns */
    TupleDesc columns;
    ColumnRule *of_column;
    /* The arms may leave out rows that fail `having`, or are past `limit` in `order`. */
    List *having;
    KeyList order;
    int64 limit;
    /* Whether both answers must agree on those, as they need not for a float sum. */
    bool having_agrees, order_agrees;
    bool is_sorted; /* the arms' rows must follow `order` */
} Rules;

/* It may run parts of the stock plan, to learn whether the data has ties. */
const Rules *comparison_rules(Sandbox *sandbox);

/* Whether equal values of the type are always identical, under a deterministic collation. */
bool type_has_one_form(Oid type);

#endif
