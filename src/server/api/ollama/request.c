/* Reads the body of an /api/chat or /api/generate request into a chat_request. */
#include "base/numeric.h"
#include "server/api/common/conversation/message.h"
#include "server/api/common/settings/output.h"
#include "server/api/common/settings/settings.h"
#include "server/api/ollama/ollama.h"

/* Those about loading, such as `num_ctx` and `num_gpu`, are the server's business. */
static bool read_options(const field *body, chat_request *request)
{
    return field_allow(field_member(body, "options"), json_type_object) &&
           settings_read_sampling(body, API_OLLAMA, request);
}

static bool read_settings(const field *body, chat_request *request)
{
    baton_params *params = &request->params;
    field top = field_member(body, "top_logprobs");
    return settings_read_common(body, request) && read_options(body, request) &&
           settings_read_logprobs(body, params) && settings_read_top_count(top, params) &&
           (params->logprobs || params->top_logprobs == 0 ||
            field_refuse(top, "needs 'logprobs' to be true"));
}

static bool read_format(const field *body, chat_output *output)
{
    field format = settings_member(body, "format");
    return output_read_format(format, output) || !format.value ||
           field_refuse(format, "must be \"json\" or a JSON Schema");
}

bool ollama_asks_to_unload(const field *body)
{
    static const char *const inputs[] = {"messages", "prompt", "suffix", "images"};
    json_object *duration = json_member(body->value, "keep_alive");
    const char *text = duration ? json_object_get_string(duration) : "";
    bool asks = *text == '0' && !strpbrk(text, "123456789");
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        asks &= field_length(field_member(body, inputs[i])) == 0;
    return asks;
}

/* ---- Chats ---- */

static bool read_chat(exchange *call, chat_conversation *conversation)
{
    const field *body = &call->body;
    conversation->prefill = true;
    return message_read_list(body, conversation) && ollama_read_tools(body, conversation) &&
           read_format(body, &conversation->output);
}

bool ollama_read_chat(exchange *call)
{
    field messages = field_member(&call->body, "messages");
    return read_settings(&call->body, &call->request) && field_allow(messages, json_type_array) &&
           (field_length(messages) == 0 || settings_render(call, read_chat));
}

/* ---- Generation from one prompt ---- */

static bool read_question(exchange *call, chat_conversation *conversation)
{
    const field *body = &call->body;
    field system = field_member(body, "system");
    field prompt = field_member(body, "prompt");
    message_builder message = {
        .conversation = conversation, .error = body->error, .is_latest = true};
    conversation->resumes = field_length(field_member(body, "context")) > 0;
    bool ok = field_allow(system, json_type_string) &&
              (field_length(system) == 0 ||
               (message_begin(&message, CHAT_ROLE_SYSTEM) && message_add_text(&message, system))) &&
              message_begin(&message, CHAT_ROLE_USER) &&
              message_read_images(&message, field_member(body, "images")) &&
              (!prompt.value || message_add_text(&message, prompt)) && message_end(&message);
    message_free(&message);
    return ok && read_format(body, &conversation->output);
}

/* `context` is the tokens of the exchange before, which its reply gave the client. */
static bool prepend_context(field context, chat_request *request)
{
    if (field_length(context) == 0)
        return field_allow(context, json_type_array);
    chat_prompt *prompt = &request->prompts[0];
    size_t earlier = field_length(context);
    const chat_model *model = request->model;
    size_t skipped = model->wants_bos && prompt->tokens[0] == model->info->bos_token;
    size_t kept = prompt->count - skipped;
    baton_token *tokens = arena_alloc(&request->memory, earlier + kept, sizeof *tokens);
    if (!tokens)
        return error_no_memory(context.error);
    memcpy(tokens + earlier, prompt->tokens + skipped, kept * sizeof *tokens);
    prompt->tokens = tokens;
    prompt->count = earlier + kept;
    return field_tokens(context, request->model->info->vocabulary_size, tokens);
}

static slice text_of(field string)
{
    return (slice){json_object_get_string(string.value), field_length(string)};
}

static bool read_untemplated(exchange *call, field prompt, field suffix)
{
    chat_request *request = &call->request;
    chat_output output = {0};
    infill_gap gap = {.prefix = text_of(prompt), .suffix = text_of(suffix), .field = "suffix"};
    baton_text text = {gap.prefix.bytes, gap.prefix.length, .add_special = true,
                       .parse_special = true};
    return (gap.suffix.length > 0
                ? infill_add_prompt(request, &call->loaded->infill, &gap, &call->error)
                : chat_request_add_text(request, &text, &call->error)) &&
           extensions_refuse_reasoning(&call->body) && read_format(&call->body, &output) &&
           output_read(&call->body, &output) &&
           chat_request_constrain(request, &output, &call->error);
}

/* Editors send "{{ .Prompt }}" to have their prompt taken raw. Any other template would be a
 * request's own program, and is not run. */
static bool read_template(const exchange *call, bool *raw)
{
    static const char *const bare[] = {"{{ .Prompt }}", "{{.Prompt}}", "{{- .Prompt }}"};
    field template = settings_member(&call->body, "template");
    if (!template.value || ollama_is_own_template(call->loaded, template))
        return true;
    for (size_t i = 0; i < COUNT_OF(bare); i++) {
        if (field_equals(template, bare[i])) {
            *raw = true;
            return true;
        }
    }
    return field_refuse(template, "is not supported; send 'raw', or start the server with "
                                  "--chat-template-file");
}

bool ollama_read_generation(exchange *call)
{
    const field *body = &call->body;
    field prompt = field_member(body, "prompt");
    field suffix = field_member(body, "suffix");
    field images = field_member(body, "images");
    bool raw = false;
    if (!read_settings(body, &call->request) || !field_allow(images, json_type_array) ||
        !field_allow(prompt, json_type_string) || !field_allow(suffix, json_type_string) ||
        !field_bool(field_member(body, "raw"), &raw) || !read_template(call, &raw))
        return false;
    if (field_length(prompt) + field_length(suffix) + field_length(images) == 0)
        return true;
    bool templated = !raw && field_length(suffix) == 0 && call->loaded->model.info->chat_template;
    if (!templated && field_length(images) > 0)
        return field_refuse(images, "needs a chat template to place each image, so it cannot go "
                                    "with 'raw' or 'suffix'");
    field system = field_member(body, "system");
    if (!templated && field_length(suffix) == 0 && field_length(system) > 0)
        return field_refuse(system, "needs a chat template to place it; put it in the prompt");
    bool ok =
        templated ? settings_render(call, read_question) : read_untemplated(call, prompt, suffix);
    call->request.prompt_field = "prompt";
    return ok && prepend_context(field_member(body, "context"), &call->request);
}
