/* The fields that other servers add to the protocols. Their clients send them on any route,
 * so each is honoured there or refused by name. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

typedef enum {
    API_OPENAI = 1, /* Chats and completions. */
    API_RESPONSES = 2,
    API_ANTHROPIC = 4,
    API_OLLAMA = 8,
    API_LLAMA = 16,
} api_kind;

/* Ollama runs llama-server, so the two read a value alike. */
static inline bool api_is_llama_like(api_kind api)
{
    return api == API_LLAMA || api == API_OLLAMA;
}

/* Refuses those that this protocol's reader does not honour. */
bool extensions_refuse(const field *object, api_kind api);
/* Whether one of them gives an effort, which also says whether to think. */
bool extensions_name_an_effort(const field *body);
/* For a prompt that is no conversation. */
bool extensions_refuse_reasoning(const field *body);
/* Those about reasoning, the answer's shape and the template's inputs. Call it last: they win. */
bool extensions_read_conversation(const field *body, chat_conversation *conversation,
                                  chat_request *request);
