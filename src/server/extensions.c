#include "server/extensions.h"

#include <ctype.h>

#include "base/numeric.h"
#include "server/output.h"
#include "server/settings.h"

enum {
    MAX_BAD_WORDS = BATON_MAX_BANNED_RUNS / 2,
    LONGEST_BAD_WORD = 1024,
    LONGEST_SAMPLER_NAME = 32,
};

static const struct {
    unsupported_field refusal;
    unsigned honoured_by; /* A set of api_kind. */
} refusals[] = {
    {{"typical_p", "1", ""}, 0},
    {{"tfs_z", "1", ""}, 0},
    {{"mirostat", "0", ""}, 0},
    {{"dynatemp_range", "0", ""}, 0},
    {{"dry_multiplier", "0", ""}, 0},
    {{"xtc_probability", "0", ""}, 0},
    {{"top_n_sigma", "-1|0", ""}, 0},
    {{"adaptive_target", "-1", ""}, 0},
    {{"min_keep", "0|1", ""}, 0},
    {{"use_beam_search", "false", ""}, 0},
    {{"num_beams", "1", ""}, 0},
    {{"no_repeat_ngram_size", "0", ""}, 0},
    {{"repetition_detection", NULL, ""}, 0},
    {{"logits_processors", "[]", ""}, 0},
    {{"watermarking", "false", ""}, 0},
    {{"vllm_xargs", "{}", ""}, 0},
    {{"lora", "[]", ""}, 0},

    {{"stop_token_ids", "[]", "; put arrays of token ids in 'stop'"}, 0},
    {{"include_stop_str_in_output", "false", ""}, 0},
    {{"min_tokens", "0", "; see 'ignore_eos'"}, 0},
    {{"n_indent", "0", " on this route"}, API_LLAMA},
    {{"t_max_predict_ms", "-1|0", " on this route"}, API_LLAMA},

    {{"chat_template", NULL, "; start the server with --chat-template-file"}, 0},
    {{"truncate_prompt_tokens", NULL, "; a prompt is never cut"}, 0},
    {{"prompt_embeds", NULL, ""}, 0},
    {{"previous_input_messages", "[]", ""}, 0},
    {{"image_data", "[]", "; send images in a chat's messages"}, 0},
    {{"mm_processor_kwargs", "{}", "; see --image-max-tokens"}, 0},
    {{"media_io_kwargs", "{}", ""}, 0},
    {{"add_special_tokens", NULL, " on this route"}, API_OPENAI},

    {{"grammar_lazy", "false", ""}, 0},
    {{"structural_tag", NULL, ""}, 0},
    {{"guided_whitespace_pattern", NULL, ""}, 0},
    {{"reasoning_budget_message", "\"\"", ""}, 0},
    {{"reasoning_budget_start_tag", "\"\"", "; the template gives the tags"}, 0},

    {{"n", "1", " on this route"}, API_OPENAI | API_LLAMA},
    {{"n_cmpl", "1", " on this route"}, API_OPENAI | API_LLAMA},
    {{"best_of", "1", " on this route"}, API_OPENAI},
    {{"echo", "false", " on this route"}, API_OPENAI},
    {{"n_probs", "0", " on this route"}, API_OPENAI | API_LLAMA},
    {{"prompt_logprobs", NULL, " on this route"}, API_OPENAI},
    {{"response_fields", "[]", " on this route"}, API_LLAMA},
    {{"post_sampling_probs", "false", "; logprobs are the model's own"}, 0},
    {{"logprob_token_ids", "[]", ""}, 0},
    {{"skip_special_tokens", "true", "; logprobs show control tokens"}, 0},
    {{"preserved_tokens", "[]", "; logprobs show control tokens"}, 0},
    {{"return_tokens_as_token_ids", "false", "; /completion gives ids"}, 0},
    {{"return_token_ids", "false", "; /completion gives ids"}, 0},
    {{"return_token_offsets", "false", ""}, 0},
    {{"return_prompt_text", "false", "; see /apply-template"}, 0},
    {{"_debug_render_only", "false", "; see /apply-template"}, 0},
    {{"moderation", NULL, ""}, 0},
};

bool extensions_refuse(const field *object, api_kind api)
{
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (!(refusals[i].honoured_by & api) && !settings_refuse(object, &refusals[i].refusal, 1))
            return false;
    }
    return true;
}

/* ---- Sampling ---- */

#define NO_STEP (-1) /* Its settings are refused unless they turn it off. */

static const struct sampler_name {
    const char *names[3];
    char letter;
    int step;
} sampler_names[] = {
    {{"penalties"}, 'e', BATON_SAMPLER_PENALTIES},
    {{"temperature", "temp"}, 't', BATON_SAMPLER_TEMPERATURE},
    {{"topk"}, 'k', BATON_SAMPLER_TOP_K},
    {{"topp", "nucleus"}, 'p', BATON_SAMPLER_TOP_P},
    {{"minp"}, 'm', BATON_SAMPLER_MIN_P},
    {{"infill"}, 'i', BATON_SAMPLER_INFILL},
    {{"dry"}, 'd', NO_STEP},
    {{"topnsigma"}, 's', NO_STEP},
    {{"typp", "typ", "typicalp"}, 'y', NO_STEP},
    {{"xtc"}, 'x', NO_STEP},
    {{"tfsz", "tfs"}, 'f', NO_STEP},
    {{"adaptivep"}, 'a', NO_STEP},
};

/* By its letter, or by a name in any case, with or without '_' and '-'. */
static const struct sampler_name *sampler_find(char letter, const char *name)
{
    char bare[LONGEST_SAMPLER_NAME + 1] = "";
    for (size_t length = 0; *name; name++) {
        if (*name != '_' && *name != '-')
            bare[length++] = (char)tolower((unsigned char)*name);
    }
    for (const struct sampler_name *row = sampler_names;
         row < sampler_names + COUNT_OF(sampler_names); row++) {
        for (size_t i = 0; i < COUNT_OF(row->names) && row->names[i]; i++) {
            if (row->letter == letter || strcmp(row->names[i], bare) == 0)
                return row;
        }
    }
    return NULL;
}

/* An array of names, or a string of letters. */
static bool read_samplers(field list, chat_request *request)
{
    bool as_letters = field_is(list, json_type_string);
    if (!list.value || (!as_letters && !field_require(list, json_type_array)))
        return !list.value;
    if (field_length(list) > BATON_MAX_SAMPLERS)
        return field_refuse(list, "may name %d samplers", BATON_MAX_SAMPLERS);
    baton_sampler *steps = arena_alloc(&request->memory, BATON_MAX_SAMPLERS, sizeof *steps);
    if (!steps)
        return error_no_memory(list.error);
    request->params.samplers = steps;
    request->params.sampler_count = 0;
    for (size_t i = 0; i < field_length(list); i++) {
        const char *name = "", *letter = as_letters ? json_object_get_string(list.value) + i : "";
        if (!as_letters && !field_name(field_item(&list, i), LONGEST_SAMPLER_NAME, &name))
            return false;
        const struct sampler_name *row = sampler_find(*letter, name);
        if (!row)
            return field_refuse(list,
                                "has an unknown sampler at place %zu; there are penalties, "
                                "temperature, top_k, top_p, min_p and infill",
                                i);
        if (row->step != NO_STEP)
            steps[request->params.sampler_count++] = (baton_sampler)row->step;
    }
    return true;
}

static bool read_allowed(field list, chat_request *request)
{
    if (!list.value)
        return true;
    request->params.allowed = settings_read_tokens(list, request);
    request->params.allowed_count = field_length(list);
    return request->params.allowed &&
           (field_length(list) > 0 || field_refuse(list, "must hold at least one token id"));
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
    if (!field_allow(list, json_type_array))
        return false;
    if (field_length(list) > MAX_BAD_WORDS)
        return field_refuse(list, "may hold %d words", MAX_BAD_WORDS);
    baton_run *runs = arena_alloc(&request->memory, 2 * field_length(list), sizeof *runs);
    bool ok = runs || error_no_memory(list.error);
    for (size_t i = 0; ok && i < field_length(list); i++) {
        field item = field_item(&list, i);
        const char *word = "";
        if (!field_name(item, LONGEST_BAD_WORD, &word))
            return false;
        word += strspn(word, " ");
        if (!*word)
            return field_refuse(item, "must be a word");
        const char *spaced = arena_printf(&request->memory, " %s", word);
        ok = (spaced || error_no_memory(list.error)) &&
             run_make(word, request, &runs[2 * i], list.error) &&
             run_make(spaced, request, &runs[2 * i + 1], list.error);
    }
    request->params.banned = runs;
    request->params.banned_count = 2 * field_length(list);
    return ok;
}

bool extensions_read_sampling(const field *object, chat_request *request)
{
    baton_params *params = &request->params;
    field wish = field_member(object, "do_sample");
    bool samples = true;
    if (!field_bool(wish, &samples) || !read_samplers(field_member(object, "samplers"), request))
        return false;
    /* It overrules a default that is greedy, with transformers' own. */
    if (wish.value && params->sampling.temperature == 0 &&
        !json_member(object->value, "temperature"))
        params->sampling.temperature = 1;
    if (!samples) {
        params->sampling.temperature = 0;
        params->samplers = NULL;
    }
    return read_allowed(field_member(object, "allowed_token_ids"), request) &&
           read_bad_words(field_member(object, "bad_words"), request);
}

/* ---- Conversations ---- */

static bool read_reasoning_place(const field *body, chat_request *request)
{
    static const char *const formats[] = {[CHAT_REASONING_DEFAULT] = "auto",
                                          [CHAT_REASONING_APART] = "deepseek",
                                          [CHAT_REASONING_IN_TEXT] = "none"};
    field format = field_member(body, "reasoning_format");
    field reasoning = field_member(body, "reasoning");
    size_t place = request->reasoning_place;
    bool included = true, excluded = false;
    bool ok = (!format.value || field_one_of(format, formats, COUNT_OF(formats), &place)) &&
              field_bool(field_member(body, "include_reasoning"), &included) &&
              field_bool(field_member(&reasoning, "exclude"), &excluded);
    request->reasoning_place =
        included && !excluded ? (chat_reasoning_place)place : CHAT_REASONING_HIDDEN;
    return ok;
}

static const char *const budget_names[] = {"reasoning_budget_tokens", "thinking_token_budget",
                                           "thinking_budget_tokens", "thinking_budget"};

/* OpenRouter's and OpenAI's `reasoning`, and Anthropic's `thinking`. Either may be a boolean. */
static bool read_reasoning_objects(const field *body, chat_conversation *conversation)
{
    field reasoning = field_member(body, "reasoning");
    field thinking = field_member(body, "thinking");
    field type = field_member(&thinking, "type");
    int64_t *budget = &conversation->thinking_budget;
    if (type.value)
        conversation->thinking =
            field_equals(type, "disabled") ? CHAT_THINKING_OFF : CHAT_THINKING_ON;
    return field_allow(type, json_type_string) &&
           (field_is(thinking, json_type_boolean) ? settings_read_thinking(thinking, conversation)
                                                  : field_allow(thinking, json_type_object)) &&
           (field_is(reasoning, json_type_boolean) ? settings_read_thinking(reasoning, conversation)
                                                   : field_allow(reasoning, json_type_object)) &&
           field_integer(field_member(&reasoning, "max_tokens"), -1, INT64_MAX, budget) &&
           field_integer(field_member(&thinking, "budget_tokens"), -1, INT64_MAX, budget) &&
           settings_read_thinking(field_member(&reasoning, "enabled"), conversation) &&
           settings_read_effort(field_member(&reasoning, "effort"), conversation);
}

/* Of two names for one setting, the later here wins. */
static bool read_reasoning(const field *body, chat_conversation *conversation)
{
    if (!read_reasoning_objects(body, conversation))
        return false;
    for (size_t i = 0; i < COUNT_OF(budget_names); i++) {
        if (!field_integer(field_member(body, budget_names[i]), -1, INT64_MAX,
                           &conversation->thinking_budget))
            return false;
    }
    return settings_read_thinking(field_member(body, "enable_thinking"), conversation) &&
           settings_read_effort(field_member(body, "reasoning_effort"), conversation);
}

bool extensions_name_an_effort(const field *body)
{
    return json_member(body->value, "reasoning_effort") ||
           json_member(json_member(body->value, "reasoning"), "effort");
}

bool extensions_refuse_reasoning(const field *body)
{
    static const char advice[] = " with a raw prompt, which no template shapes; send a chat";
    static const unsupported_field switches[] = {
        {"reasoning", "{}", advice},
        {"thinking", "{}", advice},
        {"enable_thinking", NULL, advice},
        {"reasoning_effort", NULL, advice},
    };
    for (size_t i = 0; i < COUNT_OF(budget_names); i++) {
        if (!settings_refuse(body, &(unsupported_field){budget_names[i], "-1", advice}, 1))
            return false;
    }
    return settings_refuse(body, switches, COUNT_OF(switches));
}

static bool read_documents(field documents, chat_conversation *conversation)
{
    const char *source = conversation->model->info->chat_template;
    if (field_length(documents) == 0)
        return field_allow(documents, json_type_array);
    if (!source || !strstr(source, "documents"))
        return field_refuse(documents,
                            "has no place in this model's template; put them in a message");
    return field_require(documents, json_type_array) &&
           chat_set_variable(conversation, "documents", documents.value, documents.error);
}

bool extensions_read_conversation(const field *body, chat_conversation *conversation,
                                  chat_request *request)
{
    return read_reasoning(body, conversation) && read_reasoning_place(body, request) &&
           read_documents(field_member(body, "documents"), conversation) &&
           output_read(body, &conversation->output);
}
