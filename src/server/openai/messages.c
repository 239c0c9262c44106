/* Reads the messages, tools and template inputs of a chat request, and renders its prompt. */
#include <string.h>

#include "server/image.h"
#include "server/openai/openai.h"
#include "server/settings.h"

static bool read_role(field role, chat_role *result)
{
    for (chat_role i = 0; i < CHAT_ROLE_COUNT; i++) {
        if (field_equals(role, chat_role_names[i])) {
            *result = i;
            return true;
        }
    }
    return field_refuse(role, "must be system, developer, user, assistant or tool");
}

static bool read_text(field text, chat_part *part)
{
    *part = (chat_part){.bytes = json_object_get_string(text.value), .length = field_length(text)};
    return field_require(text, json_type_string);
}

static bool read_part(field item, chat_conversation *conversation, chat_part *part)
{
    if (!field_require(item, json_type_object))
        return false;
    field type = field_member(&item, "type");
    if (field_equals(type, "text") || field_equals(type, "refusal"))
        return read_text(field_member(&item, json_object_get_string(type.value)), part);
    field image = field_member(&item, "image_url");
    if (field_equals(type, "image_url"))
        return image_read(field_is(image, json_type_string) ? image : field_member(&image, "url"),
                          IMAGE_URL, field_member(&image, "detail"), conversation, part);
    return field_refuse(type,
                        "must be \"text\" or \"image_url\": audio and files are not supported");
}

static bool read_content(field item, chat_conversation *conversation, chat_message *message,
                         arena *memory)
{
    field content = field_member(&item, "content");
    field refusal = field_member(&item, "refusal");
    bool is_text = field_is(content, json_type_string);
    if (!is_text && !field_is(content, json_type_array) &&
        (content.value || message->role != CHAT_ROLE_ASSISTANT))
        return field_refuse(content, "must be a string or an array of parts");
    message->part_count = is_text ? 1 : field_length(content);
    chat_part *parts = arena_alloc(memory, message->part_count + 1, sizeof *parts);
    if (!parts)
        return error_no_memory(content.error);
    message->parts = parts;
    for (size_t i = 0; i < message->part_count; i++) {
        if (!(is_text ? read_text(content, parts)
                      : read_part(field_item(&content, i), conversation, &parts[i])))
            return false;
    }
    return !refusal.value || field_equals(refusal, "") ||
           read_text(refusal, &parts[message->part_count++]);
}

/* The shape that a tool and a call to it share. */
static bool check_function(field holder)
{
    field type = field_member(&holder, "type");
    field function = field_member(&holder, "function");
    if (!field_require(holder, json_type_object))
        return false;
    if (type.value && !field_equals(type, "function"))
        return field_refuse(type, "must be \"function\": no other kind of tool is supported");
    return field_require(function, json_type_object) &&
           field_require(field_member(&function, "name"), json_type_string);
}

static bool read_tool_call(field call, chat_conversation *conversation)
{
    field id = field_member(&call, "id");
    field function = field_member(&call, "function");
    field arguments = field_member(&function, "arguments");
    return check_function(call) && field_allow(id, json_type_string) &&
           (field_is(arguments, json_type_object) || field_allow(arguments, json_type_string)) &&
           chat_add_tool_call(conversation, id.value, json_member(function.value, "name"),
                              arguments.value, call.error);
}

static bool read_tool_calls(field item, chat_role role, chat_conversation *conversation)
{
    field calls = field_member(&item, "tool_calls");
    field old_call = field_member(&item, "function_call");
    if (old_call.value)
        return field_refuse(old_call, "is not supported: use 'tool_calls'");
    if (!field_allow(calls, json_type_array))
        return false;
    if (field_length(calls) > 0 && role != CHAT_ROLE_ASSISTANT)
        return field_refuse(calls, "belongs in an assistant's message");
    for (size_t i = 0; i < field_length(calls); i++) {
        if (!read_tool_call(field_item(&calls, i), conversation))
            return false;
    }
    return true;
}

static bool read_string(const field *item, const char *key, json_object **result)
{
    field member = field_member(item, key);
    if (member.value)
        *result = member.value;
    return field_allow(member, json_type_string);
}

static bool read_message(field item, chat_conversation *conversation, arena *memory)
{
    static const unsupported_field audio = {"audio", NULL, "; send its transcript as 'content'"};
    chat_message message = {0};
    return field_require(item, json_type_object) && settings_refuse(&item, &audio, 1) &&
           read_role(field_member(&item, "role"), &message.role) &&
           read_content(item, conversation, &message, memory) &&
           read_string(&item, "name", &message.name) &&
           read_string(&item, "reasoning", &message.reasoning) &&
           read_string(&item, "reasoning_content", &message.reasoning) &&
           read_string(&item, "tool_call_id", &message.tool_call_id) &&
           chat_add_message(conversation, &message, item.error) &&
           read_tool_calls(item, message.role, conversation);
}

static bool read_messages(field messages, chat_conversation *conversation, arena *memory)
{
    if (!field_require(messages, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(messages); i++) {
        if (!read_message(field_item(&messages, i), conversation, memory))
            return false;
    }
    return field_length(messages) > 0 || field_refuse(messages, "must hold at least one message");
}

static bool read_prefill(const field *body, chat_conversation *conversation)
{
    field messages = field_member(body, "messages");
    field last = field_item(&messages, field_length(messages) - 1);
    field prefix = field_member(&last, "prefix");
    field continues = field_member(body, "continue_final_message");
    field asks = continues.value ? continues : prefix;
    conversation->prefill = conversation->model->options.prefill;
    if (!field_bool(asks, &conversation->prefill))
        return false;
    field opens = field_member(body, "add_generation_prompt");
    if (json_object_get_boolean(continues.value) && json_object_get_boolean(opens.value))
        return field_refuse(opens, "asks for a new turn, and 'continue_final_message' for none");
    bool can_continue = field_equals(field_member(&last, "role"), "assistant") &&
                        field_length(field_member(&last, "tool_calls")) == 0;
    return can_continue || !asks.value || !conversation->prefill ||
           field_refuse(asks, "needs a last message that is the assistant's, and has no calls");
}

static bool read_conversation(exchange *call, chat_conversation *conversation)
{
    const field *body = &call->body;
    return read_messages(field_member(body, "messages"), conversation, &call->request.memory) &&
           read_prefill(body, conversation) && openai_read_tools(body, conversation) &&
           settings_read_verbosity(field_member(body, "verbosity"), conversation) &&
           field_bool(field_member(body, "add_generation_prompt"),
                      &conversation->add_generation_prompt);
}

bool openai_read_conversation(exchange *call)
{
    return settings_render(call, read_conversation);
}
