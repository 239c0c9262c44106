#include "server/api/audio/audio.h"

#include <stdio.h>

#include "base/numeric.h"
#include "base/os/socket.h"
#include "base/os/wait.h"
#include "server/api/audio/transcript.h"
#include "server/api/common/openai_error.h"
#include "server/http/multipart.h"
#include "server/http/reply_sender.h"

#define LONGEST_LANGUAGE 40

typedef struct {
    exchange *call;
    baton_transcription *hearing;
    transcript reply;
} audio_work;

/* ---- The request ---- */

/* Whether the field is that word, or a list with it. */
static bool field_names(field at, const char *word)
{
    for (size_t i = 0; field_is(at, json_type_array) && i < field_length(at); i++) {
        if (field_is_word(field_item(&at, i), word))
            return true;
    }
    return field_is_word(at, word);
}

static bool refuse_others(const field *body)
{
    field granularities = field_member(body, "timestamp_granularities");
    field include = field_member(body, "include");
    field speakers = FIELD_FIRST(body, "known_speaker_names", "known_speaker_references");
    field format = field_member(body, "response_format");
    if (field_names(granularities, "word"))
        return field_refuse(granularities, "asks for the times of words, and baton gives only "
                                           "those of segments; ask for 'segment'");
    if (granularities.value && !field_names(granularities, "segment"))
        return field_refuse(granularities, "must be 'segment'");
    if (include.value)
        return field_refuse(include, "is not supported; verbose_json has each segment's logprob");
    if (speakers.value || field_equals(format, "diarized_json"))
        return field_refuse(speakers.value ? speakers : format,
                            "asks who speaks, which Whisper does not tell");
    return true;
}

static bool format_read(exchange *call, transcript_format *format)
{
    static const char *const names[] = {[TRANSCRIPT_JSON] = "json",
                                        [TRANSCRIPT_TEXT] = "text",
                                        [TRANSCRIPT_SRT] = "srt",
                                        [TRANSCRIPT_VTT] = "vtt",
                                        [TRANSCRIPT_VERBOSE_JSON] = "verbose_json"};
    field given = field_member(&call->body, "response_format");
    field stream = field_member(&call->body, "stream");
    size_t index = TRANSCRIPT_JSON;
    if ((given.value && !field_one_of(given, names, COUNT_OF(names), &index)) ||
        !field_bool(stream, &call->request.streamed))
        return false;
    *format = call->request.streamed ? TRANSCRIPT_EVENTS : (transcript_format)index;
    return !call->request.streamed || !transcript_needs_timestamps((transcript_format)index) ||
           field_refuse(stream, "gives only text, so 'response_format' must be 'json' or 'text'");
}

static bool params_read(exchange *call, baton_transcribe_params *params)
{
    const field *body = &call->body;
    field language = field_member(body, "language"), seed = field_member(body, "seed");
    if (!call->upload.bytes)
        return field_refuse(field_member(body, "file"), "is required");
    params->bytes = call->upload.bytes;
    params->length = call->upload.length;
    params->tenant = call->sender.tenant;
    params->monitor = call->request.params.monitor;
    params->adapters = call->request.params.adapters;
    params->adapter_count = call->request.params.adapter_count;
    params->has_seed = seed.value || call->request.params.has_seed;
    params->seed = call->request.params.seed;
    return (field_is_word(language, "auto") ||
            field_name(language, LONGEST_LANGUAGE, &params->language)) &&
           field_name(field_member(body, "prompt"), MULTIPART_MOST_TEXT_BYTES, &params->prompt) &&
           field_float(field_member(body, "temperature"), 0, 2, &params->temperature) &&
           field_float(field_member(body, "temperature_inc"), 0, 1, &params->temperature_step) &&
           field_bits(seed, &params->seed);
}

/* ---- The reply ---- */

static void summarise(exchange *call, const baton_transcript_event *last)
{
    const baton_usage *usage = &last->usage;
    call->usage = *usage;
    snprintf(call->summary, sizeof call->summary,
             "queued %.0f ms, %.1f s of audio (%s) encoded in %.0f ms, generated %u in %.0f ms",
             usage->queue_ms, last->duration_s, last->language, usage->prefill_ms,
             usage->generated_tokens, usage->decode_ms);
}

static reply_progress event_write(audio_work *self, const baton_transcript_event *event)
{
    exchange *call = self->call;
    switch (event->kind) {
    case BATON_TRANSCRIPT_ADMITTED:
        break;
    case BATON_TRANSCRIPT_SEGMENT:
        transcript_add(&self->reply, &event->segment, &call->out);
        uint64_t held = self->reply.text.length + self->reply.pending.length;
        if (!reservation_grow(&call->memory, call->kept_bytes + held, &call->error))
            return REPLY_FAILED;
        break;
    case BATON_TRANSCRIPT_COMPLETED:
        summarise(call, event);
        transcript_finish(&self->reply, event, &call->out);
        return REPLY_DONE;
    case BATON_TRANSCRIPT_FAILED:
        call->error = *event->error;
        return REPLY_FAILED;
    }
    return REPLY_UNDER_WAY;
}

static reply_progress await_event(void *work, double deadline_ms)
{
    audio_work *self = work;
    exchange *call = self->call;
    const baton_transcript_event *event = baton_transcription_next(self->hearing, 0);
    if (event)
        return event_write(self, event);
    struct pollfd watched[] = {
        {.fd = baton_transcription_descriptor(self->hearing), .events = POLLIN},
        socket_watch_hang_up(call->socket)};
    if (!descriptors_wait_until(watched, COUNT_OF(watched), deadline_ms, &call->error))
        return REPLY_FAILED;
    return watched[1].revents ? REPLY_CLIENT_LEFT : REPLY_WAITING;
}

static void write_heartbeat(void *work)
{
    audio_work *self = work;
    transcript_write_heartbeat(&self->reply, &self->call->out);
}

static void write_stream_error(void *work)
{
    exchange *call = ((audio_work *)work)->call;
    buffer_append_string(&call->out, "data: ");
    openai_write_error(call, &call->out);
    buffer_append_string(&call->out, "\n\n");
}

static void work_close(void *work)
{
    audio_work *self = work;
    baton_transcription_close(self->hearing);
    transcript_free(&self->reply);
}

static bool answer(exchange *call, bool translates)
{
    static const reply_source source = {await_event, write_heartbeat, write_stream_error,
                                        work_close};
    audio_work *self = arena_alloc(&call->request.memory, 1, sizeof *self);
    if (!self)
        return error_no_memory(&call->error);
    *self = (audio_work){.call = call, .reply.is_translation = translates};
    baton_transcribe_params params;
    baton_transcribe_params_init(&params);
    if (!refuse_others(&call->body) || !format_read(call, &self->reply.format) ||
        !params_read(call, &params))
        return false;
    params.translate = translates;
    params.timestamps = transcript_needs_timestamps(self->reply.format);
    if (baton_transcribe(call->loaded->model.engine, &params, &self->hearing, &call->error) !=
        BATON_OK)
        return false;
    const char **type = call->request.streamed ? &call->stream_type : &call->content_type;
    *type = transcript_content_type(self->reply.format);
    if (reply_sender_start(call, &source, self))
        return true;
    *type = NULL;
    return false;
}

bool audio_transcribe(exchange *call)
{
    return answer(call, false);
}

bool audio_translate(exchange *call)
{
    return answer(call, true);
}
