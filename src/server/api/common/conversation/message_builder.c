#include "server/api/common/conversation/message_builder.h"

#include <stdlib.h>

#include "chat/formats/tool_text.h"

#define UNNAMED_TOOL "unnamed"

static bool add_message(turn *self)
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
        const turn_call *call = &self->calls[i];
        ok = (call->free_text ? chat_add_text_call : chat_add_tool_call)(
            self->conversation, call->id, call->name, call->arguments, self->error);
    }
    return ok;
}

bool turn_end(turn *self)
{
    bool ok = !self->begun || add_message(self);
    self->has_history |= self->begun && self->message.role >= CHAT_ROLE_ASSISTANT;
    self->begun = self->has_reasoning = false;
    self->message = (chat_message){.role = self->message.role};
    self->call_count = 0;
    buffer_truncate(&self->reasoning, 0);
    return ok;
}

bool turn_begin(turn *self, chat_role role)
{
    bool ok = turn_end(self);
    self->begun = true;
    self->message.role = role;
    return ok;
}

bool turn_continue(turn *self, chat_role role)
{
    return (self->begun && self->message.role == role) || turn_begin(self, role);
}

bool turn_is_empty(const turn *self)
{
    return self->message.part_count == 0 && self->call_count == 0 && self->reasoning.length == 0;
}

void turn_free(turn *self)
{
    free(self->parts);
    free(self->calls);
    buffer_free(&self->reasoning);
    json_object_put(self->kept);
}

json_object *turn_keep(turn *self, json_object *value)
{
    if (!self->kept)
        self->kept = json_object_new_array();
    if (self->kept)
        return json_adopt(self->kept, NULL, value, self->error) ? value : NULL;
    json_object_put(value);
    error_no_memory(self->error);
    return NULL;
}

bool turn_spell(turn *self, json_object **value)
{
    if (!*value || json_object_is_type(*value, json_type_string))
        return true;
    buffer text = {0};
    tool_text_json(&text, *value);
    *value = turn_keep(self, json_string_of(&text));
    buffer_free(&text);
    return *value != NULL;
}

bool turn_add_part(turn *self, chat_part part)
{
    size_t *count = &self->message.part_count;
    if (!array_reserve(&self->parts, &self->part_capacity, *count + 1, sizeof *self->parts))
        return error_no_memory(self->error);
    self->parts[(*count)++] = part;
    self->begun = true;
    return true;
}

bool turn_add_text(turn *self, field text)
{
    return field_require(text, json_type_string) &&
           turn_add_part(self, (chat_part){.bytes = json_object_get_string(text.value),
                                           .length = field_length(text)});
}

bool turn_add_words(turn *self, const buffer *text)
{
    json_object *string = turn_keep(self, json_string_of(text));
    return string && turn_add_text(self, (field){string, .error = self->error});
}

bool turn_add_reasoning(turn *self, field text)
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

bool turn_add_call(turn *self, turn_call call)
{
    bool is_object = !call.free_text && json_object_is_type(call.arguments, json_type_object);
    if (!turn_spell(self, &call.id) || !turn_spell(self, &call.name) ||
        (!is_object && !turn_spell(self, &call.arguments)))
        return false;
    if (json_object_get_string_len(call.name) == 0)
        call.name = turn_keep(self, json_object_new_string(UNNAMED_TOOL));
    if (!call.name || !array_reserve(&self->calls, &self->call_capacity, self->call_count + 1,
                                     sizeof *self->calls))
        return error_no_memory(self->error);
    self->calls[self->call_count++] = call;
    self->begun = true;
    return true;
}
