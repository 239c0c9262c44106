#include "server/turn.h"

#include <stdlib.h>

static bool add_message(turn *self)
{
    chat_message *message = &self->message;
    message->parts = self->parts;
    if (self->reasoning.length > 0) {
        message->reasoning =
            json_object_new_string_len(self->reasoning.bytes, (int)self->reasoning.length);
        if (!message->reasoning)
            return error_no_memory(self->error);
    }
    bool ok = chat_add_message(self->conversation, message, self->error);
    json_object_put(message->reasoning);
    return ok;
}

bool turn_end(turn *self)
{
    if (!self->begun)
        return true;
    self->begun = false;
    if (!add_message(self))
        return false;
    for (size_t i = 0; i < self->call_count; i++) {
        const turn_call *call = &self->calls[i];
        if (!(call->free_text ? chat_add_text_call : chat_add_tool_call)(
                self->conversation, call->id, call->name, call->arguments, self->error))
            return false;
    }
    return true;
}

static void drop_calls(turn *self)
{
    while (self->call_count > 0)
        json_object_put(self->calls[--self->call_count].name);
}

bool turn_begin(turn *self, chat_role role)
{
    if (!turn_end(self))
        return false;
    self->begun = true;
    self->message = (chat_message){.role = role};
    drop_calls(self);
    buffer_truncate(&self->reasoning, 0);
    return true;
}

bool turn_continue(turn *self, chat_role role)
{
    return (self->begun && self->message.role == role) || turn_begin(self, role);
}

void turn_free(turn *self)
{
    drop_calls(self);
    free(self->parts);
    free(self->calls);
    buffer_free(&self->reasoning);
}

static bool add_part(turn *self, chat_part part)
{
    size_t *count = &self->message.part_count;
    if (!array_reserve(&self->parts, &self->part_capacity, *count + 1, sizeof *self->parts))
        return error_no_memory(self->error);
    self->parts[(*count)++] = part;
    return true;
}

bool turn_add_text(turn *self, field text)
{
    return field_require(text, json_type_string) &&
           add_part(self, (chat_part){.bytes = json_object_get_string(text.value),
                                      .length = field_length(text)});
}

bool turn_add_image(turn *self, field source, image_spelling spelling, field detail)
{
    chat_part part;
    return image_read(source, spelling, detail, self->conversation, &part) && add_part(self, part);
}

bool turn_add_reasoning(turn *self, field text)
{
    if (!field_require(text, json_type_string))
        return false;
    if (self->reasoning.length > 0 && field_length(text) > 0)
        buffer_append_byte(&self->reasoning, '\n');
    buffer_append(&self->reasoning, json_object_get_string(text.value), field_length(text));
    return !self->reasoning.failed || error_no_memory(self->error);
}

bool turn_add_call(turn *self, turn_call call)
{
    if (!array_reserve(&self->calls, &self->call_capacity, self->call_count + 1,
                       sizeof *self->calls))
        return error_no_memory(self->error);
    json_object_get(call.name);
    self->calls[self->call_count++] = call;
    return true;
}

bool turn_add_content(turn *self, field content, bool (*read_part)(turn *self, field part))
{
    if (field_is(content, json_type_string))
        return turn_add_text(self, content);
    if (content.value && !field_is(content, json_type_array))
        return field_refuse(content, "must be a string or an array");
    for (size_t i = 0; i < field_length(content); i++) {
        field part = field_item(&content, i);
        if (!field_require(part, json_type_object) || !read_part(self, part))
            return false;
    }
    return true;
}
