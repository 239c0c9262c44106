/* What a benchmark runs against: an engine in this process, or a server. A client sends
 * requests that ignore end tokens, and notes when their output arrives. Not thread-safe. */
#pragma once

#include "base/error.h"
#include "bench/series.h"

#define BENCH_MOST_STREAMS BATON_MAX_SLOTS

/* One request. Its caller sets the first five fields, zeroes the rest and frees `arrivals_ms`. */
typedef struct {
    uint32_t prompt_count;
    uint32_t max_tokens;
    float temperature;
    const char *schema;        /* A JSON Schema for the reply, or NULL. */
    baton_adapter_use adapter; /* None with a scale of 0. */

    void *handle; /* The client's own. */
    double sent_ms;
    series arrivals_ms; /* When each piece of output came. A piece may hold several tokens. */

    bool ended; /* The rest is set along with this. */
    double ended_ms;
    int64_t prompt_tokens;
    int64_t cached_tokens; /* -1 when a server does not say. */
    int64_t generated_tokens;
} bench_stream;

typedef struct bench_client bench_client;
struct bench_client {
    /* Copies the prompt. The stream must stay where it is until it is dropped. */
    bool (*start)(bench_client *client, bench_stream *stream, const baton_token *prompt,
                  baton_error *error);
    /* Waits a while for news of these streams, which are all that are open, and fills it in. At
     * least one must not have ended. Fails when any request does. */
    bool (*advance)(bench_client *client, bench_stream *streams, size_t count, baton_error *error);
    /* Cancels the request if it has not ended. Due after every `start`, a failed one too. */
    void (*drop)(bench_client *client, bench_stream *stream);
    void (*close)(bench_client *client);
    /* NULL for a server. */
    void (*status)(bench_client *client, baton_engine_status *status);

    char description[512];
    uint32_t vocabulary_size; /* Prompts may hold any token below this. */
    uint32_t adapter_count;   /* 0 for a server. */
    double weight_bytes;      /* These two are 0 for a server, whose memory may not be ours. */
    double kv_bytes_per_token;
};

/* With `has_own_adapter`, the last adapter is part of the model, and every request has it. */
bench_client *engine_client_open(const baton_options *options, bool has_own_adapter,
                                 baton_error *error);
/* `url` is the server's root, with or without "/v1". A NULL `model` takes the first listed. */
bench_client *http_client_open(const char *url, const char *model, baton_error *error);
