#include "media/audio/audio_reader.h"

#include <math.h>
#include <pthread.h>
#include <soxr.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "media/audio/decoder.h"

#define LOWEST_RATE 4000
#define HIGHEST_RATE 384000
#define LOUDEST_SAMPLE 1e9f /* Full scale is 1. This keeps a spectrum's squares finite. */
#define FORMATS_READ "baton reads WAV, MP3, FLAC and Ogg with Vorbis or Opus"

enum {
    OGG_CODING_AT = 28,
    TAG_FLAGS_AT = 5,
    TAG_SIZE_AT = 6,
    TAG_HEADER_BYTES = 10,
    TAG_HAS_FOOTER = 0x10,
};

struct audio_reader {
    decoder *source;
    soxr_t resampler; /* NULL if the file has the rate that is wanted. */
    bool ended;
    size_t block_at; /* The block's samples from here to `block_end` have yet to be used. */
    size_t block_end;
    float block[DECODER_BLOCK_VALUES];
};

/* ---- Containers ---- */

typedef struct {
    const char *name;
    size_t offset;
    const char *mark;
    decoder_opener *open; /* NULL if it is not read. */
} container;

/* The first match counts. */
static const container containers[] = {
    {"AVI", 8, "AVI ", NULL},
    {"WAV", 0, "RIFF", sndfile_decoder_open},
    {"WAV", 0, "RIFX", sndfile_decoder_open},
    {"WAV", 0, "RF64", sndfile_decoder_open},
    {"FLAC", 0, "fLaC", sndfile_decoder_open},
    {"Ogg with FLAC", OGG_CODING_AT, "\177FLAC", NULL},
    {"Ogg with Speex", OGG_CODING_AT, "Speex", NULL},
    {"Ogg Vorbis", OGG_CODING_AT, "\1vorbis", vorbis_decoder_open},
    {"Ogg Opus", OGG_CODING_AT, "OpusHead", sndfile_decoder_open},
    {"Ogg with another coding", 0, "OggS", NULL},
    {"M4A or MP4", 4, "ftyp", NULL},
    {"WebM or Matroska", 0, "\x1a\x45\xdf\xa3", NULL},
    {"AAC", 0, "\xff\xf1", NULL},
    {"AAC", 0, "\xff\xf9", NULL},
    {"MP3", 0, "\xff", mp3_decoder_open},
    {"AIFF", 8, "AIF", NULL},
    {"AMR", 0, "#!AMR", NULL},
    {"CAF", 0, "caff", NULL},
    {"WMA", 0, "\x30\x26\xb2\x75", NULL},
};

/* What comes before the audio: ID3 tags, and the zeros that some programs leave after them. */
static size_t tags_measure(const uint8_t *bytes, size_t length)
{
    size_t at = 0;
    while (length - at >= TAG_HEADER_BYTES && memcmp(bytes + at, "ID3", 3) == 0) {
        size_t size = 0;
        for (size_t i = TAG_SIZE_AT; i < TAG_HEADER_BYTES; i++)
            size = size << 7 | (bytes[at + i] & 0x7F);
        size_t headers = bytes[at + TAG_FLAGS_AT] & TAG_HAS_FOOTER ? 2 : 1;
        at += MIN(size + headers * TAG_HEADER_BYTES, length - at);
        while (at < length && bytes[at] == 0)
            at++;
    }
    return at;
}

/* libsndfile knows dozens of old formats, whose parsers a stranger's file should not reach. */
static const container *container_find(const uint8_t *bytes, size_t length, baton_error *error)
{
    for (const container *kind = containers; kind < containers + COUNT_OF(containers); kind++) {
        size_t size = strlen(kind->mark);
        if (length < kind->offset + size || memcmp(bytes + kind->offset, kind->mark, size) != 0)
            continue;
        if (kind->offset == OGG_CODING_AT && memcmp(bytes, "OggS", 4) != 0)
            continue;
        if (!kind->open)
            error_fill(error, BATON_ERROR_UNSUPPORTED, "file",
                       "the audio is %s, and " FORMATS_READ
                       "; convert it, as with `ffmpeg -i FILE audio.flac`",
                       kind->name);
        return kind->open ? kind : NULL;
    }
    error_fill(error, BATON_ERROR_INVALID, "file", "the file is %s; " FORMATS_READ,
               length == 0 ? "empty" : "in no audio format that is known");
    return NULL;
}

/* ---- Opening ---- */

static bool layout_check(const decoder *source, baton_error *error)
{
    int rate = source->rate, channels = source->channels;
    if (rate < LOWEST_RATE || rate > HIGHEST_RATE)
        return error_invalid(error, "file",
                             "the audio has %d samples a second, and baton reads %d to %d", rate,
                             LOWEST_RATE, HIGHEST_RATE);
    return (channels >= 1 && channels <= DECODER_MOST_CHANNELS) ||
           error_invalid(error, "file", "the audio has %d channels, and baton reads up to %d",
                         channels, DECODER_MOST_CHANNELS);
}

static bool resampler_open(audio_reader *self, uint32_t rate, baton_error *error)
{
    if ((uint32_t)self->source->rate == rate)
        return true;
    soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
    soxr_error_t fault = NULL;
    self->resampler = soxr_create(self->source->rate, rate, 1, &fault, NULL, &quality, &one_thread);
    return !fault || error_set(error, BATON_ERROR_MEMORY, "resampling the audio: %s", fault);
}

audio_reader *audio_reader_open(const void *bytes, size_t length, uint32_t rate, baton_error *error)
{
    /* The libraries write to globals as they open. */
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    size_t tag_bytes = tags_measure(bytes, length);
    const uint8_t *start = (const uint8_t *)bytes + tag_bytes;
    const container *kind = container_find(start, length - tag_bytes, error);
    if (!kind)
        return NULL;
    audio_reader *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    pthread_mutex_lock(&opening);
    self->source = kind->open(start, length - tag_bytes, kind->name, error);
    bool ok =
        self->source && layout_check(self->source, error) && resampler_open(self, rate, error);
    pthread_mutex_unlock(&opening);
    if (ok)
        return self;
    audio_reader_close(self);
    return NULL;
}

void audio_reader_close(audio_reader *self)
{
    if (!self)
        return;
    if (self->resampler)
        soxr_delete(self->resampler);
    if (self->source)
        self->source->close(self->source);
    free(self);
}

/* ---- Reading ---- */

/* Decodes the next block, and leaves the mean of its channels. */
static bool block_fill(audio_reader *self, baton_error *error)
{
    size_t channels = (size_t)self->source->channels;
    if (!self->source->read(self->source, self->block, &self->block_end, error))
        return false;
    self->block_at = 0;
    self->ended = self->block_end == 0;
    for (size_t frame = 0; frame < self->block_end; frame++) {
        float sum = 0;
        for (size_t channel = 0; channel < channels; channel++)
            sum += self->block[frame * channels + channel];
        if (!(fabsf(sum) <= LOUDEST_SAMPLE))
            return error_invalid(error, "file",
                                 "the audio is damaged: a sample is not a number, or is huge");
        self->block[frame] = sum / (float)channels;
    }
    return true;
}

bool audio_reader_read(audio_reader *self, float *samples, size_t wanted, size_t *count,
                       baton_error *error)
{
    for (*count = 0; *count < wanted;) {
        if (self->block_at == self->block_end && !self->ended && !block_fill(self, error))
            return false;
        const float *input = self->block + self->block_at;
        size_t left = self->block_end - self->block_at;
        size_t used = MIN(left, wanted - *count), made = used;
        soxr_error_t fault = NULL;
        if (self->resampler) /* With no input, it gives what it has held back. */
            fault = soxr_process(self->resampler, self->ended ? NULL : input, left, &used,
                                 samples + *count, wanted - *count, &made);
        else
            memcpy(samples + *count, input, used * sizeof *samples);
        if (fault)
            return error_set(error, BATON_ERROR_MEMORY, "resampling the audio: %s", fault);
        self->block_at += used;
        *count += made;
        if (self->ended && made == 0)
            break;
    }
    return true;
}
