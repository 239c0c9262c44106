/* Values from json-c's objects, and to JSON text as Python's json.dumps writes it. */
#include <math.h>

#include "base/json_writer.h"
#include "base/utf8.h"
#include "text/jinja/jinja.h"
#include "text/jinja/values/render.h"

/* Only their addresses matter. */
static char trust_mark, spans_mark, numbers_mark;

static json_object *set_mark(json_object *json, char *mark)
{
    /* A double's user data is its spelling, and no number needs a mark. */
    if (json && !json_object_is_type(json, json_type_double))
        json_object_set_userdata(json, mark, NULL);
    return json;
}

json_object *jinja_trust(json_object *json)
{
    return set_mark(json, &trust_mark);
}

json_object *jinja_trust_spans(json_object *json)
{
    return set_mark(json, &spans_mark);
}

json_object *jinja_keep_numbers(json_object *json)
{
    return set_mark(json, &numbers_mark);
}

/* What a value inherits from those that hold it. */
typedef struct {
    bool from_request;
    bool keeps_numbers;
} origin;

static value read_value(render *run, json_object *json, origin source);

static void add_scratch(render *run, text *out, bool from_request)
{
    if (run->scratch.failed)
        guard_no_memory(&run->guard);
    text_add(run, out, buffer_string(&run->scratch), run->scratch.length, from_request);
    buffer_truncate(&run->scratch, 0);
}

static value read_string(render *run, const char *bytes, size_t length, bool from_request)
{
    text string = TEXT("");
    utf8_append_mended(&run->scratch, bytes, length);
    add_scratch(run, &string, from_request);
    return value_string(string);
}

static value read_spans(render *run, const char *bytes, size_t length, bool from_request)
{
    text string = TEXT("");
    for (bool trusted = false; length > 0; trusted = !trusted) {
        const char *end = memchr(bytes, trusted ? '\xFE' : '\xFF', length);
        size_t size = end ? (size_t)(end - bytes) : length;
        utf8_append_mended(&run->scratch, bytes, size);
        add_scratch(run, &string, from_request && !trusted);
        size += end != NULL;
        bytes += size;
        length -= size;
    }
    return value_string(string);
}

static value read_array(render *run, json_object *array, origin source)
{
    list *items = list_new(run);
    for (size_t i = 0; i < json_object_array_length(array); i++)
        list_push(run, items, read_value(run, json_object_array_get_idx(array, i), source));
    return value_holding(VALUE_LIST, items);
}

static value read_object(render *run, json_object *object, origin source)
{
    list *dict = list_new(run);
    struct json_object_iterator end = json_object_iter_end(object);
    for (struct json_object_iterator member = json_object_iter_begin(object);
         !json_object_iter_equal(&member, &end); json_object_iter_next(&member)) {
        const char *key = json_object_iter_peek_name(&member);
        list_push(run, dict, read_string(run, key, strlen(key), source.from_request));
        list_push(run, dict, read_value(run, json_object_iter_peek_value(&member), source));
    }
    return value_holding(VALUE_DICT, dict);
}

static value read_value(render *run, json_object *json, origin source)
{
    guard_check_stack(&run->guard);
    const char *mark = json_object_get_userdata(json);
    source.from_request &= mark != &trust_mark;
    source.keeps_numbers |= mark == &numbers_mark;
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return value_boolean(json_object_get_boolean(json));
    case json_type_int:
        if (json_object_get_int64(json) < 0)
            return value_integer(json_object_get_int64(json));
        return value_integer(json_object_get_uint64(json));
    case json_type_double:
        return (value){.kind = VALUE_FLOAT,
                       .real = json_object_get_double(json),
                       .spelling = source.keeps_numbers ? mark : NULL};
    case json_type_string:
        return (mark == &spans_mark ? read_spans : read_string)(
            run, json_object_get_string(json), (size_t)json_object_get_string_len(json),
            source.from_request);
    case json_type_array:
        return read_array(run, json, source);
    case json_type_object:
        return read_object(run, json, source);
    default:
        return NONE;
    }
}

value value_from_json(render *run, json_object *json, bool from_request)
{
    return read_value(run, json, (origin){.from_request = from_request});
}

typedef struct {
    render *run;
    const json_style *style;
    text out;
    int64_t depth;
} json_dump;

static void dump_value(json_dump *dump, value subject);

static void dump_text(json_dump *dump, text piece)
{
    text_append(dump->run, &dump->out, piece);
}

static void dump_string(json_dump *dump, text string)
{
    dump_text(dump, TEXT("\""));
    render_charge(dump->run, string.length / ITEMS_PER_STEP);
    for (size_t at = 0, end; at < string.length; at = end) {
        end = text_origin_end(string, at);
        json_escape(&dump->run->scratch, string.bytes + at, end - at, dump->style->ascii_only);
        add_scratch(dump->run, &dump->out, text_from_request(string, at));
    }
    dump_text(dump, TEXT("\""));
}

/* Anything but a string or a container. */
static text spell_scalar(render *run, value subject)
{
    if (subject.kind == VALUE_NONE)
        return TEXT("null");
    if (subject.kind == VALUE_BOOLEAN)
        return subject.integer ? TEXT("true") : TEXT("false");
    if (!value_is_number(subject))
        value_refuse(run, subject, "something that JSON can hold");
    double number = value_as_real(run, subject);
    if (isfinite(number))
        return value_repr(run, subject);
    return isnan(number) ? TEXT("NaN") : number < 0 ? TEXT("-Infinity") : TEXT("Infinity");
}

static void dump_line_break(json_dump *dump)
{
    if (!dump->style->indented)
        return;
    dump_text(dump, TEXT("\n"));
    text_repeat(dump->run, &dump->out, dump->style->indent, dump->depth);
}

static void dump_member(json_dump *dump, const list *pair)
{
    value key = pair->items[0];
    dump_string(dump, key.kind == VALUE_STRING ? key.text : spell_scalar(dump->run, key));
    dump_text(dump, dump->style->key_separator);
    dump_value(dump, pair->items[1]);
}

static void dump_container(json_dump *dump, value container)
{
    render *run = dump->run;
    bool keyed = container.kind == VALUE_DICT;
    const list *items = keyed ? dict_view(run, container.list, VALUE_ITEMS) : container.list;
    if (keyed && dump->style->sort_keys)
        items = list_sorted(run, items, items, false);
    dump_text(dump, keyed ? TEXT("{") : TEXT("["));
    dump->depth++;
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0)
            dump_text(dump, dump->style->item_separator);
        dump_line_break(dump);
        if (keyed)
            dump_member(dump, items->items[i].list);
        else
            dump_value(dump, items->items[i]);
    }
    dump->depth--;
    if (items->count > 0)
        dump_line_break(dump);
    dump_text(dump, keyed ? TEXT("}") : TEXT("]"));
}

static void dump_value(json_dump *dump, value subject)
{
    guard_check_stack(&dump->run->guard);
    if (subject.kind == VALUE_STRING)
        dump_string(dump, subject.text);
    else if (subject.kind == VALUE_LIST || subject.kind == VALUE_TUPLE ||
             subject.kind == VALUE_DICT)
        dump_container(dump, subject);
    else
        dump_text(dump, spell_scalar(dump->run, subject));
}

text value_to_json(render *run, value subject, const json_style *style)
{
    json_dump dump = {.run = run, .style = style, .out = TEXT("")};
    dump_value(&dump, subject);
    return dump.out;
}
