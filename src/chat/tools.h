/* A conversation's tools: those that the model is shown, and those that it may call. */
#pragma once

#include "chat/conversation.h"

/* Puts the tools that may be called into the request's reading. `*shown` gets those that the model
 * is told of, borrowed, and is left alone when there are none. */
bool tools_choose(chat_conversation *conversation, chat_request *request, json_object **shown,
                  baton_error *error);
