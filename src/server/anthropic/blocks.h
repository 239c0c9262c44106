/* Reading `system` and `messages`, whose content is made of blocks. */
#pragma once

#include "chat/conversation.h"
#include "server/field.h"

/* Thinking that is not to be shown travels in its signature, as base64 after this. */
#define OMITTED_THINKING "omitted:"

bool anthropic_read_messages(const field *body, chat_conversation *conversation);
