/* Reads the body of a chat or completion request into a chat_request. */
#include "base/numeric.h"
#include "server/api/common/model_choice.h"
#include "server/api/common/settings/output.h"
#include "server/api/common/settings/settings.h"
#include "server/api/llama/llama.h"
#include "server/api/openai/openai.h"

static const unsupported_field unsupported[] = {
    {"modalities", "[\"text\"]|[]", "; the reply is text"},
    {"audio", "{}", "; the reply is text"},
    {"web_search_options", NULL, ""},
};

static bool read_choices(const field *body, baton_params *params)
{
    field best_of = field_member(body, "best_of");
    int64_t candidates = 1;
    return settings_read_choices(body, params) &&
           field_integer(best_of, 0, INT32_MAX, &candidates) &&
           (candidates <= params->choices || field_refuse(best_of, "above 'n' is not supported"));
}

/* Call it once the reply's own logprobs are settled. */
static bool read_prompt_logprobs(const field *body, chat_request *request, openai_options *options)
{
    baton_params *params = &request->params;
    field wanted = field_member(body, "prompt_logprobs");
    options->top_count = params->top_logprobs;
    if (!field_integer(wanted, 0, BATON_MAX_TOP_LOGPROBS, &options->prompt_top_count))
        return false;
    params->prompt_logprobs = wanted.value || (params->logprobs && request->echoed);
    params->top_logprobs = (uint32_t)MAX(options->top_count, options->prompt_top_count);
    return !wanted.value || !request->streamed ||
           field_refuse(wanted, "cannot be combined with 'stream'");
}

/* What chats and completions have in common. */
static bool read_settings(const field *body, chat_request *request, openai_options *options)
{
    baton_params *params = &request->params;
    field stream_options = field_member(body, "stream_options");
    *options = (openai_options){.older_calls = openai_uses_functions(body), .prompt_top_count = -1};
    return settings_read_common(body, request) &&
           field_allow(field_member(body, "user"), json_type_string) &&
           settings_refuse(body, unsupported, COUNT_OF(unsupported)) &&
           settings_read_sampling(body, API_OPENAI, request) &&
           settings_read_top_count(field_member(body, "n_probs"), params) &&
           read_choices(body, params) &&
           openai_read_prediction(field_member(body, "prediction"), request) &&
           field_bool(field_member(body, "echo"), &request->echoed) &&
           field_allow(stream_options, json_type_object) &&
           field_bool(field_member(&stream_options, "include_usage"), &options->include_usage);
}

bool openai_read_chat(exchange *call, openai_options *options)
{
    const field *body = &call->body;
    baton_params *params = &call->request.params;
    field top = field_member(body, "top_logprobs");
    static const unsupported_field raw[] = {
        {"add_special_tokens", "false", " in a chat, whose template writes them"},
        {"suffix", NULL, " in a chat; send it to /v1/completions"},
    };
    if (!read_settings(body, &call->request, options) || !settings_refuse(body, raw, COUNT_OF(raw)))
        return false;
    params->logprobs = params->top_logprobs > 0;
    if (!settings_read_logprobs(body, params) || !settings_read_top_count(top, params))
        return false;
    if (params->top_logprobs > 0 && !params->logprobs)
        return field_refuse(top, "needs 'logprobs' to be true");
    if (call->request.echoed)
        return field_refuse(field_member(body, "echo"), "is only for /v1/completions");
    return read_prompt_logprobs(body, &call->request, options) && openai_read_conversation(call);
}

static bool read_gap(exchange *call, field prefix, field suffix)
{
    infill_gap gap = {.prefix = {json_object_get_string(prefix.value), field_length(prefix)},
                      .suffix = {json_object_get_string(suffix.value), field_length(suffix)},
                      .field = "suffix"};
    if (call->request.echoed)
        return field_refuse(suffix, "cannot be combined with 'echo'");
    return field_require(suffix, json_type_string) &&
           (field_is(prefix, json_type_string) ||
            field_refuse(prefix, "must be a string, to go with 'suffix'")) &&
           infill_add_prompt(&call->request, &call->loaded->infill, &gap, &call->error);
}

static bool read_prompt(exchange *call, field prompt)
{
    chat_request *request = &call->request;
    field suffix = settings_member(&call->body, "suffix");
    if (suffix.value)
        return read_gap(call, prompt, suffix);
    if (field_is(prompt, json_type_string)) {
        baton_text text = {.bytes = json_object_get_string(prompt.value),
                           .length = field_length(prompt),
                           .add_special = true,
                           .parse_special = true};
        return field_bool(field_member(&call->body, "add_bos_token"), &text.add_special) &&
               field_bool(field_member(&call->body, "add_special_tokens"), &text.add_special) &&
               chat_request_add_text(request, &text, prompt.error);
    }
    if (!field_is(prompt, json_type_array))
        return field_refuse(prompt, "must be a string or an array of token ids");
    if (field_length(prompt) > 0 && !model_allows_ids(call, prompt))
        return false;
    const baton_token *tokens = settings_read_tokens(prompt, request);
    return tokens && chat_request_add_tokens(request, tokens, field_length(prompt), prompt.error);
}

static bool read_prompts(exchange *call, field prompt)
{
    size_t count = field_is(prompt, json_type_array) ? field_length(prompt) : 0;
    bool is_batch = count > 0 && (field_is(field_item(&prompt, 0), json_type_string) ||
                                  field_is(field_item(&prompt, 0), json_type_array));
    if (field_is(prompt, json_type_object) && !settings_member(&call->body, "suffix").value)
        return llama_read_prompt_object(&call->request, prompt, true);
    if (!is_batch)
        return read_prompt(call, prompt);
    if (count * call->request.params.choices > BATON_MAX_BATCH_CHOICES)
        return field_refuse(prompt, "holds %zu prompts, but prompts times 'n' must be at most %d",
                            count, BATON_MAX_BATCH_CHOICES);
    for (size_t i = 0; i < count; i++) {
        if (!read_prompt(call, field_item(&prompt, i)))
            return false;
    }
    return true;
}

bool openai_read_completion(exchange *call, openai_options *options)
{
    baton_params *params = &call->request.params;
    field logprobs = field_member(&call->body, "logprobs");
    field top = field_member(&call->body, "top_logprobs");
    static const unsupported_field counted = {"top_logprobs", "0",
                                              " here, where 'logprobs' is the count"};
    bool is_switch = field_is_bool(logprobs); /* As in a chat. */
    bool wanted = is_switch ? field_is_true(logprobs) : logprobs.value != NULL;
    if (!read_settings(&call->body, &call->request, options) ||
        !settings_read_top_count(is_switch && wanted ? top : (field){0}, params) ||
        !settings_read_top_count(is_switch ? (field){0} : logprobs, params))
        return false;
    if (!(is_switch && wanted) && !settings_refuse(&call->body, &counted, 1))
        return false;
    params->logprobs = wanted || params->top_logprobs > 0;
    chat_output output = {0};
    return read_prompt_logprobs(&call->body, &call->request, options) &&
           extensions_refuse_reasoning(&call->body) && output_read(&call->body, &output) &&
           chat_request_constrain(&call->request, &output, &call->error) &&
           read_prompts(call, field_member(&call->body, "prompt"));
}
