/* The tools that Anthropic defines and a client runs. Claude knows them by training, so a request
 * gives only a type and a name. Here each is a function with a description and a schema. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

typedef struct claude_tool claude_tool;

/* NULL for any other type. */
const claude_tool *claude_tool_find(const char *type);
/* `tool` is what was read from `item`. */
bool claude_tool_offer(const claude_tool *typed, field item, chat_tool tool,
                       chat_conversation *conversation);
