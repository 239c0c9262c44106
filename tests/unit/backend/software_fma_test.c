/* Against the C library's fmaf, which IEEE 754 leaves no choice. */
#include "backend/cpu/portable/software_fma.h"

#include <math.h>

#include "base/numeric.h"
#include "support/testing.h"

/* Returns how many lanes would be wrong if the sum were simply rounded twice. */
static uint32_t check(four_floats a, four_floats b, four_floats c)
{
    four_floats actual = software_fma(a, b, c);
    uint32_t hard = 0;
    for (int i = 0; i < 4; i++) {
        float expected = fmaf(a[i], b[i], c[i]);
        if (isnan(expected) ? !isnan(actual[i])
                            : float_to_bits(actual[i]) != float_to_bits(expected))
            fail_msg("%a * %a + %a is %a, not %a", a[i], b[i], c[i], actual[i], expected);
        hard += !isnan(expected) && (float)((double)a[i] * b[i] + c[i]) != expected;
    }
    return hard;
}

static void any_bits_give_the_fused_result(void **state)
{
    (void)state;
    static const float special[] = {0,         -0.0f,          1, -1, INFINITY, -INFINITY, NAN,
                                    0x1p-149f, 0x1.fffffep127f};
    random_source random = {1};
    for (int round = 0; round < 100000; round++) {
        four_floats operands[3];
        for (int i = 0; i < 12; i++) {
            uint32_t kind = random_below(&random, 8);
            operands[i / 4][i % 4] = kind == 0  ? special[random_below(&random, COUNT_OF(special))]
                                     : kind < 4 ? float_from_bits((uint32_t)random_bits(&random))
                                                : random_float(&random);
        }
        check(operands[0], operands[1], operands[2]);
    }
}

/* (1 + e)(1 - e) is so near to 1 that, as half a unit of the addend, it looks like a tie. */
static void sums_just_short_of_a_tie_round_once(void **state)
{
    (void)state;
    random_source random = {2};
    uint32_t hard = 0;
    for (int round = 0; round < 20000; round++) {
        four_floats a, b, c;
        for (int i = 0; i < 4; i++) {
            float small = (float)(1 + random_below(&random, 100)) * 0x1p-23f;
            float fraction =
                float_from_bits(0x3F800000 | ((uint32_t)random_bits(&random) & 0x807FFFFF));
            c[i] = ldexpf(fraction, 110 - (int)random_below(&random, 250));
            a[i] = (1 + small) * (random_below(&random, 2) ? 0x1p-40f : -0x1p-40f);
            b[i] = (1 - small) * ((nextafterf(c[i], INFINITY) - c[i]) * 0x1p39f);
        }
        hard += check(a, b, c);
    }
    assert_true(hard > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bits_give_the_fused_result),
        cmocka_unit_test(sums_just_short_of_a_tie_round_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
