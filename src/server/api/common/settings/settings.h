/* Readers of the generation settings that every protocol has. Each takes the field, or the object
 * that holds the fields, from wherever its protocol keeps it. */
#pragma once

#include "server/api/common/settings/extensions.h"
#include "server/http/exchange.h"

/* A field that would change the reply, and that baton cannot honour. */
typedef struct {
    const char *key;
    const char *off; /* The JSON values besides "" that turn it off, with '|' between, or NULL.
                      * "<0" is any negative number. */
    const char *advice;
} unsupported_field;

/* A member that counts as absent when it is "", as a form sends a box that was left empty. */
field settings_member(const field *object, const char *key);
/* Refuses the first of these that `object` has and does not turn off. */
bool settings_refuse(const field *object, const unsupported_field *rows, size_t count);

/* All that steers sampling and ends a reply: the samplers, the seed, biases, limits and stops. It
 * refuses other servers' fields that are not honoured. For llama-server and Ollama a seed of -1,
 * signed or in 32 bits, asks for a random one. Clients mix up the body and Ollama's `options`, so
 * both are read, and the protocol's own place wins. */
bool settings_read_sampling(const field *body, api_kind api, chat_request *request);
/* `n`, or llama-server's `n_cmpl`. */
bool settings_read_choices(const field *body, baton_params *params);
/* The most tokens to generate; -1 is no limit. */
bool settings_read_length(field limit, baton_params *params);
/* The part of settings_read_sampling that reads stops. `stop` and its other names replace the
 * default ones, unless they hold none, and `stop_token_ids` adds to them. */
bool settings_read_stops(const field *object, api_kind api, chat_request *request);
/* `session_id`, `prompt_cache_key` and `cache_salt`. */
bool settings_read_cache_names(const field *body, baton_params *params);
/* Those, `model` and `stream`. */
bool settings_read_common(const field *body, chat_request *request);
/* `logprobs` where it is a switch. Clients that take it for a count turn it off with 0. */
bool settings_read_logprobs(const field *body, baton_params *params);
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
