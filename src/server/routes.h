/* Which handler answers which request. */
#pragma once

#include "server/http/exchange.h"

/* The path alone says which protocol a client speaks, so even a request with no route is refused
 * in words that it can read. */
error_writer *routes_error_writer(const server_options *options, const char *path);
/* Whether it needs no API key. */
bool routes_is_open(const server_options *options, const char *path);
/* Answers a whole request. `path` must outlive the call. */
void routes_answer(exchange *call, const char *method, const char *path, buffer *body);
/* Replaces the reply with the exchange's error. */
void routes_refuse(exchange *call);
