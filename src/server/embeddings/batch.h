/* What the embedding routes share: reading inputs, and waiting for their vectors. */
#pragma once

#include "server/exchange.h"

/* Takes the defaults from the model, and reads `truncate`, `truncate_prompt_tokens` and
 * `normalize`, which every route has. */
bool batch_start(exchange *call, baton_embed_params *params);
/* Under llama-server's name, vLLM's two, and baton's own, which wins. */
bool batch_read_normalising(const field *body, baton_embed_params *params);
bool batch_read_dimensions(exchange *call, baton_embed_params *params);
/* One input, or an array of at most `most`. An input is a string, or an array of token ids. */
bool batch_read_inputs(exchange *call, field at, size_t most, baton_embed_params *params);

typedef struct {
    const float *vectors;
    size_t count;
    size_t dimensions;
    baton_usage usage;
} batch_result;

typedef bool batch_writer(exchange *call, const batch_result *result, const void *context);

/* Runs the batch as relay_start does, and has the reply written at its end. That may be after the
 * handler has returned, so `context` must last as long as the exchange. */
bool batch_answer(exchange *call, const baton_embed_params *params, batch_writer *write,
                  const void *context);

void batch_write_vector(buffer *out, const char *key, const batch_result *result, size_t index);
/* OpenAI's `usage` member. */
void batch_write_usage(buffer *out, const batch_result *result);
