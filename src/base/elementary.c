#include "base/elementary.h"

#include <math.h>

#include "base/numeric.h"

/* Each constant is in two parts, of which the first is short enough for its products with whole
 * numbers to be exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define QUARTER_TURN_HIGH 0x1.921fb5p+0
#define QUARTER_TURN_LOW 0x1.110b4611a6263p-26

#define EXP_F64_REACH 800.0 /* Beyond this, the result is 0 or infinite. */

/* exp(x) = 2^n * exp(rest), by Taylor's series. */
double exp_f64(double x)
{
    if (isnan(x))
        return x;
    x = MAX(-EXP_F64_REACH, MIN(x, EXP_F64_REACH));
    double n = rint(x * M_LOG2E);
    double rest = x - n * LN2_HIGH - n * LN2_LOW;
    double sum = 1;
    for (int power = 14; power > 0; power--)
        sum = 1 + sum * rest / power;
    return ldexp(sum, (int)n);
}

/* With x = m * 2^e and s = (m - 1) / (m + 1), log(x) = e * log(2) + 2 * (s + s^3 / 3 + ...). */
double log_f64(double x)
{
    if (!(x > 0 && x < INFINITY))
        return x == 0 ? -INFINITY : x < 0 ? NAN : x;
    int exponent;
    double mantissa = frexp(x, &exponent);
    if (mantissa < M_SQRT1_2) {
        mantissa *= 2;
        exponent--;
    }
    double s = (mantissa - 1) / (mantissa + 1);
    double sum = 0;
    for (int power = 21; power > 0; power -= 2)
        sum = sum * s * s + 1.0 / power;
    return exponent * M_LN2 + 2 * s * sum;
}

double pow_f64(double base, double exponent)
{
    return exponent == 0 || base == 1 ? 1 : exp_f64(exponent * log_f64(base));
}

/* Taylor's series about the nearest quarter turn. RoPE calls it for every pair of every row, so it
 * does not divide. */
unit_point sincos_f64(double angle)
{
    static const double steps[] = {
        1.0 / (17 * 16), 1.0 / (16 * 15), 1.0 / (15 * 14), 1.0 / (14 * 13),
        1.0 / (13 * 12), 1.0 / (12 * 11), 1.0 / (11 * 10), 1.0 / (10 * 9),
        1.0 / (9 * 8),   1.0 / (8 * 7),   1.0 / (7 * 6),   1.0 / (6 * 5),
        1.0 / (5 * 4),   1.0 / (4 * 3),   1.0 / (3 * 2),   1.0 / (2 * 1)};
    double quarters = rint(angle * M_2_PI);
    double rest = angle - quarters * QUARTER_TURN_HIGH - quarters * QUARTER_TURN_LOW;
    double square = rest * rest;
    double odd = 1;
    double even = 1;
    for (size_t i = 0; i < COUNT_OF(steps); i += 2) {
        odd = 1 - odd * (square * steps[i]);
        even = 1 - even * (square * steps[i + 1]);
    }
    odd *= rest;
    double quadrant = quarters - 4 * floor(quarters / 4);
    return quadrant == 0   ? (unit_point){even, odd}
           : quadrant == 1 ? (unit_point){-odd, even}
           : quadrant == 2 ? (unit_point){-even, -odd}
                           : (unit_point){odd, -even};
}
