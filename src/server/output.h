/* Reads the shape that a reply must have. The result borrows the body. */
#pragma once

#include "chat/output.h"
#include "server/field.h"

/* OpenAI's, llama-server's and vLLM's fields. It refuses a second shape, so start from {0} or from
 * the protocol's own. */
bool output_read(const field *body, chat_output *output);
/* Whether it is absent, "", [] or {}. */
bool output_is_blank(field given);
