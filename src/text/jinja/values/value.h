/* The values that a template computes with. They behave as Python's do.
 * What they point to belongs to the render's heap, or to the compiled template. */
#pragma once

#include "text/jinja/values/text.h"

/* Wide enough for both int64_t and uint64_t, which is the range that values are held to. */
typedef __int128 integer __attribute__((aligned(8)));

typedef enum {
    VALUE_ABSENT, /* An optional argument that was left out; templates never see one. */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    /* From here on, a value has a `list`. */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_KEYS, /* What a dict's keys(), values() and items() give. */
    VALUE_VALUES,
    VALUE_ITEMS,
    VALUE_GENERATOR, /* Always true, has no length, and yields each item once. */
    VALUE_DICT,      /* The list holds key, value, key, value... */
    VALUE_NAMESPACE, /* Likewise. */
    VALUE_LOOP,      /* The list is the start of a `loop`. */
    VALUE_MACRO,     /* The list is the scope that it was defined in. */
    VALUE_FUNCTION,  /* The list holds a method's owner, or is NULL. */
} value_kind;

typedef struct list list;

typedef struct {
    value_kind kind;
    bool safe; /* A string marked by `safe`: what is added to it gets HTML escapes. */
    union {
        integer integer; /* A boolean's too. */
        struct {
            double real;
            const char *spelling; /* How to print it, or NULL. */
        };
        text text; /* A string, or the name that was undefined. */
        struct {
            list *list;
            union {
                const struct node *macro;
                const struct builtin *function;
            };
        };
    };
} value;

struct list {
    heap_object header;
    value *items;
    size_t count;
    size_t capacity;
    list *outer; /* A scope is a dict, and this the scope around it. */
    list *aside; /* More that a loop keeps alive. */
};

#define NONE ((value){.kind = VALUE_NONE})

static inline value value_undefined(text name)
{
    return (value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline value value_boolean(bool truth)
{
    return (value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline value value_integer(integer number)
{
    return (value){.kind = VALUE_INTEGER, .integer = number};
}

static inline value value_float(double number)
{
    return (value){.kind = VALUE_FLOAT, .real = number};
}

static inline value value_string(text string)
{
    return (value){.kind = VALUE_STRING, .text = string};
}

/* A string that is `safe` if `model` is. */
static inline value value_string_like(value model, text string)
{
    return (value){.kind = VALUE_STRING, .safe = model.safe, .text = string};
}

static inline value value_holding(value_kind kind, list *items)
{
    return (value){.kind = kind, .list = items};
}

static inline bool value_is_whole(value subject)
{
    return subject.kind == VALUE_BOOLEAN || subject.kind == VALUE_INTEGER;
}

static inline bool value_is_number(value subject)
{
    return value_is_whole(subject) || subject.kind == VALUE_FLOAT;
}

/* A list, tuple or range. */
static inline bool value_is_array(value subject)
{
    return subject.kind >= VALUE_LIST && subject.kind <= VALUE_RANGE;
}

/* Neither left out nor None. */
static inline bool value_is_given(value argument)
{
    return argument.kind != VALUE_ABSENT && argument.kind != VALUE_NONE;
}

static inline value value_or(value argument, value fallback)
{
    return argument.kind == VALUE_ABSENT ? fallback : argument;
}

/* ---- value.c: what every type can be asked ---- */

const char *value_type_name(value subject);
/* Fails with "expected <wanted>, found <type>", or by naming what is undefined. */
_Noreturn void value_refuse(render *run, value subject, const char *wanted);
/* Each of these refuses a value of another type. */
text value_as_text(render *run, value subject);
double value_as_real(render *run, value subject);
/* Saturates far beyond any length, so that sums of indexes cannot overflow. */
int64_t value_as_index(render *run, value subject);

bool value_is_true(value subject);
bool value_is_iterable(value subject);
bool value_is_hashable(render *run, value subject);
void value_check_hashable(render *run, value subject);
size_t value_length(render *run, value subject);
/* What iterating gives; uses a generator up. May be the value's own list, so only read it. */
list *value_items(render *run, value subject);
bool value_equal(render *run, value left, value right);
/* -1, 0 or 1; NaN where a NaN decides. Fails on types that have no order. */
double value_order(render *run, value left, value right);
bool value_contains(render *run, value whole, value part);

/* ---- list.c: lists and dicts ---- */

list *list_new(render *run);
void list_push(render *run, list *items, value item);
/* `more` may be `items` itself. */
void list_extend(render *run, list *items, const list *more);
list *list_copy(render *run, const list *items);
value list_remove(render *run, list *items, size_t index);
/* The index of the first equal item, or the count. */
size_t list_find(render *run, const list *items, value item);
void list_reverse(render *run, list *items);
/* A new list of the items, in the stable order of their `keys`. */
list *list_sorted(render *run, const list *items, const list *keys, bool descending);

/* NULL if absent. Valid until the dict grows. */
value *dict_find(render *run, const list *dict, value key);
void dict_set(render *run, list *dict, value key, value item);
/* `view` is VALUE_KEYS, VALUE_VALUES or VALUE_ITEMS. */
list *dict_view(render *run, const list *dict, value_kind view);

/* ---- access.c: a.b, a[b] and a[b:c:d], the first two undefined where there is none ---- */

value value_attribute(render *run, value owner, text name);
value value_item(render *run, value owner, value key);
value value_slice(render *run, value owner, value start, value stop, value step);

/* ---- operators.c ---- */

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_UNEQUAL,
    OPERATOR_LESS,
    OPERATOR_AT_MOST,
    OPERATOR_GREATER,
    OPERATOR_AT_LEAST,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} operator_kind;

/* How each is written, by operator_kind. */
extern const char *const operator_spellings[];
value operator_apply(render *run, operator_kind kind, value left, value right);
/* Rounds towards zero; fails if no integer value is that large. */
value value_truncated(render *run, double number);

/* ---- print.c and format.c: values as text ---- */

/* Python's str and repr. */
text value_text(render *run, value subject);
text value_repr(render *run, value subject);
/* The value as a `safe` string, with HTML escapes unless it is one already. */
value value_escaped(render *run, value subject);
/* `pattern % operand`, and `pattern.format(*positional, **named)`. */
value format_percent(render *run, value pattern, value operand);
value format_braces(render *run, value pattern, const list *positional, const list *named);

/* ---- json.c ---- */

typedef struct {
    bool ascii_only;
    bool sort_keys;
    bool indented;
    text indent;
    text item_separator;
    text key_separator;
} json_style;

struct json_object;
value value_from_json(render *run, struct json_object *json, bool from_request);
text value_to_json(render *run, value subject, const json_style *style);
