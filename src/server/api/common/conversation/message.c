#include "server/api/common/conversation/message.h"

#include <strings.h>

#include "base/numeric.h"
#include "server/api/common/conversation/content.h"
#include "server/api/common/conversation/media.h"

bool message_read_role(field item, chat_role *role)
{
    static const struct {
        const char *name;
        chat_role role;
    } roles[] = {
        {"system", CHAT_ROLE_SYSTEM},   {"developer", CHAT_ROLE_DEVELOPER},
        {"user", CHAT_ROLE_USER},       {"human", CHAT_ROLE_USER},
        {"ai", CHAT_ROLE_ASSISTANT},    {"assistant", CHAT_ROLE_ASSISTANT},
        {"model", CHAT_ROLE_ASSISTANT}, {"chatbot", CHAT_ROLE_ASSISTANT},
        {"tool", CHAT_ROLE_TOOL},       {"function", CHAT_ROLE_TOOL},
        {"ipython", CHAT_ROLE_TOOL},    {"observation", CHAT_ROLE_TOOL},
    };
    const char *name = NULL;
    if (!field_require(item, json_type_object) ||
        !field_name(field_member(&item, "role"), SIZE_MAX, &name))
        return false;
    for (size_t i = 0; name && i < COUNT_OF(roles); i++) {
        *role = roles[i].role;
        if (strcasecmp(name, roles[i].name) == 0)
            return true;
    }
    return field_refuse(field_member(&item, "role"),
                        "must be system, developer, user, assistant or tool");
}

bool message_read_images(message_builder *self, field images)
{
    bool ok = field_allow(images, json_type_array);
    for (size_t i = 0; ok && i < field_length(images); i++) {
        field image = field_item(&images, i);
        ok = field_is(image, json_type_object)
                 ? media_read_image(self, image)
                 : media_add_image(self, (image_source){image, IMAGE_BASE64, false, false});
    }
    return ok;
}

/* Clients repeat it under several names, and as parts too. */
static bool read_reasoning(message_builder *self, field item)
{
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking",
                                       "thinking_blocks", "reasoning_details"};
    for (size_t i = 0; self->reasoning.length == 0 && i < COUNT_OF(keys); i++) {
        if (!content_read_reasoning(self, field_member(&item, keys[i])))
            return false;
    }
    /* Templates ask whether it is defined. */
    self->has_reasoning |= self->begun && field_equals(field_member(&item, keys[0]), "");
    return true;
}

/* LangChain lists a call that is also a part of the content. */
static bool drop_repeated_calls(message_builder *self, size_t first_listed)
{
    if (first_listed == 0 || first_listed == self->call_count)
        return true;
    json_object *listed = message_keep(self, json_object_new_object());
    bool ok = listed != NULL;
    for (size_t i = first_listed; ok && i < self->call_count; i++) {
        json_object *id = self->calls[i].id;
        ok =
            !id || json_adopt(listed, json_object_get_string(id), json_object_get(id), self->error);
    }
    size_t kept = 0;
    for (size_t i = 0; ok && i < self->call_count; i++) {
        json_object *id = self->calls[i].id;
        if (i >= first_listed || !id || !json_member(listed, json_object_get_string(id)))
            self->calls[kept++] = self->calls[i];
    }
    self->call_count = kept;
    return ok;
}

static bool read_calls(message_builder *self, field item)
{
    field calls = field_member(&item, "tool_calls");
    field old_call = field_member(&item, "function_call");
    bool has_old_call = json_member(old_call.value, "name") && field_length(calls) == 0;
    size_t first_listed = self->call_count;
    if (!field_allow(calls, json_type_array))
        return false;
    if (self->message.role != CHAT_ROLE_ASSISTANT && (field_length(calls) > 0 || has_old_call))
        return field_refuse(has_old_call ? old_call : calls, "belongs in an assistant's message");
    for (size_t i = 0; i < field_length(calls); i++) {
        field call = field_item(&calls, i);
        if (call.value && !content_read_call(self, call))
            return false;
    }
    return (!has_old_call || content_read_call(self, old_call)) &&
           drop_repeated_calls(self, first_listed);
}

/* Clients leave out content that is empty. Text under another name must not be taken for that. */
static bool check_not_misnamed(field item)
{
    struct json_object_iter at;
    json_object_object_foreachC(item.value, at)
    {
        static const char *const names[] = {"text", "message", "msg",   "prompt", "value",
                                            "body", "input",   "query", "output", "result"};
        bool is_text = strncasecmp(at.key, "cont", strlen("cont")) == 0;
        for (size_t i = 0; i < COUNT_OF(names); i++)
            is_text |= strcasecmp(at.key, names[i]) == 0;
        if (is_text && field_length(field_member(&item, at.key)) > 0)
            return field_refuse(field_member(&item, "content"),
                                "is required: a message's text is not read from \"%.40s\"", at.key);
    }
    return true;
}

bool message_read(message_builder *self, field item)
{
    field name = field_member(&item, "name");
    field content = FIELD_FIRST(&item, "content", "parts");
    field refusal = field_member(&item, "refusal");
    field audio = field_member(&item, "audio");
    if (field_is(name, json_type_string))
        self->message.name = name.value;
    return (self->message.role != CHAT_ROLE_TOOL || content_describe_result(self, item)) &&
           message_read_images(self, field_member(&item, "images")) &&
           (content.value ? content_read(self, content) : check_not_misnamed(item)) &&
           (field_length(refusal) == 0 || message_add_text(self, refusal)) &&
           (!audio.value || media_read_audio(self, audio)) && read_reasoning(self, item) &&
           read_calls(self, item);
}

/* Anthropic's, Ollama's and Responses' places for it. Some clients send it as a message too. */
static bool read_system(message_builder *self, const field *body, field messages)
{
    field system = FIELD_FIRST(body, "system", "instructions");
    field first = field_item(&messages, 0);
    return field_length(system) == 0 ||
           json_object_equal(system.value, json_member(first.value, "content")) ||
           (message_begin(self, CHAT_ROLE_SYSTEM) && content_read(self, system));
}

bool message_read_list(const field *body, chat_conversation *conversation)
{
    field messages = field_member(body, "messages");
    message_builder message = {.conversation = conversation, .error = messages.error};
    size_t count = field_length(messages);
    bool ok = field_require(messages, json_type_array) &&
              (count > 0 || field_refuse(messages, "must hold at least one message")) &&
              read_system(&message, body, messages);
    for (size_t i = 0; ok && i < count; i++) {
        field item = field_item(&messages, i);
        chat_role role;
        message.is_latest = i + 1 == count;
        ok = message_read_role(item, &role) && message_begin(&message, role) &&
             message_read(&message, item);
    }
    ok = ok && message_end(&message);
    message_free(&message);
    return ok;
}
