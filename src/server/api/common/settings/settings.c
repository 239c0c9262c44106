#include "server/api/common/settings/settings.h"

#include "base/numeric.h"
#include "sample/stop.h"

enum {
    MAX_NAME_BYTES = 1024,
};

static field unless_blank(field given)
{
    given.value = field_equals(given, "") ? NULL : given.value;
    return given;
}

field settings_member(const field *object, const char *key)
{
    return unless_blank(field_member(object, key));
}

static bool has_value(field given, const char *json, size_t length)
{
    if (strncmp(json, "<0", length) == 0)
        return field_number(given) < 0;
    json_object *value;
    json_parse(json, length, &value, NULL);
    field off = {.value = value};
    bool equal =
        json_object_equal(given.value, value) || field_number(given) == field_number(off) ||
        (field_is_bool(given) && field_is_bool(off) && field_is_true(given) == field_is_true(off));
    json_object_put(value);
    return equal;
}

static bool is_off(field given, const char *values)
{
    for (size_t length; values && *values; values += length + (values[length] == '|')) {
        length = strcspn(values, "|");
        if (has_value(given, values, length))
            return true;
    }
    return false;
}

bool settings_refuse(const field *object, const unsupported_field *rows, size_t count)
{
    for (const unsupported_field *row = rows; row < rows + count; row++) {
        field given = settings_member(object, row->key);
        if (given.value && !is_off(given, row->off))
            return field_refuse(given, "is not supported%s", row->advice);
    }
    return true;
}

bool settings_read_choices(const field *body, baton_params *params)
{
    int64_t choices = 1;
    bool ok = field_integer(settings_member(body, "n"), 0, BATON_MAX_CHOICES, &choices) &&
              field_integer(settings_member(body, "n_cmpl"), 0, BATON_MAX_CHOICES, &choices);
    params->choices = (uint32_t)MAX(choices, 1);
    return ok;
}

bool settings_read_length(field limit, baton_params *params)
{
    return field_integer(unless_blank(limit), -1, INT64_MAX, &params->max_tokens);
}

const baton_token *settings_read_tokens(field list, chat_request *request)
{
    baton_token *tokens = arena_alloc(&request->memory, field_length(list), sizeof *tokens);
    bool ok = tokens ? field_tokens(list, request->model->info->vocabulary_size, tokens)
                     : error_no_memory(list.error);
    return ok ? tokens : NULL;
}

/* ---- Stops ---- */

typedef struct {
    chat_request *request;
    baton_stop stops[STOP_MAX_COUNT];
    size_t count;
} stop_list;

/* Clients that suit several servers send the same strings under several names. */
static bool stop_add(stop_list *list, baton_stop stop, baton_error *error)
{
    for (const baton_stop *own = list->stops; stop.bytes && own < list->stops + list->count;
         own++) {
        if (own->bytes && own->length == stop.length &&
            !memcmp(own->bytes, stop.bytes, stop.length))
            return true;
    }
    if (!stop_count_check(list->count + 1, error))
        return false;
    list->stops[list->count++] = stop;
    return true;
}

static bool read_stop(stop_list *list, field item)
{
    bool is_text = field_is(item, json_type_string);
    baton_stop stop = {.length = field_length(item)};
    if (item.value && !is_text && !field_is(item, json_type_array))
        return field_refuse(item, "must be a string or an array of token ids");
    if (stop.length == 0)
        return true;
    if (is_text)
        stop.bytes = json_object_get_string(item.value);
    else
        stop.tokens = settings_read_tokens(item, list->request);
    return (stop.bytes || stop.tokens) && stop_add(list, stop, item.error);
}

static bool read_stop_list(stop_list *list, field given)
{
    if (!given.value || field_is(given, json_type_string))
        return read_stop(list, given);
    bool ok = field_is(given, json_type_array)
                  ? stop_count_check(field_length(given), given.error)
                  : field_refuse(given, "must be a string or an array");
    for (size_t i = 0; ok && i < field_length(given); i++)
        ok = read_stop(list, field_item(&given, i));
    return ok;
}

static bool read_stop_tokens(stop_list *list, field given)
{
    const baton_token *tokens = given.value ? settings_read_tokens(given, list->request) : NULL;
    bool ok = tokens || !given.value;
    for (size_t i = 0; ok && tokens && i < field_length(given); i++)
        ok = stop_add(list, (baton_stop){.tokens = &tokens[i], .length = 1}, given.error);
    return ok;
}

bool settings_read_stops(const field *object, api_kind api, chat_request *request)
{
    static const char *const names[] = {"stop", "stop_sequences", "stop_sequence",
                                        "stopping_strings"};
    baton_params *params = &request->params;
    stop_list list = {.request = request};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(names); i++)
        ok = read_stop_list(&list, field_member(object, names[i]));
    /* For Ollama even an empty list replaces the Modelfile's. */
    bool replaces = list.count > 0 || (api == API_OLLAMA && settings_member(object, "stop").value);
    for (size_t i = 0; ok && !replaces && i < params->stop_count; i++)
        ok = stop_add(&list, params->stops[i], object->error);
    if (!ok || !read_stop_tokens(&list, settings_member(object, "stop_token_ids")) ||
        !field_bool(settings_member(object, "no_stop_trim"), &request->shows_stop) ||
        !field_bool(settings_member(object, "include_stop_str_in_output"), &request->shows_stop))
        return false;
    if (!replaces && list.count == params->stop_count)
        return true;
    params->stop_count = list.count;
    params->stops =
        (const void *)arena_copy(&request->memory, list.stops, list.count * sizeof *list.stops);
    return params->stops || error_no_memory(object->error);
}

/* ---- Names and counts ---- */

bool settings_read_cache_names(const field *body, baton_params *params)
{
    return field_name(field_member(body, "session_id"), MAX_NAME_BYTES, &params->session_id) &&
           field_name(field_member(body, "prompt_cache_key"), MAX_NAME_BYTES,
                      &params->prompt_cache_key) &&
           field_name(field_member(body, "cache_salt"), MAX_NAME_BYTES, &params->cache_salt);
}

/* A whole reply has nowhere to show them. */
static bool read_measures(const field *body, chat_request *request)
{
    bool ok = field_bool(field_member(body, "return_progress"), &request->shows_progress) &&
              field_bool(field_member(body, "timings_per_token"), &request->shows_timings);
    request->shows_progress &= request->streamed;
    request->shows_timings &= request->streamed;
    return ok;
}

bool settings_read_common(const field *body, chat_request *request)
{
    return field_allow(field_member(body, "model"), json_type_string) &&
           field_bool(field_member(body, "stream"), &request->streamed) &&
           read_measures(body, request) && settings_read_cache_names(body, &request->params);
}

bool settings_read_logprobs(const field *body, baton_params *params)
{
    field wanted = settings_member(body, "logprobs");
    bool is_zero = field_is(wanted, json_type_int) && json_object_get_int64(wanted.value) == 0;
    return is_zero || field_bool(wanted, &params->logprobs);
}

bool settings_read_top_count(field count, baton_params *params)
{
    int64_t top = params->top_logprobs;
    bool ok = field_integer(unless_blank(count), 0, BATON_MAX_TOP_LOGPROBS, &top);
    params->top_logprobs = (uint32_t)top;
    return ok;
}

/* ---- Conversations ---- */

bool settings_read_thinking(field on, chat_conversation *conversation)
{
    if (on.value)
        conversation->thinking = field_is_true(on) ? CHAT_THINKING_ON : CHAT_THINKING_OFF;
    return field_is_bool(on) || field_allow(on, json_type_boolean);
}

bool settings_read_verbosity(field verbosity, chat_conversation *conversation)
{
    static const char *const levels[] = {"low", "medium", "high"};
    static const char *const wishes[] = {"Keep your answers brief.", NULL,
                                         "Give thorough, detailed answers."};
    size_t level = 1;
    return (!unless_blank(verbosity).value ||
            field_one_of(verbosity, levels, COUNT_OF(levels), &level)) &&
           (!wishes[level] || chat_add_instruction(conversation, wishes[level], verbosity.error));
}

bool settings_read_effort(field effort, chat_conversation *conversation)
{
    return field_name(effort, MAX_NAME_BYTES, &conversation->reasoning_effort);
}

static bool read_variables(field variables, chat_conversation *conversation)
{
    if (!field_is(variables, json_type_object))
        return field_allow(variables, json_type_object);
    struct json_object_iter at;
    json_object_object_foreachC(variables.value, at)
    {
        if (chat_variable_is_reserved(at.key))
            return field_refuse(field_member(&variables, at.key), "is set by the server");
        /* To a template, "false" would be true. */
        field given = field_member(&variables, at.key);
        if (field_is_bool(given)
                ? !json_adopt(conversation->variables, at.key,
                              json_object_new_boolean(field_is_true(given)), given.error)
                : at.val && !chat_set_variable(conversation, at.key, at.val, given.error))
            return false;
    }
    return true;
}

bool settings_render(exchange *call, bool (*read)(exchange *call, chat_conversation *conversation))
{
    chat_conversation conversation;
    bool ok = chat_conversation_init(&conversation, &call->loaded->model, &call->error);
    conversation.params = &call->request.params;
    ok = ok && read(call, &conversation) &&
         extensions_read_conversation(&call->body, &conversation, &call->request) &&
         read_variables(field_member(&call->body, "chat_template_kwargs"), &conversation) &&
         chat_render(&conversation, &call->request, &call->error);
    chat_conversation_free(&conversation);
    return ok;
}
