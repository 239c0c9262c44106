/* What a model's owner puts at the start of every conversation. Unlike a request's text, it may
 * spell out control tokens. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} chat_example;

/* Its strings are UTF-8, and borrowed. */
typedef struct {
    const char *system; /* For a conversation that starts with none. May be NULL. */
    const chat_example *examples;
    size_t example_count;
} chat_preamble;

struct json_object;

/* A new array: the system messages that `messages` starts with, or else the preamble's; the
 * examples; and the rest. */
struct json_object *preamble_insert(const chat_preamble *preamble, struct json_object *messages,
                                    baton_error *error);
