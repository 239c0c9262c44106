/* Gathers the pieces of a message, for protocols that send them one by one and in any order, and
 * adds it to the conversation when it is whole. Start from {.conversation, .error}. What it is
 * given is borrowed until then. */
#pragma once

#include "chat/conversation.h"
#include "server/image.h"

typedef struct {
    json_object *id;
    json_object *name; /* The turn takes its own reference to this one. */
    json_object *arguments;
    bool free_text;
} turn_call;

typedef struct {
    chat_conversation *conversation;
    baton_error *error;
    bool begun;
    chat_message message; /* Between begin and end, the caller may set its name and call id. */
    chat_part *parts;
    size_t part_capacity;
    buffer reasoning;
    turn_call *calls;
    size_t call_count;
    size_t call_capacity;
} turn;

/* Ends the message before, and begins one. */
bool turn_begin(turn *self, chat_role role);
/* The same, unless the message so far is of this role. */
bool turn_continue(turn *self, chat_role role);
/* Adds the message to the conversation, if one has begun. */
bool turn_end(turn *self);
void turn_free(turn *self);

/* Each of these three requires a string. */
bool turn_add_text(turn *self, field text);
bool turn_add_reasoning(turn *self, field text);
bool turn_add_image(turn *self, field source, image_spelling spelling, field detail);
bool turn_add_call(turn *self, turn_call call);
/* A string, or an array of objects, each of which goes to `read_part`. It may be absent. */
bool turn_add_content(turn *self, field content, bool (*read_part)(turn *self, field part));
