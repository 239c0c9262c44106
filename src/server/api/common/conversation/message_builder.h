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
} turn_call;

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
    turn_call *calls;
    size_t call_count;
    size_t call_capacity;
    json_object *kept; /* What was made for the message, and is borrowed like the rest. */
} turn;

/* Ends the message before, and begins one. */
bool turn_begin(turn *self, chat_role role);
/* The same, unless the message so far is of this role. */
bool turn_continue(turn *self, chat_role role);
/* Adds the message to the conversation, if one has begun. A piece that comes next begins another
 * with the same `message.role`. */
bool turn_end(turn *self);
/* Whether it has no piece yet. */
bool turn_is_empty(const turn *self);
void turn_free(turn *self);

/* Takes `value`, which lasts until turn_free. NULL stands for a failed allocation, as given and as
 * returned. */
json_object *turn_keep(turn *self, json_object *value);
/* A string as it is, NULL as NULL, and anything else as a string of its JSON. */
bool turn_spell(turn *self, json_object **value);

bool turn_add_part(turn *self, chat_part part);
/* Each of these two requires a string. */
bool turn_add_text(turn *self, field text);
bool turn_add_reasoning(turn *self, field text);
/* Copies the text. */
bool turn_add_words(turn *self, const buffer *text);
bool turn_add_call(turn *self, turn_call call);
