/* A recording, as a request for each of its windows in turn. A window starts where the last whole
 * segment of the one before it ended. All of this runs on the reader's thread. */
#include <math.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/elementary.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "base/os/entropy.h"
#include "base/slice.h"
#include "base/utf8.h"
#include "engine/request/adapters.h"
#include "engine/speech/segments.h"
#include "engine/speech/window.h"
#include "media/audio/spectrogram.h"
#include "model/builder/languages.h"

/* OpenAI's signs that a window's text repeats itself, is a guess, or is of silence. */
#define MOST_COMPRESSION 2.4f
#define LEAST_MEAN_LOGPROB (-1.0f)
#define LIKELY_SILENCE 0.6f

#define HIGHEST_TEMPERATURE 2
#define HIGHEST_RETRY 1.001f /* 1, and the rounding of the steps that lead there. */
#define LEAST_TEMPERATURE_STEP 0.05f
#define SPACES " \t\r\n"

/* What the request in flight has given. */
typedef struct {
    size_t opening; /* Tokens that are still to come before the text. */
    bool has_begun;
    size_t count; /* Of the text's tokens. */
    uint32_t scored;
    double logprob_sum;
    float no_speech;
} window_reply;

struct baton_transcription {
    baton_engine *engine;
    const speech_description *speech;
    arena memory;
    spectrogram *sound;
    baton_run prompt;
    float temperature;
    float temperature_step;
    uint64_t seed;

    uint32_t first_frame; /* Of the window. */
    uint32_t retries;
    given_rows input;
    given_run rows;
    window_spec window;
    baton_request *request; /* NULL while the window's segments are handed out. */
    window_reply reply;
    baton_token *tokens;
    size_t next_token; /* Where the next segment starts. */

    baton_transcript_event event; /* Its fields last from one event to the next. */
    buffer text;
    baton_error error;
    bool ended;
};

/* ---- A window ---- */

static bool request_start(baton_transcription *self)
{
    window_spec *window = &self->window;
    /* A prompt would sway the choice of the language. */
    window->only_detects = !window->language && self->prompt.count > 0;
    window->prompt = window->only_detects ? (baton_run){0} : self->prompt;
    window->temperature = self->temperature + (float)self->retries * self->temperature_step;
    window->seed = mix64(self->seed) + ((uint64_t)self->retries << 32) + self->first_frame;
    self->reply = (window_reply){0};
    baton_release(self->request);
    self->request = window_submit(self->engine, window, &self->reply.opening, &self->error);
    return self->request != NULL;
}

static bool window_start(baton_transcription *self)
{
    const float *frames = spectrogram_window(self->sound, self->first_frame, &self->error);
    if (!frames)
        return false;
    size_t width = tower_stream_width(&self->engine->config.model->tower);
    size_t row_floats = (size_t)SPEECH_ROW_FRAMES * self->speech->bands;
    for (size_t row = 0; row < self->rows.rows; row++)
        memcpy(self->input.values + row * width, frames + row * row_floats,
               row_floats * sizeof *frames);
    self->retries = 0;
    return request_start(self);
}

/* Without the silence that fills a short recording's window. */
static uint32_t frames_recorded(const baton_transcription *self)
{
    return (uint32_t)(spectrogram_samples(self->sound) / MEL_HOP_SAMPLES);
}

static window_text window_text_of(const baton_transcription *self)
{
    uint32_t rows = (frames_recorded(self) - self->first_frame) / SPEECH_ROW_FRAMES;
    return (window_text){{self->tokens, self->reply.count},
                         self->speech->no_timestamps + 1,
                         MIN(rows, self->speech->window_rows)};
}

static bool text_spell(baton_transcription *self, baton_run run)
{
    buffer raw = {0};
    for (const baton_token *token = run.tokens; token < run.tokens + run.count; token++) {
        size_t length;
        const char *bytes = tokenizer_bytes(self->engine->config.model->tokenizer, *token, &length);
        if (*token < self->speech->end)
            buffer_append(&raw, bytes, length);
    }
    buffer_truncate(&self->text, 0);
    utf8_append_mended(&self->text, buffer_string(&raw), raw.length);
    bool ok = !raw.failed && !self->text.failed;
    buffer_free(&raw);
    return ok || error_no_memory(&self->error);
}

/* Fills in what the window's segments have in common. */
static bool window_measure(baton_transcription *self)
{
    if (!text_spell(self, window_text_of(self).text))
        return false;
    slice text = slice_trim(slice_of(&self->text), SPACES);
    uLongf length = compressBound(text.length);
    Bytef *packed = malloc(length);
    bool ok = packed && compress(packed, &length, (const Bytef *)text.bytes, text.length) == Z_OK;
    free(packed);
    self->event.segment = (baton_segment){
        .window_start_s = (double)self->first_frame / MEL_FRAMES_A_SECOND,
        .temperature = self->window.temperature,
        .mean_logprob = (float)(self->reply.logprob_sum / MAX(self->reply.scored, 1)),
        .compression_ratio = (float)text.length / (float)length,
        .no_speech_probability = self->reply.no_speech};
    return ok || error_no_memory(&self->error);
}

/* Its request has completed. It is heard again, or its segments are ready. */
static bool window_judge(baton_transcription *self)
{
    if (self->window.only_detects)
        return request_start(self);
    if (!window_measure(self))
        return false;
    const baton_segment *scores = &self->event.segment;
    bool is_strict = self->temperature_step > 0;
    bool is_guess = scores->mean_logprob < LEAST_MEAN_LOGPROB;
    if (is_strict && is_guess && scores->no_speech_probability > LIKELY_SILENCE) {
        self->reply.count = 0;
    } else if (is_strict && (is_guess || scores->compression_ratio > MOST_COMPRESSION) &&
               scores->temperature + self->temperature_step <= HIGHEST_RETRY) {
        self->retries++;
        return request_start(self);
    }
    baton_release(self->request);
    self->request = NULL;
    self->next_token = 0;
    return true;
}

/* ---- Events ---- */

static const baton_transcript_event *event_give(baton_transcription *self,
                                                baton_transcript_event_kind kind)
{
    self->ended = kind == BATON_TRANSCRIPT_COMPLETED || kind == BATON_TRANSCRIPT_FAILED;
    self->event.kind = kind;
    self->event.error = kind == BATON_TRANSCRIPT_FAILED ? &self->error : NULL;
    if (self->window.language) {
        self->event.language = self->window.language->code;
        self->event.language_name = self->window.language->name;
    }
    return &self->event;
}

static const baton_transcript_event *event_unless(baton_transcription *self, bool ok)
{
    return ok ? NULL : event_give(self, BATON_TRANSCRIPT_FAILED);
}

static void token_take(baton_transcription *self, const baton_event *event)
{
    const speech_description *speech = self->speech;
    window_reply *reply = &self->reply;
    if (!reply->has_begun)
        reply->no_speech = (float)exp_f64(event->top->logprob);
    reply->has_begun = true;
    for (uint32_t i = 0; !self->window.language && i < speech->language_count; i++) {
        if (speech->language_tokens[i] == event->token)
            self->window.language = &speech->languages[i];
    }
    if (reply->opening > 0) {
        reply->opening--;
        return;
    }
    reply->logprob_sum += event->logprob;
    reply->scored++;
    if (event->kind == BATON_EVENT_TOKEN)
        self->tokens[reply->count++] = event->token;
}

static void usage_add(baton_usage *total, const baton_usage *part)
{
    if (total->prompt_tokens == 0)
        total->first_token_ms = part->first_token_ms;
    total->prompt_tokens += part->prompt_tokens;
    total->generated_tokens += part->generated_tokens;
    total->accepted_tokens += part->accepted_tokens;
    total->rejected_tokens += part->rejected_tokens;
    total->queue_ms += part->queue_ms;
    total->prefill_ms += part->prefill_ms;
    total->decode_ms += part->decode_ms;
}

/* NULL unless the reader should hear of it. */
static const baton_transcript_event *event_take(baton_transcription *self, const baton_event *event)
{
    bool was_admitted = self->window.is_sequel;
    switch (event->kind) {
    case BATON_EVENT_ADMITTED:
        self->window.is_sequel = true;
        return was_admitted ? NULL : event_give(self, BATON_TRANSCRIPT_ADMITTED);
    case BATON_EVENT_TOKEN:
    case BATON_EVENT_CHOICE_END:
        if (event->token != TOKEN_NONE)
            token_take(self, event);
        return NULL;
    case BATON_EVENT_COMPLETED:
        usage_add(&self->event.usage, &event->usage);
        return event_unless(self, window_judge(self));
    case BATON_EVENT_FAILED:
        self->error = *event->error;
        /* Another tenant took its place in the queue, but the work so far should not be lost. */
        return event_unless(self, was_admitted && self->error.status == BATON_ERROR_BUSY &&
                                      request_start(self));
    default:
        return NULL;
    }
}

static double time_of(const baton_transcription *self, uint32_t row)
{
    return (double)(self->first_frame + row * SPEECH_ROW_FRAMES) / MEL_FRAMES_A_SECOND;
}

/* The window's next segment that has text. After the last, it starts the next window. */
static const baton_transcript_event *segment_take(baton_transcription *self)
{
    window_text window = window_text_of(self);
    window_segment found;
    while (segment_next(&window, &self->next_token, &found)) {
        if (!text_spell(self, found.tokens))
            return event_give(self, BATON_TRANSCRIPT_FAILED);
        if (self->text.length == 0)
            continue;
        baton_segment *segment = &self->event.segment;
        segment->start_s = time_of(self, found.start);
        segment->end_s = time_of(self, found.end);
        segment->text = self->text.bytes;
        segment->text_length = self->text.length;
        segment->tokens = found.tokens;
        return event_give(self, BATON_TRANSCRIPT_SEGMENT);
    }
    uint32_t rows = segment_left_over(&window), most = self->speech->window_rows;
    self->first_frame += SPEECH_ROW_FRAMES * (rows > 0 ? MIN(rows, most) : most);
    if (self->first_frame >= frames_recorded(self))
        return event_give(self, BATON_TRANSCRIPT_COMPLETED);
    return event_unless(self, window_start(self));
}

const baton_transcript_event *baton_transcription_next(baton_transcription *self, int timeout_ms)
{
    double deadline_ms = clock_ms() + timeout_ms;
    const baton_transcript_event *ready = NULL;
    while (!ready && !self->ended) {
        if (!self->request) {
            ready = segment_take(self);
            continue;
        }
        int left_ms = timeout_ms < 0 ? -1 : (int)ceil(fmax(deadline_ms - clock_ms(), 0));
        const baton_event *event = baton_next_event(self->request, left_ms);
        if (!event)
            break;
        ready = event_take(self, event);
    }
    return ready;
}

int baton_transcription_descriptor(const baton_transcription *self)
{
    return self->request ? baton_request_descriptor(self->request) : -1;
}

/* ---- Opening ---- */

void baton_transcribe_params_init(baton_transcribe_params *params)
{
    *params = (baton_transcribe_params){0};
}

static bool language_choose(baton_transcription *self, const baton_transcribe_params *params,
                            baton_error *error)
{
    const speech_description *speech = self->speech;
    const char *name = self->engine->config.info.name;
    if (params->translate && !speech->language_tokens)
        return error_invalid(error, "model", "%s knows only English, so it cannot translate", name);
    self->window.language = speech->language_tokens ? speech->default_language : speech->languages;
    if (!params->language || !params->language[0])
        return true;
    self->window.language = language_find(speech, params->language);
    return self->window.language ||
           error_invalid(error, "language", "%s does not know the language '%.40s'; %s", name,
                         params->language,
                         speech->language_tokens ? "give a code such as 'de', or none to detect it"
                                                 : "it knows only 'en'");
}

static bool sampling_choose(baton_transcription *self, const baton_transcribe_params *params,
                            baton_error *error)
{
    float rise = params->temperature_step;
    if (!(params->temperature >= 0 && params->temperature <= HIGHEST_TEMPERATURE))
        return error_invalid(error, "temperature", "temperature must be from 0 to %d",
                             HIGHEST_TEMPERATURE);
    if (rise != 0 && !(rise >= LEAST_TEMPERATURE_STEP && rise <= 1))
        return error_invalid(error, "temperature_inc", "temperature_inc must be 0, or from %g to 1",
                             LEAST_TEMPERATURE_STEP);
    self->temperature = params->temperature;
    self->temperature_step = rise;
    self->seed = params->has_seed ? params->seed : 0;
    if (!params->has_seed && params->temperature > 0 &&
        !entropy_fill(&self->seed, sizeof self->seed))
        self->seed = (uint64_t)(clock_ms() * 1e6);
    return true;
}

/* The model was trained with earlier text in at most half of its positions, so the end is kept. */
static bool prompt_read(baton_transcription *self, const baton_transcribe_params *params,
                        baton_error *error)
{
    slice words = slice_trim(slice_of_string(params->prompt ? params->prompt : ""), SPACES);
    if (words.length == 0)
        return true;
    buffer spaced = {0};
    buffer_append_byte(&spaced, ' ');
    buffer_append(&spaced, words.bytes, words.length);
    baton_text text = {spaced.bytes, spaced.length, .monitor = params->monitor};
    baton_token *tokens = NULL;
    size_t count = 0, kept = 0;
    bool ok =
        (!spaced.failed || error_no_memory(error)) &&
        tokenizer_encode(self->engine->config.model->tokenizer, &text, &tokens, &count, error);
    for (size_t i = 0; ok && i < count; i++) {
        if (tokens[i] < self->speech->end)
            tokens[kept++] = tokens[i];
    }
    if (ok) {
        token_run run =
            token_run_cut((token_run){tokens, kept}, self->speech->longest_text / 2 - 1, true);
        void *copy = arena_copy(&self->memory, run.tokens, run.count * sizeof *tokens);
        self->prompt = (baton_run){copy, run.count};
        ok = copy || error_no_memory(error);
    }
    free(tokens);
    buffer_free(&spaced);
    return ok;
}

static bool sound_open(baton_transcription *self, const baton_transcribe_params *params,
                       baton_error *error)
{
    const speech_description *speech = self->speech;
    size_t floats = speech->window_rows * tower_stream_width(&self->engine->config.model->tower);
    spectrogram_options options = {params->bytes, params->bytes ? params->length : 0, speech->bands,
                                   speech->window_rows * SPEECH_ROW_FRAMES, params->monitor};
    self->sound = spectrogram_open(&options, error);
    if (!self->sound || !monitor_allows(params->monitor, floats * sizeof(float), error))
        return false;
    self->event.duration_s = (double)spectrogram_samples(self->sound) / MEL_RATE;
    self->input.values = arena_alloc(&self->memory, floats, sizeof(float));
    self->tokens = arena_alloc(&self->memory, speech->longest_text, sizeof *self->tokens);
    self->rows = (given_run){.rows = speech->window_rows, .source = &self->input};
    const char *sender = params->tenant ? params->tenant : "";
    self->window.tenant = arena_copy(&self->memory, sender, strlen(sender));
    self->window.rows = &self->rows;
    self->window.translates = params->translate;
    self->window.has_timestamps = params->timestamps || speech->always_timestamps ||
                                  spectrogram_frames(self->sound) > options.window_frames;
    return (self->input.values && self->tokens && self->window.tenant) || error_no_memory(error);
}

baton_status baton_transcribe(baton_engine *engine, const baton_transcribe_params *params,
                              baton_transcription **transcription, baton_error *error)
{
    baton_error cause = {0};
    baton_transcription *self = malloc(sizeof *self);
    *transcription = NULL;
    if (!self)
        return status_report(error_no_memory(&cause), &cause, error);
    *self = (baton_transcription){.engine = engine, .speech = engine->config.model->speech};
    bool ok = config_check_purpose(&engine->config, BATON_PURPOSE_TRANSCRIBE, &self->error) &&
              tenant_name_check(params->tenant, &self->error) &&
              adapters_read(&engine->config, params->adapters, params->adapter_count,
                            &self->window.adapters, &self->error) &&
              language_choose(self, params, &self->error) &&
              sampling_choose(self, params, &self->error) &&
              prompt_read(self, params, &self->error) && sound_open(self, params, &self->error) &&
              window_start(self);
    baton_status status = status_report(ok, &self->error, error);
    if (ok)
        *transcription = self;
    else
        baton_transcription_close(self);
    return status;
}

void baton_transcription_close(baton_transcription *self)
{
    if (!self)
        return;
    baton_release(self->request);
    spectrogram_close(self->sound);
    buffer_free(&self->text);
    arena_free(&self->memory);
    free(self);
}
