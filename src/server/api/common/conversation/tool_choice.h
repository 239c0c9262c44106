/* Reads which tools a reply may or must call, and how many, in any protocol's spelling. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

/* Calls chat_allow_tool for the tools that a choice, or an item of its list, stands for. */
typedef bool tool_allower(void *context, field entry);

/* By its name, or by its type if it has none. The context is the conversation. */
tool_allower tool_choice_allow;

/* `choice`, and the body's `parallel_tool_calls` and `max_tool_calls`. */
bool tool_choice_read(const field *body, field choice, chat_conversation *conversation);
/* The same, for a protocol with names of its own. */
bool tool_choice_read_with(tool_allower *allow, void *context, const field *body, field choice,
                           chat_conversation *conversation);
