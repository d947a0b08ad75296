/*
 * The expression interpreter's instruction set, as X macros: each operation's name, then the shapes
 * (see value.h) of its result and of operands a, b and c.
 *
 * Both arms generate their dispatch from it. Each operation is defined once, as op_NAME in the
 * headers that scalar.h gathers. x, y, mode, fault and table are fields of the Step.
 */
#ifndef PROGRAM_OPERATIONS_H
#define PROGRAM_OPERATIONS_H

/* clang-format off */

/* Inputs. They read or change data outside the program, so each arm has its own code for them. */
#define INPUT_OPERATIONS(X)                                                                        \
    X(COLUMN, ANY, NONE, NONE, NONE)          /* column x of the segment */                        \
    X(POSITION, WORD, NONE, NONE, NONE)       /* column x plus the segment's position_base */      \
    X(MATCH, WORD, NONE, NONE, NONE)          /* join x's build row; NULL if it found none */      \
    X(INTERN, WORD, TEXT, NONE, NONE)         /* strict; a number from 0, equal for equal bytes */

/* Non-strict operations: they run even if an operand has a state (NULL or a fault). */
#define LENIENT_OPERATIONS(X)                                                                      \
    X(CONSTANT, ANY, NONE, NONE, NONE)   /* words x and y, in state `fault`; no text but NULL */   \
    X(AND, WORD, WORD, WORD, NONE)       /* b counts only if a is not false */                     \
    X(OR, WORD, WORD, WORD, NONE)        /* b counts only if a is not true */                      \
    X(IS_NULL, WORD, ANY, NONE, NONE)    /* a may have any shape */                                \
    X(SELECT, ANY, WORD, ANY, ANY)       /* b if a is true, else c */                              \
    X(COALESCE, ANY, ANY, ANY, NONE)                                                               \
    X(STATE, WORD, ANY, NONE, NONE)      /* a's state as a word; a may have any shape */           \
    X(RESCUE, ANY, ANY, ANY, NONE)       /* b if a has any state, a fault included */

/* Strict operations: if an operand has a state, the result is just the union of their states. */
#define STRICT_OPERATIONS(X)                                                                       \
    X(BUILD_COLUMN, ANY, WORD, NONE, NONE) /* row a of the Column in `table` */                    \
    X(LOW, WORD, PAIR, NONE, NONE)                                                                 \
    X(HIGH, WORD, PAIR, NONE, NONE)                                                                \
    X(PAIR, PAIR, WORD, WORD, NONE)        /* low a, high b */                                     \
    X(ADD, WORD, WORD, WORD, NONE)         /* `fault` past 64 bits, as for the next two */         \
    X(SUBTRACT, WORD, WORD, WORD, NONE)                                                            \
    X(MULTIPLY, WORD, WORD, WORD, NONE)                                                            \
    X(DIVIDE, WORD, WORD, WORD, NONE)      /* rounds by `mode` */                                  \
    X(MODULO, WORD, WORD, WORD, NONE)                                                              \
    X(CHECK, WORD, WORD, NONE, NONE)       /* a if it lies from x to y, else `fault` */            \
    X(EQUAL, WORD, WORD, WORD, NONE)                                                               \
    X(LESS, WORD, WORD, WORD, NONE)                                                                \
    X(BIT_AND, WORD, WORD, WORD, NONE)                                                             \
    X(BIT_OR, WORD, WORD, WORD, NONE)                                                              \
    X(BIT_XOR, WORD, WORD, WORD, NONE)                                                             \
    X(BUCKET, WORD, WORD, WORD, WORD)      /* (a - b) >> c, unsigned */                            \
    X(HASH, WORD, WORD, WORD, NONE)        /* mixes b into a */                                    \
    X(MAP, WORD, WORD, NONE, NONE)         /* a's value in the WordMap in `table`, or -1 */        \
    X(BIT_TEST, WORD, WORD, NONE, NONE)    /* bit a - y of the x bits of `table`; 0 outside */     \
    X(BLOOM_TEST, WORD, WORD, NONE, NONE)  /* hash a, in the Bloom filter of x words in `table` */ \
    X(FLOAT_ADD, WORD, WORD, WORD, NONE)   /* a double's bits; mode 1 rounds to single */          \
    X(FLOAT_MULTIPLY, WORD, WORD, WORD, NONE)                                                      \
    X(FLOAT_DIVIDE, WORD, WORD, WORD, NONE)                                                        \
    X(FLOAT_PRODUCT_REST, WORD, WORD, WORD, NONE) /* what rounding took from a * b */              \
    X(FLOAT_KEY, WORD, WORD, NONE, NONE)   /* a word that orders and equals as the float does */   \
    X(FLOAT_ROUND, WORD, WORD, NONE, NONE)                                                         \
    X(FLOAT_TO_SINGLE, WORD, WORD, NONE, NONE)                                                     \
    X(FLOAT_FROM_INTEGER, WORD, WORD, NONE, NONE)                                                  \
    X(FLOAT_TO_INTEGER, WORD, WORD, NONE, NONE)                                                    \
    X(DECIMAL_FROM_FIXED, PAIR, WORD, WORD, NONE) /* a, stored at scale x, shown at scale b */     \
    X(DECIMAL_FROM_SUM, PAIR, WORD, WORD, WORD)   /* a sum's words a and b, at scale c */          \
    X(DECIMAL_ADD, PAIR, PAIR, PAIR, NONE)                                                         \
    X(DECIMAL_MULTIPLY, PAIR, PAIR, PAIR, NONE)                                                    \
    X(DECIMAL_DIVIDE, PAIR, PAIR, PAIR, NONE)                                                      \
    X(DECIMAL_MODULO, PAIR, PAIR, PAIR, NONE)                                                      \
    X(DECIMAL_ROOT, PAIR, PAIR, NONE, NONE)       /* the square root, at the same scale */         \
    X(DECIMAL_ROUND, PAIR, PAIR, NONE, NONE)      /* to scale x, by `mode` */                      \
    X(DECIMAL_COMPARE, WORD, PAIR, PAIR, NONE)    /* -1, 0 or 1 */                                 \
    X(DECIMAL_KEY, PAIR, PAIR, NONE, NONE)        /* high, then low, order as the number does */   \
    X(DECIMAL_TO_INTEGER, WORD, PAIR, NONE, NONE) /* its digits, ignoring the scale */             \
    X(DECIMAL_TO_FLOAT, WORD, PAIR, NONE, NONE)                                                    \
    X(TEXT_CONSTANT, TEXT, NONE, NONE, NONE)      /* the x bytes of `table` */                     \
    X(TEXT_AT, TEXT, WORD, NONE, NONE)            /* string a of the StringTable in `table` */     \
    X(TEXT_FIND, WORD, TEXT, NONE, NONE)          /* a's number in that table, or -1 */            \
    X(TEXT_HASH, WORD, TEXT, NONE, NONE)                                                           \
    X(TEXT_EQUAL, WORD, TEXT, TEXT, NONE)                                                          \
    X(TEXT_COMPARE, WORD, TEXT, TEXT, NONE)       /* by bytes: -1, 0 or 1 */                       \
    X(TEXT_LIKE, WORD, TEXT, NONE, NONE)          /* the pattern is the x bytes of `table` */      \
    X(TEXT_LENGTH, WORD, TEXT, NONE, NONE)        /* mode 1 counts UTF-8 characters, as in LIKE */ \
    X(TEXT_SUBSTRING, TEXT, TEXT, WORD, WORD)     /* characters b up to c, counted from 1 */       \
    X(TEXT_TRIM_END, TEXT, TEXT, NONE, NONE)                                                       \
    X(ARRAY_WORD, WORD, TEXT, WORD, NONE)         /* x bytes, from y on, of array a's match b */   \
    X(ARRAY_TEXT, TEXT, TEXT, WORD, NONE)         /* the contents of that match, a varlena */      \
    X(DATE_TO_TIMESTAMP, WORD, WORD, NONE, NONE)                                                   \
    X(TIMESTAMP_TO_DATE, WORD, WORD, NONE, NONE)                                                   \
    X(DATE_TRUNCATE, WORD, WORD, NONE, NONE)      /* `mode` is a DateUnit */                       \
    X(DATE_PART, WORD, WORD, NONE, NONE)                                                           \
    X(DATE_ADD_MONTHS, WORD, WORD, WORD, NONE)                                                     \
    X(UTC_TO_LOCAL, WORD, WORD, NONE, NONE)       /* by the ZoneTable in `table` */                \
    X(LOCAL_TO_UTC, WORD, WORD, NONE, NONE)

#define ALL_OPERATIONS(X) INPUT_OPERATIONS(X) LENIENT_OPERATIONS(X) STRICT_OPERATIONS(X)

#define OPERATION_ENUM(name, result, a, b, c) OP_##name,
typedef enum Operation {
    ALL_OPERATIONS(OPERATION_ENUM)
    OPERATION_COUNT
} Operation;

/* clang-format on */

typedef enum Rounding {
    ROUND_TO_ZERO,
    ROUND_DOWN,
    ROUND_UP,
    ROUND_NEAREST /* halves go away from zero; for floats, to even */
} Rounding;

typedef enum DateUnit {
    UNIT_DAY,
    UNIT_WEEK,
    UNIT_MONTH,
    UNIT_QUARTER,
    UNIT_YEAR,
    UNIT_DAY_OF_WEEK,
    UNIT_ISO_DAY_OF_WEEK,
    UNIT_DAY_OF_YEAR,
    UNIT_ISO_YEAR
} DateUnit;

#endif
