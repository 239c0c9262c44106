/* The tools that a Responses request lists, and their names. The model sees one flat list, in
 * which a tool of a namespace is called "<namespace>__<name>". */
#pragma once

#include "server/api/responses/builtins.h"

/* A tool that a client runs. */
typedef struct {
    field item;
    field space;                 /* It has no value for a tool in no namespace. */
    const builtin_tool *builtin; /* NULL for a function or a custom tool. */
    bool loaded;                 /* A search has found it. */
} listed_tool;

typedef bool tool_visitor(void *context, const listed_tool *tool);

/* Visits one list's tools, but for those that a server would run. `tool` has what they share. */
bool listing_visit(field list, listed_tool tool, tool_visitor *visit, void *context);
/* The same for `tools`, and then for those that items of `input` add. */
bool listing_visit_all(const field *body, tool_visitor *visit, void *context);

/* Whether an item of `input` changes the settings from there on. */
bool listing_is_update(field item);
/* Visits what an entry of such a change defines, if anything. */
bool listing_visit_definition(field entry, tool_visitor *visit, void *context);

/* A new reference; NULL on failure. */
json_object *listing_flat_name(const listed_tool *tool);
/* Frees `text`. NULL when memory ran out. */
json_object *listing_string_from(buffer *text, baton_error *error);
/* Of the text that is made for tools. Each repeats its namespace's words, so a small body could
 * otherwise fill any memory. */
bool listing_check_size(size_t bytes, field tool);

typedef struct {
    const char *label; /* Comes before the next name. */
    buffer *out;
} name_list;

/* Its context is a name_list. */
tool_visitor listing_add_name;
/* Appends the label and the flat names of the list's tools, if it has any. */
bool responses_list_tools(field list, const char *label, buffer *out);

/* The flat name of a call or a choice, which has `name` and perhaps `namespace`. A new reference;
 * NULL on failure. */
json_object *responses_flat_name(field holder);

typedef struct {
    const char *space; /* NULL for a tool in no namespace. */
    const char *name;
    const builtin_tool *builtin; /* NULL for a function or a custom tool. */
} responses_name;

/* What the client calls a tool that responses_read_tools offered. */
responses_name responses_client_name(const field *body, const char *flat_name);
