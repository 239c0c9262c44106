/* What audio_reader.c asks of a library that decodes files. */
#pragma once

#include "base/error.h"

#define DECODER_BLOCK_VALUES 16384
#define DECODER_MOST_CHANNELS 32

typedef struct decoder decoder;

/* Each kind starts with this. It borrows the file's bytes. */
struct decoder {
    int rate;
    int channels;
    /* Gives some frames, each with a value for every channel; none at the end. */
    bool (*read)(decoder *self, float block[DECODER_BLOCK_VALUES], size_t *frames,
                 baton_error *error);
    void (*close)(decoder *self);
};

/* `container` names the file's kind in errors. NULL on failure. One thread at a time. */
typedef decoder *decoder_opener(const uint8_t *bytes, size_t length, const char *container,
                                baton_error *error);

decoder_opener mp3_decoder_open;
decoder_opener sndfile_decoder_open; /* WAV, FLAC and Opus. */
decoder_opener vorbis_decoder_open;
