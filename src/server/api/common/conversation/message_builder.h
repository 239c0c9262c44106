/* Gathers the pieces of a message, for protocols that send them one by one and in any order, and
 * adds it to the conversation when it is whole. Start from {.conversation, .error}. What it is
 * given is borrowed until then. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

/* Each may be any value, or NULL: clients replay calls that were broken. */
typedef struct {
    json_object *id;
    json_object *name;
    json_object *arguments;
    bool free_text;
} given_call;

typedef struct {
    chat_conversation *conversation;
    baton_error *error;
    bool is_latest;   /* The caller's word that no message of the request follows. */
    bool has_history; /* The assistant or a tool has spoken. */
    bool has_warned;  /* The log has told of a part that was not read. */
    bool begun;
    chat_message message; /* Between begin and end, the caller may set its name and call id. */
    chat_part *parts;
    size_t part_capacity;
    bool has_reasoning; /* Even if that is empty. */
    buffer reasoning;
    given_call *calls;
    size_t call_count;
    size_t call_capacity;
    json_object *kept; /* What was made for the message, and is borrowed like the rest. */
} message_builder;

/* Ends the message before, and begins one. */
bool message_begin(message_builder *self, chat_role role);
/* The same, unless the message so far is of this role. */
bool message_continue(message_builder *self, chat_role role);
/* Adds the message to the conversation, if one has begun. A piece that comes next begins another
 * with the same `message.role`. */
bool message_end(message_builder *self);
/* Whether it has no piece yet. */
bool message_is_empty(const message_builder *self);
void message_free(message_builder *self);

/* Takes `value`, which lasts until builder_free. NULL stands for a failed allocation, as given and
 * as returned. */
json_object *message_keep(message_builder *self, json_object *value);
/* A string as it is, NULL as NULL, and anything else as a string of its JSON. */
bool message_spell(message_builder *self, json_object **value);

bool message_add_part(message_builder *self, chat_part part);
/* Each of these two requires a string. */
bool message_add_text(message_builder *self, field text);
bool message_add_reasoning(message_builder *self, field text);
/* Copies the text. */
bool message_add_words(message_builder *self, const buffer *text);
bool message_add_call(message_builder *self, given_call call);
