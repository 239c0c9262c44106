#include "server/api/common/generation.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "server/api/common/slot_file.h"
#include "server/api/common/slot_store.h"
#include "server/http/reply_sender.h"
#include "server/http/request_log.h"

/* What a reply takes for a token's text, and for each of its scores. */
#define TEXT_BYTES 8
#define SCORE_BYTES 96
#define EXPECTED_TOKENS 512 /* Of each choice. Few use all of a longer allowance. */

typedef struct {
    exchange *call;
    chat_stream *stream;
    const reply_format *format;
    void *state;
    baton_finish finish; /* Of the choice that ended last. */
    bool admitted;
    uint64_t token_bytes;     /* What the reply keeps of each generated token. */
    uint64_t expected_tokens; /* Those still to come whose memory has been counted. */
    double token_ms;          /* When the first choice got its last token. 0 until it has one. */
    buffer tokens;            /* With a slot: the first choice's. */
    bool met_end_token;       /* That choice did, so its last token has KV too. */
} generation;

static void measure(generation *self, const chat_event *event)
{
    const exchange *call = self->call;
    double now_ms = clock_ms();
    if (!self->admitted)
        histogram_add(&call->entry->queue_time, now_ms - call->received_ms);
    self->admitted = true;
    if (event->kind != CHAT_EVENT_TOKEN || event->choice != 0)
        return;
    if (self->token_ms > 0)
        histogram_add(&call->entry->token_gap, now_ms - self->token_ms);
    else
        histogram_add(&call->entry->first_token_time, now_ms - call->received_ms);
    self->token_ms = now_ms;
}

static bool memory_expect(generation *self)
{
    const chat_request *request = &self->call->request;
    const baton_params *params = &request->params;
    uint64_t score_bytes = (params->top_logprobs + 1ULL) * SCORE_BYTES, prompt_bytes = 0;
    for (size_t i = 0; i < request->prompt_count; i++) {
        prompt_bytes += request->echoed ? request->prompts[i].text_length : 0;
        prompt_bytes += params->prompt_logprobs ? request->prompts[i].count * score_bytes : 0;
    }
    if (!request->streamed || self->format->keeps_stream)
        self->token_bytes = TEXT_BYTES + (params->logprobs ? score_bytes : 0);
    self->expected_tokens =
        chat_request_choices(request) * MIN((uint64_t)params->max_tokens, EXPECTED_TOKENS);
    return exchange_expect_reply(self->call, prompt_bytes * params->choices +
                                                 self->expected_tokens * self->token_bytes);
}

static bool memory_count_token(generation *self)
{
    exchange *call = self->call;
    if (self->expected_tokens > 0) {
        self->expected_tokens--;
        return true;
    }
    call->kept_bytes += self->token_bytes;
    return reservation_grow(&call->memory, call->kept_bytes, &call->error);
}

static void summarise(const generation *self, const chat_event *done)
{
    static const char *const reasons[] = {
        [BATON_FINISH_END_TOKEN] = "end token",
        [BATON_FINISH_STOP] = "stop sequence",
        [BATON_FINISH_LENGTH] = "length",
    };
    exchange *call = self->call;
    const baton_usage *usage = &done->usage;
    call->usage = *usage;
    snprintf(call->summary, sizeof call->summary,
             "queued %.0f ms, prompt %u (%u cached) in %.0f ms, generated %u at %.1f tokens/s, %s",
             usage->queue_ms, usage->prompt_tokens, usage->cached_tokens, usage->prefill_ms,
             usage->generated_tokens, done->decode_rate, reasons[self->finish]);
}

static void slot_follow(generation *self, const chat_event *event)
{
    if (!self->call->has_slot || event->choice != 0)
        return;
    if (event->kind == CHAT_EVENT_TOKEN)
        buffer_append(&self->tokens, &event->token.token, sizeof(baton_token));
    if (event->kind == CHAT_EVENT_CHOICE_END)
        self->met_end_token = event->finish == BATON_FINISH_END_TOKEN;
}

/* With the tokens that have KV, up to any that a prompt would take for an image's. */
static void slot_fill(const generation *self)
{
    const chat_request *request = &self->call->request;
    const baton_info *info = request->model->info;
    baton_run more = {(const void *)self->tokens.bytes, 0};
    size_t most = self->tokens.length / sizeof(baton_token);
    most =
        MIN(most - (most > 0 && !self->met_end_token), info->context - 1 - request->prompts->count);
    while (more.count < most && more.tokens[more.count] != info->image_token)
        more.count++;
    buffer sequence = {0};
    slot_file_write(request, more, &sequence);
    slot_put(self->call, &sequence);
}

static reply_progress await_event(void *work, double deadline_ms)
{
    generation *self = work;
    exchange *call = self->call;
    chat_event event;
    chat_wait result = chat_stream_next(self->stream, call->socket, deadline_ms, &event);
    if (result != CHAT_WAIT_EVENT)
        return result == CHAT_WAIT_HANG_UP ? REPLY_CLIENT_LEFT : REPLY_WAITING;
    if (event.kind == CHAT_EVENT_FAILED) {
        call->error = *event.error;
        return REPLY_FAILED;
    }
    if (event.kind == CHAT_EVENT_TOKEN && !memory_count_token(self))
        return REPLY_FAILED;
    measure(self, &event);
    slot_follow(self, &event);
    self->format->write_event(self->state, &event, &call->out);
    if (event.kind == CHAT_EVENT_CHOICE_END)
        self->finish = event.finish;
    if (event.kind != CHAT_EVENT_DONE)
        return REPLY_UNDER_WAY;
    summarise(self, &event);
    return REPLY_DONE;
}

static void write_heartbeat(void *work)
{
    const generation *self = work;
    self->format->write_heartbeat(self->state, &self->call->out);
}

static void write_stream_error(void *work)
{
    const generation *self = work;
    self->format->write_stream_error(self->state, &self->call->out);
}

static void generation_close(void *work)
{
    generation *self = work;
    chat_stream_close(self->stream);
    if (self->call->has_slot && self->admitted)
        slot_fill(self);
    buffer_free(&self->tokens);
    self->format->free_state(self->state);
}

/* For a request that could not be submitted. The result is a handler's. */
static bool refuse(generation *self)
{
    exchange *call = self->call;
    bool as_stream = self->format->streams_overflow && call->request.streamed &&
                     call->error.status == BATON_ERROR_CONTEXT;
    if (as_stream) {
        exchange_note_failure(call);
        write_stream_error(self);
        call->status = HTTP_OK;
    }
    generation_close(self);
    return as_stream;
}

bool generation_start(exchange *call, const reply_format *format, const void *first_state)
{
    static const reply_source source = {await_event, write_heartbeat, write_stream_error,
                                        generation_close};
    chat_request *request = &call->request;
    size_t choices_bytes = chat_request_choices(request) * format->choice_bytes;
    generation *self = arena_alloc(&request->memory, 1, sizeof *self);
    void *state = arena_alloc(&request->memory, 1, format->state_bytes + choices_bytes);
    if (!self || !state)
        return error_no_memory(&call->error);
    memcpy(state, first_state, format->state_bytes);
    *self = (generation){.call = call, .format = format, .state = state};
    if (request->params.max_tokens < 0)
        request->params.max_tokens = call->options->max_tokens;
    if (!slot_choose(call) || !memory_expect(self))
        return false;
    request_log_prompts(call);
    self->stream = chat_stream_open(request, &call->error);
    bool ok = self->stream ? reply_sender_start(call, &source, self) : refuse(self);
    if (request->streamed && ok && call->status == HTTP_OK)
        call->stream_type = format->stream_type;
    return ok;
}

void generation_write_comment(void *state, buffer *out)
{
    (void)state;
    buffer_append_string(out, ": waiting\n\n");
}
