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
} talk_message;

/* Start from the fields before `system`, with the rest zero. */
typedef struct {
    const served_model *served;
    int64_t max_tokens; /* -1 is no limit. */
    int interrupt;      /* A descriptor that hangs up to stop the reply, or -1. */

    buffer system;
    buffer image; /* For the next message. */
    talk_message *messages;
    size_t count;
    size_t capacity;
} talk;

/* Prints the reply, and keeps both. After a failure, or a stop before the reply's first word, the
 * conversation is as it was. */
bool talk_say(talk *self, const buffer *text, baton_error *error);
/* Reads and checks an image, which goes before the text of the next message. */
bool talk_attach(talk *self, const char *path, baton_error *error);
/* Forgets all but the system message. */
void talk_clear(talk *self);
void talk_free(talk *self);
