#include "media/audio/spectrogram.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/elementary.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "media/audio/audio_reader.h"

/* A frame is centred on its time, so the signal is mirrored by this much at both ends. */
#define MARGIN (MEL_FRAME_SAMPLES / 2)
#define BATCH_ADVANCE ((size_t)MEL_BATCH * MEL_HOP_SAMPLES)
#define LEAST_ENERGY 1e-10f
#define DYNAMIC_RANGE 1e8f
#define READER_BYTES (2 << 20) /* About, with the bank. */

struct spectrogram {
    spectrogram_options options;
    mel_bank *bank;
    uint64_t samples;
    uint32_t frames;
    float floor;

    /* One pass over the file. */
    audio_reader *reader;
    uint64_t samples_read;
    bool ended;
    uint32_t frames_made;
    size_t held;
    float signal[MEL_BATCH_SAMPLES + MARGIN]; /* From the next frame's first sample on. */

    uint32_t first_frame;  /* Of those in `values`, which run to `frames_made`... */
    uint32_t frames_final; /* ...and are energies from this one on. */
    float values[];
};

static uint64_t padded_samples(const spectrogram *self)
{
    return MAX(self->samples_read, (uint64_t)self->options.window_frames * MEL_HOP_SAMPLES);
}

/* Those that are known to exist. Until the end has been met, they reach past the last batch. */
static uint32_t frames_known(const spectrogram *self)
{
    return (uint32_t)(padded_samples(self) / MEL_HOP_SAMPLES);
}

static float *frame_at(spectrogram *self, uint32_t frame)
{
    return self->values + (size_t)(frame - self->first_frame) * self->options.bands;
}

static bool pass_start(spectrogram *self, baton_error *error)
{
    audio_reader_close(self->reader);
    self->reader = audio_reader_open(self->options.bytes, self->options.length, MEL_RATE, error);
    self->samples_read = self->frames_made = self->first_frame = 0;
    self->ended = false;
    self->held = MARGIN;
    return self->reader != NULL;
}

static bool signal_fill(spectrogram *self, baton_error *error)
{
    float *signal = self->signal;
    size_t size = COUNT_OF(self->signal), count = 0;
    if (!self->ended &&
        !audio_reader_read(self->reader, signal + self->held, size - self->held, &count, error))
        return false;
    self->samples_read += count;
    self->ended = self->held + count < size;
    memset(signal + self->held + count, 0, (size - self->held - count) * sizeof *signal);
    for (size_t i = 1; self->frames_made == 0 && i <= MARGIN; i++)
        signal[MARGIN - i] = signal[MARGIN + i];
    uint64_t last =
        padded_samples(self) - 1 + MARGIN - (uint64_t)self->frames_made * MEL_HOP_SAMPLES;
    for (size_t i = 1; self->ended && i <= MARGIN && last + i < size; i++)
        signal[last + i] = signal[last - i];
    return true;
}

/* Appends MEL_BATCH frames, of which the last may lie beyond the end. */
static bool batch_make(spectrogram *self, baton_error *error)
{
    if (!signal_fill(self, error))
        return false;
    float *energies = frame_at(self, self->frames_made);
    size_t silent = 0;
    while (silent < MEL_BATCH_SAMPLES && self->signal[silent] == 0)
        silent++;
    if (silent == MEL_BATCH_SAMPLES)
        memset(energies, 0, sizeof *energies * MEL_BATCH * self->options.bands);
    else
        mel_bank_apply(self->bank, self->signal, energies);
    self->frames_made += MEL_BATCH;
    self->held = COUNT_OF(self->signal) - BATCH_ADVANCE;
    memmove(self->signal, self->signal + BATCH_ADVANCE, self->held * sizeof *self->signal);
    return true;
}

/* Finds the length and the floor. It keeps the frames if they are only one window. */
static bool survey(spectrogram *self, baton_error *error)
{
    pacer pace = {.monitor = self->options.monitor, .error = error};
    float loudest = 0;
    while (!self->ended || self->frames_made < frames_known(self)) {
        uint32_t first = self->frames_made;
        if (first >= self->options.window_frames && frames_known(self) > first)
            self->first_frame = first;
        if (!batch_make(self, error) || !pacer_step(&pace, BATCH_ADVANCE))
            return false;
        const float *end = frame_at(self, MIN(self->frames_made, frames_known(self)));
        for (const float *energy = frame_at(self, first); energy < end; energy++)
            loudest = MAX(loudest, *energy);
        if (frames_known(self) > SPECTROGRAM_MOST_HOURS * 3600 * MEL_FRAMES_A_SECOND)
            return error_invalid(error, "file", "the audio is longer than %d hours; split it",
                                 SPECTROGRAM_MOST_HOURS);
    }
    self->samples = self->samples_read;
    self->frames = frames_known(self);
    self->floor = MAX(loudest / DYNAMIC_RANGE, LEAST_ENERGY);
    if (self->samples == 0)
        return error_invalid(error, "file", "the audio has no samples");
    return self->first_frame == 0 || pass_start(self, error);
}

spectrogram *spectrogram_open(const spectrogram_options *options, baton_error *error)
{
    size_t bytes =
        sizeof(spectrogram) + sizeof(float) * options->bands * (options->window_frames + MEL_BATCH);
    if (!monitor_allows(options->monitor, bytes + READER_BYTES, error))
        return NULL;
    spectrogram *self = calloc(1, bytes);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->options = *options;
    self->bank = mel_bank_create(options->bands);
    if ((self->bank || error_no_memory(error)) && pass_start(self, error) && survey(self, error))
        return self;
    spectrogram_close(self);
    return NULL;
}

void spectrogram_close(spectrogram *self)
{
    if (!self)
        return;
    audio_reader_close(self->reader);
    free(self->bank);
    free(self);
}

uint64_t spectrogram_samples(const spectrogram *self)
{
    return self->samples;
}

uint32_t spectrogram_frames(const spectrogram *self)
{
    return self->frames;
}

static float level_of(float energy)
{
    return (float)(log_f64(energy) / M_LN10 / 4 + 1);
}

const float *spectrogram_window(spectrogram *self, uint32_t first, baton_error *error)
{
    assert(first >= self->first_frame && first <= self->frames_final && first < self->frames);
    memmove(self->values, frame_at(self, first),
            sizeof(float) * self->options.bands * (self->frames_made - first));
    self->first_frame = first;
    uint32_t end = MIN(first + self->options.window_frames, self->frames);
    while (self->frames_made < end) {
        if (!batch_make(self, error))
            return NULL;
    }
    float lowest = level_of(self->floor);
    for (float *value = frame_at(self, self->frames_final); value < frame_at(self, end); value++)
        *value = *value > self->floor ? level_of(*value) : lowest;
    self->frames_final = end;
    memset(frame_at(self, end), 0,
           sizeof(float) * self->options.bands * (first + self->options.window_frames - end));
    return self->values;
}
