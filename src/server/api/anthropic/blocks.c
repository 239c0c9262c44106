#include "server/api/anthropic/blocks.h"

#include "server/api/common/conversation/content.h"
#include "server/api/common/conversation/message.h"
#include "server/api/common/conversation/tool_list.h"
#include "server/api/common/settings/settings.h"

/* Each block is a paragraph. */
static bool read_system(message_builder *message, field system)
{
    if (!field_is(system, json_type_array))
        return !system.value || field_equals(system, "") ||
               (message_begin(message, CHAT_ROLE_SYSTEM) && content_read(message, system));
    for (size_t i = 0; i < field_length(system); i++) {
        if (!message_begin(message, CHAT_ROLE_SYSTEM) ||
            !content_read(message, field_item(&system, i)))
            return false;
    }
    return true;
}

/* `is_past`: the user speaks again after it. */
static bool read_message(message_builder *message, field item, bool is_past)
{
    field config = field_member(&item, "output_config");
    chat_role role;
    if (!message_read_role(item, &role))
        return false;
    if (role == CHAT_ROLE_SYSTEM) {
        if (!settings_read_effort(field_member(&config, "effort"), message->conversation))
            return false;
        if ((is_past && field_equals(field_member(&item, "clear_at"), "next_user_message")) ||
            (field_length(field_member(&item, "content")) == 0 && config.value))
            return true;
    }
    return message_begin(message, role) && message_read(message, item);
}

bool anthropic_read_messages(const field *body, chat_conversation *conversation)
{
    field messages = field_member(body, "messages");
    message_builder message = {.conversation = conversation, .error = body->error};
    size_t count = field_length(messages), last_user = 0;
    bool ok = field_require(messages, json_type_array) &&
              (count > 0 || field_refuse(messages, "must hold at least one message")) &&
              read_system(&message, field_member(body, "system"));
    for (size_t i = 0; ok && i < count; i++) {
        field item = field_item(&messages, i);
        last_user = field_equals(field_member(&item, "role"), "user") ? i : last_user;
    }
    for (size_t i = 0; ok && i < count; i++) {
        message.is_latest = i + 1 == count;
        ok = read_message(&message, field_item(&messages, i), i < last_user);
    }
    ok = ok && message_end(&message);
    message_free(&message);
    return ok;
}

/* The latest first: of two words on one tool, the first that is read counts. */
static bool read_changes(field blocks, chat_conversation *conversation)
{
    bool ok = true;
    for (size_t i = field_is(blocks, json_type_array) ? field_length(blocks) : 0; ok && i-- > 0;) {
        field block = field_item(&blocks, i);
        field type = field_member(&block, "type");
        field tool = field_member(&block, "tool");
        field definition = field_member(&tool, "definition");
        const char *name =
            json_member_string(definition.value ? definition.value : tool.value, "name");
        bool adds = field_equals(type, "tool_addition");
        if (!name || !(adds || field_equals(type, "tool_removal")))
            ok = read_changes(field_member(&block, "tool_changes"), conversation);
        else
            ok = (json_member(conversation->offers, name) ||
                  chat_set_offer(conversation, name, adds, block.error)) &&
                 (json_member(conversation->tool_names, name) ||
                  tool_list_read_item(definition, false, conversation));
    }
    return ok;
}

bool anthropic_read_tool_changes(const field *body, chat_conversation *conversation)
{
    field messages = field_member(body, "messages");
    for (size_t i = field_length(messages); i-- > 0;) {
        field item = field_item(&messages, i);
        if (!read_changes(field_member(&item, "content"), conversation))
            return false;
    }
    return true;
}
