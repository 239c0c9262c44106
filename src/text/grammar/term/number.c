#include "text/grammar/term/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "text/grammar/term/regex.h"

enum {
    MOST_DIGITS = 20,  /* On either side of the point: enough for 64 bits, and for any double. */
    EXACT_DIGITS = 15, /* Decimals this short are distinct doubles. */
    SHORT_DECIMALS = 6,
    MOST_STEP_DECIMALS = 9,
    LARGEST_STEP = 1000000000,

    TEXT_SIZE = 400, /* Any double, written out. */
};

/* The next number of 64 bits, which is all that a long double has on x86, so that every CPU makes
 * the same grammar. */
long double number_above(long double value)
{
    int exponent;
    long double fraction = frexpl(nextafterl(value, INFINITY), &exponent);
    return ldexpl(ceill(ldexpl(fraction, 64)), exponent - 64);
}

long double number_below(long double value)
{
    return -number_above(-value);
}

/* ---- Steps ---- */

bool number_step_from(double value, number_step *step)
{
    double scale = 1;
    for (uint32_t decimals = 0; decimals <= MOST_STEP_DECIMALS; decimals++) {
        double digits = round(value * scale);
        if (digits >= 1 && digits <= LARGEST_STEP && digits / scale == value) {
            *step = (number_step){(uint32_t)digits, decimals};
            return true;
        }
        scale *= 10;
    }
    return false;
}

static uint64_t power_of_ten(uint32_t exponent)
{
    uint64_t power = 1;
    while (exponent-- > 0)
        power *= 10;
    return power;
}

bool number_step_combine(number_step *step, number_step other)
{
    if (!step->digits || !other.digits) {
        *step = step->digits ? *step : other;
        return true;
    }
    uint32_t decimals = MAX(step->decimals, other.decimals);
    uint64_t a = step->digits * power_of_ten(decimals - step->decimals);
    uint64_t b = other.digits * power_of_ten(decimals - other.decimals);
    uint64_t divisor = a;
    for (uint64_t rest = b; rest > 0;) {
        uint64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    if (b == 0 || a / divisor > LARGEST_STEP / b)
        return false;
    *step = (number_step){(uint32_t)(a / divisor * b), decimals};
    return true;
}

bool number_step_divides(number_step divisor, number_step step)
{
    uint64_t scaled_step = step.digits * power_of_ten(divisor.decimals);
    uint64_t scaled_divisor = divisor.digits * power_of_ten(step.decimals);
    return scaled_divisor > 0 && scaled_step % scaled_divisor == 0;
}

bool number_is_multiple(long double value, number_step step)
{
    long double scale = power_of_ten(step.decimals), scaled = roundl(value * scale);
    if (!step.digits)
        return true;
    if (value == floorl(value)) /* It may be too large to scale exactly. */
        return fmodl(fmodl(value, step.digits) * scale, step.digits) == 0;
    return (double)(scaled / scale) == (double)value && fmodl(scaled, step.digits) == 0;
}

/* ---- Decimal text ---- */

/* The fewest significant digits that read back as the value. */
static int shortest_precision(double value, int *exponent)
{
    char text[32];
    int precision = 0;
    do
        snprintf(text, sizeof text, "%.*e", precision++, value);
    while (precision < DBL_DECIMAL_DIG && strtod(text, NULL) != value);
    *exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    return precision;
}

static const char *decimal_write(char *text, long double magnitude)
{
    int exponent = 0;
    int precision = magnitude == floorl(magnitude) ? 1 : shortest_precision(magnitude, &exponent);
    snprintf(text, TEXT_SIZE, "%.*Lf", MAX(0, precision - 1 - exponent), fabsl(magnitude));
    return text;
}

term number_constant_term(term_store *store, long double value)
{
    char text[TEXT_SIZE];
    int exponent;
    if (value == floorl(value) && fabsl(value) <= 0x1p64L)
        snprintf(text, sizeof text, "%.0Lf", value + 0.0L);
    else
        snprintf(text, sizeof text, "%.*g", shortest_precision(value, &exponent), (double)value);
    return term_string(store, text);
}

static term digits_term(term_store *store, uint32_t least, uint32_t most)
{
    return term_repeat(store, term_range(store, '0', '9', 1), least, most);
}

static term whole_term(term_store *store, uint32_t most_digits)
{
    return term_or(
        store, term_string(store, "0"),
        term_then(store, term_range(store, '1', '9', 1), digits_term(store, 0, most_digits - 1)));
}

/* Among decimals without a sign or leading zeros: the bound, and those above it or below it.
 * `fraction` is what may follow whole digits that already settle the matter. */
static term side_term(term_store *store, const char *text, bool above, term fraction)
{
    size_t whole = strcspn(text, "."), length = strlen(text);
    term any = digits_term(store, 0, UNBOUNDED);
    term rest = above ? any : term_repeat(store, term_string(store, "0"), 0, UNBOUNDED);
    if (length == whole && fraction == TERM_EMPTY)
        rest = TERM_EMPTY;
    else if (length == whole)
        rest = term_optional(store, term_then(store, term_string(store, "."), rest));
    for (size_t i = length; i-- > 0;) {
        rest = term_then(store, term_bytes(store, text + i, 1), rest);
        if (i >= whole && !above)
            rest = term_optional(store, rest);
        if (i == whole)
            continue;
        term digit =
            above ? term_range(store, text[i] + 1, '9', 1) : term_range(store, '0', text[i] - 1, 1);
        term tail = i > whole ? any
                              : term_then(store, digits_term(store, whole - i - 1, whole - i - 1),
                                          fraction);
        rest = term_or(store, rest, term_then(store, digit, tail));
    }
    term other_length =
        above ? digits_term(store, whole + 1, UNBOUNDED) : digits_term(store, 1, whole - 1);
    return term_or(store, rest, term_then(store, other_length, fraction));
}

static term between_term(term_store *store, term syntax, number_range range, term fraction)
{
    if (range.low > range.high || range.low > DBL_MAX)
        return TERM_NOTHING;
    char text[TEXT_SIZE];
    if (range.low > 0)
        syntax = term_both(store, syntax,
                           side_term(store, decimal_write(text, range.low), true, fraction));
    if (range.high < DBL_MAX)
        syntax = term_both(store, syntax,
                           side_term(store, decimal_write(text, range.high), false, fraction));
    return syntax;
}

/* ---- Forms. Each takes a range of magnitudes. ---- */

static term step_apply(term_store *store, term t, number_step step)
{
    return step.digits ? term_both(store, t, term_multiple(store, step.digits, step.decimals)) : t;
}

static uint32_t digits_needed(long double low)
{
    return low < 1e19L ? MOST_DIGITS : (uint32_t)snprintf(NULL, 0, "%.0Lf", MIN(low, DBL_MAX)) + 1;
}

static term integers_term(term_store *store, number_range range, number_step step)
{
    /* A reader divides by a fractional step in floating point. */
    uint32_t digits = step.decimals ? EXACT_DIGITS - step.decimals : digits_needed(range.low);
    term syntax = step_apply(store, whole_term(store, digits), step);
    return between_term(store, syntax, (number_range){ceill(range.low), floorl(range.high)},
                        TERM_EMPTY);
}

static term exponents_term(term_store *store, int first, int last)
{
    term zero = term_optional(store, term_string(store, "0")), whole = whole_term(store, 3);
    term up = between_term(store, whole, (number_range){MAX(first, 0), last}, TERM_EMPTY);
    term down = between_term(store, whole, (number_range){MAX(-last, 1), -first}, TERM_EMPTY);
    up = term_sequence(store, term_optional(store, term_string(store, "+")), zero, up);
    down = term_sequence(store, term_string(store, "-"), zero, down);
    return term_then(store, term_or(store, term_string(store, "e"), term_string(store, "E")),
                     term_or(store, up, down));
}

/* The mantissas on one side of the bound's own, whose exponent it gives. */
static term mantissas_term(term_store *store, double bound, bool above, term fraction,
                           int *exponent)
{
    char text[32];
    snprintf(text, sizeof text, "%.*e", shortest_precision(bound, exponent) - 1, bound);
    text[strcspn(text, "e")] = '\0';
    return side_term(store, text, above, term_optional(store, fraction));
}

/* With one digit before the point. */
static term scientific_term(term_store *store, double low, double high, term fraction)
{
    low = MAX(low, DBL_MIN);
    high = MIN(high, DBL_MAX);
    if (low > high)
        return TERM_NOTHING;
    int first, last;
    term any = term_then(store, term_range(store, '1', '9', 1), term_optional(store, fraction));
    term lowest = term_both(store, any, mantissas_term(store, low, true, fraction, &first));
    term highest = term_both(store, any, mantissas_term(store, high, false, fraction, &last));
    if (first == last)
        return term_then(store, term_both(store, lowest, highest),
                         exponents_term(store, first, last));
    term edges = term_or(store, term_then(store, lowest, exponents_term(store, first, first)),
                         term_then(store, highest, exponents_term(store, last, last)));
    return term_or(store, edges, term_then(store, any, exponents_term(store, first + 1, last - 1)));
}

static term decimals_term(term_store *store, number_range range, number_step step, bool any_form)
{
    double low = (double)range.low, high = (double)range.high;
    low = low < range.low ? nextafter(low, INFINITY) : low;
    high = high > range.high ? nextafter(high, -INFINITY) : high;
    uint32_t decimals = step.digits ? step.decimals : any_form ? MOST_DIGITS : SHORT_DECIMALS;
    uint32_t digits = any_form && !step.digits ? digits_needed(low) : EXACT_DIGITS - decimals;
    term point = term_string(store, "."), whole = whole_term(store, digits), fraction;
    if (any_form)
        fraction = term_then(store, point, digits_term(store, 1, decimals));
    else if (decimals > 0)
        fraction = term_sequence(store, point, digits_term(store, 0, decimals - 1),
                                 term_range(store, '1', '9', 1));
    else
        return TERM_NOTHING;
    term syntax = step_apply(store, term_then(store, whole, fraction), step);
    if (any_form && step.digits && !decimals)
        syntax = term_then(store, step_apply(store, whole, step), term_string(store, ".0"));
    term plain = between_term(store, syntax, (number_range){low, high},
                              term_then(store, point, digits_term(store, 1, MAX(decimals, 1))));
    if (!any_form || step.digits || low > high)
        return plain;
    return term_or(store, plain, scientific_term(store, low, high, fraction));
}

/* Decimals that stay clear of an integer when they are rounded. */
static term broken_term(term_store *store)
{
    static const char text[] =
        "(?:\\d{1,9}\\.(?!0{6}|9{6})|0\\.0+)\\d*[1-9]\\d*|[\\d.]+[eE]-0?(?:[2-9]|[1-9]\\d+)";
    term result;
    regex_compile(store, text, sizeof text - 1, (regex_options){0}, &result, NULL);
    return result;
}

static term magnitudes_term(term_store *store, number_range range, number_step step, unsigned forms,
                            bool negative)
{
    if (range.high < 0 || (negative && range.high == 0))
        return TERM_NOTHING;
    term result = TERM_NOTHING;
    if (forms & NUMBER_INTEGERS)
        result = integers_term(store, (number_range){MAX(range.low, negative), range.high}, step);
    range.low = MAX(range.low, 0);
    if (forms & ~NUMBER_INTEGERS)
        result = term_or(store, result, decimals_term(store, range, step, forms & NUMBER_ANY_FORM));
    return forms == NUMBER_ANY_FORM ? term_both(store, result, broken_term(store)) : result;
}

term number_term(term_store *store, number_range range, number_step step, unsigned forms)
{
    term positive = magnitudes_term(store, range, step, forms, false);
    term negative =
        magnitudes_term(store, (number_range){-range.high, -range.low}, step, forms, true);
    return term_or(store, positive, term_then(store, term_string(store, "-"), negative));
}

term number_multiples_term(term_store *store, number_step step)
{
    return term_then(store, term_optional(store, term_string(store, "-")),
                     term_multiple(store, step.digits, step.decimals));
}
