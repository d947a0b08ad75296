/*
 * With n values of magnitude at most M, a running sum is off by at most n^2 M e, where e is the
 * type's epsilon. A sum of squares or products by the Youngs-Cramer method is off by a small
 * multiple of n^2 M^2 e. The other bounds follow from those two.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/verify/float_error.h"

#define SMALL_MULTIPLE 8
/* A sum of squares with a larger relative error may round to 0, or fail to. */
#define MAX_RELATIVE_ERROR 0.25

typedef enum Statistic {
    STATISTIC_SUM,
    STATISTIC_MEAN,
    STATISTIC_SQUARES,
    STATISTIC_VARIANCE,
    STATISTIC_DEVIATION,
    /* These divide by a sum of squares. */
    STATISTIC_CORRELATION,
    STATISTIC_SLOPE,
    STATISTIC_INTERCEPT
} Statistic;

typedef struct NamedStatistic {
    const char *prefix;
    Statistic statistic;
} NamedStatistic;

static const NamedStatistic statistics[] = {
    {"sum", STATISTIC_SUM},          {"avg", STATISTIC_MEAN},
    {"regr_avg", STATISTIC_MEAN},    {"regr_sx", STATISTIC_SQUARES},
    {"regr_sy", STATISTIC_SQUARES},  {"var", STATISTIC_VARIANCE},
    {"covar", STATISTIC_VARIANCE},   {"stddev", STATISTIC_DEVIATION},
    {"corr", STATISTIC_CORRELATION}, {"regr_r2", STATISTIC_CORRELATION},
    {"regr_slope", STATISTIC_SLOPE}, {"regr_intercept", STATISTIC_INTERCEPT}};

/* The columns that measure one argument. */
typedef struct Measures {
    int min, max, squares;
} Measures;

struct FloatError {
    Statistic statistic;
    double epsilon;
    int result, count; /* columns */
    Measures y, x;     /* the first argument and the last */
};

static const NamedStatistic *statistic_of(const Aggref *call)
{
    const char *name = get_func_name(call->aggfnoid);

    for (size_t i = 0; i < lengthof(statistics); i++) {
        if (strncmp(name, statistics[i].prefix, strlen(statistics[i].prefix)) == 0)
            return &statistics[i];
    }
    return NULL;
}

bool rounds_by_row_order(const Aggref *call)
{
    return (call->aggtype == FLOAT4OID || call->aggtype == FLOAT8OID) && statistic_of(call);
}

static bool find_last_numbers(Node *node, Aggref *last)
{
    if (!node || !IsA(node, Aggref))
        return expression_tree_walker(node, find_last_numbers, last);
    last->aggno = Max(last->aggno, ((Aggref *)node)->aggno);
    last->aggtransno = Max(last->aggtransno, ((Aggref *)node)->aggtransno);
    return false;
}

/* Appends a copy of the call with another function and its own state, and returns its column. */
static int append_call(Agg *node, const Aggref *model, Oid function)
{
    Aggref *call = copyObject((Aggref *)model);
    int column = list_length(node->plan.targetlist);

    find_last_numbers((Node *)node->plan.targetlist, call);
    call->aggno++;
    call->aggtransno++;
    call->aggfnoid = function;
    node->plan.targetlist =
        lappend(node->plan.targetlist,
                makeTargetEntry((Expr *)call, (AttrNumber)(column + 1), NULL, false));
    return column;
}

/* A call over just one of the arguments, whose state and result have the given type. */
static Aggref *over_argument(const Aggref *original, int argument, Oid type)
{
    Aggref *call = copyObject((Aggref *)original);
    Expr *value = list_nth_node(TargetEntry, call->args, argument)->expr;

    call->args = list_make1(makeTargetEntry(value, 1, NULL, false));
    call->aggargtypes = list_make1_oid(list_nth_oid(original->aggargtypes, argument));
    call->aggorder = call->aggdistinct = NIL;
    forget_presorted_input(call);
    call->aggtype = call->aggtranstype = type;
    return call;
}

static Measures measure_argument(Agg *node, const Aggref *call, int argument)
{
    Oid type = getBaseType(list_nth_oid(call->aggargtypes, argument));
    const Aggref *extreme = over_argument(call, argument, type);
    Measures measures = {0};

    measures.min = append_call(node, extreme, type == FLOAT4OID ? F_MIN_FLOAT4 : F_MIN_FLOAT8);
    measures.max = append_call(node, extreme, type == FLOAT4OID ? F_MAX_FLOAT4 : F_MAX_FLOAT8);
    return measures;
}

FloatError *measure_float_inputs(Agg *node, int column)
{
    const Aggref *call =
        castNode(Aggref, list_nth_node(TargetEntry, node->plan.targetlist, column)->expr);
    FloatError *error = palloc(sizeof *error);

    error->statistic = statistic_of(call)->statistic;
    error->epsilon = call->aggtype == FLOAT4OID ? FLT_EPSILON : DBL_EPSILON;
    error->result = column;
    error->count = append_call(node, over_argument(call, 0, INT8OID), F_COUNT_ANY);
    error->x = error->y = measure_argument(node, call, 0);
    if (list_length(call->aggargtypes) > 1)
        error->x = measure_argument(node, call, 1);
    if (error->statistic >= STATISTIC_CORRELATION) {
        error->y.squares = append_call(node, call, F_REGR_SYY);
        error->x.squares = append_call(node, call, F_REGR_SXX);
    }
    return error;
}

double float_in_column(TupleTableSlot *row, int column)
{
    bool is_null;
    Datum value = slot_getattr(row, column + 1, &is_null);

    if (is_null)
        return 0;
    return TupleDescAttr(row->tts_tupleDescriptor, column)->atttypid == FLOAT4OID
               ? DatumGetFloat4(value)
               : DatumGetFloat8(value);
}

/* A sum, unlike fmax, passes on a NaN. */
static double magnitude(TupleTableSlot *row, Measures measures)
{
    return fabs(float_in_column(row, measures.min)) + fabs(float_in_column(row, measures.max));
}

static double quotient_error(const FloatError *error, TupleTableSlot *row, double count)
{
    double unit = SMALL_MULTIPLE * count * error->epsilon;
    double x = magnitude(row, error->x);
    double y = magnitude(row, error->y);
    double xx = float_in_column(row, error->x.squares);
    double yy = float_in_column(row, error->y.squares);
    double relative = unit * count * (x * x / xx + y * y / yy);
    double steepest = sqrt(yy) / sqrt(xx);

    if (!(relative < MAX_RELATIVE_ERROR))
        return INFINITY;
    relative *= SMALL_MULTIPLE;
    if (error->statistic == STATISTIC_CORRELATION)
        return relative;
    if (error->statistic == STATISTIC_SLOPE)
        return relative * steepest;
    return (relative + unit) * steepest * x + unit * y;
}

double float_error_bound(const FloatError *error, TupleTableSlot *row)
{
    bool is_null;
    double count = (double)DatumGetInt64(slot_getattr(row, error->count + 1, &is_null));
    double largest = magnitude(row, error->x) + magnitude(row, error->y);
    double of_mean = SMALL_MULTIPLE * count * error->epsilon * largest + DBL_MIN;
    double of_variance = 2 * of_mean * largest;

    switch (error->statistic) {
    case STATISTIC_SUM:
        return count * count * error->epsilon * magnitude(row, error->x);
    case STATISTIC_MEAN:
        return of_mean;
    case STATISTIC_SQUARES:
        return of_mean * largest * count;
    case STATISTIC_VARIANCE:
        return of_variance;
    case STATISTIC_DEVIATION:
        return fmin(sqrt(of_variance), of_variance / float_in_column(row, error->result));
    default:
        return quotient_error(error, row, count);
    }
}
