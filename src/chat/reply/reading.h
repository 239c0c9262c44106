/* What a reply may hold, and where it starts. The grammar and the parser both work from this. */
#pragma once

#include <json.h>

#include "baton.h"
#include "chat/formats/format.h"
#include "chat/reply/output.h"

/* The line breaks between reasoning and an answer. */
#define READING_LAYOUT_LINES 2

typedef struct {
    const char *name;
    json_object *parameters; /* NULL where any object will do. */
    bool no_arguments;       /* Its client gave no schema at all. */
    bool free_text;
    chat_output text_shape; /* Of a free text. */
    bool strict;
    bool keeps_order;
    const char *place; /* For errors. It lasts until the grammar is written. */
} chat_callable;

typedef enum {
    READING_FRESH,        /* It may open with reasoning. */
    READING_IN_REASONING, /* The prompt has opened it... */
    READING_REASONED,     /* ...or closed it. */
    READING_IN_THOUGHT,   /* The prompt ends with a part of the reasoning... */
    READING_IN_ANSWER,    /* ...or of the answer. */
} reading_start;

/* The formats are marked for the model's vocabulary. With neither, a reply is just text. */
typedef struct {
    const reasoning_format *reasoning;
    baton_token reasoning_end; /* The token that is its `close`, or -1. */
    const tool_format *calls;
    const chat_callable *tools; /* At least one, if there is `calls`. No two have one name. */
    size_t tool_count;
    reading_start start;
    bool shaped_answer; /* A grammar binds it, so a trigger inside it is only text. */
} chat_reading;
