#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "media/formats.h"
#include "media/image_format.h"

enum {
    TIFF_HEADER_BYTES = 8,
    TIFF_ENTRY_BYTES = 12,
    TAG_ORIENTATION = 0x112,
    FIRST_SIDEWAYS = 5, /* From this orientation on, stored rows are shown as columns. */
    LAST_ORIENTATION = 8,
};

bool reading_accept_size(image_reading *reading, uint32_t width, uint32_t height, size_t channels)
{
    uint64_t pixels = (uint64_t)width * height;
    if (pixels == 0)
        return error_invalid(reading->error, NULL, "the image has no pixels");
    if (pixels > reading->file->most_pixels || MAX(width, height) > BITMAP_MAX_SIDE)
        return error_invalid(reading->error, NULL,
                             "the image is %u x %u pixels, and the limits are %g megapixels "
                             "(--image-max-megapixels) and %d a side",
                             width, height, (double)reading->file->most_pixels / 1e6,
                             BITMAP_MAX_SIDE);
    reading->stored = (bitmap){width, height, NULL};
    if (reading->depth == READ_HEADER)
        return true;
    reading->row_step = reading->depth == READ_PIXELS ? width * channels : 0;
    reading->stored.pixels = calloc(reading->row_step ? pixels : width, channels);
    return reading->stored.pixels || error_no_memory(reading->error);
}

bool reading_narrow(image_reading *reading,
                    void (*convert)(const uint8_t *from, uint8_t *to, size_t count))
{
    const bitmap *image = &reading->stored;
    for (size_t row = 0; reading->depth == READ_PIXELS && row < image->height; row++) {
        if (!pace_allows(&reading->going, reading->row_step))
            return false;
        convert(image->pixels + row * reading->row_step,
                image->pixels + row * image->width * BITMAP_CHANNELS, image->width);
    }
    return true;
}

void lay_on_white(const uint8_t *from, uint8_t *to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t pixel[WITH_ALPHA];
        memcpy(pixel, from + i * WITH_ALPHA, WITH_ALPHA);
        for (size_t channel = 0; channel < BITMAP_CHANNELS; channel++)
            to[i * BITMAP_CHANNELS + channel] =
                255 - ((255 - pixel[channel]) * pixel[3] + 127) / 255;
    }
}

bool reading_paint_row(image_reading *reading, size_t row, const uint8_t *indexes,
                       const palette *colours)
{
    const bitmap *image = &reading->stored;
    uint8_t *to = image->pixels + row * reading->row_step;
    for (size_t x = 0; reading->depth == READ_PIXELS && x < image->width; x++)
        memcpy(to + x * BITMAP_CHANNELS, colours->items[indexes[x]], BITMAP_CHANNELS);
    return pace_allows(&reading->going, (size_t)image->width * BITMAP_CHANNELS);
}

static uint32_t tiff_number(const uint8_t *tiff, size_t at, size_t size)
{
    uint32_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)];
    return number;
}

void reading_take_exif(image_reading *reading, const uint8_t *bytes, size_t length)
{
    if (length < TIFF_HEADER_BYTES ||
        (memcmp(bytes, "II*", 4) != 0 && memcmp(bytes, "MM\0*", 4) != 0))
        return;
    size_t at = tiff_number(bytes, 4, 4);
    if (at > length - 2)
        return;
    uint32_t entries = tiff_number(bytes, at, 2);
    for (at += 2; entries > 0 && at + TIFF_ENTRY_BYTES <= length; entries--) {
        uint32_t value = tiff_number(bytes, at + 8, 2);
        if (tiff_number(bytes, at, 2) == TAG_ORIENTATION && value >= 1 && value <= LAST_ORIENTATION)
            reading->orientation = value;
        at += TIFF_ENTRY_BYTES;
    }
}

static bool read_any(image_reading *reading)
{
    static bool (*const readers[])(image_reading *) = {
        [IMAGE_FORMAT_JPEG] = read_jpeg, [IMAGE_FORMAT_PNG] = read_png,
        [IMAGE_FORMAT_GIF] = read_gif,   [IMAGE_FORMAT_BMP] = read_bmp,
        [IMAGE_FORMAT_WEBP] = read_webp,
    };
    image_format format = image_format_detect(reading->file->bytes, reading->file->length);
    if (image_format_is_readable(format))
        return readers[format](reading);
    if (format == IMAGE_FORMAT_UNKNOWN)
        return error_invalid(reading->error, NULL, "the image is not JPEG, PNG, WebP, GIF or BMP");
    return error_invalid(reading->error, NULL, "the image is %s; convert it to JPEG or PNG",
                         image_format_name(format));
}

static bitmap upright_size(const image_reading *reading)
{
    const bitmap *stored = &reading->stored;
    return reading->orientation >= FIRST_SIDEWAYS ? (bitmap){stored->height, stored->width, NULL}
                                                  : (bitmap){stored->width, stored->height, NULL};
}

static bool turn_upright(image_reading *reading, bitmap *out)
{
    const bitmap *stored = &reading->stored;
    uint32_t orientation = reading->orientation;
    /* Whether the stored rows are read from their ends, and whether from the last row. */
    static const bool backwards[] = {[2] = true, [3] = true, [7] = true, [8] = true};
    static const bool upwards[] = {[3] = true, [4] = true, [6] = true, [7] = true, [8] = false};
    uint8_t *to = out->pixels;
    for (size_t y = 0; y < out->height; y++) {
        if (!pace_allows(&reading->going, (size_t)out->width * BITMAP_CHANNELS))
            return false;
        for (size_t x = 0; x < out->width; x++, to += BITMAP_CHANNELS) {
            size_t column = orientation >= FIRST_SIDEWAYS ? y : x;
            size_t row = orientation >= FIRST_SIDEWAYS ? x : y;
            column = backwards[orientation] ? stored->width - 1 - column : column;
            row = upwards[orientation] ? stored->height - 1 - row : row;
            memcpy(to, stored->pixels + (row * stored->width + column) * BITMAP_CHANNELS,
                   BITMAP_CHANNELS);
        }
    }
    return true;
}

static image_reading reading_start(const image_file *file, reading_depth depth, baton_error *error)
{
    return (image_reading){file, depth, .orientation = 1, .going = {file->monitor, error, 0},
                           .error = error};
}

bool bitmap_measure(const image_file *file, bitmap *out, baton_error *error)
{
    image_reading reading = reading_start(file, READ_HEADER, error);
    bool ok = read_any(&reading);
    *out = upright_size(&reading);
    return ok;
}

bool bitmap_check(const image_file *file, baton_error *error)
{
    image_reading reading = reading_start(file, READ_THROUGH, error);
    bool ok = read_any(&reading);
    free(reading.stored.pixels);
    return ok;
}

bool bitmap_decode(const image_file *file, bitmap *out, baton_error *error)
{
    image_reading reading = reading_start(file, READ_PIXELS, error);
    bool ok = read_any(&reading);
    *out = upright_size(&reading);
    if (ok && reading.orientation == 1) {
        out->pixels = reading.stored.pixels;
        return true;
    }
    uint8_t *turned = ok ? malloc((size_t)out->width * out->height * BITMAP_CHANNELS) : NULL;
    out->pixels = turned;
    ok = ok && (turned ? turn_upright(&reading, out) : error_no_memory(error));
    free(reading.stored.pixels);
    if (!ok) {
        free(turned);
        out->pixels = NULL;
    }
    return ok;
}
