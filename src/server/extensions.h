/* The fields that llama-server and vLLM add to the protocols. Their clients send them on any route,
 * so each is honoured there or refused by name. */
#pragma once

#include "chat/conversation.h"
#include "server/field.h"

typedef enum {
    API_OPENAI = 1, /* Chats and completions. */
    API_RESPONSES = 2,
    API_ANTHROPIC = 4,
    API_OLLAMA = 8,
    API_LLAMA = 16,
} api_kind;

/* Refuses those that this protocol's reader does not honour. */
bool extensions_refuse(const field *object, api_kind api);
/* `samplers`, `do_sample`, `allowed_token_ids` and `bad_words`. */
bool extensions_read_sampling(const field *object, chat_request *request);
/* Whether one of them gives an effort, which also says whether to think. */
bool extensions_name_an_effort(const field *body);
/* For a prompt that is no conversation. */
bool extensions_refuse_reasoning(const field *body);
/* Those about reasoning, the answer's shape and the template's inputs. Call it last: they win. */
bool extensions_read_conversation(const field *body, chat_conversation *conversation,
                                  chat_request *request);
