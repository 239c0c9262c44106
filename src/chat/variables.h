/* A template's inputs, other than the messages and the tools. */
#pragma once

#include "chat/conversation.h"

/* Adds what the request has not set itself to the conversation's variables, and says whether the
 * model is to think. */
bool variables_fill(chat_conversation *conversation, const chat_template *template,
                    bool opens_reply, chat_thinking *thinking, baton_error *error);
