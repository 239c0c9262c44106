/* A WAV, MP3, FLAC or Ogg file in memory, read from its start as one channel at one rate. It holds
 * only a block at a time. An error's field is "file". */
#pragma once

#include "base/error.h"

typedef struct audio_reader audio_reader;

/* Borrows the bytes. NULL on failure. */
audio_reader *audio_reader_open(const void *bytes, size_t length, uint32_t rate,
                                baton_error *error);
/* Gives `wanted` samples, or fewer at the end. All are finite. */
bool audio_reader_read(audio_reader *self, float *samples, size_t wanted, size_t *count,
                       baton_error *error);
/* It takes NULL. */
void audio_reader_close(audio_reader *self);
