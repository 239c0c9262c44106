/* What a server decides for all its chats. */
#pragma once

#include "chat/rewrite/preamble.h"

typedef enum {
    CHAT_THINKING_DEFAULT, /* The server's setting, or else the template's. */
    CHAT_THINKING_ON,
    CHAT_THINKING_OFF,
} chat_thinking;

typedef enum {
    CHAT_REASONING_DEFAULT, /* Apart. */
    CHAT_REASONING_APART,
    CHAT_REASONING_IN_TEXT, /* In the answer, between <think> and </think>. */
    CHAT_REASONING_HIDDEN,
} chat_reasoning_place;

typedef enum {
    CHAT_CALLS_NATIVE,  /* In the model's own format, where baton knows it. */
    CHAT_CALLS_GENERIC, /* Whatever the template has. */
} chat_call_format;

/* The shape of answers whose request asks for none. */
typedef struct {
    const char *text; /* GBNF or a schema. NULL leaves them free. */
    bool is_schema;
    const char *field; /* What errors should call it. */
} chat_default_output;

typedef struct {
    const char *variables; /* A JSON object of further inputs for the template, or NULL. */
    chat_thinking thinking;
    int64_t thinking_budget;
    chat_reasoning_place reasoning_place;
    chat_call_format call_format;
    bool prefill;        /* Continue a last message of the assistant's, even if not asked to. */
    uint32_t max_images; /* In a request. */
    bool fetches_images; /* An image may be an http or https URL. */
    const char *media_folder; /* Or a file:// URL within this, unless it is NULL. */
    chat_default_output output;
    chat_preamble preamble;
} chat_options;

#define CHAT_DEFAULT_OPTIONS ((chat_options){.thinking_budget = -1, .max_images = 32})

struct json_object;

/* Refuses an `enable_thinking` that is no boolean: to a template, "false" is true. */
bool chat_check_thinking_switch(struct json_object *variables, const char *field,
                                baton_error *error);
/* An error's field names the option as its flag does. */
bool chat_options_check(const chat_options *options, baton_error *error);
