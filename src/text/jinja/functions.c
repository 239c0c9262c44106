/* The functions that every template can call. */
#include "text/jinja/builtins.h"

enum {
    LIMIT_RANGE_ITEMS = 100000 /* As in Jinja's sandbox. */
};

static value function_range(render *run, const arguments *given)
{
    for (size_t i = 0; i < given->rest->count; i++)
        value_as_index(run, given->at[i]);
    bool has_start = given->at[1].kind != VALUE_ABSENT;
    integer start = has_start ? given->at[0].integer : 0;
    integer stop = given->at[has_start].integer;
    integer step = value_or(given->at[2], value_integer(1)).integer;
    if (given->named->count > 0 || step == 0)
        render_fail(run, "'range' takes no named arguments, and no step of zero");
    list *items = list_new(run);
    for (integer at = start; step > 0 ? at < stop : at > stop; at += step) {
        if (items->count == LIMIT_RANGE_ITEMS)
            render_fail(run, "a range has more than %d items", LIMIT_RANGE_ITEMS);
        list_push(run, items, value_integer(at));
    }
    render_charge(run, items->count / ITEMS_PER_STEP);
    return value_holding(VALUE_RANGE, items);
}

static list *dict_from_pairs(render *run, value source)
{
    if (source.kind == VALUE_UNDEFINED)
        value_refuse(run, source, "pairs");
    list *dict = list_new(run);
    const list *pairs = value_items(run, source);
    for (size_t i = 0; i < pairs->count; i++) {
        const list *pair = value_items(run, pairs->items[i]);
        if (pair->count != 2)
            render_fail(run, "a dict is made of pairs, not of %zu items", pair->count);
        dict_set(run, dict, pair->items[0], pair->items[1]);
    }
    return dict;
}

static value function_dict(render *run, const arguments *given)
{
    if (given->rest->count > 1)
        render_fail(run, "a dict or namespace takes at most one positional argument");
    if (given->rest->count == 0)
        return value_holding(given->variant, list_copy(run, given->named));
    value source = given->rest->items[0];
    list *dict =
        source.kind == VALUE_DICT ? list_copy(run, source.list) : dict_from_pairs(run, source);
    for (size_t at = 0; at < given->named->count; at += 2)
        dict_set(run, dict, given->named->items[at], given->named->items[at + 1]);
    return value_holding(given->variant, dict);
}

/* `self` holds what to give next, and the separator. */
static value joiner_next(render *run, const arguments *given)
{
    (void)run;
    value *state = given->self.list->items;
    value result = state[0];
    state[0] = state[1];
    return result;
}

static value function_joiner(render *run, const arguments *given)
{
    static const builtin next = {"joiner", joiner_next, "", 0};
    list *state = list_new(run);
    list_push(run, state, value_string(TEXT("")));
    list_push(run, state, value_or(given->at[0], value_string(TEXT(", "))));
    return builtin_bound(run, &next, value_holding(VALUE_LIST, state));
}

static value function_raise_exception(render *run, const arguments *given)
{
    text message = value_text(run, given->at[0]);
    guard_stop(&run->guard, BATON_ERROR_INVALID, message.bytes, message.length);
}

/* Python's clock has microseconds, and knows no time zone. */
static size_t spell_time(const render *run, text directive, char *out, size_t size)
{
    char format[4] = "";
    memcpy(format, directive.bytes, directive.length);
    if (text_is(directive, "%z") || text_is(directive, "%Z"))
        return 0;
    return strftime(out, size, text_is(directive, "%f") ? "000000" : format, &run->now);
}

static value function_strftime_now(render *run, const arguments *given)
{
    text format = value_as_text(run, given->at[0]);
    text out = TEXT("");
    size_t done = 0;
    for (int64_t found; (found = text_find(run, format, TEXT("%"), done)) >= 0;) {
        size_t start = (size_t)found;
        size_t end = start + 1;
        end += end < format.length && character_is_one_of(format.bytes[end], "-_0^");
        end += end < format.length && format.bytes[end] >= ' ' && format.bytes[end] <= '~';
        char spelt[128];
        size_t length = spell_time(run, text_slice(run, format, start, end), spelt, sizeof spelt);
        render_charge(run, 16);
        text_append(run, &out, text_slice(run, format, done, start));
        text_add(run, &out, spelt, length,
                 text_from_request(format, start) || text_from_request(format, end - 1));
        done = end;
    }
    text_append(run, &out, text_slice(run, format, done, format.length));
    return value_string(out);
}

const builtin global_functions[] = {
    {"range", function_range, "start stop? step?", 0},
    {"dict", function_dict, "*", VALUE_DICT},
    {"namespace", function_dict, "*", VALUE_NAMESPACE},
    {"joiner", function_joiner, "sep?", 0},
    {"raise_exception", function_raise_exception, "message", 0},
    {"strftime_now", function_strftime_now, "format", 0},
    {0},
};
