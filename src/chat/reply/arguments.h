/* Turns a call's arguments, in its format's syntax, into JSON while they arrive. */
#pragma once

#include <json.h>

#include "chat/formats/marked.h"

typedef enum {
    ARGUMENTS_AT_KEY,
    ARGUMENTS_AT_VALUE,
    ARGUMENTS_IN_STRING,
    ARGUMENTS_IN_UNTYPED, /* A tagged value that may be a string or not. */
} arguments_place;

typedef struct {
    const tool_format *format;
    json_object *schema;
    arguments_place place;
    size_t depth;   /* Of the brackets that are open. */
    char quote;     /* Python: that of the string that is open. */
    bool escaped;   /* JSON: after a backslash. */
    size_t members; /* Tagged: so far. */
    unsigned types; /* Tagged: what the schema allows for this value. */
    bool in_quotes; /* JSON: inside a string. */
    buffer held;    /* Tagged: the value so far. Quoted: the brackets that are open. */
} arguments_reader;

/* `reader` starts from {0}, and may be used for one call after another. */
void arguments_start(arguments_reader *reader, const tool_format *format, json_object *schema);
/* Takes what it can from the front of the marked text, and appends JSON to `out`. MATCH_MAYBE asks
 * for what is left again, with more behind it. */
match arguments_read(arguments_reader *reader, slice *text, buffer *out);
void arguments_free(arguments_reader *reader);
