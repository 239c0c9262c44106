/* Reads the body of a chat or completion request into a chat_request. */
#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "server/openai/openai.h"

enum {
    MAX_REPLY_CHOICES = 2048, /* Prompts times n. */
    MAX_NAME_BYTES = 1024,
    MAX_BIAS = 100,
};

/* Fields of OpenAI, llama-server and vLLM that would change the reply, and that baton cannot
 * honour. Each is refused unless it has the value that turns it off. */
static const struct {
    const char *key;
    const char *off; /* As JSON. NULL when only leaving it out will do. */
    const char *advice;
} unsupported[] = {
    {"suffix", "\"\"", ""},
    {"functions", "[]", "; use 'tools'"},
    {"function_call", "\"none\"", "; use 'tool_choice'"},
    {"modalities", "[\"text\"]", "; the reply is text"},
    {"audio", NULL, "; the reply is text"},
    {"web_search_options", NULL, ""},
    {"grammar", "\"\"", ""},
    {"json_schema", NULL, ""},
    {"structured_outputs", NULL, ""},
    {"guided_json", NULL, ""},
    {"guided_regex", NULL, ""},
    {"guided_choice", NULL, ""},
    {"guided_grammar", NULL, ""},
    {"chat_template", NULL, "; start the server with --chat-template-file"},
    {"continue_final_message", "false", ""},
    {"truncate_prompt_tokens", NULL, "; a prompt is never cut"},
    {"stop_token_ids", "[]", "; put arrays of token ids in 'stop'"},
    {"include_stop_str_in_output", "false", ""},
    {"min_tokens", "0", "; see 'ignore_eos'"},
    {"use_beam_search", "false", ""},
    {"typical_p", "1", ""},
    {"mirostat", "0", ""},
    {"dynatemp_range", "0", ""},
    {"dry_multiplier", "0", ""},
    {"xtc_probability", "0", ""},
};

static bool has_value(field given, const char *json)
{
    json_object *value;
    json_parse(json, strlen(json), &value, NULL);
    bool equal = json_object_equal(given.value, value) ||
                 (field_is(given, json_type_double) && json_object_is_type(value, json_type_int) &&
                  json_object_get_double(given.value) == json_object_get_double(value));
    json_object_put(value);
    return equal;
}

static bool refuse_unsupported(const field *body)
{
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        field given = field_member(body, unsupported[i].key);
        if (given.value && !(unsupported[i].off && has_value(given, unsupported[i].off)))
            return field_refuse(given, "is not supported%s", unsupported[i].advice);
    }
    field format = field_member(body, "response_format");
    return !format.value || field_equals(field_member(&format, "type"), "text") ||
           field_refuse(format,
                        "must be {\"type\": \"text\"}: constrained output is not supported");
}

/* Of two names for one setting, the later row wins. */
static bool read_sampling(const field *body, baton_sampling *sampling)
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
    bool ok = field_integer(field_member(body, "top_k"), -1, INT32_MAX, &top_k) &&
              field_integer(field_member(body, "repeat_last_n"), -1, INT32_MAX, &last_n);
    sampling->top_k = (int32_t)top_k;
    sampling->repeat_last_n = (int32_t)last_n;
    return ok;
}

static bool read_length(const field *body, baton_params *params)
{
    static const char *const names[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!field_integer(field_member(body, names[i]), -1, INT64_MAX, &params->max_tokens))
            return false;
    }
    return field_bool(field_member(body, "ignore_eos"), &params->ignore_eos);
}

static bool read_choices(const field *body, baton_params *params)
{
    field best_of = field_member(body, "best_of");
    int64_t choices = 1, candidates = 1;
    if (!field_integer(field_member(body, "n"), 1, BATON_MAX_CHOICES, &choices) ||
        !field_integer(best_of, 1, INT32_MAX, &candidates))
        return false;
    params->choices = (uint32_t)choices;
    return candidates <= choices || field_refuse(best_of, "above 'n' is not supported");
}

static bool read_bias(field amount, float *bias)
{
    *bias = 0;
    if (!field_is(amount, json_type_boolean) || json_object_get_boolean(amount.value))
        return field_float(amount, -MAX_BIAS, MAX_BIAS, bias);
    *bias = -INFINITY;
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

/* NULL on failure. */
static const baton_token *read_tokens(field list, chat_request *request)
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
        stop->tokens = read_tokens(item, request);
    return stop->bytes || stop->tokens;
}

static bool read_stops(field list, chat_request *request)
{
    if (!list.value)
        return true;
    bool single = field_is(list, json_type_string);
    if (!single && !field_is(list, json_type_array))
        return field_refuse(list, "must be a string or an array");
    size_t count = single ? 1 : field_length(list);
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

static bool read_cache_names(const field *body, baton_params *params)
{
    return field_name(field_member(body, "session_id"), MAX_NAME_BYTES, &params->session_id) &&
           field_name(field_member(body, "prompt_cache_key"), MAX_NAME_BYTES,
                      &params->prompt_cache_key) &&
           field_name(field_member(body, "cache_salt"), MAX_NAME_BYTES, &params->cache_salt);
}

/* What chats and completions have in common. */
static bool read_settings(const field *body, chat_request *request, openai_options *options)
{
    baton_params *params = &request->params;
    field seed = field_member(body, "seed");
    field stream_options = field_member(body, "stream_options");
    params->has_seed = seed.value != NULL;
    *options = (openai_options){0};
    return field_allow(field_member(body, "model"), json_type_string) &&
           field_allow(field_member(body, "user"), json_type_string) && refuse_unsupported(body) &&
           read_sampling(body, &params->sampling) && read_length(body, params) &&
           read_choices(body, params) && field_bits(seed, &params->seed) &&
           read_biases(field_member(body, "logit_bias"), request) &&
           read_stops(field_member(body, "stop"), request) && read_cache_names(body, params) &&
           field_bool(field_member(body, "echo"), &options->echo) &&
           field_bool(field_member(body, "stream"), &request->streamed) &&
           field_allow(stream_options, json_type_object) &&
           field_bool(field_member(&stream_options, "include_usage"), &options->include_usage);
}

static bool read_top_count(field count, baton_params *params)
{
    int64_t top = 0;
    bool ok = field_integer(count, 0, BATON_MAX_TOP_LOGPROBS, &top);
    params->top_logprobs = (uint32_t)top;
    return ok;
}

bool openai_read_chat(exchange *call, openai_options *options)
{
    const field *body = &call->body;
    baton_params *params = &call->request.params;
    field top = field_member(body, "top_logprobs");
    if (!read_settings(body, &call->request, options) ||
        !field_bool(field_member(body, "logprobs"), &params->logprobs) ||
        !read_top_count(top, params))
        return false;
    if (params->top_logprobs > 0 && !params->logprobs)
        return field_refuse(top, "needs 'logprobs' to be true");
    if (options->echo)
        return field_refuse(field_member(body, "echo"), "is only for /v1/completions");
    return openai_read_conversation(call);
}

static bool read_prompt(field prompt, chat_request *request)
{
    if (field_is(prompt, json_type_string)) {
        baton_text text = {.bytes = json_object_get_string(prompt.value),
                           .length = field_length(prompt),
                           .add_special = true,
                           .parse_special = true};
        return chat_request_add_text(request, &text, prompt.error);
    }
    if (!field_is(prompt, json_type_array))
        return field_refuse(prompt, "must be a string or an array of token ids");
    const baton_token *tokens = read_tokens(prompt, request);
    return tokens && chat_request_add_tokens(request, tokens, field_length(prompt), prompt.error);
}

static bool read_prompts(field prompt, chat_request *request)
{
    size_t count = field_is(prompt, json_type_array) ? field_length(prompt) : 0;
    bool is_batch = count > 0 && (field_is(field_item(&prompt, 0), json_type_string) ||
                                  field_is(field_item(&prompt, 0), json_type_array));
    if (!is_batch)
        return read_prompt(prompt, request);
    if (count * request->params.choices > MAX_REPLY_CHOICES)
        return field_refuse(prompt, "holds %zu prompts, but prompts times 'n' must be at most %d",
                            count, MAX_REPLY_CHOICES);
    for (size_t i = 0; i < count; i++) {
        if (!read_prompt(field_item(&prompt, i), request))
            return false;
    }
    return true;
}

bool openai_read_completion(exchange *call, openai_options *options)
{
    baton_params *params = &call->request.params;
    field logprobs = field_member(&call->body, "logprobs");
    field top = field_member(&call->body, "top_logprobs");
    if (!read_settings(&call->body, &call->request, options) || !read_top_count(logprobs, params))
        return false;
    if (top.value)
        return field_refuse(top, "is only for chats: here, 'logprobs' is the count");
    params->logprobs = logprobs.value != NULL;
    params->prompt_logprobs = params->logprobs && options->echo;
    return read_prompts(field_member(&call->body, "prompt"), &call->request);
}
