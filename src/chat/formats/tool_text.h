/* Tools, calls and results as the text of ordinary messages, for templates that have no place for
 * them. What is written is marked text in which a mark holds any markup, not only one token. */
#pragma once

#include <json.h>

#include "chat/formats/marked.h"

/* As a template's `tojson` writes it, but with each number spelt as it was read. */
void tool_text_json(buffer *out, json_object *value);
typedef bool member_test(const char *key, json_object *value);
/* The same, but for some members, at any depth. */
void tool_text_json_without(buffer *out, json_object *value, member_test *left_out);
/* How to call, after the list of `tools` unless that is NULL. The format's arguments are JSON. */
void tool_text_instructions(buffer *out, const tool_format *format, json_object *tools);
/* `calls` is a message's `tool_calls`. The format's arguments are JSON or Python. */
void tool_text_calls(buffer *out, const tool_format *format, json_object *calls);
void tool_text_result(buffer *out, slice content);
