/* Ids of tool calls: nine letters and digits, since Mistral's templates take no others. */
#pragma once

#include "chat/reply/event.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* A new one. Thread-safe. */
void call_id_draw(char id[CHAT_CALL_ID_LENGTH + 1]);
/* The given id if it has this shape, and otherwise one that depends on it alone. */
void call_id_shorten(const char *given, char id[CHAT_CALL_ID_LENGTH + 1]);
