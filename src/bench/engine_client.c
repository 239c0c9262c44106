/* The client for a model in this process. It owns the engine; a stream's handle is its request. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "bench/client.h"

typedef struct {
    bench_client base;
    baton_engine *engine;
    bool has_own_adapter;
    struct pollfd watched[BENCH_MOST_STREAMS];
} engine_client;

static bool engine_start(bench_client *client, bench_stream *stream, const baton_token *prompt,
                         baton_error *error)
{
    baton_engine *engine = ((engine_client *)client)->engine;
    baton_params params;
    baton_params_init(engine, &params);
    params.prompt = prompt;
    params.prompt_count = stream->prompt_count;
    params.max_tokens = stream->max_tokens;
    params.sampling.temperature = stream->temperature;
    if (stream->schema)
        params.grammar =
            (baton_grammar){BATON_GRAMMAR_JSON_SCHEMA, stream->schema, strlen(stream->schema)};
    params.ignore_eos = true;
    baton_adapter_use adapters[2] = {stream->adapter};
    params.adapters = adapters;
    params.adapter_count = stream->adapter.scale != 0;
    if (((engine_client *)client)->has_own_adapter)
        adapters[params.adapter_count++] = (baton_adapter_use){client->adapter_count, 1};
    baton_request *request;
    stream->sent_ms = clock_ms();
    if (baton_submit(engine, &params, &request, error) != BATON_OK)
        return false;
    stream->handle = request;
    return true;
}

static bool read_events(bench_stream *stream, baton_error *error)
{
    for (const baton_event *event; (event = baton_next_event(stream->handle, 0));) {
        if (event->kind == BATON_EVENT_FAILED) {
            *error = *event->error;
            return false;
        }
        if (event->kind == BATON_EVENT_TOKEN && !series_add(&stream->arrivals_ms, clock_ms()))
            return error_no_memory(error);
        if (event->kind == BATON_EVENT_COMPLETED) {
            stream->ended = true;
            stream->ended_ms = clock_ms();
            stream->prompt_tokens = event->usage.prompt_tokens;
            stream->cached_tokens = event->usage.cached_tokens;
            stream->generated_tokens = event->usage.generated_tokens;
        }
    }
    return true;
}

static bool engine_advance(bench_client *client, bench_stream *streams, size_t count,
                           baton_error *error)
{
    struct pollfd *watched = ((engine_client *)client)->watched;
    for (size_t i = 0; i < count; i++) {
        int descriptor = streams[i].ended ? -1 : baton_request_descriptor(streams[i].handle);
        watched[i] = (struct pollfd){.fd = descriptor, .events = POLLIN};
    }
    if (poll(watched, count, -1) < 0 && errno != EINTR)
        return error_set(error, BATON_ERROR_IO, "cannot wait for replies: %s", strerror(errno));
    for (size_t i = 0; i < count; i++) {
        if (watched[i].revents && !read_events(&streams[i], error))
            return false;
    }
    return true;
}

static void engine_drop(bench_client *client, bench_stream *stream)
{
    (void)client;
    if (stream->handle)
        baton_release(stream->handle);
}

static void engine_status(bench_client *client, baton_engine_status *status)
{
    baton_get_status(((engine_client *)client)->engine, status);
}

static void engine_close(bench_client *client)
{
    baton_close(((engine_client *)client)->engine);
    free(client);
}

bench_client *engine_client_open(const baton_options *options, bool has_own_adapter,
                                 baton_error *error)
{
    baton_engine *engine;
    if (baton_open(options, &engine, error) != BATON_OK)
        return NULL;
    engine_client *self = malloc(sizeof *self);
    if (!self) {
        baton_close(engine);
        error_no_memory(error);
        return NULL;
    }
    const baton_info *info = baton_get_info(engine);
    self->engine = engine;
    self->has_own_adapter = has_own_adapter;
    self->base = (bench_client){
        .start = engine_start,
        .advance = engine_advance,
        .drop = engine_drop,
        .close = engine_close,
        .status = engine_status,
        .vocabulary_size = info->vocabulary_size,
        .adapter_count = info->adapter_count - has_own_adapter,
        .weight_bytes = (double)info->weight_bytes * info->active_share,
        .kv_bytes_per_token = (double)info->kv_bytes / info->kv_tokens,
    };
    snprintf(self->base.description, sizeof self->base.description, "%s%s, %s, %s, %u thread%s",
             info->name, has_own_adapter ? " with its adapter" : "", info->weight_type,
             info->device, info->threads, info->threads == 1 ? "" : "s");
    return &self->base;
}
