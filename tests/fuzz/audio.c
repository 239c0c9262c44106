/* An input is an audio file. Its whole spectrogram is read, in windows that overlap. */
#include <math.h>

#include "fuzz/support/fuzzing.h"
#include "media/audio/spectrogram.h"

#define BANDS 8
#define WINDOW_FRAMES 20
#define MOST_QUESTIONS 2 /* The monitor gets one at the start, and one for every four seconds. */

void target_open(void)
{
}

static uint32_t ogg_crc_of(const uint8_t *bytes, size_t length)
{
    uint32_t crc = 0;
    for (size_t i = 0; i < length; i++) {
        crc ^= (uint32_t)bytes[i] << 24;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc >> 31) * 0x04C11DB7U;
    }
    return crc;
}

/* A page with a wrong checksum would never reach its decoder. */
static void ogg_repair(uint8_t *file, size_t length)
{
    enum {
        CRC_AT = 22,
        HEADER_BYTES = 27, /* Its last counts the segments' sizes, which follow it. */
    };
    for (size_t at = 0, size; at + HEADER_BYTES <= length; at += size) {
        uint8_t *page = file + at;
        size_t table_end = size = HEADER_BYTES + page[HEADER_BYTES - 1];
        for (size_t i = HEADER_BYTES; i < MIN(table_end, length - at); i++)
            size += page[i];
        if (size > length - at || memcmp(page, "OggS", 4) != 0)
            return;
        memset(page + CRC_AT, 0, sizeof(uint32_t));
        uint32_t crc = ogg_crc_of(page, size);
        memcpy(page + CRC_AT, &crc, sizeof crc);
    }
}

static bool allows_a_little(void *context, uint64_t more_bytes, baton_error *error)
{
    (void)more_bytes;
    return ++*(int *)context <= MOST_QUESTIONS || error_invalid(error, "file", "it is too long");
}

void target_run(const char *bytes, size_t length)
{
    uint8_t *copy = malloc(MAX(length, 1));
    require(copy);
    memcpy(copy, bytes, length);
    ogg_repair(copy, length);
    random_source random = random_for(bytes, length);
    int questions = 0;
    baton_error error = {0};
    spectrogram_options options = {
        copy, length, BANDS, WINDOW_FRAMES, {allows_a_little, &questions}};
    spectrogram *sound = spectrogram_open(&options, &error);
    if (!sound)
        require_refusal(&error);
    for (uint32_t first = 0; sound && first < spectrogram_frames(sound);
         first += 1 + random_below(&random, WINDOW_FRAMES)) {
        const float *window = spectrogram_window(sound, first, NULL);
        require(window); /* What could be read once can be read again. */
        for (size_t i = 0; i < (size_t)WINDOW_FRAMES * BANDS; i++)
            require(isfinite(window[i]));
    }
    spectrogram_close(sound);
    free(copy);
}
