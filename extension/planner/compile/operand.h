/*
 * The expression compiler's interface. An Operand is a compiled expression: its step, and how that
 * step's value encodes the SQL type.
 */
#ifndef PLANNER_COMPILE_OPERAND_H
#define PLANNER_COMPILE_OPERAND_H

#include "lib/stringinfo.h"

#include "planner/compile/builder.h"
#include "program/decimal.h"
#include "program/tables.h"

typedef enum TypeClass {
    CLASS_OTHER,
    CLASS_BOOLEAN,
    CLASS_INTEGER,
    CLASS_FLOAT,
    CLASS_NUMERIC,
    CLASS_DATE,
    CLASS_TIMESTAMP,
    CLASS_TIMESTAMPTZ,
    CLASS_INTERVAL,
    CLASS_TEXT,
    CLASS_BPCHAR,
    CLASS_UUID,
    CLASS_ENUM,
    CLASS_ORDINAL /* the rest of those that compare as their word does: time, oid, money, "char" */
} TypeClass;

typedef struct Operand {
    StepId step; /* NO_STEP if the arms cannot compute it */
    Oid type;    /* never a domain */
    TypeClass class;
    Encoding encoding;
    int scale;     /* FIXED: the stored scale. TRIMMED: the length that it is padded to */
    StepId dscale; /* FIXED: the display scale, where it varies by row; else NO_STEP */
} Operand;

/* Lets an expression over records name a group's key or aggregate. */
typedef struct KnownOperand {
    Expr *expression;
    Operand operand;
} KnownOperand;

#define UNSUPPORTED ((Operand){.step = NO_STEP, .dscale = NO_STEP})

/* A call of a built-in function or operator. */
typedef struct Call {
    const char *name;
    List *arguments;
    Oid type;
    Oid collation;
} Call;

/* An entry in a table of built-in functions. `compile` may return UNSUPPORTED. */
typedef struct CallCompiler {
    const char *name;
    Operand (*compile)(Builder *builder, const Call *call, int variant);
    int variant;
} CallCompiler;

/* operand.c */
TypeClass type_class(Oid base_type);
bool type_equates_bytes(Oid base_type); /* for CLASS_OTHER: equal values have equal bytes */
Operand operand_of(Oid type, StepId step);
Operand operand_for_column(ColumnRequest request, StepId step);
Operand operand_with_step(Operand operand, StepId step);
Operand operand_absent(Builder *builder, Operand like, unsigned state);
Operand compile_constant(Builder *builder, const Const *constant);
TypeClass argument_class(const Call *call, int index);
Const *constant_argument(const Call *call, int index); /* NULL unless it is one, and not null */
Operand compile_argument(Builder *builder, const Call *call, int index);
Operand compile_by_name(Builder *builder, const Call *call, const CallCompiler *table,
                        size_t count);

/* Converts operands of one type to one encoding and scale, as CASE needs. False if it cannot. */
bool unify_operands(Builder *builder, Operand *operands, int count);
Operand select_operand(Builder *builder, StepId condition, Operand if_true, Operand otherwise);

/* expression.c: never UNSUPPORTED; what the backend cannot compute either is refused. */
Operand compile_expression(Builder *builder, Expr *expression);
StepId compile_presence(Builder *builder, Expr *expression); /* keeps only NULL and faults */
StepId emit_presence(Builder *builder, StepId step);
bool read_call(Expr *expression, Call *call);

/* columns.c */
Operand compile_column(Builder *builder, Expr *expression);
bool may_evaluate_needlessly(Expr *expression); /* it runs no user's code and no subquery */
StepId emit_position(Builder *builder);
StepId emit_match(Builder *builder, int side);

/* toasted.c */
bool reads_toasted_column(const Builder *builder, Expr *expression);
bool reads_part_of_value(const Expr *expression); /* it mostly needs a length or a slice */
bool spares_detoasting(const Builder *builder, Expr *expression); /* as a computed column */
/* Whether to compute it only for the build side's matched rows, which takes another pass. */
bool detoasts_for_few_matches(const Builder *builder, Expr *expression, int side);

/* planner/stored_inputs.c: UNSUPPORTED unless the arms can read it from earlier records. */
Operand compile_stored_input(Builder *builder, const Var *input);

/* joins.c */
Operand compile_on_build_side(Builder *builder, Expr *expression, int side);
StepId compile_presence_on_build_side(Builder *builder, Expr *column, int side);
void compile_sides(Builder *builder);

/* range_keys.c: RANGE_KEYS steps for each input. False unless the conditions make a range join. */
bool compile_range_keys(Builder *probe, Builder *build, const List *conditions, StepId *probe_keys,
                        StepId *build_keys);

/* array.c */
int add_unnest_join(Builder *builder, int side); /* returns the join's number */
Operand compile_element(Builder *builder, Var *element);

/* enum.c */
Operand compile_enum_text(Builder *builder, const CoerceViaIO *cast);

/* compare.c */
WordMap *word_map_create(int capacity);
void word_map_add(WordMap *map, int64 key, int64 value);
StepId emit_map(Builder *builder, WordMap *map, StepId key); /* its value, or NOT_FOUND */
bool comparable(Operand left, Operand right);
Operand comparison_form(Builder *builder, Operand operand, Operand other);
StepId emit_equal(Builder *builder, Operand left, Operand right, Oid collation);
StepId emit_less(Builder *builder, Operand left, Operand right, Oid collation);
Operand compile_comparison(Builder *builder, const Call *call);
Operand compile_array_comparison(Builder *builder, const ScalarArrayOpExpr *comparison);

/*
 * Emits a normalized key: words that compare as the value does. Returns their number, or 0 for text
 * and other types that have none.
 */
#define MAX_KEY_WORDS 2
int emit_order_words(Builder *builder, Operand operand, StepId *words);

/* number.c */
Operand fixed_operand(StepId step, int scale);
Operand numeric_operand(Builder *builder, StepId step, int scale);
Operand to_decimal(Builder *builder, Operand operand);
Operand to_double(Builder *builder, Operand operand);
Operand rescale(Builder *builder, Operand fixed, int scale);
StepId emit_dscale(Builder *builder, Operand fixed);
Operand numeric_product(Builder *builder, Operand left, Operand right);
Operand compile_number_call(Builder *builder, const Call *call);

/* text.c */
bool collation_compares_bytes(Oid collation);
bool collation_equates_bytes(Oid collation);
Operand compile_text_call(Builder *builder, const Call *call);

/* time.c */
typedef struct IntervalSteps {
    StepId months, days, time;
} IntervalSteps;

IntervalSteps emit_interval_parts(Builder *builder, StepId interval);
StepId emit_date_of(Builder *builder, StepId timestamp);
Operand to_instant_class(Builder *builder, Operand operand, TypeClass class);
Operand compile_time_call(Builder *builder, const Call *call);

/* zone.c */
typedef struct pg_tz pg_tz;
StepId emit_zone_shift(Builder *builder, Operation direction, StepId timestamp, pg_tz *zone);
StepId emit_unless_infinite(Builder *builder, StepId timestamp, StepId result);

/* zone_column.c: a conversion to or from the time zone that each row names. */
typedef struct ZoneColumn {
    Expr *name;
    Operation direction; /* OP_UTC_TO_LOCAL or OP_LOCAL_TO_UTC */
    Var *column;
    List *defaults;     /* of Value: the constants that `name` may also be */
    Builder *collector; /* finds the column's distinct values */
    TableSource *names; /* a StringTable, which numbers the zones */
} ZoneColumn;

/* For a call of timezone(). NO_STEP if the arms cannot get at its names. */
StepId emit_shift_by_column(Builder *builder, Operation direction, const Call *call);

/* These make the table of offsets. Appending fails for a zone that the table cannot describe. */
void start_zone_offsets(StringInfo table);
bool append_zone_offsets(StringInfo table, pg_tz *zone, int64 number, Operation direction);
ProgramTable finish_zone_offsets(StringInfo table);

#endif
