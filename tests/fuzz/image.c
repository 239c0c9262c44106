/* An input is an image's file. It is decoded, and cut up in both ways. */
#include "fuzz/support/fuzzing.h"
#include "media/layout.h"

#define MOST_PIXELS 4096
#define PNG_SIGNATURE_BYTES 8
#define CHUNK_FRAME_BYTES 12 /* A length and a type before the data, and a checksum after it. */

void target_open(void)
{
}

static uint32_t crc_of(const uint8_t *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * 0xEDB88320U;
    }
    return ~crc;
}

static void png_repair(uint8_t *file, size_t length)
{
    for (size_t at = PNG_SIGNATURE_BYTES, size; at + CHUNK_FRAME_BYTES <= length;
         at += CHUNK_FRAME_BYTES + size) {
        uint32_t word;
        memcpy(&word, file + at, sizeof word);
        size = __builtin_bswap32(word);
        if (size > length - at - CHUNK_FRAME_BYTES)
            break;
        word = __builtin_bswap32(crc_of(file + at + 4, 4 + size));
        memcpy(file + at + 8 + size, &word, sizeof word);
    }
}

static void cut(const image_rules *rules, const bitmap *picture)
{
    image_layout layout;
    baton_error error = {0};
    if (!layout_choose(rules, picture, &layout, &error)) {
        require_refusal(&error);
        return;
    }
    require(layout_piece_rows(&layout) > 0);
    require(layout_piece_rows(&layout) <= layout_most_rows(rules));
    prepared_image image;
    require(image_prepare(rules, &layout, picture, &image, (baton_monitor){0}, NULL));
    size_t side = (size_t)rules->patch * rules->merge;
    float *patches = calloc(layout_piece_rows(&layout) * side * side * BITMAP_CHANNELS, 4);
    require(patches);
    for (uint32_t piece = 0; piece < layout.pieces; piece++)
        image_read_patches(rules, &layout, &image, piece, patches);
    free(patches);
    prepared_image_free(&image);
}

void target_run(const char *bytes, size_t length)
{
    static const image_rules rules[] = {
        {CUT_TILES, 2, 2, .tile = 8, .longest_edge = 24, .deviations = {1, 1, 1}},
        {CUT_WHOLE, 2, 2, .least_pixels = 64, .most_pixels = 400, .deviations = {1, 1, 1}},
    };
    uint8_t *copy = malloc(MAX(length, 1));
    require(copy);
    memcpy(copy, bytes, length);
    if (length > 1 && bytes[1] == 'P')
        png_repair(copy, length);
    image_file file = {copy, length, .most_pixels = MOST_PIXELS};
    bitmap size = {0}, picture = {0};
    baton_error error = {0};
    bool decoded = bitmap_measure(&file, &size, &error) && bitmap_decode(&file, &picture, &error);
    require(bitmap_check(&file, NULL) == decoded);
    if (decoded) {
        require(size.width == picture.width && size.height == picture.height);
        const image_rules *usual = &rules[length % COUNT_OF(rules)];
        image_rules coarse = layout_coarse_rules(usual);
        cut(length % 3 ? usual : &coarse, &picture);
        free(picture.pixels);
    } else {
        require_refusal(&error);
    }
    free(copy);
}
