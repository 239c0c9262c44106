/* Against the C library, which is within a unit of the true values. */
#include "base/elementary.h"

#include <math.h>

#include "support/testing.h"

#define ROUNDS 50000

static double draw(random_source *random, double reach)
{
    return reach * ((double)(random_bits(random) >> 11) * 0x1p-52 - 1);
}

static void assert_within(double actual, double expected, double error)
{
    if (!(fabs(actual - expected) <= error))
        fail_msg("%a is not within %g of %a", actual, error, expected);
}

static void they_are_as_near_as_they_say(void **state)
{
    (void)state;
    random_source random = {3};
    for (int round = 0; round < ROUNDS; round++) {
        double x = draw(&random, round % 2 ? 700 : 1);
        assert_within(exp_f64(x), exp(x), 1e-15 * exp(x));
        assert_within(log_f64(exp(x)), log(exp(x)), 1e-15 * fabs(x) + 1e-30);
        double angle = draw(&random, round % 2 ? 1e8 : 10);
        assert_within(sincos_f64(angle).sine, sin(angle), round % 2 ? 1e-13 : 1e-15);
        assert_within(sincos_f64(angle).cosine, cos(angle), round % 2 ? 1e-13 : 1e-15);
        double base = exp(draw(&random, 20));
        double exponent = draw(&random, 1);
        assert_within(pow_f64(base, exponent), pow(base, exponent), 1e-14 * pow(base, exponent));
    }
}

static void the_ends_of_their_ranges_are_right(void **state)
{
    (void)state;
    assert_true(exp_f64(0) == 1 && exp_f64(-INFINITY) == 0 && exp_f64(-1e9) == 0);
    assert_true(exp_f64(710) == INFINITY && exp_f64(INFINITY) == INFINITY && isnan(exp_f64(NAN)));
    assert_true(log_f64(1) == 0 && log_f64(0) == -INFINITY && log_f64(INFINITY) == INFINITY);
    assert_true(isnan(log_f64(-1)) && isnan(log_f64(NAN)));
    assert_true(pow_f64(0, 3) == 0 && pow_f64(0, 0) == 1 && pow_f64(1, INFINITY) == 1);
    assert_true(sincos_f64(0).sine == 0 && sincos_f64(0).cosine == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_are_as_near_as_they_say),
        cmocka_unit_test(the_ends_of_their_ranges_are_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
