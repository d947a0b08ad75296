/* A property test: whatever an operation gives lies within the bounds that were predicted for it.
 */
#include <algorithm>
#include <random>

#include "program/scalar.h"
#include "service/value_bounds.h"

#include <csetjmp>
#include <cstdarg>

extern "C" {
#include <cmocka.h>
}

constexpr int STEPS_FOR_AN_OPERATION = 4000;
constexpr int VALUES_FOR_A_STEP = 24;

constexpr int64_t LANDMARKS[] = {0,
                                 0,
                                 0,
                                 200,
                                 -9000,
                                 1 << 16,
                                 INT32_MIN,
                                 INT32_MAX,
                                 UINT32_MAX,
                                 3037000499, /* the root of 2^63 */
                                 INT64_MIN,
                                 INT64_MAX,
                                 FIRST_DATE,
                                 LAST_DATE,
                                 LAST_TIMESTAMP_DATE,
                                 FIRST_DATE_OF_YEAR_ONE,
                                 DAY_MICROSECONDS,
                                 FLOAT_INFINITY_BITS};
constexpr uint8_t TEXT[] = "  some t\xC3\xA9xt  ";

/* The seed is fixed, so that a failure repeats. */
static std::mt19937_64 generator;

static int64_t between(int64_t min, int64_t max)
{
    return std::uniform_int_distribution<int64_t>(min, max)(generator);
}

static int64_t near_a_landmark()
{
    Wide word = (Wide)LANDMARKS[between(0, std::size(LANDMARKS) - 1)] + between(-2, 2);

    return (int64_t)std::clamp<Wide>(word, INT64_MIN, INT64_MAX);
}

static Interval random_interval()
{
    int64_t first = near_a_landmark();
    int64_t second = between(0, 3) ? near_a_landmark() : first;

    return {std::min(first, second), std::max(first, second)};
}

static ValueBounds random_bounds(Shape shape)
{
    constexpr unsigned STATES[] = {0, 0, STATE_NULL, FAULT_ERROR, STATE_NULL | FAULT_ANY};
    unsigned states = STATES[between(0, std::size(STATES) - 1)];

    if (shape == SHAPE_NONE)
        return {};
    if (shape == SHAPE_TEXT)
        return {{(int64_t)TEXT, (int64_t)TEXT}, {0, between(0, sizeof TEXT - 1)}, states};
    return {random_interval(), {0, shape == SHAPE_WORD ? 0 : between(0, 20)}, states};
}

static int64_t word_in(Interval interval)
{
    return between(0, 1) ? between(interval.min, interval.max)
                         : std::clamp(near_a_landmark(), interval.min, interval.max);
}

static Value value_in(const ValueBounds &bounds)
{
    return value_make(word_in(bounds.low), word_in(bounds.high),
                      between(0, 1) ? bounds.states & generator() : 0);
}

static bool holds(const ValueBounds &bounds, Value value, Shape shape)
{
    if (value.state)
        return (value.state & ~bounds.states) == 0;
    return Interval{value.low, value.low}.is_within(bounds.low) &&
           (shape == SHAPE_WORD || Interval{value.high, value.high}.is_within(bounds.high));
}

static void check_step(uint8_t operation)
{
    /* Zeroes make an empty table of any kind. */
    alignas(8) static const uint8_t zeroes[256] = {};
    Signature signature = operation_signature(operation);
    Interval limits = operation == OP_CHECK ? random_interval() : Interval{between(1, 8), 0};
    Step step = {operation, 0,          FAULT_NARROW, (uint8_t)between(0, UNIT_ISO_YEAR), 0, 0, 0,
                 0,         limits.min, limits.max};
    ValueBounds a = random_bounds(signature.a);
    ValueBounds b = random_bounds(signature.b);
    ValueBounds c = random_bounds(signature.c);
    ValueBounds predicted = step_bounds(step, {zeroes, sizeof zeroes}, a, b, c);

    for (int i = 0; i < VALUES_FOR_A_STEP; i++) {
        Operands in = {&step, zeroes, value_in(a), value_in(b), value_in(c)};
        Value value = apply_operation(in);
        bool failed_by_itself = value.state && !operand_states(in);

        if (!holds(predicted, value, signature.result) ||
            (failed_by_itself && !predicted.checked && operation != OP_BUILD_COLUMN))
            fail_msg("operation %d of %ld and %ld gave %ld in state %d", operation, in.a.low,
                     in.b.low, value.low, value.state);
    }
}

static void results_lie_within_their_bounds(void **)
{
    for (uint8_t operation = OP_CONSTANT + 1; operation < OPERATION_COUNT; operation++) {
        /* The first needs a table with a free slot. The others take only valid scales. */
        if (operation == OP_TEXT_FIND || operation == OP_DECIMAL_FROM_FIXED ||
            operation == OP_DECIMAL_FROM_SUM)
            continue;
        for (int i = 0; i < STEPS_FOR_AN_OPERATION; i++)
            check_step(operation);
    }
}

static void a_product_of_small_numbers_is_narrow_and_unchecked(void **)
{
    Step step = {};

    step.operation = OP_MULTIPLY;

    ValueBounds product = step_bounds(step, {}, {{-5, 10000000}}, {{90, 100}}, {});

    assert_true(product.low.min == -500 && product.low.max == 1000000000);
    assert_false(product.checked || product.states);
}

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(results_lie_within_their_bounds),
        cmocka_unit_test(a_product_of_small_numbers_is_narrow_and_unchecked)};

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
