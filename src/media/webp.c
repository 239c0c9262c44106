#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "base/numeric.h"
#include "media/formats.h"

#define EXIF_SIGNATURE "Exif\0" /* Some writers keep it, as in JPEG. */

/* A frame is fed in this many slices, between which the work can be ended. A decoder that lacks the
 * end of a header starts it again, so they must be few. */
enum {
    SLICES = 32,
    LEAST_SLICE_BYTES = 4096
};

static bool refuse(image_reading *reading, const char *cause)
{
    return error_invalid(reading->error, NULL, "the image is a WebP that cannot be read: %s",
                         cause);
}

static void take_exif(image_reading *reading, const WebPDemuxer *file)
{
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(file, "EXIF", 1, &found))
        return;
    const WebPData *exif = &found.chunk;
    size_t skipped = sizeof EXIF_SIGNATURE;
    if (exif->size < skipped || memcmp(exif->bytes, EXIF_SIGNATURE, skipped) != 0)
        skipped = 0;
    reading_take_exif(reading, exif->bytes + skipped, exif->size - skipped);
    WebPDemuxReleaseChunkIterator(&found);
}

/* Into its place on the canvas, the rest of which stays transparent. */
static bool frame_decode(image_reading *reading, const WebPIterator *frame)
{
    const bitmap *canvas = &reading->stored;
    if ((uint32_t)frame->x_offset + (uint32_t)frame->width > canvas->width ||
        (uint32_t)frame->y_offset + (uint32_t)frame->height > canvas->height)
        return refuse(reading, "its first frame lies outside it");
    size_t start = frame->y_offset * reading->row_step + (size_t)frame->x_offset * WITH_ALPHA;
    WebPIDecoder *decoder =
        WebPINewRGB(MODE_RGBA, canvas->pixels + start, canvas->height * reading->row_step - start,
                    (int)reading->row_step);
    if (!decoder)
        return error_no_memory(reading->error);
    const WebPData *data = &frame->fragment;
    size_t slice = MAX(divide_up(data->size, SLICES), LEAST_SLICE_BYTES);
    VP8StatusCode status = VP8_STATUS_SUSPENDED;
    bool allowed = true;
    for (size_t given = 0; allowed && status == VP8_STATUS_SUSPENDED && given < data->size;) {
        given = MIN(given + slice, data->size);
        status = WebPIUpdate(decoder, data->bytes, given);
        allowed = pace_allows(&reading->going, slice + frame->height * reading->row_step / SLICES);
    }
    WebPIDelete(decoder);
    if (!allowed || status == VP8_STATUS_OK)
        return allowed;
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return error_no_memory(reading->error);
    return refuse(reading, status == VP8_STATUS_SUSPENDED ? "it is cut short" : "it is damaged");
}

static bool decode(image_reading *reading, const WebPDemuxer *file)
{
    /* libwebp cannot put each row over the last. */
    if (reading->depth == READ_THROUGH)
        reading->depth = READ_PIXELS;
    take_exif(reading, file);
    if (!reading_accept_size(reading, WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                             WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), WITH_ALPHA))
        return false;
    if (reading->depth == READ_HEADER)
        return true;
    WebPIterator frame;
    if (!WebPDemuxGetFrame(file, 1, &frame))
        return refuse(reading, "it has no frame");
    bool ok = frame_decode(reading, &frame);
    WebPDemuxReleaseIterator(&frame);
    return ok && reading_narrow(reading, lay_on_white);
}

bool read_webp(image_reading *reading)
{
    WebPData data = {reading->file->bytes, reading->file->length};
    WebPDemuxer *file = WebPDemux(&data);
    bool ok = file ? decode(reading, file) : refuse(reading, "it is cut short or damaged");
    WebPDemuxDelete(file);
    return ok;
}
