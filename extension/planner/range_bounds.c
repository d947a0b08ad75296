/* Finds a lower and an upper bound on the same expression among a join's conditions. */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "planner/compile/operand.h"
#include "planner/range_bounds.h"

/* A condition as "less < greater" or "less <= greater". */
typedef struct Inequality {
    Expr *less, *greater;
    bool is_strict;
    Expr *unless_null; /* the condition also holds where this is NULL */
    JoinInput input_of_less;
} Inequality;

static TypeClass class_of(const Expr *expression)
{
    return type_class(getBaseType(exprType((const Node *)expression)));
}

static bool is_instant(TypeClass class)
{
    return class == CLASS_DATE || class == CLASS_TIMESTAMP || class == CLASS_TIMESTAMPTZ;
}

/* The leading word of these types' normalized keys tells nearly all their values apart. */
static bool compares_by_word(TypeClass one, TypeClass other)
{
    if (is_instant(one))
        return is_instant(other);
    return one == other && (one == CLASS_INTEGER || one == CLASS_FLOAT || one == CLASS_NUMERIC ||
                            one == CLASS_ORDINAL);
}

/* For "x IS NULL OR condition", in either order, returns the condition and sets `tested` to x. */
static Expr *without_null_test(Expr *condition, Expr **tested)
{
    const List *arms = is_orclause(condition) ? ((BoolExpr *)condition)->args : NIL;

    for (int i = 0; list_length(arms) == 2 && i < 2; i++) {
        const NullTest *test = list_nth(arms, i);

        if (IsA(test, NullTest) && test->nulltesttype == IS_NULL) {
            *tested = test->arg;
            return list_nth(arms, !i);
        }
    }
    return condition;
}

static bool read_inequality(Expr *condition, Inequality *inequality)
{
    Call call;

    *inequality = (Inequality){0};
    condition = without_null_test(condition, &inequality->unless_null);
    if (!is_opclause(condition) || !read_call(condition, &call) || list_length(call.arguments) != 2)
        return false;

    bool is_reversed = call.name[0] == '>';

    inequality->less = list_nth(call.arguments, is_reversed);
    inequality->greater = list_nth(call.arguments, !is_reversed);
    inequality->is_strict = call.name[1] == '\0';
    return (call.name[0] == '<' || is_reversed) &&
           (inequality->is_strict || strcmp(call.name + 1, "=") == 0) &&
           compares_by_word(class_of(inequality->less), class_of(inequality->greater));
}

/* Its operands are computed for every row, before any condition is tested. */
static bool compares_inputs(Inequality *inequality, JoinInputOf *input_of, const void *context)
{
    JoinInput less = input_of(inequality->less, context);
    JoinInput greater = input_of(inequality->greater, context);

    inequality->input_of_less = less;
    return less != JOIN_INPUT_OTHER && greater != JOIN_INPUT_OTHER && less != greater &&
           may_evaluate_needlessly(inequality->less) &&
           may_evaluate_needlessly(inequality->greater);
}

static bool read_bound(const Inequality *inequality, Expr *value, RangeBound *bound)
{
    *bound = (RangeBound){value, inequality->is_strict, inequality->unless_null != NULL};
    return !bound->null_is_open || equal(inequality->unless_null, value);
}

/* Local times do not keep their order as instants, so both comparisons must be of the one kind. */
static bool compares_alike(const JoinRange *range)
{
    return class_of(range->point) == CLASS_TIMESTAMPTZ ||
           (class_of(range->low.value) == CLASS_TIMESTAMPTZ) ==
               (class_of(range->high.value) == CLASS_TIMESTAMPTZ);
}

static bool read_range(const Inequality *lower, const Inequality *upper, JoinRange *range)
{
    range->point = upper->less;
    range->point_is_built = upper->input_of_less == JOIN_INPUT_BUILD;
    return equal(lower->greater, upper->less) && read_bound(lower, lower->less, &range->low) &&
           read_bound(upper, upper->greater, &range->high) && compares_alike(range);
}

bool find_join_range(const List *conditions, JoinInputOf *input_of, const void *context,
                     JoinRange *range)
{
    List *earlier = NIL;
    ListCell *condition;
    ListCell *other;

    foreach (condition, list_length(conditions) > 1 ? conditions : NIL) {
        Inequality *next = palloc(sizeof *next);

        if (!read_inequality(lfirst(condition), next) || !compares_inputs(next, input_of, context))
            continue;
        foreach (other, earlier) {
            if (read_range(lfirst(other), next, range) || read_range(next, lfirst(other), range))
                return true;
        }
        earlier = lappend(earlier, next);
    }
    return false;
}
