/* The methods of lists, tuples and dicts. Lists can be changed; dicts cannot. */
#include "text/jinja/builtins.h"

static value method_append(render *run, const arguments *given)
{
    list_push(run, given->self.list, given->at[0]);
    return NONE;
}

static value method_extend(render *run, const arguments *given)
{
    list_extend(run, given->self.list, value_items(run, given->at[0]));
    return NONE;
}

static value method_insert(render *run, const arguments *given)
{
    list *items = given->self.list;
    int64_t count = (int64_t)items->count;
    int64_t index = value_as_index(run, given->at[0]);
    index = index < 0 ? MAX(index + count, 0) : MIN(index, count);
    size_t after = (size_t)(count - index);
    render_charge(run, after / ITEMS_PER_STEP);
    list_push(run, items, NONE);
    memmove(items->items + index + 1, items->items + index, after * sizeof(value));
    items->items[index] = given->at[1];
    return NONE;
}

static value method_pop(render *run, const arguments *given)
{
    int64_t count = (int64_t)given->self.list->count;
    int64_t index = value_as_index(run, value_or(given->at[0], value_integer(-1)));
    if (index < -count || index >= count)
        render_fail(run, "the list has no such item to pop");
    return list_remove(run, given->self.list, (size_t)(index < 0 ? index + count : index));
}

static value method_index(render *run, const arguments *given)
{
    size_t index = list_find(run, given->self.list, given->at[0]);
    if (index == given->self.list->count)
        render_fail(run, "the item is not in the list");
    return value_integer(index);
}

static value method_remove(render *run, const arguments *given)
{
    list_remove(run, given->self.list, (size_t)method_index(run, given).integer);
    return NONE;
}

static value method_reverse(render *run, const arguments *given)
{
    list_reverse(run, given->self.list);
    return NONE;
}

static value method_clear(render *run, const arguments *given)
{
    (void)run;
    given->self.list->count = 0;
    return NONE;
}

static value method_count(render *run, const arguments *given)
{
    size_t count = 0;
    for (size_t i = 0; i < given->self.list->count; i++)
        count += value_equal(run, given->self.list->items[i], given->at[0]);
    return value_integer(count);
}

static value method_copy(render *run, const arguments *given)
{
    return value_holding(given->self.kind, list_copy(run, given->self.list));
}

static value method_get(render *run, const arguments *given)
{
    value_check_hashable(run, given->at[0]);
    const value *found = dict_find(run, given->self.list, given->at[0]);
    return found ? *found : value_or(given->at[1], NONE);
}

static value method_view(render *run, const arguments *given)
{
    return value_holding(given->variant, dict_view(run, given->self.list, given->variant));
}

const builtin list_methods[] = {
    {"append", method_append, "object", 0},
    {"extend", method_extend, "iterable", 0},
    {"insert", method_insert, "index object", 0},
    {"pop", method_pop, "index?", 0},
    {"remove", method_remove, "value", 0},
    {"reverse", method_reverse, "", 0},
    {"clear", method_clear, "", 0},
    {"copy", method_copy, "", 0},
    {"index", method_index, "value", 0},
    {"count", method_count, "value", 0},
    {0},
};

const builtin tuple_methods[] = {
    {"index", method_index, "value", 0},
    {"count", method_count, "value", 0},
    {0},
};

const builtin dict_methods[] = {
    {"get", method_get, "key default?", 0},
    {"keys", method_view, "", VALUE_KEYS},
    {"values", method_view, "", VALUE_VALUES},
    {"items", method_view, "", VALUE_ITEMS},
    {"copy", method_copy, "", 0},
    {0},
};
