/* The shape that an answer must have. */
#pragma once

#include <json.h>

typedef enum {
    CHAT_OUTPUT_TEXT,
    CHAT_OUTPUT_JSON_OBJECT,
    CHAT_OUTPUT_JSON_SCHEMA,
    CHAT_OUTPUT_REGEX,
    CHAT_OUTPUT_GBNF,
    CHAT_OUTPUT_LARK,
    CHAT_OUTPUT_CHOICE, /* One of an array of strings. */
} chat_output_kind;

/* All is borrowed. {0} is free text. */
typedef struct {
    chat_output_kind kind;
    json_object *source; /* The schema, or a string that holds the expression or the grammar. */
    const char *field;   /* What errors should call it: "response_format". */
} chat_output;
