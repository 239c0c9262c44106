/* A Responses request's `instructions` and the items of its `input`, as messages. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

#define RESPONSES_STATELESS ": nothing is stored, so send the whole conversation in 'input'"

bool responses_read_input(const field *body, chat_conversation *conversation);
