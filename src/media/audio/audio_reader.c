#include "media/audio/audio_reader.h"

#include <math.h>
#include <pthread.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdlib.h>

#include "base/numeric.h"

#define BLOCK_VALUES 16384
#define MOST_CHANNELS 32
#define LOWEST_RATE 4000
#define HIGHEST_RATE 384000
#define LOUDEST_SAMPLE 1e9f /* Full scale is 1. This keeps a spectrum's squares finite. */
#define FORMATS_READ "baton reads WAV, MP3, FLAC and Ogg with Vorbis or Opus"

enum {
    TAG_FLAGS_AT = 5,
    TAG_SIZE_AT = 6,
    TAG_HEADER_BYTES = 10,
    TAG_HAS_FOOTER = 0x10,
};

struct audio_reader {
    const uint8_t *bytes;
    sf_count_t length;
    sf_count_t at;
    SNDFILE *file;
    SF_INFO layout;
    soxr_t resampler; /* NULL if the file has the rate that is wanted. */
    bool ended;
    size_t block_at; /* The block's samples from here to `block_end` have yet to be used. */
    size_t block_end;
    float block[BLOCK_VALUES];
};

/* ---- Containers ---- */

typedef struct {
    const char *name;
    size_t offset;
    const char *mark;
    bool is_read;
} container;

/* The first match counts. */
static const container containers[] = {
    {"AVI", 8, "AVI ", false},
    {"WAV", 0, "RIFF", true},
    {"WAV", 0, "RIFX", true},
    {"WAV", 0, "RF64", true},
    {"FLAC", 0, "fLaC", true},
    {"Ogg with FLAC", 29, "FLAC", false},
    {"Ogg with Speex", 28, "Speex", false},
    {"Ogg", 0, "OggS", true},
    {"M4A or MP4", 4, "ftyp", false},
    {"WebM or Matroska", 0, "\x1a\x45\xdf\xa3", false},
    {"AAC", 0, "\xff\xf1", false},
    {"AAC", 0, "\xff\xf9", false},
    {"MP3", 0, "\xff", true},
    {"AIFF", 8, "AIF", false},
    {"AMR", 0, "#!AMR", false},
    {"CAF", 0, "caff", false},
    {"WMA", 0, "\x30\x26\xb2\x75", false},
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
        if (!kind->is_read)
            error_fill(error, BATON_ERROR_UNSUPPORTED, "file",
                       "the audio is %s, and " FORMATS_READ
                       "; convert it, as with `ffmpeg -i FILE audio.flac`",
                       kind->name);
        return kind->is_read ? kind : NULL;
    }
    error_fill(error, BATON_ERROR_INVALID, "file", "the file is %s; " FORMATS_READ,
               length == 0 ? "empty" : "in no audio format that is known");
    return NULL;
}

/* ---- The bytes, as libsndfile's file ---- */

static sf_count_t bytes_length(void *context)
{
    return ((audio_reader *)context)->length;
}

static sf_count_t bytes_tell(void *context)
{
    return ((audio_reader *)context)->at;
}

static sf_count_t bytes_seek(sf_count_t offset, int origin, void *context)
{
    audio_reader *self = context;
    sf_count_t from = origin == SF_SEEK_SET ? 0 : origin == SF_SEEK_CUR ? self->at : self->length;
    if (offset < -from || offset > SF_COUNT_MAX - from)
        return -1;
    self->at = from + offset;
    return self->at;
}

static sf_count_t bytes_read(void *to, sf_count_t wanted, void *context)
{
    audio_reader *self = context;
    sf_count_t count = MIN(wanted, self->length - self->at);
    if (count <= 0)
        return 0;
    memcpy(to, self->bytes + self->at, (size_t)count);
    self->at += count;
    return count;
}

/* ---- Opening ---- */

static bool file_open(audio_reader *self, const container *kind, baton_error *error)
{
    SF_VIRTUAL_IO calls = {
        .get_filelen = bytes_length, .seek = bytes_seek, .read = bytes_read, .tell = bytes_tell};
    self->file = sf_open_virtual(&calls, SFM_READ, &self->layout, self);
    if (!self->file)
        return error_invalid(error, "file", "the %s file is damaged, or of a kind not read: %s",
                             kind->name, sf_strerror(NULL));
    int rate = self->layout.samplerate, channels = self->layout.channels;
    if (rate < LOWEST_RATE || rate > HIGHEST_RATE)
        return error_invalid(error, "file",
                             "the audio has %d samples a second, and baton reads %d to %d", rate,
                             LOWEST_RATE, HIGHEST_RATE);
    return (channels >= 1 && channels <= MOST_CHANNELS) ||
           error_invalid(error, "file", "the audio has %d channels, and baton reads up to %d",
                         channels, MOST_CHANNELS);
}

static bool resampler_open(audio_reader *self, uint32_t rate, baton_error *error)
{
    if ((uint32_t)self->layout.samplerate == rate)
        return true;
    soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
    soxr_error_t fault = NULL;
    self->resampler =
        soxr_create(self->layout.samplerate, rate, 1, &fault, NULL, &quality, &one_thread);
    return !fault || error_set(error, BATON_ERROR_MEMORY, "resampling the audio: %s", fault);
}

audio_reader *audio_reader_open(const void *bytes, size_t length, uint32_t rate, baton_error *error)
{
    /* Both libraries write to globals as they open. */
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
    self->bytes = start;
    self->length = (sf_count_t)(length - tag_bytes);
    pthread_mutex_lock(&opening);
    bool ok = file_open(self, kind, error) && resampler_open(self, rate, error);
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
    if (self->file)
        sf_close(self->file);
    free(self);
}

/* ---- Reading ---- */

/* Decodes the next block, and leaves the mean of its channels. */
static bool block_fill(audio_reader *self, baton_error *error)
{
    size_t channels = (size_t)self->layout.channels;
    sf_count_t frames =
        sf_readf_float(self->file, self->block, (sf_count_t)(BLOCK_VALUES / channels));
    if (sf_error(self->file) != SF_ERR_NO_ERROR)
        return error_invalid(error, "file", "the audio is damaged near byte %lld: %s",
                             (long long)MIN(self->at, self->length), sf_strerror(self->file));
    self->ended = frames <= 0;
    self->block_at = 0;
    self->block_end = self->ended ? 0 : (size_t)frames;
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
