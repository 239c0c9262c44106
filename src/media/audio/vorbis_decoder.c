/* libsndfile reads Vorbis too, but leaks memory for each file whose headers are damaged. */
#define OV_EXCLUDE_STATIC_CALLBACKS
#include <stdlib.h>
#include <vorbis/vorbisfile.h>

#include "base/numeric.h"
#include "media/audio/decoder.h"

typedef struct {
    decoder interface;
    OggVorbis_File file;
    const uint8_t *bytes;
    size_t length;
    size_t at;
} vorbis_decoder;

static size_t bytes_read(void *to, size_t size, size_t count, void *context)
{
    vorbis_decoder *self = context;
    count = MIN(count, (self->length - self->at) / size);
    memcpy(to, self->bytes + self->at, count * size);
    self->at += count * size;
    return count;
}

static bool read_block(decoder *interface, float block[DECODER_BLOCK_VALUES], size_t *frames,
                       baton_error *error)
{
    vorbis_decoder *self = (vorbis_decoder *)interface;
    float **planes;
    int stream;
    long count =
        ov_read_float(&self->file, &planes, DECODER_BLOCK_VALUES / interface->channels, &stream);
    const vorbis_info *layout = ov_info(&self->file, -1);
    if (count < 0 ||
        (count > 0 && (layout->channels != interface->channels || layout->rate != interface->rate)))
        return error_invalid(error, "file", "the audio is damaged near byte %zu", self->at);
    size_t channels = (size_t)interface->channels;
    *frames = (size_t)count;
    for (size_t channel = 0; channel < channels; channel++) {
        for (size_t frame = 0; frame < *frames; frame++)
            block[frame * channels + channel] = planes[channel][frame];
    }
    return true;
}

static void close_decoder(decoder *interface)
{
    ov_clear(&((vorbis_decoder *)interface)->file);
    free(interface);
}

decoder *vorbis_decoder_open(const uint8_t *bytes, size_t length, const char *container,
                             baton_error *error)
{
    vorbis_decoder *self = malloc(sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    *self = (vorbis_decoder){.bytes = bytes, .length = length};
    if (ov_open_callbacks(self, &self->file, NULL, 0, (ov_callbacks){.read_func = bytes_read})) {
        error_fill(error, BATON_ERROR_INVALID, "file", "the %s file's headers are damaged",
                   container);
        free(self);
        return NULL;
    }
    const vorbis_info *layout = ov_info(&self->file, -1);
    self->interface =
        (decoder){(int)MIN(layout->rate, INT32_MAX), layout->channels, read_block, close_decoder};
    return &self->interface;
}
