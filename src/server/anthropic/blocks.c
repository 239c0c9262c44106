#include "server/anthropic/blocks.h"

#include "base/base64.h"
#include "base/numeric.h"
#include "base/utf8.h"
#include "server/settings.h"
#include "server/turn.h"

static bool read_content_block(turn *message, field block);

static bool add_heading(turn *message, field heading)
{
    return !heading.value || turn_add_text(message, heading);
}

static bool read_document(turn *message, field block)
{
    field source = field_member(&block, "source");
    field type = field_member(&source, "type");
    if (!add_heading(message, field_member(&block, "title")) ||
        !add_heading(message, field_member(&block, "context")))
        return false;
    if (field_equals(type, "text"))
        return turn_add_text(message, field_member(&source, "data"));
    if (field_equals(type, "content"))
        return turn_add_content(message, field_member(&source, "content"), read_content_block);
    return field_refuse(type, "must be \"text\" or \"content\": files are not supported");
}

static bool read_image(turn *message, field block)
{
    field source = field_member(&block, "source");
    field type = field_member(&source, "type");
    if (field_equals(type, "base64"))
        return turn_add_image(message, field_member(&source, "data"), IMAGE_BASE64, (field){0});
    if (field_equals(type, "url"))
        return turn_add_image(message, field_member(&source, "url"), IMAGE_URL, (field){0});
    return field_refuse(type,
                        "must be \"base64\" or \"url\" for an image: files are not supported");
}

/* The blocks that may stand anywhere. */
static bool read_content_block(turn *message, field block)
{
    field type = field_member(&block, "type");
    if (field_equals(type, "text"))
        return turn_add_text(message, field_member(&block, "text"));
    if (field_equals(type, "tool_reference"))
        return turn_add_text(message, field_member(&block, "tool_name"));
    if (field_equals(type, "document"))
        return read_document(message, block);
    if (field_equals(type, "search_result"))
        return add_heading(message, field_member(&block, "title")) &&
               add_heading(message, field_member(&block, "source")) &&
               turn_add_content(message, field_member(&block, "content"), read_content_block);
    if (field_equals(type, "image"))
        return read_image(message, block);
    return field_refuse(type, "is no kind of block that is supported here");
}

static bool read_tool_use(turn *message, field block)
{
    field id = field_member(&block, "id");
    field name = field_member(&block, "name");
    field input = field_member(&block, "input");
    return field_allow(id, json_type_string) && field_require(name, json_type_string) &&
           (field_is(input, json_type_string) || field_allow(input, json_type_object)) &&
           turn_add_call(message, (turn_call){id.value, name.value, input.value, false});
}

static bool read_thinking(turn *message, field block)
{
    field text = field_member(&block, "thinking");
    const char *signature = json_member_string(block.value, "signature");
    size_t mark = strlen(OMITTED_THINKING);
    if (field_length(text) > 0 || !signature || strncmp(signature, OMITTED_THINKING, mark) != 0)
        return turn_add_reasoning(message, text);
    buffer decoded = {0};
    bool ok = base64_decode(&decoded, signature + mark, strlen(signature + mark)) ||
              field_refuse(field_member(&block, "signature"), "is damaged");
    utf8_append_mended(&message->reasoning, buffer_string(&decoded), decoded.length);
    ok = ok && (!(decoded.failed || message->reasoning.failed) || error_no_memory(block.error));
    buffer_free(&decoded);
    return ok;
}

static bool read_assistant_block(turn *message, field block)
{
    field type = field_member(&block, "type");
    if (field_equals(type, "tool_use"))
        return read_tool_use(message, block);
    if (field_equals(type, "thinking"))
        return read_thinking(message, block);
    return field_equals(type, "redacted_thinking") || read_content_block(message, block);
}

/* Templates have no place for a result's state, so its first line says it. */
static bool read_result_state(field block, chat_message *result)
{
    enum {
        COMPLETED,
        RUNNING,
        FAILED
    };
    static const char *const states[] = {"completed", "running", "failed"};
    static const char *const lines[] = {[RUNNING] = "Still running:", [FAILED] = "Error:"};
    field status = field_member(&block, "status");
    size_t state = COMPLETED;
    bool failed = false;
    if (!field_bool(field_member(&block, "is_error"), &failed) ||
        (status.value && !field_one_of(status, states, COUNT_OF(states), &state)))
        return false;
    result->content = lines[failed ? FAILED : state];
    result->content_length = result->content ? strlen(result->content) : 0;
    return true;
}

/* Each result is a message of its own, and what the user says beside them is another. */
static bool read_user_block(turn *message, field block)
{
    field id = field_member(&block, "tool_use_id");
    if (!field_equals(field_member(&block, "type"), "tool_result"))
        return turn_continue(message, CHAT_ROLE_USER) && read_content_block(message, block);
    if (!field_require(id, json_type_string) || !turn_begin(message, CHAT_ROLE_TOOL))
        return false;
    message->message.tool_call_id = id.value;
    return read_result_state(block, &message->message) &&
           turn_add_content(message, field_member(&block, "content"), read_content_block);
}

static bool read_system_block(turn *message, field block)
{
    return turn_begin(message, CHAT_ROLE_SYSTEM) && read_content_block(message, block);
}

static bool read_system(turn *message, field system)
{
    if (field_is(system, json_type_string))
        return field_length(system) == 0 ||
               (turn_begin(message, CHAT_ROLE_SYSTEM) && turn_add_text(message, system));
    return turn_add_content(message, system, read_system_block);
}

static bool read_system_message(turn *message, field item, bool is_past)
{
    field config = field_member(&item, "output_config");
    if (!settings_read_effort(field_member(&config, "effort"), message->conversation))
        return false;
    return (is_past && field_equals(field_member(&item, "clear_at"), "next_user_message")) ||
           (field_length(field_member(&item, "content")) == 0 && config.value) ||
           (turn_begin(message, CHAT_ROLE_SYSTEM) &&
            turn_add_content(message, field_member(&item, "content"), read_content_block));
}

/* `is_past`: the user speaks again after it. */
static bool read_message(turn *message, field item, bool is_past)
{
    field role = field_member(&item, "role");
    field content = field_member(&item, "content");
    if (!field_require(item, json_type_object) || !turn_end(message))
        return false;
    if (!content.value)
        return field_refuse(content, "is required, and must be a string or an array");
    if (field_equals(role, "assistant"))
        return turn_begin(message, CHAT_ROLE_ASSISTANT) &&
               turn_add_content(message, content, read_assistant_block);
    if (field_equals(role, "system"))
        return read_system_message(message, item, is_past);
    if (!field_equals(role, "user"))
        return field_refuse(role, "must be user, assistant or system");
    bool has_blocks = field_is(content, json_type_array) && field_length(content) > 0;
    return (has_blocks || turn_begin(message, CHAT_ROLE_USER)) &&
           turn_add_content(message, content, read_user_block);
}

bool anthropic_read_messages(const field *body, chat_conversation *conversation)
{
    field messages = field_member(body, "messages");
    turn message = {.conversation = conversation, .error = body->error};
    bool ok =
        field_require(messages, json_type_array) &&
        (field_length(messages) > 0 || field_refuse(messages, "must hold at least one message")) &&
        read_system(&message, field_member(body, "system"));
    size_t last_user = 0;
    for (size_t i = 0; ok && i < field_length(messages); i++) {
        field item = field_item(&messages, i);
        last_user = field_equals(field_member(&item, "role"), "user") ? i : last_user;
    }
    for (size_t i = 0; ok && i < field_length(messages); i++)
        ok = read_message(&message, field_item(&messages, i), i < last_user);
    ok = ok && turn_end(&message);
    turn_free(&message);
    return ok;
}
