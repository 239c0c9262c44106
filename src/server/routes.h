/* Which handler answers which request. */
#pragma once

#include "server/exchange.h"

/* Answers a whole request. `path` must outlive the call. */
void routes_answer(exchange *call, const char *method, const char *path, const buffer *body);
/* Replaces the reply with the exchange's error. */
void routes_refuse(exchange *call);
