/* A message with a role, with the members that any protocol gives one. */
#pragma once

#include "server/api/common/conversation/message_builder.h"

/* In any letter case, and under other providers' names. */
bool message_read_role(field item, chat_role *role);
/* Adds the rest of the message to a turn that has begun in its role. */
bool message_read(message_builder *self, field item);
/* `messages`, which is not empty, after a `system` or `instructions` that it does not repeat. */
bool message_read_list(const field *body, chat_conversation *conversation);
/* Ollama's `images`: an array of files, which may be absent. */
bool message_read_images(message_builder *self, field images);
