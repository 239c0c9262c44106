/* libsndfile reads MP3 too, but stops at the length that it estimates from the first frame, which
 * may be a small part of a file whose bit rate varies. */
#include <mpg123.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "media/audio/decoder.h"

#define FEED_BYTES 16384

typedef struct {
    decoder interface;
    mpg123_handle *handle;
    const uint8_t *bytes; /* Those that it has not been fed. */
    size_t length;
} mp3_decoder;

static bool refuse(const mp3_decoder *self, baton_error *error)
{
    return error_invalid(error, "file", "the MP3 file is damaged: %s",
                         mpg123_strerror(self->handle));
}

/* Channels are mixed by the library, so only a new rate is a new format. */
static bool format_take(mp3_decoder *self, baton_error *error)
{
    long rate;
    int encoding;
    if (mpg123_getformat(self->handle, &rate, &self->interface.channels, &encoding) != MPG123_OK)
        return refuse(self, error);
    if (self->interface.rate != 0 && self->interface.rate != rate)
        return error_invalid(error, "file", "the MP3 file changes its rate from %d to %ld Hz",
                             self->interface.rate, rate);
    self->interface.rate = (int)rate;
    return true;
}

/* Until there are samples, or the file ends; or with no room for any, until the rate is known. */
static bool decode(mp3_decoder *self, float *block, size_t room, size_t *frames, baton_error *error)
{
    for (size_t fed = 0;;) {
        size_t made = 0;
        int result =
            mpg123_decode(self->handle, self->bytes, fed, block, room * sizeof *block, &made);
        self->bytes += fed;
        self->length -= fed;
        *frames = made / sizeof *block;
        if (result == MPG123_NEW_FORMAT && !format_take(self, error))
            return false;
        if (result != MPG123_OK && result != MPG123_NEW_FORMAT && result != MPG123_NEED_MORE)
            return result == MPG123_DONE || refuse(self, error);
        fed = result == MPG123_NEED_MORE ? MIN(self->length, FEED_BYTES) : 0;
        if (made > 0 || (result == MPG123_NEED_MORE ? fed == 0 : room == 0))
            return true;
    }
}

static bool read_block(decoder *interface, float block[DECODER_BLOCK_VALUES], size_t *frames,
                       baton_error *error)
{
    return decode((mp3_decoder *)interface, block, DECODER_BLOCK_VALUES, frames, error);
}

static void close_decoder(decoder *interface)
{
    mpg123_delete(((mp3_decoder *)interface)->handle);
    free(interface);
}

static bool handle_open(mp3_decoder *self, baton_error *error)
{
    const long *rates;
    size_t count;
    mpg123_init(); /* Versions before 1.27 need it. */
    self->handle = mpg123_new(NULL, NULL);
    if (!self->handle)
        return error_no_memory(error);
    mpg123_param(self->handle, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_SKIP_ID3V2 | MPG123_MONO_MIX,
                 0);
    mpg123_param(self->handle, MPG123_RESYNC_LIMIT, -1, 0); /* Tags may lie anywhere. */
    mpg123_format_none(self->handle);
    mpg123_rates(&rates, &count);
    for (size_t i = 0; i < count; i++)
        mpg123_format(self->handle, rates[i], MPG123_MONO, MPG123_ENC_FLOAT_32);
    return mpg123_open_feed(self->handle) == MPG123_OK || error_no_memory(error);
}

decoder *mp3_decoder_open(const uint8_t *bytes, size_t length, const char *container,
                          baton_error *error)
{
    mp3_decoder *self = malloc(sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    *self = (mp3_decoder){
        {.read = read_block, .close = close_decoder}, .bytes = bytes, .length = length};
    size_t frames;
    if (handle_open(self, error) && decode(self, &(float){0}, 0, &frames, error) &&
        (self->interface.rate != 0 ||
         error_invalid(error, "file", "the %s file is damaged: it has no frame", container)))
        return &self->interface;
    close_decoder(&self->interface);
    return NULL;
}
