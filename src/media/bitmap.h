/* Pictures as pixels: reading their files, and resizing. Thread-safe. */
#pragma once

#include "base/error.h"

#define BITMAP_CHANNELS 3
#define BITMAP_MAX_SIDE 65535

/* Rows from the top, with a byte each of red, green and blue. Release `pixels` with free. */
typedef struct {
    uint32_t width;
    uint32_t height;
    uint8_t *pixels;
} bitmap;

typedef struct {
    const uint8_t *bytes;
    size_t length;
    uint64_t most_pixels;
    baton_monitor monitor; /* It can end the decoding. */
} image_file;

/* Both give the picture upright, as a viewer shows it. A bad file is BATON_ERROR_INVALID.
 * Measuring reads only the header, and leaves `pixels` NULL. */
bool bitmap_measure(const image_file *file, bitmap *out, baton_error *error);
/* What is transparent is laid on white. An animation gives its first frame. */
bool bitmap_decode(const image_file *file, bitmap *out, baton_error *error);
/* Whether it can be decoded. It keeps one row, but all of a WebP or a JPEG of several scans. */
bool bitmap_check(const image_file *file, baton_error *error);

typedef enum {
    FILTER_BILINEAR,
    FILTER_BICUBIC,
    FILTER_LANCZOS,
} resize_filter;

/* Rounds as Pillow does, which prepared the images that models were trained on. `out` comes with
 * its size, and gets its pixels, which must be freed even after a failure. */
bool bitmap_resize(const bitmap *in, resize_filter filter, bitmap *out, baton_monitor monitor,
                   baton_error *error);
