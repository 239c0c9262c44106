#include "server/api/common/conversation/message_builder.h"

#include <stdlib.h>

#include "chat/formats/tool_text.h"

#define UNNAMED_TOOL "unnamed"

static bool add_message(message_builder *self)
{
    chat_message *message = &self->message;
    message->parts = self->parts;
    if (self->has_reasoning) {
        message->reasoning = json_string_of(&self->reasoning);
        if (!message->reasoning)
            return error_no_memory(self->error);
    }
    bool ok = chat_add_message(self->conversation, message, self->error);
    json_object_put(message->reasoning);
    for (size_t i = 0; ok && i < self->call_count; i++) {
        const given_call *call = &self->calls[i];
        ok = (call->free_text ? chat_add_text_call : chat_add_tool_call)(
            self->conversation, call->id, call->name, call->arguments, self->error);
    }
    return ok;
}

bool message_end(message_builder *self)
{
    bool ok = !self->begun || add_message(self);
    self->has_history |= self->begun && self->message.role >= CHAT_ROLE_ASSISTANT;
    self->begun = self->has_reasoning = false;
    self->message = (chat_message){.role = self->message.role};
    self->call_count = 0;
    buffer_truncate(&self->reasoning, 0);
    return ok;
}

bool message_begin(message_builder *self, chat_role role)
{
    bool ok = message_end(self);
    self->begun = true;
    self->message.role = role;
    return ok;
}

bool message_continue(message_builder *self, chat_role role)
{
    return (self->begun && self->message.role == role) || message_begin(self, role);
}

bool message_is_empty(const message_builder *self)
{
    return self->message.part_count == 0 && self->call_count == 0 && self->reasoning.length == 0;
}

void message_free(message_builder *self)
{
    free(self->parts);
    free(self->calls);
    buffer_free(&self->reasoning);
    json_object_put(self->kept);
}

json_object *message_keep(message_builder *self, json_object *value)
{
    if (!self->kept)
        self->kept = json_object_new_array();
    if (self->kept)
        return json_adopt(self->kept, NULL, value, self->error) ? value : NULL;
    json_object_put(value);
    error_no_memory(self->error);
    return NULL;
}

bool message_spell(message_builder *self, json_object **value)
{
    if (!*value || json_object_is_type(*value, json_type_string))
        return true;
    buffer text = {0};
    tool_text_json(&text, *value);
    *value = message_keep(self, json_string_of(&text));
    buffer_free(&text);
    return *value != NULL;
}

bool message_add_part(message_builder *self, chat_part part)
{
    size_t *count = &self->message.part_count;
    if (!array_reserve(&self->parts, &self->part_capacity, *count + 1, sizeof *self->parts))
        return error_no_memory(self->error);
    self->parts[(*count)++] = part;
    self->begun = true;
    return true;
}

bool message_add_text(message_builder *self, field text)
{
    return field_require(text, json_type_string) &&
           message_add_part(self, (chat_part){.bytes = json_object_get_string(text.value),
                                              .length = field_length(text)});
}

bool message_add_words(message_builder *self, const buffer *text)
{
    json_object *string = message_keep(self, json_string_of(text));
    return string && message_add_text(self, (field){string, .error = self->error});
}

bool message_add_reasoning(message_builder *self, field text)
{
    if (!field_require(text, json_type_string))
        return false;
    if (field_length(text) == 0)
        return true;
    if (self->reasoning.length > 0)
        buffer_append_byte(&self->reasoning, '\n');
    buffer_append(&self->reasoning, json_object_get_string(text.value), field_length(text));
    self->begun = self->has_reasoning = true;
    return !self->reasoning.failed || error_no_memory(self->error);
}

bool message_add_call(message_builder *self, given_call call)
{
    bool is_object = !call.free_text && json_object_is_type(call.arguments, json_type_object);
    if (!message_spell(self, &call.id) || !message_spell(self, &call.name) ||
        (!is_object && !message_spell(self, &call.arguments)))
        return false;
    if (json_object_get_string_len(call.name) == 0)
        call.name = message_keep(self, json_object_new_string(UNNAMED_TOOL));
    if (!call.name || !array_reserve(&self->calls, &self->call_capacity, self->call_count + 1,
                                     sizeof *self->calls))
        return error_no_memory(self->error);
    self->calls[self->call_count++] = call;
    self->begun = true;
    return true;
}
