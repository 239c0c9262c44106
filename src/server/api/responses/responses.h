/* OpenAI's Responses protocol, with nothing stored. Its errors are those of OpenAI's other routes.
 */
#pragma once

#include "server/http/exchange.h"

route_handler responses_create;
route_handler responses_count_tokens;

/* Reads the exchange's body into its request, prompt and all. */
bool responses_read_request(exchange *call);
/* Whether the request only puts its prompt in the cache. */
bool responses_only_warms(const field *body);
