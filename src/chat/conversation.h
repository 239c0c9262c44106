/* A conversation, kept in the shape that chat templates expect, and how it becomes a prompt.
 * It belongs to one thread. Each function takes its own reference to the JSON that it keeps. */
#pragma once

#include "chat/request.h"

typedef enum {
    CHAT_ROLE_SYSTEM,
    CHAT_ROLE_DEVELOPER, /* Rendered as system, unless the template knows the role. */
    CHAT_ROLE_USER,
    CHAT_ROLE_ASSISTANT,
    CHAT_ROLE_TOOL,
    CHAT_ROLE_COUNT,
} chat_role;

extern const char *const chat_role_names[CHAT_ROLE_COUNT];

typedef struct {
    chat_role role;
    const char *content;
    size_t content_length;
    json_object *name; /* These three are strings, or NULL. */
    json_object *reasoning;
    json_object *tool_call_id;
} chat_message;

typedef struct {
    const chat_model *model;
    json_object *messages;
    json_object *variables; /* The template's inputs; it holds `messages`. */
    json_object *tools;     /* Borrowed: an array of OpenAI-style function tools, or NULL. */
    bool add_generation_prompt;
} chat_conversation;

/* Free it even after a failure. */
bool chat_conversation_init(chat_conversation *conversation, const chat_model *model,
                            baton_error *error);
void chat_conversation_free(chat_conversation *conversation);

bool chat_add_message(chat_conversation *conversation, const chat_message *message,
                      baton_error *error);
/* Adds a call to the last message. `id` may be NULL. `arguments` is an object, a string that
 * holds one, or NULL. Any other string goes to the template as it is: clients replay broken
 * calls. */
bool chat_add_tool_call(chat_conversation *conversation, json_object *id, json_object *name,
                        json_object *arguments, baton_error *error);
/* Whether `name` is an input that chat_render sets itself. */
bool chat_variable_is_reserved(const char *name);
/* A further input for the template. A NULL `value` is none. */
bool chat_set_variable(chat_conversation *conversation, const char *name, json_object *value,
                       baton_error *error);

/* Renders the conversation and adds it to the request as a prompt. Control tokens come from the
 * template alone: their text inside a message stays text, and none is added around the whole. */
bool chat_render(chat_conversation *conversation, chat_request *request, baton_error *error);
