/* Reads the shape that a reply must have. The result borrows the body. */
#pragma once

#include "chat/output.h"
#include "server/field.h"

/* Each refuses a second shape, so start from {0} or from the protocol's own. */
bool output_read_response_format(field format, chat_output *output);
/* llama-server's and vLLM's fields. */
bool output_read_extensions(const field *body, chat_output *output);
