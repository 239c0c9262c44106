#include "server/settings.h"

#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"

enum {
    MAX_NAME_BYTES = 1024,
    MAX_BIAS = 100,
};

static bool has_value(field given, const char *json, size_t length)
{
    json_object *value;
    json_parse(json, length, &value, NULL);
    bool equal = json_object_equal(given.value, value) ||
                 (field_is(given, json_type_double) && json_object_is_type(value, json_type_int) &&
                  json_object_get_double(given.value) == json_object_get_double(value));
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
        field given = field_member(object, row->key);
        if (given.value && !is_off(given, row->off))
            return field_refuse(given, "is not supported%s", row->advice);
    }
    return true;
}

/* Of two names for one setting, the later row wins. */
static bool read_filters(const field *body, baton_sampling *sampling)
{
    const struct {
        const char *key;
        float *value;
        double lowest, highest;
    } rows[] = {
        {"temperature", &sampling->temperature, 0, 100},
        {"top_p", &sampling->top_p, 0, 1},
        {"min_p", &sampling->min_p, 0, 1},
        {"repetition_penalty", &sampling->repeat_penalty, 0.01, 100},
        {"repeat_penalty", &sampling->repeat_penalty, 0.01, 100},
        {"presence_penalty", &sampling->presence_penalty, -2, 2},
        {"frequency_penalty", &sampling->frequency_penalty, -2, 2},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (!field_float(field_member(body, rows[i].key), rows[i].lowest, rows[i].highest,
                         rows[i].value))
            return false;
    }
    int64_t top_k = sampling->top_k, last_n = sampling->repeat_last_n;
    /* vLLM's and transformers' penalty has no window. */
    if (json_member(body->value, "repetition_penalty") &&
        !json_member(body->value, "repeat_penalty"))
        last_n = -1;
    bool ok = field_integer(field_member(body, "top_k"), -1, INT32_MAX, &top_k) &&
              field_integer(field_member(body, "repeat_last_n"), -1, INT32_MAX, &last_n);
    sampling->top_k = (int32_t)top_k;
    sampling->repeat_last_n = (int32_t)last_n;
    return ok;
}

static bool read_bias(field amount, float *bias)
{
    *bias = 0;
    if (!field_is(amount, json_type_boolean) || json_object_get_boolean(amount.value))
        return field_float(amount, -MAX_BIAS, MAX_BIAS, bias);
    *bias = -INFINITY;
    return true;
}

static bool read_bias_pairs(field list, chat_request *request)
{
    baton_bias *biases = arena_alloc(&request->memory, field_length(list), sizeof *biases);
    if (!biases)
        return error_no_memory(list.error);
    request->params.biases = biases;
    request->params.bias_count = field_length(list);
    for (size_t i = 0; i < field_length(list); i++) {
        field pair = field_item(&list, i);
        int64_t token = 0;
        if (!field_is(pair, json_type_array) || field_length(pair) != 2 ||
            !field_item(&pair, 0).value)
            return field_refuse(list, "must be an object, or an array of [token id, bias] pairs");
        if (!field_integer(field_item(&pair, 0), 0, request->model->info->vocabulary_size - 1,
                           &token) ||
            !read_bias(field_item(&pair, 1), &biases[i].bias))
            return false;
        biases[i].token = (baton_token)token;
    }
    return true;
}

static bool read_biases(field map, chat_request *request)
{
    if (!field_is(map, json_type_object))
        return field_allow(map, json_type_object);
    uint32_t vocabulary_size = request->model->info->vocabulary_size;
    size_t count = (size_t)json_object_object_length(map.value);
    baton_bias *biases = arena_alloc(&request->memory, count, sizeof *biases);
    if (!biases)
        return error_no_memory(map.error);
    request->params.biases = biases;
    request->params.bias_count = count;
    struct json_object_iter at;
    json_object_object_foreachC(map.value, at)
    {
        size_t digits = strspn(at.key, "0123456789");
        unsigned long long token = strtoull(at.key, NULL, 10);
        if (digits == 0 || at.key[digits] || token >= vocabulary_size)
            return field_refuse(map, "has the key \"%.40s\", which is no token id from 0 to %u",
                                at.key, vocabulary_size - 1);
        biases->token = (baton_token)token;
        if (!read_bias(field_member(&map, at.key), &biases++->bias))
            return false;
    }
    return true;
}

/* The later of two wins. */
static bool read_limits(const field *object, baton_params *params)
{
    return settings_read_length(field_member(object, "max_new_tokens"), params) &&
           settings_read_length(field_member(object, "n_predict"), params) &&
           settings_read_length(field_member(object, "max_tokens"), params) &&
           settings_read_length(field_member(object, "max_completion_tokens"), params);
}

bool settings_read_sampling(const field *object, api_kind api, chat_request *request)
{
    baton_params *params = &request->params;
    field seed = field_member(object, "seed");
    field biases = field_member(object, "logit_bias");
    bool as_llama = api == API_LLAMA || api == API_OLLAMA;
    bool as_pairs = as_llama && field_is(biases, json_type_array);
    bool ok = extensions_refuse(object, api) && read_filters(object, &params->sampling) &&
              field_bits(seed, &params->seed) &&
              (as_pairs ? read_bias_pairs : read_biases)(biases, request) &&
              field_bool(field_member(object, "ignore_eos"), &params->ignore_eos) &&
              read_limits(object, params) && extensions_read_sampling(object, request);
    params->has_seed |= seed.value != NULL;
    params->has_seed &= !as_llama || (params->seed != UINT64_MAX && params->seed != UINT32_MAX);
    return ok;
}

bool settings_read_choices(const field *body, baton_params *params)
{
    int64_t choices = 1;
    bool ok = field_integer(field_member(body, "n"), 1, BATON_MAX_CHOICES, &choices) &&
              field_integer(field_member(body, "n_cmpl"), 1, BATON_MAX_CHOICES, &choices);
    params->choices = (uint32_t)choices;
    return ok;
}

bool settings_read_length(field limit, baton_params *params)
{
    return field_integer(limit, -1, INT64_MAX, &params->max_tokens);
}

const baton_token *settings_read_tokens(field list, chat_request *request)
{
    baton_token *tokens = arena_alloc(&request->memory, field_length(list), sizeof *tokens);
    bool ok = tokens ? field_tokens(list, request->model->info->vocabulary_size, tokens)
                     : error_no_memory(list.error);
    return ok ? tokens : NULL;
}

static bool read_stop(field item, chat_request *request, baton_stop *stop)
{
    stop->length = field_length(item);
    if (stop->length == 0)
        return field_refuse(item, "must be a string or an array of token ids, and not empty");
    if (field_is(item, json_type_string))
        stop->bytes = json_object_get_string(item.value);
    else
        stop->tokens = settings_read_tokens(item, request);
    return stop->bytes || stop->tokens;
}

bool settings_read_stops(field list, chat_request *request)
{
    if (!list.value)
        return true;
    bool single = field_is(list, json_type_string);
    if (!single && !field_is(list, json_type_array))
        return field_refuse(list, "must be a string or an array");
    size_t count = single ? 1 : field_length(list);
    if (count == 0)
        return true;
    baton_stop *stops = arena_alloc(&request->memory, count, sizeof *stops);
    if (!stops)
        return error_no_memory(list.error);
    for (size_t i = 0; i < count; i++) {
        if (!read_stop(single ? list : field_item(&list, i), request, &stops[i]))
            return false;
    }
    request->params.stops = stops;
    request->params.stop_count = count;
    return true;
}

bool settings_read_cache_names(const field *body, baton_params *params)
{
    return field_name(field_member(body, "session_id"), MAX_NAME_BYTES, &params->session_id) &&
           field_name(field_member(body, "prompt_cache_key"), MAX_NAME_BYTES,
                      &params->prompt_cache_key) &&
           field_name(field_member(body, "cache_salt"), MAX_NAME_BYTES, &params->cache_salt);
}

bool settings_read_common(const field *body, chat_request *request)
{
    return field_allow(field_member(body, "model"), json_type_string) &&
           field_bool(field_member(body, "stream"), &request->streamed) &&
           settings_read_cache_names(body, &request->params);
}

bool settings_read_top_count(field count, baton_params *params)
{
    int64_t top = params->top_logprobs;
    bool ok = field_integer(count, 0, BATON_MAX_TOP_LOGPROBS, &top);
    params->top_logprobs = (uint32_t)top;
    return ok;
}

/* ---- Conversations ---- */

bool settings_read_thinking(field on, chat_conversation *conversation)
{
    if (on.value)
        conversation->thinking =
            json_object_get_boolean(on.value) ? CHAT_THINKING_ON : CHAT_THINKING_OFF;
    return field_allow(on, json_type_boolean);
}

bool settings_read_verbosity(field verbosity, chat_conversation *conversation)
{
    static const char *const levels[] = {"low", "medium", "high"};
    static const char *const wishes[] = {"Keep your answers brief.", NULL,
                                         "Give thorough, detailed answers."};
    size_t level = 1;
    return (!verbosity.value || field_one_of(verbosity, levels, COUNT_OF(levels), &level)) &&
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
        if (at.val && !chat_set_variable(conversation, at.key, at.val, variables.error))
            return false;
    }
    return true;
}

bool settings_render(exchange *call, bool (*read)(exchange *call, chat_conversation *conversation))
{
    chat_conversation conversation;
    bool ok = chat_conversation_init(&conversation, &call->served->model, &call->error);
    conversation.monitor = call->request.params.monitor;
    ok = ok && read(call, &conversation) &&
         extensions_read_conversation(&call->body, &conversation, &call->request) &&
         read_variables(field_member(&call->body, "chat_template_kwargs"), &conversation) &&
         chat_render(&conversation, &call->request, &call->error);
    chat_conversation_free(&conversation);
    return ok;
}
