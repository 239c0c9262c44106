#include "server/api/common/settings/biases.h"

#include <math.h>
#include <stdlib.h>

#include "base/monitor.h"
#include "base/sampling_settings.h"
#include "server/api/common/settings/settings.h"

enum {
    OPENAI_LARGEST_BIAS = 100,
    MAX_BAD_WORDS = BATON_MAX_BANNED_RUNS / 2,
    LONGEST_BAD_WORD = 1024,
};

/* ---- logit_bias ---- */

typedef struct {
    chat_request *request;
    api_kind api;
    buffer entries; /* Of baton_bias. */
} bias_list;

/* A refusal does not name a key, which may be private text and would be logged. */
static bool read_amount(const bias_list *list, field amount, float *bias)
{
    double largest = api_is_llama_like(list->api) ? SAMPLING_LARGEST_BIAS : OPENAI_LARGEST_BIAS;
    bool bans = field_is(amount, json_type_boolean) && !json_object_get_boolean(amount.value);
    *bias = bans ? -INFINITY : 0;
    return bans || field_float(amount, -largest, largest, bias) ||
           field_refuse(*amount.parent, "must give a number from -%g to %g, or false to ban",
                        largest, largest);
}

static bool add_tokens(bias_list *list, baton_run tokens, field amount)
{
    float bias;
    if (!read_amount(list, amount, &bias))
        return false;
    for (size_t i = 0; i < tokens.count; i++)
        buffer_append(&list->entries, &(baton_bias){tokens.tokens[i], bias}, sizeof(baton_bias));
    return !list->entries.failed || error_no_memory(amount.error);
}

/* As in llama-server, each of its tokens gets the bias, and a control token's text is only text. */
static bool add_text(bias_list *list, const char *bytes, size_t length, field amount)
{
    baton_monitor monitor = list->request->params.monitor;
    baton_text text = {bytes, length, .monitor = monitor};
    baton_token *tokens;
    size_t count;
    if (baton_tokenize(list->request->model->engine, &text, &tokens, &count, amount.error) !=
        BATON_OK)
        return false;
    /* Here, in the request, and in the engine. */
    bool ok = monitor_allows(monitor, 3 * count * sizeof(baton_bias), amount.error) &&
              add_tokens(list, (baton_run){tokens, count}, amount);
    baton_free(tokens);
    return ok;
}

static bool read_pair(bias_list *list, field pair)
{
    if (!field_is(pair, json_type_array) || field_length(pair) != 2 || !field_item(&pair, 0).value)
        return field_refuse(*pair.parent,
                            "must be an object, or an array of [token id or text, bias] pairs");
    field key = field_item(&pair, 0), amount = field_item(&pair, 1);
    if (field_is(key, json_type_string))
        return add_text(list, json_object_get_string(key.value), field_length(key), amount);
    int64_t id = 0;
    return field_integer(key, 0, list->request->model->info->vocabulary_size - 1, &id) &&
           add_tokens(list, (baton_run){&(baton_token){(baton_token)id}, 1}, amount);
}

static bool read_entry(bias_list *list, field amount)
{
    const char *key = amount.key, *digits = key + (*key == '-');
    if (!*digits || digits[strspn(digits, "0123456789")])
        return add_text(list, key, strlen(key), amount);
    uint32_t size = list->request->model->info->vocabulary_size;
    long long id = strtoll(key, NULL, 10);
    if (id < 0 || id >= size)
        return field_refuse(*amount.parent,
                            "has the key \"%.40s\", which is no token id from 0 to %u", key,
                            size - 1);
    return add_tokens(list, (baton_run){&(baton_token){(baton_token)id}, 1}, amount);
}

static bool read_entries(bias_list *list, const field *given)
{
    if (field_is(*given, json_type_array)) {
        for (size_t i = 0; i < field_length(*given); i++) {
            if (!read_pair(list, field_item(given, i)))
                return false;
        }
        return true;
    }
    if (!field_require(*given, json_type_object))
        return false;
    struct json_object_iter at;
    json_object_object_foreachC(given->value, at)
    {
        if (!read_entry(list, field_member(given, at.key)))
            return false;
    }
    return true;
}

static bool read_logit_bias(field given, api_kind api, chat_request *request)
{
    if (!given.value)
        return true;
    bias_list list = {.request = request, .api = api};
    baton_params *params = &request->params;
    bool ok = read_entries(&list, &given);
    params->bias_count = ok ? list.entries.length / sizeof(baton_bias) : 0;
    params->biases = (const void *)arena_copy(&request->memory, buffer_string(&list.entries),
                                              params->bias_count * sizeof(baton_bias));
    buffer_free(&list.entries);
    return ok && (params->biases || error_no_memory(given.error));
}

/* ---- Bans ---- */

static bool read_allowed(field list, chat_request *request)
{
    if (!list.value)
        return true;
    request->params.allowed = settings_read_tokens(list, request);
    request->params.allowed_count = field_length(list);
    return request->params.allowed;
}

static bool run_make(const char *text, chat_request *request, baton_run *run, baton_error *error)
{
    baton_token *tokens;
    baton_text input = {text, strlen(text), .parse_special = true};
    if (baton_tokenize(request->model->engine, &input, &tokens, &run->count, error) != BATON_OK)
        return false;
    run->tokens = (const void *)arena_copy(&request->memory, tokens, run->count * sizeof *tokens);
    baton_free(tokens);
    return run->tokens || error_no_memory(error);
}

/* A word is banned as it is tokenized at the start of a text, and after a space. */
static bool read_bad_words(field list, chat_request *request)
{
    if (!list.value || !field_require(list, json_type_array))
        return !list.value;
    if (field_length(list) > MAX_BAD_WORDS)
        return field_refuse(list, "may hold %d words", MAX_BAD_WORDS);
    baton_run *runs = arena_alloc(&request->memory, 2 * field_length(list), sizeof *runs);
    bool ok = runs || error_no_memory(list.error);
    size_t count = 0;
    for (size_t i = 0; ok && i < field_length(list); i++) {
        field item = field_item(&list, i);
        const char *word = "";
        if (!field_name(item, LONGEST_BAD_WORD, &word))
            return false;
        if (!*word)
            continue;
        word += strspn(word, " ");
        if (!*word)
            return field_refuse(item, "must be a word");
        const char *spaced = arena_printf(&request->memory, " %s", word);
        ok = (spaced || error_no_memory(list.error)) &&
             run_make(word, request, &runs[count], list.error) &&
             run_make(spaced, request, &runs[count + 1], list.error);
        count += 2;
    }
    request->params.banned = runs;
    request->params.banned_count = count;
    return ok;
}

bool biases_read(const field *object, api_kind api, chat_request *request)
{
    return read_logit_bias(settings_member(object, "logit_bias"), api, request) &&
           read_allowed(settings_member(object, "allowed_token_ids"), request) &&
           read_bad_words(settings_member(object, "bad_words"), request);
}
