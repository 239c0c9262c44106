/* A conversation, kept in the shape that chat templates expect, and how it becomes a prompt.
 * It belongs to one thread. Each function takes its own reference to the JSON that it keeps. */
#pragma once

#include "chat/images.h"

typedef enum {
    CHAT_ROLE_SYSTEM,
    CHAT_ROLE_DEVELOPER, /* Rendered as system, unless the template knows the role. */
    CHAT_ROLE_USER,
    CHAT_ROLE_ASSISTANT,
    CHAT_ROLE_TOOL,
    CHAT_ROLE_COUNT,
} chat_role;

extern const char *const chat_role_names[CHAT_ROLE_COUNT];

typedef enum {
    CHAT_PART_TEXT,
    CHAT_PART_IMAGE,
} chat_part_kind;

typedef struct {
    chat_part_kind kind;
    const char *bytes;
    size_t length;
    size_t image; /* Its number among the conversation's. */
} chat_part;

typedef struct {
    chat_role role;
    const char *content; /* May be NULL. */
    size_t content_length;
    const chat_part *parts; /* They follow `content`. Text after text starts a new line. */
    size_t part_count;
    json_object *name; /* These three are strings, or NULL. */
    json_object *reasoning;
    json_object *tool_call_id;
} chat_message;

typedef struct {
    json_object *name;        /* A string that is not empty and holds no NUL. */
    json_object *description; /* Any value, or NULL. */
    /* A JSON Schema, a string that holds one, or NULL for a tool that takes no arguments. Any
     * other value is only told to the model. */
    json_object *parameters;
    json_object *examples;  /* Of its arguments, or NULL. */
    bool free_text;         /* It takes one text, whatever its `parameters`. */
    chat_output text_shape; /* A regular expression or Lark, for that text. */
    const char *place;      /* What errors should call it. Borrowed. */
    json_object *spelling;  /* The client's own OpenAI-style tool for the template, or NULL. */
    bool strict;            /* What cannot be enforced is an error, and is not skipped. */
    bool keeps_order; /* Its calls come back with their keys as declared, so they are made so. */
} chat_tool;

typedef enum {
    CHAT_TOOLS_AUTO,
    CHAT_TOOLS_NONE,
    CHAT_TOOLS_REQUIRED,
} chat_tool_choice;

#define CHAT_ANY_CALLS UINT32_MAX

typedef struct {
    const chat_model *model;
    json_object *messages;
    json_object *variables;     /* The template's inputs. */
    json_object *tools;         /* An array of OpenAI-style function tools, or NULL. */
    json_object *tool_names;    /* An object, as a set. */
    json_object *allowed_tools; /* The same, or NULL when all may be called. */
    json_object *offers;        /* By name, whether a turn has left it on offer; or NULL. */
    bool withdraws_rest;        /* Those that `offers` does not name are no longer on offer. */
    json_object *deferred;      /* By name: a definition to show, true once it is; or NULL. */
    json_object *listed_tools;  /* `tools` without those, for the template. */
    arena memory;               /* For an adapter's strings. */
    chat_callable *callables;   /* Of two tools with one name, the first. */
    size_t callable_count;
    size_t callable_capacity;
    chat_images images;
    size_t fetched_bytes; /* What fetching them has cost so far. */
    double fetching_ms;
    const baton_params *params; /* The request's, for reading and fetching them. */
    size_t argument_bytes; /* What the arguments and schemas that came as strings take, parsed. */

    /* An adapter sets these as it likes before chat_render. Strings are borrowed. */
    chat_tool_choice tool_choice;
    uint32_t max_calls; /* In a reply. Starts as CHAT_ANY_CALLS. */
    chat_output output; /* Binds the answer, not the reasoning or the calls. */
    chat_thinking thinking;
    const char *reasoning_effort; /* "none" turns thinking off; "low", "high"... May be NULL. */
    const char *updated_effort;   /* One that a turn has set. It overrules the request's. */
    int64_t thinking_budget;      /* In tokens; -1 is no limit. Starts as the server's. */
    /* If the last message is the assistant's and has no calls, the reply continues it, and does
     * not repeat it. */
    bool prefill;
    bool joins_systems;         /* The leading system messages are paragraphs of one. */
    bool resumes;               /* Earlier tokens will go before it, and hold the examples. */
    bool add_generation_prompt; /* Starts true. */
} chat_conversation;

/* Free it even after a failure. */
bool chat_conversation_init(chat_conversation *conversation, const chat_model *model,
                            baton_error *error);
void chat_conversation_free(chat_conversation *conversation);

/* A leading system part or line that starts "x-anthropic-billing-header:" is dropped, since it
 * changes with every request. Later system messages stay where they are. */
bool chat_add_message(chat_conversation *conversation, const chat_message *message,
                      baton_error *error);
/* Adds a call to the last message. `id` may be NULL. `arguments` is an object, a string that
 * holds one, or NULL. Any other string goes to the template as it is: clients replay broken
 * calls. */
bool chat_add_tool_call(chat_conversation *conversation, json_object *id, json_object *name,
                        json_object *arguments, baton_error *error);
/* The same for a call of a free-text tool. `text` is a string. */
bool chat_add_text_call(chat_conversation *conversation, json_object *id, json_object *name,
                        json_object *text, baton_error *error);
/* The last message, if a reply could continue it; otherwise NULL. */
json_object *chat_open_reply(const chat_conversation *conversation);
/* Adds a paragraph to the first message, where later turns will find it too. */
bool chat_add_instruction(chat_conversation *conversation, const char *text, baton_error *error);
/* Drops the reasoning of all but the last `turns` turns that have any, or with 0, of all that come
 * before the user's last message. A turn runs from one message of the user's to the next. */
void chat_forget_reasoning(chat_conversation *conversation, size_t turns);
/* Offers a tool. */
bool chat_add_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error);
/* Before any message is added: this tool, once offered, is left out of the template's list, and
 * cannot be called until chat_reveal_tool. A choice or a turn that names it undoes that. */
bool chat_defer_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error);
/* Appends the definition of a deferred tool, for a message. Nothing the second time, or for others.
 */
bool chat_reveal_tool(chat_conversation *conversation, const char *name, buffer *text,
                      baton_error *error);
/* From the first call on, only the tools so named may be called. All are still shown, so that the
 * prompt stays the same. `name` may be NULL. */
bool chat_allow_tool(chat_conversation *conversation, const char *name, baton_error *error);
/* A turn's word on whether a tool may be called from then on. It is still shown. A NULL `name`
 * stands for all. */
bool chat_set_offer(chat_conversation *conversation, const char *name, bool offered,
                    baton_error *error);
/* Whether `name` is an input that chat_render sets itself. */
bool chat_variable_is_reserved(const char *name);
/* A further input for the template. A NULL `value` is none. */
bool chat_set_variable(chat_conversation *conversation, const char *name, json_object *value,
                       baton_error *error);

/* Renders the conversation and adds it to the request as a prompt. Control tokens come from the
 * template alone: their text inside a message stays text, and only a missing BOS is added.
 * Also sets the request's constraint, and how its replies are read. Gives up with
 * BATON_ERROR_UNAVAILABLE when the request's client has left. */
bool chat_render(chat_conversation *conversation, chat_request *request, baton_error *error);
