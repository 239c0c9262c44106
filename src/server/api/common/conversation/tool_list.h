/* Reads tools. Clients and gateways mix the protocols' spellings, so every route takes them all. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

/* What holds the name of a tool, or of a choice: its `function` or `custom`, or else itself. */
field tool_list_unwrap(const field *item);
/* Whether the provider would run it. Clients offer these unasked, so they are no error. */
bool tool_list_is_hosted(field item);
/* Whether it says that it is a function or a custom tool, or has no type. */
bool tool_list_is_plain(field item);
/* Refuses its type. */
bool tool_list_refuse(field item);
/* Refuses a tool whose `allowed_callers` leaves the model out. */
bool tool_list_check_callers(field item);

/* A function, or with `free_text` a tool that takes one text. Its place is kept in `memory`. */
bool tool_list_read_tool(field item, bool free_text, arena *memory, chat_tool *tool);
/* Before the messages are read: defers the functions with `defer_loading`, if the list has a tool
 * with which the client finds them. */
bool tool_list_defer(field list, chat_conversation *conversation);
/* Offers a list's tools. With `is_chat` they keep their spelling, and `custom` may mean a text. */
bool tool_list_read(field list, bool is_chat, chat_conversation *conversation);
bool tool_list_read_item(field item, bool is_chat, chat_conversation *conversation);
