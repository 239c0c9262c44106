/* A conversation with a model in this process, whose replies go to the standard streams: the
 * answer to standard output, and reasoning to standard error when that is a terminal. */
#pragma once

#include "catalog/loaded_model.h"
#include "chat/conversation.h"

typedef struct {
    chat_role role;
    buffer content;
    buffer reasoning;
    buffer image; /* A file's bytes, or empty. */
} local_chat_message;

/* Start from the fields before `system`, with the rest zero. */
typedef struct {
    const loaded_model *loaded;
    int64_t max_tokens; /* -1 is no limit. */
    int interrupt;      /* A descriptor that hangs up to stop the reply, or -1. */

    buffer system;
    buffer image; /* For the next message. */
    local_chat_message *messages;
    size_t count;
    size_t capacity;
} local_chat;

/* Prints the reply, and keeps both. After a failure, or a stop before the reply's first word, the
 * conversation is as it was. */
bool local_chat_say(local_chat *self, const buffer *text, baton_error *error);
/* Reads and checks an image, which goes before the text of the next message. */
bool local_chat_attach(local_chat *self, const char *path, baton_error *error);
/* Forgets all but the system message. */
void local_chat_clear(local_chat *self);
void local_chat_free(local_chat *self);
