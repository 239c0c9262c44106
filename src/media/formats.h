/* What bitmap.c and the readers of each format share. */
#pragma once

#include "media/bitmap.h"
#include "media/pace.h"

#define WITH_ALPHA 4 /* Channels: red, green, blue and alpha. */
#define PALETTE_SIZE 256

typedef struct {
    uint8_t items[PALETTE_SIZE][BITMAP_CHANNELS];
} palette;

typedef enum {
    READ_HEADER,
    READ_THROUGH, /* Each row overwrites the last. */
    READ_PIXELS,
} reading_depth;

typedef struct {
    const image_file *file;
    reading_depth depth;
    bitmap stored;        /* As it lies in the file. The caller frees it, even after a failure. */
    uint32_t orientation; /* EXIF's, from 1 to 8. */
    size_t row_step;      /* From one stored row to the next, in bytes. */
    pace going;
    baton_error *error;
} image_reading;

bool read_jpeg(image_reading *reading);
bool read_png(image_reading *reading);
bool read_webp(image_reading *reading);
bool read_gif(image_reading *reading);
bool read_bmp(image_reading *reading);

/* Checks the size, and allocates `channels` bytes for each pixel that is to be kept. */
bool reading_accept_size(image_reading *reading, uint32_t width, uint32_t height, size_t channels);
/* Makes pixels of four bytes into those of three, by `convert`, if they are to be kept. */
bool reading_narrow(image_reading *reading,
                    void (*convert)(const uint8_t *from, uint8_t *to, size_t count));
/* One such `convert`, for pixels with alpha. */
void lay_on_white(const uint8_t *from, uint8_t *to, size_t count);
/* Stores a whole row of three channels, if it is to be kept. False when the work should end. */
bool reading_paint_row(image_reading *reading, size_t row, const uint8_t *indexes,
                       const palette *colours);
/* Takes the orientation from EXIF data, which starts at its TIFF header, if it has a valid one. */
void reading_take_exif(image_reading *reading, const uint8_t *bytes, size_t length);
