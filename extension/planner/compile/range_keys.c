/*
 * Compiles a range join's keys: for each input, the least and the greatest word of a row's range.
 * The join's conditions are still tested, so a range may be too wide, but never too narrow.
 */
#include "postgres.h"

#include "planner/compile/operand.h"
#include "planner/range_bounds.h"
#include "program/range_table.h"

static JoinInput input_of(Expr *expression, const void *build)
{
    unsigned sides = expression_sides(expression);
    unsigned built = 1U << ((const Builder *)build)->side;

    return sides == built              ? JOIN_INPUT_BUILD
           : sides && !(sides & built) ? JOIN_INPUT_PROBE
                                       : JOIN_INPUT_OTHER;
}

/* The one in whose form both can be compared. */
static Operand wider_of(Operand one, Operand other)
{
    if (one.class != other.class)
        return one.class > other.class ? one : other;
    if (one.encoding != ENCODING_FIXED)
        return one;
    return other.encoding != ENCODING_FIXED || other.scale > one.scale ? other : one;
}

/* A bound that faults leaves its end open, so the fault counts only if a condition meets it. */
static StepId emit_bound(Builder *builder, RangeBound bound, Operand value, int64 open_end)
{
    StepId words[MAX_KEY_WORDS];
    bool is_whole_value = emit_order_words(builder, value, words) == 1;
    StepId word = words[0];

    if (bound.is_strict && is_whole_value)
        word = emit_with(builder, OP_ADD, word, open_end < 0 ? 1 : -1);
    word = emit_with(builder, OP_RESCUE, word, open_end);
    if (bound.null_is_open || !may_be_null(builder, value.step))
        return word;

    StepId state = emit_unary(builder, OP_STATE, value.step);

    return emit_unless(builder, emit_with(builder, OP_EQUAL, state, STATE_NULL), STATE_NULL, word);
}

bool compile_range_keys(Builder *probe, Builder *build, const List *conditions, StepId *probe_keys,
                        StepId *build_keys)
{
    JoinRange range;

    if (!find_join_range(conditions, input_of, build, &range))
        return false;

    Builder *points = range.point_is_built ? build : probe;
    Builder *ranges = range.point_is_built ? probe : build;
    StepId *point_keys = range.point_is_built ? build_keys : probe_keys;
    StepId *range_keys = range.point_is_built ? probe_keys : build_keys;
    Operand point = compile_expression(points, range.point);
    Operand low = compile_expression(ranges, range.low.value);
    Operand high = compile_expression(ranges, range.high.value);
    Operand form = wider_of(point, wider_of(low, high));
    StepId words[MAX_KEY_WORDS];

    emit_order_words(points, comparison_form(points, point, form), words);
    point_keys[RANGE_LOW] = point_keys[RANGE_HIGH] = words[0];
    range_keys[RANGE_LOW] =
        emit_bound(ranges, range.low, comparison_form(ranges, low, form), INT64_MIN);
    range_keys[RANGE_HIGH] =
        emit_bound(ranges, range.high, comparison_form(ranges, high, form), INT64_MAX);
    return true;
}
