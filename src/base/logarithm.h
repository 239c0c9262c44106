/* baton's own logarithm, for the same reason as exp.h. */
#pragma once

#include <math.h>

/* Of a positive, finite number. With x = m * 2^e and s = (m - 1) / (m + 1),
 * log(x) = e * log(2) + 2 * (s + s^3 / 3 + s^5 / 5 + ...). */
static inline double log_f64(double x)
{
    int exponent;
    double mantissa = frexp(x, &exponent);
    if (mantissa < M_SQRT1_2) {
        mantissa *= 2;
        exponent--;
    }
    double s = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int power = 21; power > 0; power -= 2)
        sum = sum * s * s + 1.0 / power;
    return exponent * M_LN2 + 2 * s * sum;
}
