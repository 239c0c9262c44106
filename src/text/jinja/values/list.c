/* Lists, and dicts as lists of keys and values in the order they were added. */
#include "text/jinja/values/render.h"

list *list_new(render *run)
{
    list *items = heap_allocate(run, sizeof *items, true);
    *items = (list){.header = items->header};
    return items;
}

void list_push(render *run, list *items, value item)
{
    if (items->count == items->capacity)
        heap_reserve_items(run, items, items->count + 1);
    items->items[items->count++] = item;
}

void list_extend(render *run, list *items, const list *more)
{
    size_t count = more->count;
    render_charge(run, 1 + count / ITEMS_PER_STEP);
    heap_reserve_items(run, items, items->count + count);
    for (size_t i = 0; i < count; i++)
        items->items[items->count++] = more->items[i];
}

list *list_copy(render *run, const list *items)
{
    list *copy = list_new(run);
    list_extend(run, copy, items);
    return copy;
}

value list_remove(render *run, list *items, size_t index)
{
    value removed = items->items[index];
    size_t after = --items->count - index;
    render_charge(run, after / ITEMS_PER_STEP);
    memmove(items->items + index, items->items + index + 1, after * sizeof(value));
    return removed;
}

size_t list_find(render *run, const list *items, value item)
{
    size_t index = 0;
    while (index < items->count && !value_equal(run, items->items[index], item))
        index++;
    return index;
}

void list_reverse(render *run, list *items)
{
    render_charge(run, items->count / ITEMS_PER_STEP);
    for (size_t low = 0, high = items->count; low + 1 < high; low++, high--) {
        value swapped = items->items[low];
        items->items[low] = items->items[high - 1];
        items->items[high - 1] = swapped;
    }
}

/* Merges each two neighbouring runs of `width` indexes from `from` into `to`. */
static void merge_runs(render *run, const list *keys, const list *from, list *to, size_t width,
                       bool descending)
{
    to->count = 0;
    for (size_t start = 0; start < from->count; start += 2 * width) {
        size_t middle = MIN(start + width, from->count);
        size_t end = MIN(middle + width, from->count);
        for (size_t left = start, right = middle; left < middle || right < end;) {
            bool take_right = left == middle;
            if (left < middle && right < end) {
                double order = value_order(run, keys->items[from->items[right].integer],
                                           keys->items[from->items[left].integer]);
                take_right = descending ? order > 0 : order < 0;
            }
            list_push(run, to, from->items[take_right ? right++ : left++]);
        }
    }
}

list *list_sorted(render *run, const list *items, const list *keys, bool descending)
{
    list *order = list_new(run);
    list *spare = list_new(run);
    for (size_t i = 0; i < items->count; i++)
        list_push(run, order, value_integer(i));
    for (size_t width = 1; width < items->count; width *= 2) {
        list *merged = spare;
        merge_runs(run, keys, order, merged, width, descending);
        spare = order;
        order = merged;
    }
    for (size_t i = 0; i < order->count; i++)
        order->items[i] = items->items[order->items[i].integer];
    return order;
}

value *dict_find(render *run, const list *dict, value key)
{
    value *found = NULL;
    size_t at = 0;
    for (; at < dict->count && !found; at += 2) {
        const value *held = &dict->items[at];
        /* Names are looked up all the time, and most differ in length or in their last byte. */
        bool differs = key.kind == VALUE_STRING &&
                       (held->kind != VALUE_STRING || held->text.length != key.text.length ||
                        (key.text.length > 0 && held->text.bytes[key.text.length - 1] !=
                                                    key.text.bytes[key.text.length - 1]));
        if (!differs && value_equal(run, *held, key))
            found = &dict->items[at + 1];
    }
    render_charge(run, at / 2 / ITEMS_PER_STEP);
    return found;
}

void dict_set(render *run, list *dict, value key, value item)
{
    value_check_hashable(run, key);
    value *held = dict_find(run, dict, key);
    if (held) {
        *held = item;
        return;
    }
    list_push(run, dict, key);
    list_push(run, dict, item);
}

list *dict_view(render *run, const list *dict, value_kind view)
{
    list *out = list_new(run);
    render_charge(run, dict->count / 2);
    for (size_t at = 0; at < dict->count; at += 2) {
        value item = dict->items[at + (view == VALUE_VALUES)];
        if (view == VALUE_ITEMS) {
            item = value_holding(VALUE_TUPLE, list_new(run));
            list_extend(run, item.list, &(list){.items = dict->items + at, .count = 2});
        }
        list_push(run, out, item);
    }
    return out;
}
