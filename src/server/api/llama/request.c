/* Reads the body of a /completion or /infill request into a chat_request. */
#include "server/api/common/settings/output.h"
#include "server/api/common/settings/settings.h"
#include "server/api/llama/llama.h"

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
        (field_is_bool(logprobs) || settings_read_top_count(logprobs, params)) &&
        settings_read_top_count(field_member(body, "n_probs"), params) &&
        settings_read_choices(body, params) &&
        field_integer(field_member(body, "n_indent"), 0, INT32_MAX, &request->lines.least_indent) &&
        field_integer(field_member(body, "t_max_predict_ms"), -1, INT64_MAX,
                      &request->lines.most_ms) &&
        field_bool(field_member(body, "post_sampling_probs"), &params->sampled_logprobs) &&
        check_response_fields(field_member(body, "response_fields")) &&
        field_allow(field_member(body, "return_tokens"), json_type_boolean);
    params->logprobs = params->top_logprobs > 0 || field_is_true(logprobs);
    request->echoed = true;
    return ok;
}

bool llama_read_completion(exchange *call)
{
    return read_settings(&call->body, &call->request) &&
           llama_read_prompts(call, field_member(&call->body, "prompt")) &&
           read_output(&call->body, &call->request);
}

/* ---- Filling in the middle ---- */

static bool read_text(const field *object, const char *key, bool required, slice *text)
{
    field string = field_member(object, key);
    if (!(required ? field_require : field_allow)(string, json_type_string))
        return false;
    *text = (slice){json_object_get_string(string.value), field_length(string)};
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
           infill_add_prompt(request, &call->loaded->infill, &gap, &call->error) &&
           read_output(body, request);
}
