/* Reads the body of a Responses request into a chat_request. */
#include "base/numeric.h"
#include "server/api/common/settings/output.h"
#include "server/api/common/settings/settings.h"
#include "server/api/responses/input.h"
#include "server/api/responses/listing.h"
#include "server/api/responses/responses.h"
#include "server/api/responses/tools.h"

static const unsupported_field unsupported[] = {
    {"previous_response_id", NULL, RESPONSES_STATELESS},
    {"conversation", NULL, RESPONSES_STATELESS},
    {"prompt", NULL, RESPONSES_STATELESS},
    {"background", "false", ": nothing is stored, so wait for the reply"},
    {"response_format", "{}|{\"type\": \"text\"}", " here: use 'text.format'"},
};

static bool read_format(field text, chat_conversation *conversation)
{
    static const char *const types[] = {
        [CHAT_OUTPUT_TEXT] = "text",
        [CHAT_OUTPUT_JSON_OBJECT] = "json_object",
        [CHAT_OUTPUT_JSON_SCHEMA] = "json_schema",
    };
    field format = field_member(&text, "format");
    field schema = field_member(&format, "schema");
    size_t type = CHAT_OUTPUT_TEXT;
    if (!field_allow(text, json_type_object) || !field_allow(format, json_type_object) ||
        (!output_is_blank(format) &&
         !field_one_of(field_member(&format, "type"), types, COUNT_OF(types), &type)))
        return false;
    conversation->output =
        (chat_output){(chat_output_kind)type, schema.value, "text.format.schema"};
    return type != CHAT_OUTPUT_JSON_SCHEMA || field_require(schema, json_type_object);
}

static bool read_updated_formats(field input, chat_conversation *conversation)
{
    for (size_t i = 0; field_is(input, json_type_array) && i < field_length(input); i++) {
        field item = field_item(&input, i);
        field text = field_member(&item, "text");
        if (listing_is_update(item) && text.value && !read_format(text, conversation))
            return false;
    }
    return true;
}

static bool read_reasoning_settings(field reasoning, chat_conversation *conversation)
{
    static const unsupported_field mode = {"mode", "\"standard\"", ""};
    if (field_equals(field_member(&reasoning, "context"), "current_turn"))
        chat_forget_reasoning(conversation, 0);
    return settings_refuse(&reasoning, &mode, 1);
}

static bool read_conversation(exchange *call, chat_conversation *conversation)
{
    const field *body = &call->body;
    field text = field_member(body, "text");
    return responses_read_input(body, conversation) && responses_read_tools(body, conversation) &&
           read_format(text, conversation) &&
           read_updated_formats(field_member(body, "input"), conversation) &&
           settings_read_verbosity(field_member(&text, "verbosity"), conversation) &&
           read_reasoning_settings(field_member(body, "reasoning"), conversation);
}

static bool read_logprobs(const field *body, baton_params *params)
{
    field include = field_member(body, "include");
    if (!field_allow(include, json_type_array) ||
        !settings_read_top_count(field_member(body, "top_logprobs"), params))
        return false;
    params->logprobs = params->top_logprobs > 0;
    for (size_t i = 0; i < field_length(include); i++)
        params->logprobs |= field_equals(field_item(&include, i), "message.output_text.logprobs");
    return true;
}

bool responses_only_warms(const field *body)
{
    json_object *options = json_member(body->value, "prompt_cache_options");
    json_object *generate = json_member(body->value, "generate");
    return json_object_get_boolean(json_member(options, "prewarm")) ||
           (generate && !json_object_get_boolean(generate));
}

static bool read_warming(const field *body, baton_params *params)
{
    field options = field_member(body, "prompt_cache_options");
    if (responses_only_warms(body))
        params->max_tokens = 0;
    return field_allow(options, json_type_object) &&
           field_allow(field_member(&options, "prewarm"), json_type_boolean) &&
           field_allow(field_member(body, "generate"), json_type_boolean);
}

bool responses_read_request(exchange *call)
{
    const field *body = &call->body;
    chat_request *request = &call->request;
    bool ok = settings_refuse(body, unsupported, COUNT_OF(unsupported)) &&
              settings_read_common(body, request) &&
              settings_read_sampling(body, API_RESPONSES, request) &&
              settings_read_length(field_member(body, "max_output_tokens"), &request->params) &&
              read_warming(body, &request->params) && read_logprobs(body, &request->params) &&
              settings_render(call, read_conversation);
    request->prompt_field = "input";
    return ok;
}
