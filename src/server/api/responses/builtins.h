/* The tools that OpenAI defines and a client runs. Its models know them by training, so a request
 * gives only their type. Here each is a function with a schema, and has its own kinds of item. */
#pragma once

#include "server/http/field.h"

#define BUILTIN_MOST_MEMBERS 6

/* A member of the object that a call's item holds. */
typedef struct {
    const char *key;
    const char *argument; /* The model's name for it; NULL if it has no say. */
    const char *absent;   /* Its JSON when the model gives none; NULL leaves it out. */
} builtin_member;

typedef struct {
    const char *name; /* The tool's type too. */
    const char *call_type, *output_type, *id_prefix;
    const char *description, *schema;
    const char *key;                              /* Of that object. */
    builtin_member members[BUILTIN_MOST_MEMBERS]; /* With none, it is the arguments. */
    /* Appends what the model is told of an item of `output_type`. */
    bool (*tell)(field item, buffer *out);
} builtin_tool;

extern const builtin_tool builtin_shell, builtin_tool_search;

/* By the type of a tool, of its call or of its output. NULL for any other. */
const builtin_tool *builtin_of_tool(field type);
const builtin_tool *builtin_of_call(field type);
const builtin_tool *builtin_of_output(field type);

/* Writes the members of a call's item that come from its arguments. */
void builtin_write_call(const builtin_tool *tool, json_object *arguments, buffer *out);
/* The way back, as the model wrote them. A new reference; NULL on failure. */
json_object *builtin_read_call(const builtin_tool *tool, field item);
