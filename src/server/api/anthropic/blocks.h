/* Reading `system` and `messages`, whose content is made of blocks. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

bool anthropic_read_messages(const field *body, chat_conversation *conversation);
/* The blocks that add and remove tools. Call it before `tools` is read, which they overrule. */
bool anthropic_read_tool_changes(const field *body, chat_conversation *conversation);
