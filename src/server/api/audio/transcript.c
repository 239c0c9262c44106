#include "server/api/audio/transcript.h"

#include <math.h>

#include "base/json_writer.h"
#include "base/slice.h"

#define SPACES " \t\r\n"
#define SEEKS_A_SECOND 100

const char *transcript_content_type(transcript_format format)
{
    static const char *const types[] = {[TRANSCRIPT_TEXT] = "text/plain; charset=utf-8",
                                        [TRANSCRIPT_SRT] = "text/plain; charset=utf-8",
                                        [TRANSCRIPT_VTT] = "text/vtt; charset=utf-8",
                                        [TRANSCRIPT_EVENTS] = "text/event-stream"};
    return types[format];
}

bool transcript_needs_timestamps(transcript_format format)
{
    return format == TRANSCRIPT_SRT || format == TRANSCRIPT_VTT ||
           format == TRANSCRIPT_VERBOSE_JSON;
}

/* ---- Subtitles ---- */

static void time_write(double seconds, char point, buffer *out)
{
    long long ms = llround(seconds * 1000);
    buffer_printf(out, "%02lld:%02lld:%02lld%c%03lld", ms / 3600000, ms / 60000 % 60,
                  ms / 1000 % 60, point, ms % 1000);
}

/* A blank line would end the cue, an arrow would start another, and WebVTT has markup. */
static void cue_text_write(slice text, bool is_vtt, buffer *out)
{
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.bytes[i];
        if (byte == '\n' || byte == '\r')
            buffer_append_byte(out, ' ');
        else if (is_vtt && (byte == '<' || byte == '>' || byte == '&'))
            buffer_append_string(out, byte == '<' ? "&lt;" : byte == '>' ? "&gt;" : "&amp;");
        else if (text.length - i < 3 || memcmp(text.bytes + i, "-->", 3) != 0 || is_vtt)
            buffer_append_byte(out, byte);
    }
}

static void cue_write(transcript *self, const baton_segment *segment)
{
    buffer *out = &self->pending;
    bool is_vtt = self->format == TRANSCRIPT_VTT;
    slice text = slice_trim((slice){segment->text, segment->text_length}, SPACES);
    if (text.length == 0)
        return;
    self->segment_count++;
    if (!is_vtt)
        buffer_printf(out, "%u\n", self->segment_count);
    time_write(segment->start_s, is_vtt ? '.' : ',', out);
    buffer_append_string(out, " --> ");
    time_write(segment->end_s, is_vtt ? '.' : ',', out);
    buffer_append_byte(out, '\n');
    cue_text_write(text, is_vtt, out);
    buffer_append_string(out, "\n\n");
}

/* ---- JSON ---- */

static void segment_write(transcript *self, const baton_segment *segment)
{
    buffer *out = &self->pending;
    json_open_object(out, NULL);
    json_write_integer(out, "id", self->segment_count++);
    json_write_integer(out, "seek", llround(segment->window_start_s * SEEKS_A_SECOND));
    json_write_number(out, "start", segment->start_s);
    json_write_number(out, "end", segment->end_s);
    json_write_bytes(out, "text", segment->text, segment->text_length);
    json_open_array(out, "tokens");
    for (size_t i = 0; i < segment->tokens.count; i++)
        json_write_integer(out, NULL, segment->tokens.tokens[i]);
    json_close_array(out);
    json_write_number(out, "temperature", segment->temperature);
    json_write_number(out, "avg_logprob", segment->mean_logprob);
    json_write_number(out, "compression_ratio", segment->compression_ratio);
    json_write_number(out, "no_speech_prob", segment->no_speech_probability);
    json_close_object(out);
}

static void event_open(const char *type, buffer *out)
{
    buffer_append_string(out, "data: ");
    json_open_object(out, NULL);
    json_write_string(out, "type", type);
}

static void event_close(buffer *out)
{
    json_close_object(out);
    buffer_append_string(out, "\n\n");
}

static void whole_write(const transcript *self, const baton_transcript_event *last, buffer *out)
{
    json_open_object(out, NULL);
    if (self->format == TRANSCRIPT_VERBOSE_JSON) {
        json_write_string(out, "task", self->is_translation ? "translate" : "transcribe");
        json_write_string(out, "language", self->is_translation ? "english" : last->language_name);
        json_write_number(out, "duration", last->duration_s);
        json_open_array(out, "segments");
        json_write_raw(out, NULL, &self->pending);
        json_close_array(out);
    }
    json_write_bytes(out, "text", buffer_string(&self->text), self->text.length);
    json_open_object(out, "usage");
    json_write_string(out, "type", "duration");
    json_write_integer(out, "seconds", (int64_t)ceil(last->duration_s));
    json_close_object(out);
    json_close_object(out);
}

static void done_write(const transcript *self, const baton_usage *usage, buffer *out)
{
    event_open("transcript.text.done", out);
    json_write_bytes(out, "text", buffer_string(&self->text), self->text.length);
    json_open_object(out, "usage");
    json_write_string(out, "type", "tokens");
    json_write_integer(out, "input_tokens", usage->prompt_tokens);
    json_write_integer(out, "output_tokens", usage->generated_tokens);
    json_write_integer(out, "total_tokens",
                       (int64_t)usage->prompt_tokens + usage->generated_tokens);
    json_close_object(out);
    event_close(out);
    buffer_append_string(out, "data: [DONE]\n\n");
}

/* ---- The whole ---- */

void transcript_add(transcript *self, const baton_segment *segment, buffer *out)
{
    slice text = {segment->text, segment->text_length};
    if (!self->has_words)
        text = slice_from(text, slice_span(text, SPACES));
    self->has_words |= text.length > 0;
    if (self->format == TRANSCRIPT_SRT || self->format == TRANSCRIPT_VTT)
        cue_write(self, segment);
    else
        buffer_append(self->format == TRANSCRIPT_TEXT ? &self->pending : &self->text, text.bytes,
                      text.length);
    if (self->format == TRANSCRIPT_VERBOSE_JSON)
        segment_write(self, segment);
    if (self->format == TRANSCRIPT_EVENTS) {
        event_open("transcript.text.delta", out);
        json_write_bytes(out, "delta", text.bytes, text.length);
        event_close(out);
    }
    out->failed |= self->text.failed || self->pending.failed;
}

static void pending_write(transcript *self, buffer *out)
{
    if (self->format == TRANSCRIPT_VTT && !self->has_header)
        buffer_append_string(out, "WEBVTT\n\n");
    self->has_header = true;
    buffer_append(out, self->pending.bytes, self->pending.length);
    buffer_truncate(&self->pending, 0);
}

void transcript_write_heartbeat(transcript *self, buffer *out)
{
    pending_write(self, out);
    if (out->length == 0)
        buffer_append_string(out, self->format == TRANSCRIPT_EVENTS ? ": waiting\n\n"
                                  : self->format == TRANSCRIPT_TEXT ? " "
                                                                    : "\n");
}

void transcript_finish(transcript *self, const baton_transcript_event *last, buffer *out)
{
    if (self->format == TRANSCRIPT_EVENTS)
        done_write(self, &last->usage, out);
    else if (transcript_content_type(self->format))
        pending_write(self, out);
    else
        whole_write(self, last, out);
    if (self->format == TRANSCRIPT_TEXT)
        buffer_append_byte(out, '\n');
}

void transcript_free(transcript *self)
{
    buffer_free(&self->text);
    buffer_free(&self->pending);
}
