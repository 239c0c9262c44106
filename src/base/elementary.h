/* baton's own elementary functions of doubles. The C library's differ in their last bits between
 * versions and CPUs, so none of them may reach a result; scripts/check_layers.py sees to that.
 * These use only what IEEE 754 defines exactly. exp.h has the faster one for floats. */
#pragma once

/* These two are within 1e-15 of the true value, relatively. */
double exp_f64(double x);
double log_f64(double x);
/* `base` is not negative. The error grows with the logarithm of the result. */
double pow_f64(double base, double exponent);

typedef struct {
    double cosine;
    double sine;
} unit_point;

/* Within 1e-15 for a small angle, and 1e-13 for one of 100 million. */
unit_point sincos_f64(double angle);
