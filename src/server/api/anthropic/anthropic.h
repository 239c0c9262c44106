/* Anthropic's Messages protocol. */
#pragma once

#include "server/api/anthropic/clearing.h"

route_handler anthropic_messages;
route_handler anthropic_count_tokens;
error_writer anthropic_write_error;

/* Reads the exchange's body into its request, prompt and all. */
bool anthropic_read_request(exchange *call, clearing *cleared);
