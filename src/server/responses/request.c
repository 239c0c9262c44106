/* Reads the body of a Responses request into a chat_request. */
#include "base/numeric.h"
#include "server/responses/responses.h"
#include "server/responses/tools.h"
#include "server/settings.h"
#include "server/turn.h"

#define STATELESS ": nothing is stored, so send the whole conversation in 'input'"

static const unsupported_field unsupported[] = {
    {"previous_response_id", NULL, STATELESS},
    {"conversation", NULL, STATELESS},
    {"prompt", NULL, STATELESS},
    {"background", "false", ": nothing is stored, so wait for the reply"},
    {"response_format", NULL, " here: use 'text.format'"},
    {"context_management", "[]", ": a prompt is never cut or summarised"},
};

/* ---- Input items ---- */

static bool read_part(turn *message, field part)
{
    field type = field_member(&part, "type");
    if (field_equals(type, "input_text") || field_equals(type, "output_text") ||
        field_equals(type, "text"))
        return turn_add_text(message, field_member(&part, "text"));
    if (field_equals(type, "refusal"))
        return turn_add_text(message, field_member(&part, "refusal"));
    if (field_equals(type, "input_image"))
        return turn_add_image(message, field_member(&part, "image_url"), IMAGE_URL);
    return field_refuse(type,
                        "must be input_text, output_text or input_image: files are not supported");
}

/* One reply is several items: reasoning, a message and calls. They make one message again. */
static bool read_message(turn *message, field item)
{
    field content = field_member(&item, "content");
    size_t role;
    if (!field_one_of(field_member(&item, "role"), chat_role_names, CHAT_ROLE_TOOL, &role))
        return false;
    if (!content.value && role != CHAT_ROLE_ASSISTANT)
        return field_refuse(content, "is required, and must be a string or an array");
    bool joins =
        role == CHAT_ROLE_ASSISTANT && (message->message.part_count == 0 || message->call_count);
    return (joins ? turn_continue : turn_begin)(message, (chat_role)role) &&
           turn_add_content(message, content, read_part);
}

static bool read_reasoning(turn *message, field item)
{
    field content = field_member(&item, "content");
    field parts = field_length(content) > 0 ? content : field_member(&item, "summary");
    if (!field_allow(parts, json_type_array))
        return false;
    bool joins = message->message.part_count == 0 || message->call_count > 0;
    if (field_length(parts) > 0 &&
        !(joins ? turn_continue : turn_begin)(message, CHAT_ROLE_ASSISTANT))
        return false;
    for (size_t i = 0; i < field_length(parts); i++) {
        field part = field_item(&parts, i);
        if (!turn_add_reasoning(message, field_member(&part, "text")))
            return false;
    }
    return true;
}

static bool read_call(turn *message, field item)
{
    bool free_text = field_equals(field_member(&item, "type"), "custom_tool_call");
    field id = field_member(&item, "call_id");
    field arguments = field_member(&item, free_text ? "input" : "arguments");
    bool well_formed = free_text ? field_require(arguments, json_type_string)
                                 : field_is(arguments, json_type_object) ||
                                       field_allow(arguments, json_type_string);
    if (!well_formed || !field_allow(id, json_type_string) ||
        !turn_continue(message, CHAT_ROLE_ASSISTANT))
        return false;
    json_object *name = responses_flat_name(item);
    bool ok =
        name && turn_add_call(message, (turn_call){id.value, name, arguments.value, free_text});
    json_object_put(name);
    return ok;
}

static bool read_output(turn *message, field item)
{
    field id = field_member(&item, "call_id");
    if (!field_allow(id, json_type_string) || !turn_begin(message, CHAT_ROLE_TOOL))
        return false;
    message->message.tool_call_id = id.value;
    return turn_add_content(message, field_member(&item, "output"), read_part);
}

static bool read_item(turn *message, field item)
{
    static const struct {
        const char *type;
        bool (*read)(turn *message, field item); /* NULL: it holds nothing for the model to read. */
    } kinds[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_call},
        {"custom_tool_call", read_call},
        {"function_call_output", read_output},
        {"custom_tool_call_output", read_output},
        {"additional_tools", NULL},
        {"web_search_call", NULL},
    };
    field type = field_member(&item, "type");
    if (!field_require(item, json_type_object))
        return false;
    if (!type.value && json_member(item.value, "role"))
        return read_message(message, item);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (field_equals(type, kinds[i].type))
            return !kinds[i].read || kinds[i].read(message, item);
    }
    if (json_member(item.value, "id") && (!type.value || field_equals(type, "item_reference")))
        return field_refuse(item, "refers to an earlier item" STATELESS);
    return field_refuse(type, "is no kind of item that is supported here");
}

static bool read_items(turn *message, const field *body)
{
    field instructions = field_member(body, "instructions");
    field input = field_member(body, "input");
    if (!field_allow(instructions, json_type_string) ||
        (field_length(instructions) > 0 &&
         !(turn_begin(message, CHAT_ROLE_SYSTEM) && turn_add_text(message, instructions))))
        return false;
    if (field_is(input, json_type_string))
        return turn_begin(message, CHAT_ROLE_USER) && turn_add_text(message, input);
    if (!field_is(input, json_type_array))
        return field_refuse(input, "is required, and must be a string or an array of items");
    for (size_t i = 0; i < field_length(input); i++) {
        if (!read_item(message, field_item(&input, i)))
            return false;
    }
    return message->begun || field_refuse(input, "must hold at least one message");
}

static bool read_input(const field *body, chat_conversation *conversation)
{
    turn message = {.conversation = conversation, .error = body->error};
    bool ok = read_items(&message, body) && turn_end(&message);
    turn_free(&message);
    return ok;
}

/* ---- Settings ---- */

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
        (format.value &&
         !field_one_of(field_member(&format, "type"), types, COUNT_OF(types), &type)))
        return false;
    conversation->output =
        (chat_output){(chat_output_kind)type, schema.value, "text.format.schema"};
    return type != CHAT_OUTPUT_JSON_SCHEMA || field_require(schema, json_type_object);
}

static bool read_reasoning_settings(field reasoning, chat_conversation *conversation)
{
    static const unsupported_field mode = {"mode", "\"standard\"", ""};
    if (field_equals(field_member(&reasoning, "context"), "current_turn"))
        chat_forget_reasoning(conversation, 0);
    return field_allow(reasoning, json_type_object) && settings_refuse(&reasoning, &mode, 1) &&
           settings_read_effort(field_member(&reasoning, "effort"), conversation);
}

static bool read_conversation(exchange *call, chat_conversation *conversation)
{
    const field *body = &call->body;
    field text = field_member(body, "text");
    return read_input(body, conversation) &&
           responses_read_tools(body, conversation, &call->request.memory) &&
           read_format(text, conversation) &&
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

bool responses_read_request(exchange *call)
{
    const field *body = &call->body;
    chat_request *request = &call->request;
    bool ok = settings_refuse(body, unsupported, COUNT_OF(unsupported)) &&
              settings_read_common(body, request) &&
              settings_read_sampling(body, API_RESPONSES, request) &&
              settings_read_length(field_member(body, "max_output_tokens"), &request->params) &&
              settings_read_stops(field_member(body, "stop"), request) &&
              read_logprobs(body, &request->params) && settings_render(call, read_conversation);
    request->prompt_field = "input";
    return ok;
}
