/* Readers of the generation settings that every protocol has. Each takes the field, or the object
 * that holds the fields, from wherever its protocol keeps it. */
#pragma once

#include "server/exchange.h"
#include "server/extensions.h"

/* A field that would change the reply, and that baton cannot honour. */
typedef struct {
    const char *key;
    const char *off; /* The JSON values that turn it off, with '|' between. NULL: there is none. */
    const char *advice;
} unsupported_field;

/* Refuses the first of these that `object` has and does not turn off. */
bool settings_refuse(const field *object, const unsupported_field *rows, size_t count);

/* Temperature, filters, penalties, `seed`, `logit_bias`, `ignore_eos`, the usual names for a length
 * limit, and the extensions. For llama-server and Ollama a seed of -1, signed or in 32 bits, asks
 * for a random one, and `logit_bias` may be an array of [id, bias] pairs. */
bool settings_read_sampling(const field *object, api_kind api, chat_request *request);
/* `n`, or llama-server's `n_cmpl`. */
bool settings_read_choices(const field *body, baton_params *params);
/* The most tokens to generate; -1 is no limit. */
bool settings_read_length(field limit, baton_params *params);
/* A string, or an array whose items are strings or arrays of token ids. They replace the model's
 * stops, unless there are none. */
bool settings_read_stops(field list, chat_request *request);
/* `session_id`, `prompt_cache_key` and `cache_salt`. */
bool settings_read_cache_names(const field *body, baton_params *params);
/* Those, `model` and `stream`. */
bool settings_read_common(const field *body, chat_request *request);
/* How many of the likeliest tokens to list beside each one. */
bool settings_read_top_count(field count, baton_params *params);
/* A required array of token ids, in the request's arena. NULL on failure. */
const baton_token *settings_read_tokens(field list, chat_request *request);

/* A boolean. */
bool settings_read_thinking(field on, chat_conversation *conversation);
/* Call it once the messages are in. */
bool settings_read_verbosity(field verbosity, chat_conversation *conversation);
bool settings_read_effort(field effort, chat_conversation *conversation);
/* Has `read` fill in a conversation, adds the extensions and `chat_template_kwargs`, and renders it
 * as the exchange's prompt. */
bool settings_render(exchange *call, bool (*read)(exchange *call, chat_conversation *conversation));
