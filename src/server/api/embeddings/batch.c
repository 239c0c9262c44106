#include "server/api/embeddings/batch.h"

#include <stdio.h>
#include <string.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "base/os/socket.h"
#include "base/os/wait.h"
#include "server/http/reply_sender.h"

/* What a reply takes for each input, and for each number. */
#define ITEM_BYTES 64
#define NUMBER_BYTES 14

typedef struct {
    embed_batch *batch;
    baton_request *request;
    batch_writer *write;
} running_batch;

static bool write_reply(running_batch *self, const baton_event *end)
{
    embed_batch *batch = self->batch;
    exchange *call = batch->call;
    size_t count = batch->params.input_count;
    snprintf(call->summary, sizeof call->summary,
             "queued %.0f ms, %zu input%s of %u tokens in %.0f ms%s%s%s", end->usage.queue_ms,
             count, count == 1 ? "" : "s", end->usage.prompt_tokens, end->usage.prefill_ms,
             batch->cut_count ? ", " : "", call->cut_inputs, batch->cut_count ? " cut" : "");
    call->usage = batch->usage = end->usage;
    batch->vectors = end->vectors;
    return self->write(batch, &call->out);
}

static reply_progress await_end(void *work, double deadline_ms)
{
    running_batch *self = work;
    exchange *call = self->batch->call;
    struct pollfd watched[] = {{.fd = baton_request_descriptor(self->request), .events = POLLIN},
                               socket_watch_hang_up(call->socket)};
    if (!descriptors_wait_until(watched, 2, deadline_ms, &call->error))
        return REPLY_FAILED;
    if (watched[1].revents)
        return REPLY_CLIENT_LEFT;
    const baton_event *event = baton_next_event(self->request, 0);
    if (!event || event->kind == BATON_EVENT_ADMITTED)
        return REPLY_WAITING;
    if (event->kind == BATON_EVENT_COMPLETED)
        return write_reply(self, event) ? REPLY_DONE : REPLY_FAILED;
    call->error = *event->error; /* Nothing else can have cancelled it. */
    return REPLY_FAILED;
}

static void batch_close(void *work)
{
    baton_release(((running_batch *)work)->request);
}

static bool explain_overflow(const embed_batch *batch)
{
    baton_error *error = &batch->call->error;
    size_t used = strlen(error->message);
    if (error->status == BATON_ERROR_CONTEXT)
        snprintf(error->message + used, sizeof error->message - used, " Shorten it, %s.",
                 batch->forbids_cuts
                     ? "or let it be cut with 'truncate'"
                     : "set 'truncate', or start the server with --auto-truncate to have it cut");
    return false;
}

/* Now that the inputs are tokenized. */
static bool take_sizes(embed_batch *batch)
{
    exchange *call = batch->call;
    uint64_t tokens = 0;
    for (size_t i = 0; i < batch->params.input_count; i++) {
        tokens += batch->params.sizes[i].kept;
        batch->cut_count += batch->params.sizes[i].cut > 0;
    }
    if (call->loaded->model.info->pooling == BATON_POOLING_NONE &&
        !exchange_expect_reply(call, tokens * batch->dimensions * NUMBER_BYTES))
        return false;
    if (batch->cut_count > 0)
        snprintf(call->cut_inputs, sizeof call->cut_inputs, "%u", (unsigned)batch->cut_count);
    return true;
}

bool batch_answer(embed_batch *batch, batch_writer *write)
{
    static const reply_source source = {.await = await_end, .close = batch_close};
    exchange *call = batch->call;
    const chat_model *model = &call->loaded->model;
    baton_embed_params *params = &batch->params;
    baton_purpose purpose = params->query ? BATON_PURPOSE_RERANK : BATON_PURPOSE_EMBED;
    if (params->input_count == 0 && model->info->purpose == purpose)
        return write(batch, &call->out);
    running_batch *self = arena_alloc(&call->request.memory, 1, sizeof *self);
    if (!self)
        return error_no_memory(&call->error);
    *self = (running_batch){.batch = batch, .write = write};
    params->normalise = batch->norm == NORM_EUCLIDEAN;
    batch->dimensions = params->dimensions ? params->dimensions : model->info->dimensions;
    uint64_t item_bytes =
        ITEM_BYTES + MIN(batch->dimensions, model->info->dimensions) * NUMBER_BYTES;
    if (!exchange_expect_reply(call, params->input_count * item_bytes * (1 + batch->more_forms)))
        return false;
    if (baton_embed(model->engine, params, &self->request, &call->error) != BATON_OK)
        return explain_overflow(batch);
    if (take_sizes(batch))
        return reply_sender_start(call, &source, self);
    batch_close(self);
    return false;
}

void batch_write_cut(const embed_batch *batch, size_t index, buffer *out)
{
    if (batch->params.sizes[index].cut > 0)
        json_write_integer(out, "truncated_tokens", batch->params.sizes[index].cut);
}

void batch_write_cuts(const embed_batch *batch, buffer *out)
{
    if (batch->cut_count == 0)
        return;
    json_open_array(out, "truncated");
    for (size_t index = 0; index < batch->params.input_count; index++) {
        if (batch->params.sizes[index].cut == 0)
            continue;
        json_open_object(out, NULL);
        json_write_integer(out, "index", (int64_t)index);
        json_write_integer(out, "kept_tokens", batch->params.sizes[index].kept);
        batch_write_cut(batch, index, out);
        json_close_object(out);
    }
    json_close_array(out);
}

void batch_write_usage(const embed_batch *batch, buffer *out)
{
    json_open_object(out, "usage");
    json_write_integer(out, "prompt_tokens", batch->usage.prompt_tokens);
    json_write_integer(out, "total_tokens", batch->usage.prompt_tokens);
    json_close_object(out);
}
