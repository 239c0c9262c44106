#include <sndfile.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "media/audio/decoder.h"

enum {
    OGG_FLAGS_AT = 5,
    OGG_STARTS_STREAM = 2,
    OGG_HEADER_BYTES = 27, /* Its last counts the sizes of the page's segments, which follow it. */
};

typedef struct {
    decoder interface;
    SNDFILE *file;
    const uint8_t *bytes;
    sf_count_t length;
    sf_count_t at;
} sndfile_decoder;

static sf_count_t bytes_length(void *context)
{
    return ((sndfile_decoder *)context)->length;
}

static sf_count_t bytes_tell(void *context)
{
    return ((sndfile_decoder *)context)->at;
}

static sf_count_t bytes_seek(sf_count_t offset, int origin, void *context)
{
    sndfile_decoder *self = context;
    sf_count_t from = origin == SF_SEEK_SET ? 0 : origin == SF_SEEK_CUR ? self->at : self->length;
    if (offset < -from || offset > SF_COUNT_MAX - from)
        return -1;
    self->at = from + offset;
    return self->at;
}

static sf_count_t bytes_read(void *to, sf_count_t wanted, void *context)
{
    sndfile_decoder *self = context;
    sf_count_t count = MIN(wanted, self->length - self->at);
    if (count <= 0)
        return 0;
    memcpy(to, self->bytes + self->at, (size_t)count);
    self->at += count;
    return count;
}

static bool read_block(decoder *interface, float block[DECODER_BLOCK_VALUES], size_t *frames,
                       baton_error *error)
{
    sndfile_decoder *self = (sndfile_decoder *)interface;
    sf_count_t count =
        sf_readf_float(self->file, block, DECODER_BLOCK_VALUES / interface->channels);
    *frames = (size_t)MAX(count, 0);
    return sf_error(self->file) == SF_ERR_NO_ERROR ||
           error_invalid(error, "file", "the audio is damaged near byte %lld: %s",
                         (long long)MIN(self->at, self->length), sf_strerror(self->file));
}

static void close_decoder(decoder *interface)
{
    sndfile_decoder *self = (sndfile_decoder *)interface;
    if (self->file)
        sf_close(self->file);
    free(self);
}

/* libsndfile would read only the first, and not say so. */
static bool has_several_ogg_streams(const uint8_t *bytes, size_t length)
{
    for (size_t at = 0; at + OGG_HEADER_BYTES <= length && memcmp(bytes + at, "OggS", 4) == 0;) {
        if (at > 0 && bytes[at + OGG_FLAGS_AT] & OGG_STARTS_STREAM)
            return true;
        size_t sizes = at + OGG_HEADER_BYTES, end = MIN(sizes + bytes[sizes - 1], length);
        for (at = end; sizes < end; sizes++)
            at += bytes[sizes];
    }
    return false;
}

decoder *sndfile_decoder_open(const uint8_t *bytes, size_t length, const char *container,
                              baton_error *error)
{
    if (has_several_ogg_streams(bytes, length)) {
        error_fill(error, BATON_ERROR_UNSUPPORTED, "file",
                   "the Ogg file holds several streams, and baton reads only a file with one");
        return NULL;
    }
    sndfile_decoder *self = malloc(sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    *self = (sndfile_decoder){.bytes = bytes, .length = (sf_count_t)length};
    SF_VIRTUAL_IO calls = {
        .get_filelen = bytes_length, .seek = bytes_seek, .read = bytes_read, .tell = bytes_tell};
    SF_INFO layout = {0};
    self->file = sf_open_virtual(&calls, SFM_READ, &layout, self);
    self->interface = (decoder){layout.samplerate, layout.channels, read_block, close_decoder};
    if (self->file)
        return &self->interface;
    error_fill(error, BATON_ERROR_INVALID, "file",
               "the %s file is damaged, or of a kind not read: %s", container, sf_strerror(NULL));
    close_decoder(&self->interface);
    return NULL;
}
