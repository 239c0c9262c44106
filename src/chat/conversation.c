#include "chat/conversation.h"

#include <limits.h>
#include <stdlib.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/utf8.h"

#define BILLING_HEADER "x-anthropic-billing-header:"

const char *const chat_role_names[CHAT_ROLE_COUNT] = {"system", "developer", "user", "assistant",
                                                      "tool"};

bool chat_conversation_init(chat_conversation *conversation, const chat_model *model,
                            baton_error *error)
{
    *conversation = (chat_conversation){
        .model = model,
        .messages = json_object_new_array(),
        .tool_names = json_object_new_object(),
        .variables = json_object_new_object(),
        .max_calls = CHAT_ANY_CALLS,
        .thinking_budget = model->options.thinking_budget,
        .add_generation_prompt = true,
    };
    if (!conversation->messages || !conversation->tool_names || !conversation->variables)
        return error_no_memory(error);
    return chat_set_variable(conversation, "documents", NULL, error);
}

void chat_conversation_free(chat_conversation *conversation)
{
    json_object_put(conversation->variables);
    json_object_put(conversation->messages);
    json_object_put(conversation->tools);
    json_object_put(conversation->tool_names);
    json_object_put(conversation->offers);
    json_object_put(conversation->deferred);
    json_object_put(conversation->listed_tools);
    json_object_put(conversation->allowed_tools);
    arena_free(&conversation->memory);
    free(conversation->callables);
    chat_images_free(&conversation->images);
}

/* Leaves the member out when `value` is NULL, since templates ask whether it is defined. */
static bool share(json_object *object, const char *key, json_object *value, baton_error *error)
{
    return !value || json_adopt(object, key, json_object_get(value), error);
}

/* True if it began with the billing header, whose line it leaves out. */
static bool append_content(buffer *text, const char *bytes, size_t length, bool may_bill)
{
    size_t start = 0;
    if (may_bill && text->length == 0 && length >= strlen(BILLING_HEADER) &&
        memcmp(bytes, BILLING_HEADER, strlen(BILLING_HEADER)) == 0) {
        while (start < length && bytes[start] != '\n')
            start++;
        while (start < length && bytes[start] == '\n')
            start++;
    }
    if (start < length)
        utf8_append_mended(text, bytes + start, length - start);
    return start > 0;
}

static bool add_message(chat_conversation *conversation, const chat_message *message,
                        const buffer *text, baton_error *error)
{
    if (text->failed)
        return error_no_memory(error);
    if (text->length >= INT_MAX)
        return error_invalid(error, "messages", "'messages' holds a message of 2 GiB or more");
    const char *role = chat_role_names[message->role];
    json_object *added = json_object_new_object();
    return json_adopt(conversation->messages, NULL, added, error) &&
           json_adopt(added, "role", jinja_trust(json_object_new_string(role)), error) &&
           json_adopt(added, "content", json_string_of(text), error) &&
           share(added, "name", message->name, error) &&
           share(added, "reasoning_content", message->reasoning, error) &&
           share(added, "tool_call_id", message->tool_call_id, error);
}

bool chat_add_message(chat_conversation *conversation, const chat_message *message,
                      baton_error *error)
{
    bool may_bill = message->role <= CHAT_ROLE_DEVELOPER &&
                    json_object_array_length(conversation->messages) == 0;
    buffer text = {0};
    bool billed = append_content(&text, message->content, message->content_length, may_bill);
    size_t image_end = 0;
    for (size_t i = 0; i < message->part_count; i++) {
        const chat_part *part = &message->parts[i];
        if (part->kind == CHAT_PART_IMAGE) {
            chat_images_mark(&text, part->image);
            image_end = text.length;
            continue;
        }
        if (part->length > 0 && text.length > image_end)
            buffer_append_byte(&text, '\n');
        billed |= append_content(&text, part->bytes, part->length, may_bill);
    }
    bool ok = (billed && text.length == 0 && !text.failed) ||
              add_message(conversation, message, &text, error);
    buffer_free(&text);
    return ok;
}

/* A new reference. */
static json_object *arguments_for_template(json_object *arguments)
{
    if (json_object_is_type(arguments, json_type_object))
        return json_object_get(arguments);
    size_t length = (size_t)json_object_get_string_len(arguments);
    if (length == 0)
        return json_object_new_object();
    json_object *parsed;
    json_parse(json_object_get_string(arguments), length, &parsed, NULL);
    if (json_object_is_type(parsed, json_type_object))
        return parsed;
    json_object_put(parsed);
    return json_object_get(arguments);
}

bool chat_add_tool_call(chat_conversation *conversation, json_object *id, json_object *name,
                        json_object *arguments, baton_error *error)
{
    if (json_object_is_type(arguments, json_type_string))
        conversation->argument_bytes += json_measure(json_object_get_string(arguments),
                                                     (size_t)json_object_get_string_len(arguments));
    if (conversation->argument_bytes >> 20 >= JSON_MAX_TREE_MIB)
        return error_invalid(error, "messages",
                             "the tool calls in 'messages' hold too many JSON values");
    json_object *messages = conversation->messages;
    json_object *last = json_object_array_get_idx(messages, json_object_array_length(messages) - 1);
    if (!json_member(last, "tool_calls") &&
        !json_adopt(last, "tool_calls", json_object_new_array(), error))
        return false;
    json_object *call = json_object_new_object();
    if (!json_adopt(json_member(last, "tool_calls"), NULL, call, error) ||
        !share(call, "id", id, error) ||
        !json_adopt(call, "type", json_object_new_string("function"), error))
        return false;
    json_object *function = json_object_new_object();
    return json_adopt(call, "function", function, error) && share(function, "name", name, error) &&
           json_adopt(function, "arguments", jinja_keep_numbers(arguments_for_template(arguments)),
                      error);
}

bool chat_add_text_call(chat_conversation *conversation, json_object *id, json_object *name,
                        json_object *text, baton_error *error)
{
    json_object *arguments = json_object_new_object();
    bool ok = (arguments || error_no_memory(error)) && share(arguments, "input", text, error) &&
              chat_add_tool_call(conversation, id, name, arguments, error);
    json_object_put(arguments);
    return ok;
}

json_object *chat_open_reply(const chat_conversation *conversation)
{
    size_t count = json_object_array_length(conversation->messages);
    json_object *last = count ? json_object_array_get_idx(conversation->messages, count - 1) : NULL;
    bool is_open = last && strcmp(json_member_string(last, "role"), "assistant") == 0 &&
                   !json_member(last, "tool_calls");
    return is_open ? last : NULL;
}

bool chat_add_instruction(chat_conversation *conversation, const char *text, baton_error *error)
{
    json_object *first = json_object_array_get_idx(conversation->messages, 0);
    json_object *content = json_member(first, "content");
    if (!first)
        return true;
    buffer joined = {0};
    buffer_append(&joined, json_object_get_string(content),
                  (size_t)json_object_get_string_len(content));
    buffer_printf(&joined, "\n\n%s", text);
    bool ok = json_adopt(first, "content", json_string_of(&joined), error);
    buffer_free(&joined);
    return ok;
}

void chat_forget_reasoning(chat_conversation *conversation, size_t turns)
{
    bool forgets = false, has_reasoned = false;
    for (size_t i = json_object_array_length(conversation->messages); i-- > 0;) {
        json_object *message = json_object_array_get_idx(conversation->messages, i);
        has_reasoned |= json_member(message, "reasoning_content") != NULL;
        if (forgets)
            json_object_object_del(message, "reasoning_content");
        if (strcmp(json_member_string(message, "role"), "user") != 0)
            continue;
        turns -= turns > 0 && has_reasoned;
        forgets = turns == 0;
        has_reasoned = false;
    }
}

bool chat_variable_is_reserved(const char *name)
{
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt",
                                           "bos_token", "eos_token"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (strcmp(name, reserved[i]) == 0)
            return true;
    }
    return false;
}

bool chat_set_variable(chat_conversation *conversation, const char *name, json_object *value,
                       baton_error *error)
{
    if (value)
        return share(conversation->variables, name, value, error);
    return json_object_object_add(conversation->variables, name, NULL) == 0 ||
           error_no_memory(error);
}
