/* What every type can be asked: truth, length, items, equality and order. */
#include <math.h>

#include "text/jinja/values/render.h"

const char *value_type_name(value subject)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",    [VALUE_UNDEFINED] = "undefined",
        [VALUE_NONE] = "none",         [VALUE_BOOLEAN] = "boolean",
        [VALUE_INTEGER] = "integer",   [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "string",     [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",       [VALUE_RANGE] = "range",
        [VALUE_KEYS] = "dict_keys",    [VALUE_VALUES] = "dict_values",
        [VALUE_ITEMS] = "dict_items",  [VALUE_GENERATOR] = "generator",
        [VALUE_DICT] = "dict",         [VALUE_NAMESPACE] = "namespace",
        [VALUE_LOOP] = "loop",         [VALUE_MACRO] = "macro",
        [VALUE_FUNCTION] = "function",
    };
    return names[subject.kind];
}

void value_refuse(render *run, value subject, const char *wanted)
{
    if (subject.kind == VALUE_UNDEFINED)
        render_fail(run, "'%.*s' is undefined", TEXT_SHOWN(subject.text));
    render_fail(run, "expected %s, found %s", wanted, value_type_name(subject));
}

text value_as_text(render *run, value subject)
{
    if (subject.kind != VALUE_STRING)
        value_refuse(run, subject, "a string");
    return subject.text;
}

double value_as_real(render *run, value subject)
{
    if (!value_is_number(subject))
        value_refuse(run, subject, "a number");
    return subject.kind == VALUE_FLOAT ? subject.real : (double)subject.integer;
}

int64_t value_as_index(render *run, value subject)
{
    const int64_t far = INT64_C(1) << 60;
    if (!value_is_whole(subject))
        value_refuse(run, subject, "an integer");
    return (int64_t)MAX(-far, MIN(subject.integer, far));
}

/* Has both a length and a list. */
static bool is_collection(value subject)
{
    return subject.kind >= VALUE_LIST && subject.kind <= VALUE_DICT &&
           subject.kind != VALUE_GENERATOR;
}

bool value_is_true(value subject)
{
    if (value_is_whole(subject))
        return subject.integer != 0;
    if (subject.kind == VALUE_FLOAT)
        return subject.real != 0;
    if (subject.kind == VALUE_STRING)
        return subject.text.length > 0;
    return is_collection(subject) ? subject.list->count > 0 : subject.kind > VALUE_NONE;
}

bool value_is_iterable(value subject)
{
    return subject.kind == VALUE_UNDEFINED ||
           (subject.kind >= VALUE_STRING && subject.kind <= VALUE_DICT);
}

bool value_is_hashable(render *run, value subject)
{
    if (subject.kind != VALUE_TUPLE)
        return !is_collection(subject) || subject.kind == VALUE_RANGE ||
               subject.kind == VALUE_VALUES;
    guard_check_stack(&run->guard);
    render_charge(run, subject.list->count);
    for (size_t i = 0; i < subject.list->count; i++)
        if (!value_is_hashable(run, subject.list->items[i]))
            return false;
    return true;
}

void value_check_hashable(render *run, value subject)
{
    if (!value_is_hashable(run, subject))
        render_fail(run, "a %s cannot be a key", value_type_name(subject));
}

size_t value_length(render *run, value subject)
{
    if (subject.kind == VALUE_UNDEFINED)
        return 0;
    if (subject.kind == VALUE_STRING)
        return subject.text.characters;
    if (!is_collection(subject))
        value_refuse(run, subject, "something with a length");
    return subject.kind == VALUE_DICT ? subject.list->count / 2 : subject.list->count;
}

list *value_items(render *run, value subject)
{
    if (!value_is_iterable(subject))
        value_refuse(run, subject, "something to iterate over");
    if (subject.kind == VALUE_DICT)
        return dict_view(run, subject.list, VALUE_KEYS);
    if (is_collection(subject))
        return subject.list;
    list *items = list_new(run);
    if (subject.kind == VALUE_GENERATOR) {
        list_extend(run, items, subject.list);
        subject.list->count = 0;
    }
    for (size_t at = 0; subject.kind == VALUE_STRING && at < subject.text.length;) {
        size_t start = at;
        text_next(run, subject.text, &at);
        list_push(run, items, value_string(text_slice(run, subject.text, start, at)));
    }
    return items;
}

/* A long double holds every integer value exactly. */
static double order_numbers(value left, value right)
{
    if (value_is_whole(left) && value_is_whole(right))
        return (left.integer > right.integer) - (left.integer < right.integer);
    long double first = left.kind == VALUE_FLOAT ? left.real : (long double)left.integer;
    long double second = right.kind == VALUE_FLOAT ? right.real : (long double)right.integer;
    return first < second ? -1 : first > second ? 1 : first == second ? 0 : NAN;
}

static size_t count_equal_start(render *run, const list *left, const list *right)
{
    guard_check_stack(&run->guard);
    size_t at = 0;
    while (at < left->count && at < right->count &&
           value_equal(run, left->items[at], right->items[at]))
        at++;
    return at;
}

static bool is_subset(render *run, value part, value whole)
{
    guard_check_stack(&run->guard);
    for (size_t at = 0; at < part.list->count; at++) {
        value item = part.list->items[at];
        if (part.kind == VALUE_DICT) {
            const value *other = dict_find(run, whole.list, item);
            if (!other || !value_equal(run, part.list->items[++at], *other))
                return false;
        } else if (!value_contains(run, whole, item)) {
            return false;
        }
    }
    return true;
}

bool value_equal(render *run, value left, value right)
{
    render_charge(run, 1);
    if (value_is_number(left) && value_is_number(right))
        return order_numbers(left, right) == 0;
    if (left.kind != right.kind)
        return false;
    if (left.kind == VALUE_STRING) {
        if (left.text.length == right.text.length)
            render_charge(run, left.text.length / BYTES_PER_STEP);
        return text_equal(left.text, right.text);
    }
    if (left.kind < VALUE_LIST)
        return true;
    if (left.list == right.list)
        return left.kind < VALUE_MACRO || left.macro == right.macro;
    if (!is_collection(left) || left.kind == VALUE_VALUES || left.list->count != right.list->count)
        return false;
    return value_is_array(left) ? count_equal_start(run, left.list, right.list) == left.list->count
                                : is_subset(run, left, right);
}

static double order_sizes(size_t left, size_t right)
{
    return (left > right) - (left < right);
}

double value_order(render *run, value left, value right)
{
    render_charge(run, 1);
    if (value_is_number(left) && value_is_number(right))
        return order_numbers(left, right);
    if (left.kind == VALUE_STRING && right.kind == VALUE_STRING) {
        size_t shared = MIN(left.text.length, right.text.length);
        render_charge(run, shared / BYTES_PER_STEP);
        int order = memcmp(left.text.bytes, right.text.bytes, shared);
        return order ? copysign(1, order) : order_sizes(left.text.length, right.text.length);
    }
    if (left.kind == right.kind && (left.kind == VALUE_LIST || left.kind == VALUE_TUPLE)) {
        size_t at = count_equal_start(run, left.list, right.list);
        if (at < left.list->count && at < right.list->count)
            return value_order(run, left.list->items[at], right.list->items[at]);
        return order_sizes(left.list->count, right.list->count);
    }
    if (left.kind == VALUE_UNDEFINED || right.kind == VALUE_UNDEFINED)
        value_refuse(run, left.kind == VALUE_UNDEFINED ? left : right, "a value");
    render_fail(run, "cannot order %s and %s", value_type_name(left), value_type_name(right));
}

bool value_contains(render *run, value whole, value part)
{
    if (whole.kind == VALUE_STRING)
        return text_find(run, whole.text, value_as_text(run, part), 0) >= 0;
    if (whole.kind == VALUE_DICT || whole.kind == VALUE_KEYS)
        value_check_hashable(run, part);
    if (whole.kind == VALUE_DICT)
        return dict_find(run, whole.list, part);
    const list *items = value_items(run, whole);
    size_t index = list_find(run, items, part);
    /* A generator is used only as far as the match. */
    for (size_t rest = index + 1; whole.kind == VALUE_GENERATOR && rest < items->count; rest++)
        list_push(run, whole.list, items->items[rest]);
    return index < items->count;
}
