/* baton's own exponential, sine and cosine, against the C library's, and its F16 conversions. */
#include <math.h>

#include "base/exp.h"
#include "compute/op.h"
#include "format/half.h"
#include "support/testing.h"

static void exp_is_within_its_stated_error(void **state)
{
    (void)state;
    random_source random = {1};
    for (int i = 0; i < 1000000; i++) {
        float x = random_float(&random) * (i % 2 ? 87 : 2);
        assert_true(fabs(exp_f32(x) / exp((double)x) - 1) <= 3e-7);
    }
    assert_true(exp_f32(0) == 1 && exp_f32(-INFINITY) == 0 && exp_f32(-1e30f) == 0);
    assert_true(isfinite(exp_f32(INFINITY)) && isnan(exp_f32(NAN)));
}

static void rope_turns_are_right_at_any_position(void **state)
{
    (void)state;
    random_source random = {2};
    for (int i = 0; i < 200000; i++) {
        float frequency = expf(-7 * (1 + random_float(&random)));
        uint32_t position = random_below(&random, i % 2 ? 1 << 24 : 100);
        double angle = (float)position * frequency;
        float cosine;
        float sine;
        rope_turns(&(rope){ROPE_HALVES, 1, &frequency, .magnitude = 1}, position, &cosine, &sine);
        assert_true(fabs(cosine - cos(angle)) < 3e-8 && fabs(sine - sin(angle)) < 3e-8);
    }
}

static void every_half_converts_both_ways(void **state)
{
    (void)state;
    for (uint16_t half = 0; half < 0x7C00; half++) {
        float value =
            half < 0x400 ? ldexpf(half, -24) : ldexpf(1024 + half % 1024, half / 1024 - 25);
        assert_true(float_from_half(half) == value && float_from_half(half | 0x8000) == -value);
        assert_int_equal(float_to_half(value), half);
        assert_int_equal(float_to_half(-value), half | 0x8000);
        float next = half == 0x7BFF ? 65536 : float_from_half(half + 1);
        float middle = (value + next) / 2;
        assert_int_equal(float_to_half(middle), half + half % 2);
        assert_int_equal(float_to_half(nextafterf(middle, 0)), half);
        assert_int_equal(float_to_half(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(float_from_half(float_to_half(-1e9f)) == -INFINITY);
    assert_true(isnan(float_from_half(float_to_half(float_saturate_as_half(NAN)))));
    assert_int_equal(float_to_half(float_saturate_as_half(1e9f)), 0x7BFF);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_within_its_stated_error),
        cmocka_unit_test(rope_turns_are_right_at_any_position),
        cmocka_unit_test(every_half_converts_both_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
