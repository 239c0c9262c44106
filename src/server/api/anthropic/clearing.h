/* The edit of `context_management` that clears old tool results once a prompt has grown long. */
#pragma once

#include "server/http/exchange.h"

/* All 0 when nothing was cleared. */
typedef struct {
    size_t tool_uses;
    size_t tokens;
} clearing;

/* Whether an edit is of this kind, whatever its date. */
bool clearing_is_asked(field edit);
/* Call it once the request has its prompt. If the edit is due, it changes the body's messages, and
 * `render` makes the prompt that replaces the first. */
bool clearing_apply(exchange *call, route_handler *render, clearing *done);
