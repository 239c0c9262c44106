/* The filters that go through a value's items. */
#include "text/jinja/builtins.h"

/* A part of a path that is all digits is an index. */
static value path_key(value part)
{
    int64_t index = 0;
    for (size_t at = 0; at < part.text.length; at++) {
        if (part.text.bytes[at] < '0' || part.text.bytes[at] > '9')
            return part;
        index = MIN(index * 10 + part.text.bytes[at] - '0', INT32_MAX);
    }
    return part.text.length > 0 ? value_integer(index) : part;
}

/* What a path such as "function.name" leads to from each item; the items themselves if no path is
 * given. A `fallback` that is given replaces what is undefined. */
static list *pluck(render *run, const list *items, value path, value fallback)
{
    list *found = list_copy(run, items);
    if (!value_is_given(path))
        return found;
    const list *keys = path.kind == VALUE_STRING ? string_split(run, path, TEXT("."), -1)
                                                 : &(list){.items = &path, .count = 1};
    for (size_t k = 0; k < keys->count; k++) {
        value key = path.kind == VALUE_STRING ? path_key(keys->items[k]) : path;
        render_charge(run, found->count);
        for (size_t i = 0; i < found->count; i++) {
            value item = value_item(run, found->items[i], key);
            found->items[i] =
                item.kind == VALUE_UNDEFINED && value_is_given(fallback) ? fallback : item;
        }
    }
    return found;
}

/* What the items are compared by. */
static list *comparison_keys(render *run, const list *items, value case_sensitive, value path)
{
    list *keys = pluck(run, items, path, NONE);
    for (size_t i = 0; i < keys->count && !value_is_true(case_sensitive); i++)
        if (keys->items[i].kind == VALUE_STRING)
            keys->items[i].text = text_recased(run, keys->items[i].text, CASE_LOWER);
    return keys;
}

static value filter_length(render *run, const arguments *given)
{
    return value_integer(value_length(run, given->self));
}

static value filter_list(render *run, const arguments *given)
{
    return value_holding(VALUE_LIST, list_copy(run, value_items(run, given->self)));
}

static value filter_first(render *run, const arguments *given)
{
    bool consumed = given->self.kind == VALUE_GENERATOR;
    list *items = consumed ? given->self.list : value_items(run, given->self);
    if (items->count == 0)
        return value_undefined(TEXT("the first of no items"));
    return consumed ? list_remove(run, items, 0) : items->items[0];
}

static value filter_last(render *run, const arguments *given)
{
    if (value_length(run, given->self) == 0)
        return value_undefined(TEXT("the last of no items"));
    if (given->self.kind == VALUE_STRING)
        return value_item(run, given->self, value_integer(-1));
    const list *items = value_items(run, given->self);
    return items->items[items->count - 1];
}

static value filter_reverse(render *run, const arguments *given)
{
    if (given->self.kind == VALUE_STRING)
        return value_slice(run, given->self, NONE, NONE, value_integer(-1));
    list *items = filter_list(run, given).list;
    list_reverse(run, items);
    return value_holding(given->self.kind == VALUE_GENERATOR ? VALUE_LIST : VALUE_GENERATOR, items);
}

static value filter_join(render *run, const arguments *given)
{
    const list *items = pluck(run, value_items(run, given->self), given->at[1], NONE);
    return value_string(string_join(run, value_text(run, given->at[0]), items));
}

static value filter_sum(render *run, const arguments *given)
{
    const list *items = pluck(run, value_items(run, given->self), given->at[0], NONE);
    value sum = value_or(given->at[1], value_integer(0));
    if (sum.kind == VALUE_STRING)
        render_fail(run, "'sum' does not add strings; use 'join'");
    render_charge(run, items->count);
    for (size_t i = 0; i < items->count; i++)
        sum = operator_apply(run, OPERATOR_ADD, sum, items->items[i]);
    return sum;
}

static list *read_pairs(render *run, value dict)
{
    if (dict.kind != VALUE_DICT)
        value_refuse(run, dict, "a dict");
    return dict_view(run, dict.list, VALUE_ITEMS);
}

static value filter_items(render *run, const arguments *given)
{
    bool undefined = given->self.kind == VALUE_UNDEFINED;
    return value_holding(VALUE_GENERATOR, undefined ? list_new(run) : read_pairs(run, given->self));
}

static value filter_dictsort(render *run, const arguments *given)
{
    text by = value_as_text(run, value_or(given->at[1], value_string(TEXT("key"))));
    if (!text_is(by, "key") && !text_is(by, "value"))
        render_fail(run, "'dictsort' sorts by 'key' or by 'value'");
    const list *pairs = read_pairs(run, given->self);
    const list *keys =
        comparison_keys(run, pairs, given->at[0], value_integer(text_is(by, "value")));
    return value_holding(VALUE_LIST, list_sorted(run, pairs, keys, value_is_true(given->at[2])));
}

/* Several paths may be given, with commas between them. */
static value filter_sort(render *run, const arguments *given)
{
    const list *items = value_items(run, given->self);
    value path = given->at[2];
    const list *paths = path.kind == VALUE_STRING ? string_split(run, path, TEXT(","), -1)
                                                  : &(list){.items = &path, .count = 1};
    list *rows = list_new(run);
    for (size_t i = 0; i < items->count; i++)
        list_push(run, rows, value_holding(VALUE_LIST, list_new(run)));
    for (size_t p = 0; p < paths->count; p++) {
        const list *column = comparison_keys(run, items, given->at[1], paths->items[p]);
        for (size_t i = 0; i < items->count; i++)
            list_push(run, rows->items[i].list, column->items[i]);
    }
    return value_holding(VALUE_LIST, list_sorted(run, items, rows, value_is_true(given->at[0])));
}

static value filter_unique(render *run, const arguments *given)
{
    const list *items = value_items(run, given->self);
    const list *keys = comparison_keys(run, items, given->at[0], given->at[1]);
    list *firsts = list_new(run);
    for (size_t i = 0; i < items->count; i++)
        if (!dict_find(run, firsts, keys->items[i]))
            dict_set(run, firsts, keys->items[i], items->items[i]);
    return value_holding(VALUE_GENERATOR, dict_view(run, firsts, VALUE_VALUES));
}

/* The variant is the order in which a better item stands to the best so far. */
static value filter_extreme(render *run, const arguments *given)
{
    const list *items = value_items(run, given->self);
    if (items->count == 0)
        return value_undefined(TEXT("the extreme of no items"));
    const list *keys = comparison_keys(run, items, given->at[0], given->at[1]);
    size_t best = 0;
    for (size_t i = 1; i < items->count; i++)
        if (value_order(run, keys->items[i], keys->items[best]) == given->variant)
            best = i;
    return items->items[best];
}

static value filter_batch(render *run, const arguments *given)
{
    const list *items = value_items(run, given->self);
    int64_t size = value_as_index(run, given->at[0]);
    if (size < 1)
        render_fail(run, "a batch holds at least one item");
    list *batches = list_new(run);
    for (size_t start = 0; start < items->count; start += (size_t)size) {
        size_t count = MIN((size_t)size, items->count - start);
        list *batch = list_copy(run, &(list){.items = items->items + start, .count = count});
        for (; value_is_given(given->at[1]) && batch->count < (size_t)size; render_charge(run, 1))
            list_push(run, batch, given->at[1]);
        list_push(run, batches, value_holding(VALUE_LIST, batch));
    }
    return value_holding(VALUE_GENERATOR, batches);
}

/* Replaces each item with what a filter or test makes of it. The positional argument at `first`
 * names that, and it gets all later arguments. */
static void apply_to_each(render *run, const arguments *given, size_t first, bool is_test,
                          list *items)
{
    if (first >= given->rest->count)
        render_fail(run, "'map' needs a filter's name, or an attribute");
    text name = value_as_text(run, given->rest->items[first]);
    const builtin *function = is_test ? predicate_find(name) : filter_find(name);
    if (!function)
        render_fail(run, "there is no %s named '%.*s'", is_test ? "test" : "filter",
                    TEXT_SHOWN(name));
    list passed = {.items = given->rest->items + first + 1,
                   .count = given->rest->count - first - 1};
    for (size_t i = 0; i < items->count; i++)
        items->items[i] = builtin_call(run, function, items->items[i], &passed, given->named);
}

static value filter_map(render *run, const arguments *given)
{
    if (!value_is_true(given->self))
        return value_holding(VALUE_GENERATOR, list_new(run));
    list *items = filter_list(run, given).list;
    const value *path = dict_find(run, given->named, value_string(TEXT("attribute")));
    const value *fallback = dict_find(run, given->named, value_string(TEXT("default")));
    if (path && given->rest->count == 0 && given->named->count / 2 == (fallback ? 2 : 1))
        items = pluck(run, items, *path, fallback ? *fallback : NONE);
    else
        apply_to_each(run, given, 0, false, items);
    return value_holding(VALUE_GENERATOR, items);
}

enum {
    SELECT_REJECTS = 1,
    SELECT_BY_ATTRIBUTE = 2,
};

static value filter_select(render *run, const arguments *given)
{
    list *kept = list_new(run);
    if (!value_is_true(given->self))
        return value_holding(VALUE_GENERATOR, kept);
    bool has_path = given->variant & SELECT_BY_ATTRIBUTE;
    bool wanted = !(given->variant & SELECT_REJECTS);
    if (has_path && given->rest->count == 0)
        render_fail(run, "'selectattr' and 'rejectattr' need an attribute");
    const list *items = value_items(run, given->self);
    list *verdicts = pluck(run, items, has_path ? given->rest->items[0] : NONE, NONE);
    if (given->rest->count > has_path)
        apply_to_each(run, given, has_path, true, verdicts);
    for (size_t i = 0; i < items->count; i++)
        if (value_is_true(verdicts->items[i]) == wanted)
            list_push(run, kept, items->items[i]);
    return value_holding(VALUE_GENERATOR, kept);
}

const builtin sequence_filters[] = {
    {"length", filter_length, "", 0},
    {"count", filter_length, "", 0},
    {"list", filter_list, "", 0},
    {"first", filter_first, "", 0},
    {"last", filter_last, "", 0},
    {"reverse", filter_reverse, "", 0},
    {"join", filter_join, "d? attribute?", 0},
    {"sum", filter_sum, "attribute? start?", 0},
    {"items", filter_items, "", 0},
    {"dictsort", filter_dictsort, "case_sensitive? by? reverse?", 0},
    {"sort", filter_sort, "reverse? case_sensitive? attribute?", 0},
    {"unique", filter_unique, "case_sensitive? attribute?", 0},
    {"min", filter_extreme, "case_sensitive? attribute?", -1},
    {"max", filter_extreme, "case_sensitive? attribute?", 1},
    {"batch", filter_batch, "linecount fill_with?", 0},
    {"map", filter_map, "*", 0},
    {"select", filter_select, "*", 0},
    {"reject", filter_select, "*", SELECT_REJECTS},
    {"selectattr", filter_select, "*", SELECT_BY_ATTRIBUTE},
    {"rejectattr", filter_select, "*", SELECT_BY_ATTRIBUTE | SELECT_REJECTS},
    {0},
};
