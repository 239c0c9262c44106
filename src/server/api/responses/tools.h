/* Shows a Responses request's tools to the model. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

/* Offers `tools`, and those that items of `input` add, as `tool_choice` allows. */
bool responses_read_tools(const field *body, chat_conversation *conversation);
