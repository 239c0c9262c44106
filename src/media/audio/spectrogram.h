/* A recording's log-mel spectrogram as Whisper reads it, one window of frames at a time.
 *
 * Its floor lies 80 dB below the loudest band of the whole recording. So opening one reads all of
 * the file, and a recording of several windows is then decoded again as they are asked for. Memory
 * does not grow with its length. */
#pragma once

#include "media/audio/mel.h"

#define SPECTROGRAM_MOST_HOURS 10

typedef struct spectrogram spectrogram;

typedef struct {
    const void *bytes; /* Borrowed until it is closed. */
    size_t length;
    uint32_t bands;
    uint32_t window_frames; /* A shorter recording is filled up to this with silence. */
    baton_monitor monitor;  /* Only while it opens. */
} spectrogram_options;

/* NULL on failure. */
spectrogram *spectrogram_open(const spectrogram_options *options, baton_error *error);
/* It takes NULL. */
void spectrogram_close(spectrogram *self);

/* At MEL_RATE, and without any silence that was added. */
uint64_t spectrogram_samples(const spectrogram *self);
/* With it. */
uint32_t spectrogram_frames(const spectrogram *self);

/* The window from frame `first` on, frame after frame, with zeros after the last. It lasts until
 * the next call, whose `first` must be from this one to a window later. NULL on failure. */
const float *spectrogram_window(spectrogram *self, uint32_t first, baton_error *error);
