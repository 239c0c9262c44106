/* Reads the shape that a reply must have. The result borrows the body. */
#pragma once

#include "chat/reply/output.h"
#include "server/http/field.h"

/* The fields of every protocol. It refuses a second shape, so start from {0} or from
 * the protocol's own. */
bool output_read(const field *body, chat_output *output);
/* Ollama's `format`. False, with no error, if it is neither "json" nor a schema. */
bool output_read_format(field format, chat_output *output);
/* Whether it is absent, "", [] or {}. */
bool output_is_blank(field given);
