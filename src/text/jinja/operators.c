/* The binary operators, with Python's rules for each pair of types. */
#include <math.h>

#include "text/jinja/values/render.h"

const char *const operator_spellings[] = {
    [OPERATOR_ADD] = "+",         [OPERATOR_SUBTRACT] = "-",      [OPERATOR_MULTIPLY] = "*",
    [OPERATOR_DIVIDE] = "/",      [OPERATOR_FLOOR_DIVIDE] = "//", [OPERATOR_MODULO] = "%",
    [OPERATOR_POWER] = "**",      [OPERATOR_CONCATENATE] = "~",   [OPERATOR_EQUAL] = "==",
    [OPERATOR_UNEQUAL] = "!=",    [OPERATOR_LESS] = "<",          [OPERATOR_AT_MOST] = "<=",
    [OPERATOR_GREATER] = ">",     [OPERATOR_AT_LEAST] = ">=",     [OPERATOR_IN] = "in",
    [OPERATOR_NOT_IN] = "not in",
};

static _Noreturn void fail_overflow(render *run)
{
    render_fail(run, "an integer does not fit in 64 bits");
}

static value checked_integer(render *run, integer number)
{
    if (number > UINT64_MAX || number < -(integer)UINT64_MAX)
        fail_overflow(run);
    return value_integer(number);
}

value value_truncated(render *run, double number)
{
    if (!(fabs(number) < 0x1p64))
        fail_overflow(run);
    return value_integer((integer)number);
}

static value multiply_integers(render *run, integer left, integer right)
{
    if (fabs((double)left * (double)right) > 0x1p65)
        fail_overflow(run);
    return checked_integer(run, left * right);
}

static value raise_integer(render *run, integer base, integer exponent)
{
    value result = value_integer(1);
    for (; exponent > 0; exponent >>= 1) {
        render_charge(run, 1);
        if (exponent & 1)
            result = multiply_integers(run, result.integer, base);
        if (exponent > 1)
            base = multiply_integers(run, base, base).integer;
    }
    return result;
}

static value apply_to_integers(render *run, operator_kind kind, integer left, integer right)
{
    if (kind == OPERATOR_ADD || kind == OPERATOR_SUBTRACT)
        return checked_integer(run, kind == OPERATOR_ADD ? left + right : left - right);
    if (kind == OPERATOR_MULTIPLY)
        return multiply_integers(run, left, right);
    if (kind == OPERATOR_POWER)
        return raise_integer(run, left, right);
    if (right == 0)
        render_fail(run, "division by zero");
    integer remainder = left % right;
    if (remainder != 0 && (remainder < 0) != (right < 0))
        remainder += right;
    return value_integer(kind == OPERATOR_MODULO ? remainder : (left - remainder) / right);
}

static double apply_to_floats(render *run, operator_kind kind, double left, double right)
{
    if (kind == OPERATOR_ADD || kind == OPERATOR_SUBTRACT)
        return kind == OPERATOR_ADD ? left + right : left - right;
    if (kind == OPERATOR_MULTIPLY)
        return left * right;
    if (kind == OPERATOR_POWER) {
        double power = pow(left, right);
        if (!isfinite(power) && isfinite(left) && isfinite(right))
            render_fail(run, "%g ** %g is no finite real number", left, right);
        return power;
    }
    if (right == 0)
        render_fail(run, "division by zero");
    if (kind == OPERATOR_DIVIDE)
        return left / right;
    double remainder = fmod(left, right);
    bool wraps = remainder != 0 && (remainder < 0) != (right < 0);
    if (kind == OPERATOR_MODULO)
        return copysign(wraps ? remainder + right : remainder, right);
    return copysign(round((left - remainder) / right) - wraps, left / right);
}

static bool is_list_or_tuple(value subject)
{
    return subject.kind == VALUE_LIST || subject.kind == VALUE_TUPLE;
}

static value add_strings(render *run, value left, value right)
{
    if (left.safe || right.safe) {
        left = value_escaped(run, left);
        right = value_escaped(run, right);
    }
    text_append(run, &left.text, right.text);
    return left;
}

static value repeat(render *run, value subject, int64_t times)
{
    if (subject.kind == VALUE_STRING) {
        text out = TEXT("");
        text_repeat(run, &out, subject.text, times);
        return value_string_like(subject, out);
    }
    list *out = list_new(run);
    for (int64_t i = 0; i < times && subject.list->count > 0; i++)
        list_extend(run, out, subject.list);
    return value_holding(subject.kind, out);
}

static value apply_arithmetic(render *run, operator_kind kind, value left, value right)
{
    if (value_is_whole(left) && value_is_whole(right) && kind != OPERATOR_DIVIDE &&
        (kind != OPERATOR_POWER || right.integer >= 0))
        return apply_to_integers(run, kind, left.integer, right.integer);
    if (value_is_number(left) && value_is_number(right))
        return value_float(
            apply_to_floats(run, kind, value_as_real(run, left), value_as_real(run, right)));
    if (kind == OPERATOR_ADD && left.kind == VALUE_STRING && right.kind == VALUE_STRING)
        return add_strings(run, left, right);
    if (kind == OPERATOR_ADD && is_list_or_tuple(left) && left.kind == right.kind) {
        list *sum = list_copy(run, left.list);
        list_extend(run, sum, right.list);
        return value_holding(left.kind, sum);
    }
    if (kind == OPERATOR_MULTIPLY && (value_is_whole(left) || value_is_whole(right))) {
        value repeated = value_is_whole(left) ? right : left;
        if (repeated.kind == VALUE_STRING || is_list_or_tuple(repeated))
            return repeat(run, repeated, value_as_index(run, value_is_whole(left) ? left : right));
    }
    if (kind == OPERATOR_MODULO && left.kind == VALUE_STRING)
        return format_percent(run, left, right);
    if (left.kind == VALUE_UNDEFINED || right.kind == VALUE_UNDEFINED)
        value_refuse(run, left.kind == VALUE_UNDEFINED ? left : right, "a value");
    render_fail(run, "cannot apply '%s' to %s and %s", operator_spellings[kind],
                value_type_name(left), value_type_name(right));
}

value operator_apply(render *run, operator_kind kind, value left, value right)
{
    switch (kind) {
    case OPERATOR_CONCATENATE:
        return add_strings(run, value_string(value_text(run, left)),
                           value_string(value_text(run, right)));
    case OPERATOR_EQUAL:
    case OPERATOR_UNEQUAL:
        return value_boolean(value_equal(run, left, right) == (kind == OPERATOR_EQUAL));
    case OPERATOR_LESS:
        return value_boolean(value_order(run, left, right) < 0);
    case OPERATOR_AT_MOST:
        return value_boolean(value_order(run, left, right) <= 0);
    case OPERATOR_GREATER:
        return value_boolean(value_order(run, left, right) > 0);
    case OPERATOR_AT_LEAST:
        return value_boolean(value_order(run, left, right) >= 0);
    case OPERATOR_IN:
    case OPERATOR_NOT_IN:
        return value_boolean(value_contains(run, right, left) == (kind == OPERATOR_IN));
    default:
        return apply_arithmetic(run, kind, left, right);
    }
}
