#include "server/api/openai/reply.h"

#include <stdio.h>
#include <time.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "catalog/system_fingerprint.h"
#include "server/api/common/generation.h"
#include "server/api/common/openai_error.h"
#include "server/api/common/reply_json.h"
#include "server/api/llama/llama.h"
#include "server/http/identifier.h"

typedef struct {
    const exchange *call;
    const reply_shape *shape;
    openai_options options;
    identifier id;
    int64_t created;
    system_fingerprint fingerprint;
    bool has_begun; /* It has written an object, and so settled its fingerprint. */
    size_t unfinished;
    size_t last_to_end;
    size_t choice_count;
    reply_choice choices[];
} reply;

static void write_stream_error(void *state, buffer *out)
{
    const reply *self = state;
    buffer_append_string(out, "data: ");
    openai_write_error(self->call, out);
    buffer_append_string(out, "\n\n");
}

static void write_usage(buffer *out, const chat_event *done)
{
    const baton_usage *usage = &done->usage;
    json_open_object(out, "usage");
    json_write_integer(out, "prompt_tokens", usage->prompt_tokens);
    json_write_integer(out, "completion_tokens", usage->generated_tokens);
    json_write_integer(out, "total_tokens",
                       (int64_t)usage->prompt_tokens + usage->generated_tokens);
    json_open_object(out, "prompt_tokens_details");
    json_write_integer(out, "cached_tokens", usage->cached_tokens);
    json_close_object(out);
    json_open_object(out, "completion_tokens_details");
    json_write_integer(out, "reasoning_tokens", done->reasoning_tokens);
    json_write_integer(out, "accepted_prediction_tokens", usage->accepted_tokens);
    json_write_integer(out, "rejected_prediction_tokens", usage->rejected_tokens);
    json_close_object(out);
    json_close_object(out);
}

static void choice_clear(reply_choice *choice)
{
    buffer_free(&choice->text);
    buffer_free(&choice->reasoning);
    buffer_free(&choice->calls);
    buffer_free(&choice->prompt_scores);
    choice->has_news = false;
    for (size_t i = 0; i < REPLY_SCORE_LISTS; i++)
        buffer_free(&choice->scores[i]);
}

/* ---- vLLM's "prompt_logprobs" ---- */

static void write_ranked(const reply *self, baton_logprob score, size_t rank, buffer *out)
{
    char id[12];
    size_t length;
    const char *bytes = baton_token_bytes(self->call->request.model->engine, score.token, &length);
    snprintf(id, sizeof id, "%d", score.token);
    json_open_object(out, id);
    json_write_number(out, "logprob", score.logprob);
    json_write_integer(out, "rank", (int64_t)rank);
    json_write_bytes(out, "decoded_token", bytes, length);
    json_close_object(out);
}

static void gather_prompt_score(const reply *self, const chat_event *event, buffer *out)
{
    if (self->options.prompt_top_count < 0 || (self->shape->has_one_prompt && event->choice > 0))
        return;
    if (event->kind == CHAT_EVENT_CHOICE_START)
        json_write_null(out, NULL);
    if (event->kind != CHAT_EVENT_PROMPT_TOKEN)
        return;
    json_open_object(out, NULL);
    write_ranked(self, event->token, event->rank, out);
    for (size_t i = 0; i < MIN(event->top_count, (size_t)self->options.prompt_top_count); i++) {
        if (event->top[i].token != event->token.token)
            write_ranked(self, event->top[i], i + 1, out);
    }
    json_close_object(out);
}

static void write_prompt_scores(reply_choice *choice, buffer *out)
{
    if (choice->prompt_scores.length == 0 && !choice->prompt_scores.failed)
        return;
    json_open_array(out, "prompt_logprobs");
    json_write_raw(out, NULL, &choice->prompt_scores);
    json_close_array(out);
    buffer_free(&choice->prompt_scores);
}

/* ---- The reply ---- */

static void write_choice(reply *self, size_t index, buffer *out)
{
    const chat_request *request = &self->call->request;
    reply_choice *choice = &self->choices[index];
    json_open_object(out, NULL);
    json_write_integer(out, "index", (int64_t)index);
    self->shape->write_text(choice, request->streamed, out);
    out->failed |= choice->text.failed;
    if (request->params.logprobs && (!request->streamed || choice->scores[0].length > 0)) {
        json_open_object(out, "logprobs");
        for (size_t i = 0; i < REPLY_SCORE_LISTS && self->shape->score_keys[i]; i++) {
            json_open_array(out, self->shape->score_keys[i]);
            json_write_raw(out, NULL, &choice->scores[i]);
            json_close_array(out);
        }
        json_close_object(out);
    } else {
        json_write_null(out, "logprobs");
    }
    write_prompt_scores(choice, out);
    json_write_string(out, "finish_reason", choice->finish_reason);
    json_close_object(out);
    choice->started = true;
    choice->has_spoken |= choice->text.length > 0 || choice->calls.length > 0;
    choice_clear(choice);
}

static void write_verbose(const chat_request *request, buffer *out)
{
    json_open_object(out, "__verbose");
    reply_write_prompt(out, request, request->prompts);
    llama_write_settings("generation_settings", request, out);
    json_close_object(out);
}

/* As late as can be, since the weights of a model that has just loaded are still being hashed. */
static void write_fingerprint(reply *self, buffer *out)
{
    if (!self->has_begun)
        self->fingerprint = system_fingerprint_of(self->call->loaded, &self->call->request.params);
    self->has_begun = true;
    json_write_string(out, "system_fingerprint",
                      self->fingerprint.text[0] ? self->fingerprint.text : NULL);
}

/* To llama-server, /completions without /v1 is /completion, whose clients read these. */
static void write_as_llama(const reply *self, size_t count, buffer *out)
{
    const reply_choice *only = self->choices;
    json_write_bytes(out, "content", only->text.bytes, count ? only->text.length : 0);
    json_write_bool(out, "stop", only->finish_reason != NULL);
}

/* A whole reply or one chunk, with `count` choices from `first`. `cause` may be NULL. */
static void write_object(reply *self, size_t first, size_t count, const chat_event *cause,
                         buffer *out)
{
    bool streamed = self->call->request.streamed;
    bool is_last = cause && cause->kind == CHAT_EVENT_DONE;
    buffer_append_string(out, streamed ? "data: " : "");
    json_open_object(out, NULL);
    json_write_string(out, "id", self->id.text);
    json_write_string(out, "object", streamed ? self->shape->chunk_object : self->shape->object);
    json_write_integer(out, "created", self->created);
    json_write_string(out, "model", exchange_model_name(self->call));
    write_fingerprint(self, out);
    if (self->shape->has_one_prompt)
        write_prompt_scores(self->choices, out);
    if (!self->shape->has_one_prompt && self->call->is_unversioned && self->choice_count == 1)
        write_as_llama(self, count, out);
    json_open_array(out, "choices");
    for (size_t i = first; i < first + count; i++)
        write_choice(self, i, out);
    json_close_array(out);
    if (is_last && (!streamed || self->options.include_usage))
        write_usage(out, cause);
    else if (self->options.include_usage)
        json_write_null(out, "usage");
    if (is_last && self->options.verbose)
        write_verbose(&self->call->request, out);
    if (cause)
        reply_write_measures(out, &self->call->request, cause);
    json_close_object(out);
    buffer_append_string(out, streamed ? "\n\n" : "");
}

static void write_ending(reply *self, const chat_event *done, buffer *out)
{
    if (!self->call->request.streamed) {
        write_object(self, 0, self->choice_count, done, out);
        return;
    }
    bool include_usage = self->options.include_usage;
    write_object(self, self->last_to_end, 1, include_usage ? NULL : done, out);
    if (include_usage)
        write_object(self, 0, 0, done, out);
    buffer_append_string(out, "data: [DONE]\n\n");
}

static const char *finish_reason(const reply_choice *choice, const chat_event *end)
{
    if (end->finish == BATON_FINISH_LENGTH)
        return "length";
    if (!end->wants_tools)
        return "stop";
    return choice->older_calls ? "function_call" : "tool_calls";
}

static void write_event(void *state, const chat_event *event, buffer *out)
{
    reply *self = state;
    const chat_request *request = &self->call->request;
    if (event->kind == CHAT_EVENT_DONE) {
        write_ending(self, event, out);
        return;
    }
    reply_choice *choice = &self->choices[event->choice];
    choice->older_calls = self->options.older_calls;
    chat_event shown = *event;
    shown.top_count = MIN(event->top_count, self->options.top_count);
    gather_prompt_score(self, event, &choice->prompt_scores);
    choice->has_news |= self->shape->gather(request, &shown, choice);
    if (event->kind == CHAT_EVENT_TEXT)
        buffer_append(&choice->text, event->text, event->text_length);
    choice->has_news |= event->text_length > 0 || event->kind == CHAT_EVENT_PROGRESS;
    if (request->streamed && choice->has_news && !event->more)
        write_object(self, event->choice, 1, event, out);
    if (event->kind != CHAT_EVENT_CHOICE_END)
        return;
    choice->finish_reason = finish_reason(choice, event);
    self->last_to_end = event->choice;
    /* The last finish reason waits for DONE, whose timings may go in the same chunk. */
    if (request->streamed && --self->unfinished > 0)
        write_object(self, event->choice, 1, NULL, out);
}

static void reply_free(void *state)
{
    reply *self = state;
    for (size_t i = 0; i < self->choice_count; i++)
        choice_clear(&self->choices[i]);
}

bool reply_start(exchange *call, const reply_shape *shape, const openai_options *options)
{
    static const reply_format format = {
        .stream_type = EVENT_STREAM,
        .state_bytes = sizeof(reply),
        .choice_bytes = sizeof(reply_choice),
        .write_event = write_event,
        .write_heartbeat = generation_write_comment,
        .write_stream_error = write_stream_error,
        .free_state = reply_free,
    };
    size_t count = chat_request_choices(&call->request);
    reply first = {.call = call,
                   .shape = shape,
                   .options = *options,
                   .id = identifier_create(shape->id_prefix),
                   .created = time(NULL),
                   .unfinished = count,
                   .choice_count = count};
    return generation_start(call, &format, &first);
}
