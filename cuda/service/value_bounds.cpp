/*
 * Value range analysis by interval arithmetic. An operation that has no rule here may give any word
 * and any fault.
 */
#include "service/value_bounds.h"

#include <algorithm>

#include "program/scalar.h"

constexpr Interval BOOLEAN = {0, 1};

static Interval hull(Interval left, Interval right)
{
    return {std::min(left.min, right.min), std::max(left.max, right.max)};
}

ValueBounds bounds_union(const ValueBounds &left, const ValueBounds &right)
{
    return {hull(left.low, right.low), hull(left.high, right.high), left.states | right.states};
}

/* Only a wide value has code for a stream of whole words. */
static Interval stream_bounds(const Stream &stream)
{
    Interval zone_map = {stream.min, stream.max};

    return stream.min > stream.max ||
                   (stream.width == sizeof(int64_t) && zone_map.is_within(NARROW_WORD))
               ? ANY_WORD
               : zone_map;
}

ValueBounds column_bounds(const Column &header)
{
    unsigned states = (header.nulls ? STATE_NULL : 0) | (header.faults ? FAULT_ANY : 0);

    if (header.shape == SHAPE_TEXT)
        return {ANY_WORD, {0, header.size}, states};
    return {stream_bounds(header.low),
            header.shape == SHAPE_PAIR ? stream_bounds(header.high) : Interval{0, 0}, states};
}

static ValueBounds may_fail(Interval low, Interval high = {0, 0})
{
    return {low, high, FAULT_ANY, true};
}

/* For a result whose extremes are among these. */
static ValueBounds between(std::initializer_list<Wide> corners)
{
    auto [min, max] = std::minmax(corners);

    if (min < INT64_MIN || max > INT64_MAX)
        return may_fail(ANY_WORD);
    return {{(int64_t)min, (int64_t)max}};
}

/* A quotient is no further from zero than its dividend, and a remainder no further than either. */
static ValueBounds division_bounds(const Step &step, Interval a, Interval b)
{
    Interval result = hull(a, {0, 0});

    if (b.min <= 0)
        return may_fail(ANY_WORD);
    if (step.operation == OP_MODULO)
        result = {std::max(result.min, 1 - b.max), std::min(result.max, b.max - 1)};
    return {result};
}

static ValueBounds check_bounds(const Step &step, Interval a)
{
    Interval passing = {std::max(a.min, step.x), std::min(a.max, step.y)};

    if (a.is_within({step.x, step.y}))
        return {a};
    return may_fail(passing.min <= passing.max ? passing : Interval{0, 0});
}

/* The result needs no more bits, in two's complement, than the longer operand. */
static Interval bitwise_bounds(Interval a, Interval b)
{
    Interval both = hull(a, b);
    int bits = word_bit_count(std::max({both.max, ~both.min, int64_t{0}}));
    int64_t max = (int64_t)((uint64_t{1} << bits) - 1);

    return {both.min < 0 ? ~max : 0, max};
}

/* For operations that never descend, and that fail only outside some range of finite dates. */
template <typename Apply>
static ValueBounds calendar_bounds(const Step &step, Interval a, Apply operation)
{
    auto apply = [&](int64_t word) {
        if (date_is_infinite(word) || timestamp_is_infinite(word))
            return value_absent(FAULT_UNFIT);
        return operation({&step, nullptr, value_word(word), value_word(0), value_word(0)});
    };
    Value first = apply(a.min);
    Value last = apply(a.max);

    return first.state || last.state ? may_fail(ANY_WORD) : ValueBounds{{first.low, last.low}};
}

static ValueBounds build_column_bounds(const Column &header, Interval rows)
{
    ValueBounds bounds = column_bounds(header);

    if (!rows.is_within({0, (int64_t)header.rows - 1}))
        bounds.states |= FAULT_UNFIT;
    return bounds;
}

/* Apart from the states that it inherits. */
static ValueBounds strict_bounds(const Step &step, ProgramTable table, const ValueBounds &left,
                                 const ValueBounds &right)
{
    constexpr Interval DATE_FIELD = {0, LAST_YEAR + 1};
    const Interval a = left.low, b = right.low;

    switch (step.operation) {
    case OP_BUILD_COLUMN:
        return build_column_bounds(*static_cast<const Column *>(table.data), a);
    case OP_LOW:
        return {a};
    case OP_HIGH:
        return {left.high};
    case OP_PAIR:
        return {a, b};
    case OP_ADD:
        return between({(Wide)a.min + b.min, (Wide)a.max + b.max});
    case OP_SUBTRACT:
        return between({(Wide)a.min - b.max, (Wide)a.max - b.min});
    case OP_MULTIPLY:
        return between(
            {(Wide)a.min * b.min, (Wide)a.min * b.max, (Wide)a.max * b.min, (Wide)a.max * b.max});
    case OP_DIVIDE:
    case OP_MODULO:
        return division_bounds(step, a, b);
    case OP_CHECK:
        return check_bounds(step, a);
    case OP_BIT_AND:
    case OP_BIT_OR:
    case OP_BIT_XOR:
        return {bitwise_bounds(a, b)};
    case OP_EQUAL:
    case OP_LESS:
    case OP_BIT_TEST:
    case OP_BLOOM_TEST:
    case OP_TEXT_EQUAL:
    case OP_TEXT_LIKE:
        return {BOOLEAN};
    case OP_DECIMAL_COMPARE:
    case OP_TEXT_COMPARE:
        return {{-1, 1}};
    case OP_BUCKET:
    case OP_HASH:
    case OP_MAP:
    case OP_TEXT_HASH:
    case OP_FLOAT_PRODUCT_REST:
    case OP_FLOAT_KEY:
    case OP_FLOAT_ROUND:
    case OP_FLOAT_FROM_INTEGER:
        return {ANY_WORD};
    case OP_TEXT_AT:
        return may_fail(ANY_WORD, {0, (int64_t)table.size});
    case OP_TEXT_FIND:
        return {{NOT_FOUND, INT32_MAX}};
    case OP_TEXT_LENGTH:
        return {hull(left.high, {0, 0})};
    case OP_TEXT_SUBSTRING:
    case OP_TEXT_TRIM_END:
        return {ANY_WORD, hull(left.high, {0, 0})};
    case OP_DATE_TO_TIMESTAMP:
        return calendar_bounds(step, a, [](Operands in) { return op_DATE_TO_TIMESTAMP(in); });
    case OP_DATE_TRUNCATE:
        return calendar_bounds(step, a, [](Operands in) { return op_DATE_TRUNCATE(in); });
    case OP_TIMESTAMP_TO_DATE: {
        ValueBounds days =
            calendar_bounds(step, a, [](Operands in) { return op_TIMESTAMP_TO_DATE(in); });

        return {days.states ? NARROW_WORD : days.low};
    }
    case OP_DATE_PART:
        return date_in_calendar(a.min) && date_in_calendar(a.max) ? ValueBounds{DATE_FIELD}
                                                                  : may_fail(DATE_FIELD);
    default:
        return may_fail(ANY_WORD, ANY_WORD);
    }
}

/* What passes an operation that stops a plain NULL: a fault, with the NULL bit that it may have. */
static unsigned faulted_states(const ValueBounds &bounds)
{
    return bounds.states & FAULT_ANY ? bounds.states : 0;
}

static ValueBounds with_states(ValueBounds bounds, unsigned states)
{
    bounds.states = states;
    return bounds;
}

ValueBounds step_bounds(const Step &step, ProgramTable table, const ValueBounds &a,
                        const ValueBounds &b, const ValueBounds &c)
{
    switch (step.operation) {
    case OP_AND:
    case OP_OR:
        return with_states({BOOLEAN}, a.states | b.states);
    case OP_IS_NULL:
        return with_states({BOOLEAN}, a.states & FAULT_ANY);
    case OP_SELECT:
        return with_states(bounds_union(b, c), faulted_states(a) | b.states | c.states);
    case OP_COALESCE:
        if (!a.states)
            return with_states(a, 0);
        return with_states(bounds_union(a, b), faulted_states(a) | b.states);
    case OP_STATE:
        return {{0, UINT8_MAX}};
    case OP_RESCUE:
        return with_states(bounds_union(a, b), a.states ? b.states : 0);
    default:
        ValueBounds own = strict_bounds(step, table, a, b);

        return with_states(own, own.states | a.states | b.states | c.states);
    }
}
