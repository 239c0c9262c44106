/* What can follow `is`. */
#include "text/jinja/builtins.h"

#define KIND(name) (1 << VALUE_##name)

/* The variant is a set of kinds. */
static value is_kind(render *run, const arguments *given)
{
    (void)run;
    return value_boolean(given->variant >> given->self.kind & 1);
}

static value is_boolean(render *run, const arguments *given)
{
    (void)run;
    return value_boolean(given->self.kind == VALUE_BOOLEAN &&
                         given->self.integer == given->variant);
}

static value is_iterable(render *run, const arguments *given)
{
    (void)run;
    return value_boolean(value_is_iterable(given->self));
}

static value is_escaped(render *run, const arguments *given)
{
    (void)run;
    return value_boolean(given->self.safe);
}

/* The variant is the remainder, and the divisor 2 unless given. */
static value has_remainder(render *run, const arguments *given)
{
    value divisor = value_or(given->at[0], value_integer(2));
    value remainder = operator_apply(run, OPERATOR_MODULO, given->self, divisor);
    return value_boolean(value_equal(run, remainder, value_integer(given->variant)));
}

static value has_case(render *run, const arguments *given)
{
    return value_boolean(string_has_case(run, value_text(run, given->self), given->variant));
}

static value is_same(render *run, const arguments *given)
{
    value left = given->self;
    value right = given->at[0];
    if (left.kind != right.kind || left.kind == VALUE_UNDEFINED)
        return value_boolean(false);
    return value_boolean((left.kind < VALUE_LIST || left.list == right.list) &&
                         value_equal(run, left, right));
}

static value compares(render *run, const arguments *given)
{
    return operator_apply(run, given->variant, given->self, given->at[0]);
}

const builtin predicates[] = {
    {"defined", is_kind, "", ~KIND(UNDEFINED)},
    {"undefined", is_kind, "", KIND(UNDEFINED)},
    {"none", is_kind, "", KIND(NONE)},
    {"boolean", is_kind, "", KIND(BOOLEAN)},
    {"integer", is_kind, "", KIND(INTEGER)},
    {"float", is_kind, "", KIND(FLOAT)},
    {"number", is_kind, "", KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", is_kind, "", KIND(STRING)},
    {"mapping", is_kind, "", KIND(DICT)},
    {"sequence", is_kind, "",
     KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT)},
    {"callable", is_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"iterable", is_iterable, "", 0},
    {"escaped", is_escaped, "", 0},
    {"true", is_boolean, "", true},
    {"false", is_boolean, "", false},
    {"odd", has_remainder, "", 1},
    {"even", has_remainder, "", 0},
    {"divisibleby", has_remainder, "num", 0},
    {"lower", has_case, "", CASE_LOWER},
    {"upper", has_case, "", CASE_UPPER},
    {"sameas", is_same, "other", 0},
    {"in", compares, "seq", OPERATOR_IN},
    {"==", compares, "other", OPERATOR_EQUAL},
    {"eq", compares, "other", OPERATOR_EQUAL},
    {"equalto", compares, "other", OPERATOR_EQUAL},
    {"!=", compares, "other", OPERATOR_UNEQUAL},
    {"ne", compares, "other", OPERATOR_UNEQUAL},
    {"<", compares, "other", OPERATOR_LESS},
    {"lt", compares, "other", OPERATOR_LESS},
    {"lessthan", compares, "other", OPERATOR_LESS},
    {"<=", compares, "other", OPERATOR_AT_MOST},
    {"le", compares, "other", OPERATOR_AT_MOST},
    {">", compares, "other", OPERATOR_GREATER},
    {"gt", compares, "other", OPERATOR_GREATER},
    {"greaterthan", compares, "other", OPERATOR_GREATER},
    {">=", compares, "other", OPERATOR_AT_LEAST},
    {"ge", compares, "other", OPERATOR_AT_LEAST},
    {0},
};
