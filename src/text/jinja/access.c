/* Attributes, items and slices. `a.b` tries a method and then a key; `a['b']` the other way. */
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

static value find_key(render *run, value owner, value key)
{
    const value *found = value_is_hashable(run, key) ? dict_find(run, owner.list, key) : NULL;
    return found ? *found : (value){0};
}

static value find_attribute(render *run, value owner, text name)
{
    if (owner.kind == VALUE_UNDEFINED)
        value_refuse(run, owner, "a value");
    /* Jinja's sandbox hides attributes that start with an underscore. */
    if (owner.kind == VALUE_NAMESPACE && name.length > 0 && name.bytes[0] != '_')
        return find_key(run, owner, value_string(name));
    const builtin *method = method_find(owner.kind, name);
    if (method)
        return builtin_bound(run, method, owner);
    return owner.kind == VALUE_LOOP ? loop_attribute(run, owner, name) : (value){0};
}

value value_attribute(render *run, value owner, text name)
{
    value found = find_attribute(run, owner, name);
    if (found.kind == VALUE_ABSENT && owner.kind == VALUE_DICT)
        found = find_key(run, owner, value_string(name));
    return value_or(found, value_undefined(name));
}

static value find_index(render *run, value owner, int64_t index)
{
    int64_t length = (int64_t)value_length(run, owner);
    if (index < 0)
        index += length;
    if (index < 0 || index >= length)
        return (value){0};
    if (owner.kind != VALUE_STRING)
        return owner.list->items[index];
    size_t start = text_position(run, owner.text, (size_t)index);
    size_t end = start;
    text_next(run, owner.text, &end);
    return value_string_like(owner, text_slice(run, owner.text, start, end));
}

value value_item(render *run, value owner, value key)
{
    value found = {0};
    if (owner.kind == VALUE_UNDEFINED)
        value_refuse(run, owner, "a value");
    if (owner.kind == VALUE_DICT)
        found = find_key(run, owner, key);
    else if (value_is_whole(key) && (value_is_array(owner) || owner.kind == VALUE_STRING))
        found = find_index(run, owner, value_as_index(run, key));
    if (found.kind != VALUE_ABSENT)
        return found;
    if (key.kind == VALUE_STRING)
        return value_or(find_attribute(run, owner, key.text), value_undefined(key.text));
    text name = TEXT("item ");
    text_append(run, &name, key.kind < VALUE_LIST ? value_text(run, key) : TEXT("of that key"));
    return value_undefined(name);
}

/* One end of a slice, within the range that a walk in that direction can start or stop at. */
static int64_t slice_bound(render *run, value bound, int64_t length, bool backwards, bool is_start)
{
    int64_t lowest = backwards ? -1 : 0;
    int64_t highest = lowest + length;
    if (!value_is_given(bound))
        return is_start == backwards ? highest : lowest;
    int64_t index = value_as_index(run, bound);
    index += index < 0 ? length : 0;
    return MAX(lowest, MIN(index, highest));
}

value value_slice(render *run, value owner, value start, value stop, value step)
{
    if (owner.kind != VALUE_STRING && !value_is_array(owner))
        value_refuse(run, owner, "a string or list to slice");
    int64_t stride = value_is_given(step) ? value_as_index(run, step) : 1;
    if (stride == 0)
        render_fail(run, "a slice's step cannot be zero");
    int64_t length = (int64_t)value_length(run, owner);
    int64_t first = slice_bound(run, start, length, stride < 0, true);
    int64_t last = slice_bound(run, stop, length, stride < 0, false);
    if (owner.kind == VALUE_STRING && stride == 1) {
        size_t from = text_position(run, owner.text, (size_t)first);
        size_t to = text_position(run, owner.text, (size_t)MAX(first, last));
        return value_string_like(owner, text_slice(run, owner.text, from, to));
    }
    const list *items = value_items(run, owner);
    list *picked = list_new(run);
    for (int64_t at = first; stride > 0 ? at < last : at > last; at += stride)
        list_push(run, picked, items->items[at]);
    render_charge(run, picked->count / ITEMS_PER_STEP);
    if (owner.kind != VALUE_STRING)
        return value_holding(owner.kind, picked);
    return value_string_like(owner, string_join(run, TEXT(""), picked));
}
