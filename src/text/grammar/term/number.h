/* JSON numbers within bounds, as terms. A number is in bounds as its reader will see it: exactly
 * if it is an integer, and otherwise after rounding to a double. */
#pragma once

#include "text/grammar/term/term.h"

/* Both ends are included, and may be infinite. A long double holds any 64-bit integer, and its
 * neighbour stands for an end that is excluded. */
typedef struct {
    long double low, high;
} number_range;

/* digits / 10^decimals. No constraint when `digits` is 0. */
typedef struct {
    uint32_t digits, decimals;
} number_step;

typedef enum {
    NUMBER_INTEGERS = 1,  /* Digits alone. */
    NUMBER_FRACTIONS = 2, /* Values that are no integers, short and spelt in one way. */
    NUMBER_ANY_FORM = 4,  /* With a point or an exponent; whole values only with NUMBER_INTEGERS. */
} number_forms;

term number_term(term_store *store, number_range range, number_step step, unsigned forms);

/* Among NUMBER_INTEGERS and NUMBER_FRACTIONS, the multiples. It matches other texts too. */
term number_multiples_term(term_store *store, number_step step);

/* The nearest bounds that exclude the value. */
long double number_above(long double value);
long double number_below(long double value);
/* False if the step needs more than nine digits. */
bool number_step_from(double value, number_step *step);
bool number_step_combine(number_step *step, number_step other);
bool number_step_divides(number_step divisor, number_step step);
bool number_is_multiple(long double value, number_step step);
/* The value in one spelling, which is Python's unless it is a whole number. */
term number_constant_term(term_store *store, long double value);
