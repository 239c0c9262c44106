/* The OpenAI protocol: its routes, and the parts of it that other routes borrow. */
#pragma once

#include "chat/conversation.h"
#include "server/http/exchange.h"

route_handler openai_chat;
route_handler openai_count_tokens;
route_handler openai_completion;
route_handler openai_list_models;
route_handler openai_show_model;

/* What a request says about its reply's shape. */
typedef struct {
    bool include_usage;
    bool older_calls;         /* As openai_uses_functions. */
    bool verbose;             /* llama-server's "__verbose". */
    uint32_t top_count;       /* Alternatives under "logprobs"... */
    int64_t prompt_top_count; /* ...and under vLLM's "prompt_logprobs"; or -1 for no such member. */
} openai_options;

/* Each reads the exchange's body into its request, prompts and all. */
bool openai_read_chat(exchange *call, openai_options *options);
bool openai_read_completion(exchange *call, openai_options *options);
/* Only the fields that make up a chat's prompt. */
bool openai_read_conversation(exchange *call);
bool openai_read_tools(const field *body, chat_conversation *conversation);
/* Whether it offers only the older `functions`, and so expects `function_call` in the reply. */
bool openai_uses_functions(const field *body);
bool openai_read_prediction(field prediction, chat_request *request);

/* An item of /v1/models. `key` may be NULL. */
/* `name` is the entry's own pointer, or an adapter's name. */
void openai_write_model(buffer *out, const char *key, const catalog_entry *entry, const char *name);
