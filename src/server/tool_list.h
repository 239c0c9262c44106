/* Readers of tools, and of the choice among them, that the protocols share. */
#pragma once

#include "chat/conversation.h"
#include "server/field.h"

/* A tool's `name`, `description`, and schema under `schema_key`. */
bool tool_list_read_function(field holder, const char *schema_key, chat_tool *tool);
/* Refuses a tool whose `allowed_callers` leaves the model out. */
bool tool_list_check_callers(field tool);
/* "auto", "none" or "required". */
bool tool_list_read_mode(field mode, chat_conversation *conversation);
