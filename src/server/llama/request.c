/* Reads the body of a /completion or /infill request into a chat_request. */
#include "server/choice.h"
#include "server/llama/llama.h"
#include "server/output.h"
#include "server/settings.h"

#define MAX_RESPONSE_FIELDS 64
#define LONGEST_PATH 256

static bool read_output(const field *body, chat_request *request)
{
    chat_output output = {0};
    return extensions_refuse_reasoning(body) && output_read(body, &output) &&
           chat_request_constrain(request, &output, body->error);
}

static bool check_response_fields(field paths)
{
    const char *path;
    bool ok = field_allow(paths, json_type_array) &&
              (field_length(paths) <= MAX_RESPONSE_FIELDS ||
               field_refuse(paths, "may name %d fields", MAX_RESPONSE_FIELDS));
    for (size_t i = 0; ok && i < field_length(paths); i++)
        ok = field_require(field_item(&paths, i), json_type_string) &&
             field_name(field_item(&paths, i), LONGEST_PATH, &path);
    return ok;
}

static bool read_settings(const field *body, chat_request *request)
{
    baton_params *params = &request->params;
    field logprobs = field_member(body, "logprobs");
    bool ok =
        settings_read_common(body, request) && settings_read_sampling(body, API_LLAMA, request) &&
        settings_read_length(field_member(body, "n_predict"), params) &&
        (field_is(logprobs, json_type_boolean) || settings_read_top_count(logprobs, params)) &&
        settings_read_top_count(field_member(body, "n_probs"), params) &&
        settings_read_choices(body, params) &&
        field_integer(field_member(body, "n_indent"), 0, INT32_MAX, &request->lines.least_indent) &&
        field_integer(field_member(body, "t_max_predict_ms"), -1, INT64_MAX,
                      &request->lines.most_ms) &&
        field_bool(field_member(body, "post_sampling_probs"), &params->sampled_logprobs) &&
        check_response_fields(field_member(body, "response_fields")) &&
        field_allow(field_member(body, "return_tokens"), json_type_boolean);
    params->logprobs = params->top_logprobs > 0 || json_object_get_boolean(logprobs.value);
    request->echoed = true;
    return ok;
}

/* ---- Prompts ---- */

static baton_text text_of(field string, bool is_first)
{
    return (baton_text){json_object_get_string(string.value), field_length(string),
                        .add_special = is_first, .parse_special = true};
}

static bool append_piece(field piece, const chat_request *request, buffer *tokens)
{
    const chat_model *model = request->model;
    if (!field_is(piece, json_type_string)) {
        int64_t id = 0;
        bool ok = piece.value ? field_integer(piece, 0, model->info->vocabulary_size - 1, &id)
                              : field_refuse(piece, "must be a string or a token id");
        buffer_append(tokens, &(baton_token){(baton_token)id}, sizeof(baton_token));
        return ok;
    }
    baton_text text = text_of(piece, piece.index == 0);
    text.monitor = request->params.monitor;
    baton_token *more;
    size_t count;
    if (!chat_model_tokenize(model, &text, &more, &count, piece.error))
        return false;
    buffer_append(tokens, more, count * sizeof *more);
    baton_free(more);
    return true;
}

static bool has_ids(field prompt)
{
    size_t count = field_is(prompt, json_type_array) ? field_length(prompt) : 0;
    for (size_t i = 0; i < count; i++) {
        if (field_is(field_item(&prompt, i), json_type_int))
            return true;
    }
    return false;
}

/* A string, or an array of token ids and strings. */
static bool read_prompt(exchange *call, field prompt)
{
    chat_request *request = &call->request;
    if (field_is(prompt, json_type_string)) {
        baton_text text = text_of(prompt, true);
        return chat_request_add_text(request, &text, prompt.error);
    }
    if (!field_is(prompt, json_type_array))
        return field_refuse(prompt, "must be a string, or an array of token ids and strings");
    buffer tokens = {0};
    bool ok = !has_ids(prompt) || choice_allows_ids(call, prompt);
    for (size_t i = 0; ok && i < field_length(prompt); i++)
        ok = append_piece(field_item(&prompt, i), request, &tokens);
    ok = ok && (!tokens.failed || error_no_memory(prompt.error)) &&
         chat_request_add_tokens(request, (const void *)tokens.bytes,
                                 tokens.length / sizeof(baton_token), prompt.error);
    buffer_free(&tokens);
    return ok;
}

static bool read_prompts(exchange *call, field prompt)
{
    if (!field_is(prompt, json_type_array) || field_length(prompt) == 0 || has_ids(prompt))
        return read_prompt(call, prompt);
    if (field_length(prompt) * call->request.params.choices > BATON_MAX_BATCH_CHOICES)
        return field_refuse(prompt, "times 'n_cmpl' must be at most %d", BATON_MAX_BATCH_CHOICES);
    for (size_t i = 0; i < field_length(prompt); i++) {
        if (!read_prompt(call, field_item(&prompt, i)))
            return false;
    }
    return true;
}

bool llama_read_completion(exchange *call)
{
    return read_settings(&call->body, &call->request) &&
           read_prompts(call, field_member(&call->body, "prompt")) &&
           read_output(&call->body, &call->request);
}

/* ---- Filling in the middle ---- */

static bool read_text(const field *object, const char *key, bool required, infill_text *text)
{
    field string = field_member(object, key);
    if (!(required ? field_require : field_allow)(string, json_type_string))
        return false;
    *text = (infill_text){json_object_get_string(string.value), field_length(string)};
    return true;
}

static bool read_files(field list, arena *memory, infill_gap *gap)
{
    if (!field_allow(list, json_type_array))
        return false;
    infill_file *files = arena_alloc(memory, field_length(list), sizeof *files);
    if (!files)
        return error_no_memory(list.error);
    gap->files = files;
    gap->file_count = field_length(list);
    for (size_t i = 0; i < gap->file_count; i++) {
        field item = field_item(&list, i);
        if (!read_text(&item, "text", true, &files[i].text) ||
            !read_text(&item, "filename", false, &files[i].name))
            return false;
    }
    return true;
}

bool llama_read_infill(exchange *call)
{
    const field *body = &call->body;
    chat_request *request = &call->request;
    infill_gap gap = {.field = "input_suffix"};
    request->prompt_field = "input_prefix";
    return read_settings(body, request) && read_text(body, "input_prefix", true, &gap.prefix) &&
           read_text(body, "input_suffix", true, &gap.suffix) &&
           read_text(body, "prompt", false, &gap.typed) &&
           read_files(field_member(body, "input_extra"), &request->memory, &gap) &&
           infill_add_prompt(request, &call->served->infill, &gap, &call->error) &&
           read_output(body, request);
}
