#include "server/api/common/body.h"

#include <ctype.h>
#include <stdio.h>

#include "base/numeric.h"
#include "server/api/common/settings/output.h"

enum {
    LONGEST_KEY = 64, /* No field's name is longer. */
    DEEPEST_PLACE = 3,
};

/* ---- Letter case ---- */

/* False unless the key starts with a capital, as those of C# and Go do. */
static bool lower_key(const char *key, char lower[LONGEST_KEY])
{
    if (!isupper((unsigned char)key[0]) || snprintf(lower, LONGEST_KEY, "%s", key) >= LONGEST_KEY)
        return false;
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return true;
}

/* An object cannot grow while it is walked, so the keys are gathered first. */
static bool lower_keys(json_object *object, baton_error *error)
{
    char lower[LONGEST_KEY];
    json_object *found = NULL;
    bool ok = true;
    struct json_object_iter at;
    json_object_object_foreachC(object, at)
    {
        if (ok && at.val && lower_key(at.key, lower) && !json_member(object, lower))
            ok = (found || (found = json_object_new_object()) || error_no_memory(error)) &&
                 json_adopt(found, at.key, json_object_get(at.val), error);
    }
    if (!found)
        return ok;
    json_object_object_foreachC(found, at)
    {
        json_object_object_del(object, at.key);
        ok = ok && lower_key(at.key, lower) &&
             json_adopt(object, lower, json_object_get(at.val), error);
    }
    json_object_put(found);
    return ok;
}

/* Go's reader ignores case, so Ollama's clients need not mind it. Only the protocol's own objects
 * are entered: the keys of schemas, arguments and results are the user's. */
static bool fold_case(json_object *value, baton_error *error)
{
    static const char *const inner[] = {"messages", "tool_calls", "tools", "function", "options"};
    bool ok = true;
    if (json_object_is_type(value, json_type_array)) {
        for (size_t i = 0; ok && i < json_object_array_length(value); i++)
            ok = fold_case(json_object_array_get_idx(value, i), error);
    } else if (json_object_is_type(value, json_type_object)) {
        ok = lower_keys(value, error);
        for (size_t i = 0; ok && i < COUNT_OF(inner); i++)
            ok = fold_case(json_member(value, inner[i]), error);
    }
    return ok;
}

/* ---- Objects and arrays ---- */

typedef struct {
    const char *place[DEEPEST_PLACE];
    json_type type;
    bool may_be_text; /* So a string there is never JSON. */
} container;

static const container extra_body = {{"extra_body"}, json_type_object, false};

/* An outer one comes before those in it. */
static const container containers[] = {
    {{"options"}, json_type_object, false},
    {{"options", "stop"}, json_type_array, true},
    {{"reasoning"}, json_type_object, true},
    {{"thinking"}, json_type_object, true},
    {{"text"}, json_type_object, true},
    {{"output_config"}, json_type_object, false},
    {{"context_management"}, json_type_object, false},
    {{"stream_options"}, json_type_object, false},
    {{"chat_template_kwargs"}, json_type_object, false},
    {{"logit_bias"}, json_type_object, false},
    {{"format"}, json_type_object, false},
    {{"json_schema"}, json_type_object, false},
    {{"guided_json"}, json_type_object, false},
    {{"structured_outputs", "json"}, json_type_object, false},
    {{"response_format"}, json_type_object, false},
    {{"response_format", "schema"}, json_type_object, false},
    {{"response_format", "json_schema"}, json_type_object, false},
    {{"response_format", "json_schema", "schema"}, json_type_object, false},
    {{"text", "format", "schema"}, json_type_object, false},
    {{"output_config", "format", "schema"}, json_type_object, false},
    {{"tools"}, json_type_array, false},
    {{"functions"}, json_type_array, false},
    {{"images"}, json_type_array, true},
    {{"include"}, json_type_array, true},
    {{"stop"}, json_type_array, true},
    {{"stop_sequences"}, json_type_array, true},
};

/* A string that holds anything else is left for its reader to refuse. */
static bool unquote(exchange *call, json_object *holder, const char *key, json_type type)
{
    json_object *string = json_member(holder, key), *parsed = NULL;
    const char *text = json_object_get_string(string);
    size_t length = (size_t)json_object_get_string_len(string);
    call->kept_bytes += json_measure(text, length);
    if (!reservation_resize(&call->memory, call->kept_bytes, &call->error))
        return false;
    json_parse(text, length, &parsed, NULL);
    if (json_object_is_type(parsed, type))
        return json_adopt(holder, key, parsed, &call->error);
    json_object_put(parsed);
    return true;
}

/* A form's box gives JSON as a string. Lua and PHP have one value for {} and []. */
static bool mend_container(exchange *call, const container *row)
{
    json_object *holder = call->body.value;
    size_t depth = 0;
    for (; depth + 1 < DEEPEST_PLACE && row->place[depth + 1]; depth++)
        holder = json_member(holder, row->place[depth]);
    field given = {.value = json_member(holder, row->place[depth])};
    if (field_is(given, json_type_string) && field_length(given) > 0)
        return row->may_be_text || unquote(call, holder, row->place[depth], row->type);
    if (given.value && !field_is(given, row->type) && output_is_blank(given))
        json_object_object_del(holder, row->place[depth]);
    return true;
}

/* OpenAI's Python SDK lays it over the body. Clients in other languages send it as it is. */
static bool spread_extra_body(exchange *call)
{
    json_object *body = call->body.value, *extra = json_member(body, "extra_body");
    if (!json_object_is_type(extra, json_type_object))
        return true;
    json_object_get(extra);
    json_object_object_del(body, "extra_body");
    bool ok = true;
    struct json_object_iter at;
    json_object_object_foreachC(extra, at)
    {
        ok = ok && (!at.val || json_adopt(body, at.key, json_object_get(at.val), &call->error));
    }
    json_object_put(extra);
    return ok;
}

bool body_normalize(exchange *call)
{
    bool ok = fold_case(call->body.value, &call->error) && mend_container(call, &extra_body) &&
              spread_extra_body(call);
    for (size_t i = 0; ok && i < COUNT_OF(containers); i++)
        ok = mend_container(call, &containers[i]);
    return ok;
}
