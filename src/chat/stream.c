#include "chat/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/socket.h"
#include "base/os/wait.h"
#include "chat/reader.h"

struct chat_stream {
    const chat_request *request;
    baton_request *running;
    chat_event repeated; /* The request's or a prompt's, which each of its choices gets in turn. */
    size_t repeats_left;
    chat_reader *reader;
    baton_usage usage; /* The latest that the engine gave. */
    baton_error error;
};

/* Whoever runs an agent seldom wrote its tools. */
static void suggest_leniency(baton_error *error)
{
    baton_error cause = *error;
    error_fill(error, cause.status, cause.field,
               "%.850s; to skip what cannot be enforced, drop the tool's \"strict\"",
               cause.message);
}

static void explain_refusal(const chat_request *request, baton_error *error)
{
    baton_error cause = *error;
    if (cause.status == BATON_ERROR_CONTEXT)
        error_fill(error, cause.status, request->prompt_field,
                   "%.800s Shorten '%s' to leave room for a reply.", cause.message,
                   request->prompt_field);
    else if (strncmp(cause.field, "tools[", strlen("tools[")) == 0)
        suggest_leniency(error);
}

static bool submit(chat_stream *stream, baton_error *error)
{
    const chat_request *request = stream->request;
    baton_run *batch = calloc(request->prompt_count, sizeof *batch);
    if (!batch)
        return error_no_memory(error);
    for (size_t i = 0; i < request->prompt_count; i++)
        batch[i] = (baton_run){request->prompts[i].tokens, request->prompts[i].count};
    baton_params params = chat_request_params(request);
    params.reports_progress = request->shows_progress || request->shows_timings;
    params.batch = batch;
    params.batch_count = request->prompt_count;
    if (baton_submit(request->model->engine, &params, &stream->running, error) != BATON_OK)
        explain_refusal(request, error);
    free(batch);
    return stream->running != NULL;
}

chat_stream *chat_stream_open(const chat_request *request, baton_error *error)
{
    chat_stream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        error_no_memory(error);
        return NULL;
    }
    stream->request = request;
    stream->reader = chat_reader_open(request, error);
    if (stream->reader && submit(stream, error))
        return stream;
    chat_stream_close(stream);
    return NULL;
}

void chat_stream_close(chat_stream *stream)
{
    if (!stream)
        return;
    baton_release(stream->running);
    chat_reader_close(stream->reader);
    free(stream);
}

static double decode_rate(const chat_request *request, const baton_usage *usage)
{
    double decoded = (double)usage->generated_tokens - (double)chat_request_choices(request);
    return decoded > 0 && usage->decode_ms > 0 ? decoded * 1e3 / usage->decode_ms : 0;
}

static bool repeat(chat_stream *stream, chat_event_kind kind, size_t count, chat_event *event)
{
    event->kind = kind;
    stream->repeated = *event;
    stream->repeats_left = count - 1;
    return true;
}

/* False when it gives the stream's reader nothing yet. */
static bool read_event(chat_stream *stream, chat_event_kind kind, chat_event *event)
{
    event->kind = kind;
    if (!chat_reader_take(stream->reader, event)) {
        error_no_memory(&stream->error);
        *event = (chat_event){.kind = CHAT_EVENT_FAILED, .error = &stream->error};
        return true;
    }
    if (kind == CHAT_EVENT_TOKEN && chat_reader_has_ended(stream->reader, event->choice))
        baton_stop_choice(stream->running, (uint32_t)event->choice);
    return chat_reader_next(stream->reader, event);
}

/* False when the engine has nothing for the stream's reader. */
static bool take_event(chat_stream *stream, chat_event *event)
{
    const chat_request *request = stream->request;
    const baton_event *from = baton_next_event(stream->running, 0);
    if (!from)
        return false;
    *event = (chat_event){
        .choice = from->choice,
        .text = from->text,
        .text_length = from->text_length,
        .token = {from->token, from->logprob},
        .hidden_bytes = from->hidden_bytes,
        .top = from->top,
        .top_count = from->top_count,
        .rank = from->rank,
        .finish = from->finish,
    };
    switch (from->kind) {
    case BATON_EVENT_ADMITTED:
        return repeat(stream, CHAT_EVENT_CHOICE_START, chat_request_choices(request), event);
    case BATON_EVENT_PROMPT_TOKEN:
        return repeat(stream, CHAT_EVENT_PROMPT_TOKEN, request->params.choices, event);
    case BATON_EVENT_PROGRESS:
        stream->usage = from->usage;
        event->kind = CHAT_EVENT_PROGRESS;
        return request->shows_progress;
    case BATON_EVENT_TOKEN:
        stream->usage = from->usage;
        return read_event(stream, CHAT_EVENT_TOKEN, event);
    case BATON_EVENT_CHOICE_END:
        if (from->finish == BATON_FINISH_STOP) {
            event->stop = request->params.stops[from->stop].bytes;
            event->stop_length = event->stop ? request->params.stops[from->stop].length : 0;
        }
        return read_event(stream, CHAT_EVENT_CHOICE_END, event);
    case BATON_EVENT_COMPLETED:
    case BATON_EVENT_CANCELLED:
        stream->usage = from->usage;
        *event = (chat_event){.kind = CHAT_EVENT_DONE};
        return true;
    case BATON_EVENT_FAILED:
        *event = (chat_event){.kind = CHAT_EVENT_FAILED, .error = from->error};
        return true;
    default:
        return false;
    }
}

static chat_wait await_event(chat_stream *stream, int client, double deadline_ms, chat_event *event)
{
    if (chat_reader_next(stream->reader, event))
        return CHAT_WAIT_EVENT;
    if (stream->repeats_left > 0) {
        stream->repeats_left--;
        stream->repeated.choice++;
        *event = stream->repeated;
        return CHAT_WAIT_EVENT;
    }
    do {
        struct pollfd watched[] = {
            {.fd = baton_request_descriptor(stream->running), .events = POLLIN},
            socket_watch_hang_up(client)};
        if (!descriptors_wait_until(watched, 2, deadline_ms, &stream->error)) {
            *event = (chat_event){.kind = CHAT_EVENT_FAILED, .error = &stream->error};
            return CHAT_WAIT_EVENT;
        }
        if (watched[1].revents)
            return CHAT_WAIT_HANG_UP;
        if (watched[0].revents && take_event(stream, event))
            return CHAT_WAIT_EVENT;
    } while (clock_ms() < deadline_ms);
    return CHAT_WAIT_TIMEOUT;
}

chat_wait chat_stream_next(chat_stream *stream, int client, double deadline_ms, chat_event *event)
{
    chat_wait result = await_event(stream, client, deadline_ms, event);
    event->usage = stream->usage;
    chat_reader_count(stream->reader, event);
    event->decode_rate = decode_rate(stream->request, &event->usage);
    return result;
}
