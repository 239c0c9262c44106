/* Work on images can be ended anywhere, takes turns by size, and leaves a bounded cache. */
#include <png.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* This needs stdio.h first. */
#include <jpeglib.h>

#include "base/numeric.h"
#include "engine/media/image_cache.h"
#include "engine/media/image_check.h"
#include "support/replies.h"
#include "support/testing.h"

#define SIDE 1500
#define PIXELS ((size_t)SIDE * SIDE)

/* ---- Files ---- */

static image_file png_make(uint32_t side)
{
    png_image header = {
        .version = PNG_IMAGE_VERSION, .width = side, .height = side, .format = PNG_FORMAT_GRAY};
    size_t length = (size_t)side * side;
    uint8_t *pixels = calloc(length, 1), *bytes = malloc(length);
    require(pixels && bytes &&
            png_image_write_to_memory(&header, bytes, &length, 0, pixels, 0, NULL));
    free(pixels);
    return (image_file){bytes, length, .most_pixels = PIXELS};
}

/* Progressive, in inks and on its side, so that it takes every pass that there is. */
static image_file jpeg_make(void)
{
    static const uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0";
    static uint8_t row[4 * SIDE];
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    uint8_t *bytes = NULL;
    unsigned long length = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &length);
    jpeg.image_width = jpeg.image_height = SIDE;
    jpeg.input_components = 4;
    jpeg.in_color_space = JCS_CMYK;
    jpeg_set_defaults(&jpeg);
    jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    while (jpeg.next_scanline < SIDE)
        jpeg_write_scanlines(&jpeg, (JSAMPROW[]){row}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (image_file){bytes, length, .most_pixels = PIXELS};
}

/* ---- Ending the work ---- */

typedef struct {
    atomic_uint asked;
    unsigned patience;
    atomic_bool stalls;
} watcher;

static bool watcher_allows(void *context, uint64_t more_bytes, baton_error *error)
{
    (void)more_bytes;
    watcher *self = context;
    bool allows = ++self->asked <= self->patience;
    await(!self->stalls);
    return allows || error_set(error, BATON_ERROR_UNAVAILABLE, "enough");
}

static bool pixels_make(image_file file, watcher *watching, baton_error *error)
{
    static const image_rules rules = {CUT_TILES, 16, 4, .tile = 128, .longest_edge = 250};
    file.monitor = (baton_monitor){watcher_allows, watching};
    bitmap whole;
    image_layout layout;
    prepared_image prepared = {0};
    bool ok = bitmap_decode(&file, &whole, error) &&
              layout_choose(&rules, &whole, &layout, error) &&
              image_prepare(&rules, &layout, &whole, &prepared, file.monitor, error);
    free(whole.pixels);
    prepared_image_free(&prepared);
    return ok;
}

static void decoding_and_resizing_ask_throughout_and_stop_when_told(void **state)
{
    (void)state;
    /* The bytes that each pixel is worth: reading, narrowing, turning, and six taps of a filter. */
    const struct {
        image_file file;
        size_t work;
    } cases[] = {{png_make(SIDE), 4 + 4 + 18}, {jpeg_make(), 8 + 4 + 3 + 18}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        watcher patient = {.patience = UINT32_MAX};
        assert_true(pixels_make(cases[i].file, &patient, NULL));
        assert_true(patient.asked >= cases[i].work * PIXELS >> 20);
        for (unsigned patience = 0; patience < patient.asked; patience += 1 + patience / 3) {
            watcher hasty = {.patience = patience};
            baton_error error;
            assert_false(pixels_make(cases[i].file, &hasty, &error));
            assert_int_equal(hasty.asked, patience + 1);
            assert_string_equal(error.message, "enough");
        }
        free((void *)cases[i].file.bytes);
    }
}

/* ---- Sharing the decoder ---- */

static image_checker checker;

static bool check(image_file file, watcher *watching)
{
    bitmap size;
    file.monitor = (baton_monitor){watcher_allows, watching};
    return bitmap_measure(&file, &size, NULL) && image_check(&checker, &file, size, NULL);
}

static watcher slow = {.patience = UINT32_MAX, .stalls = true};

static void *check_slowly(void *file)
{
    require(check(*(image_file *)file, &slow));
    return NULL;
}

static void a_large_image_holds_up_only_its_like_and_those_can_leave(void **state)
{
    (void)state;
    image_file large = png_make(SIDE), small = png_make(100);
    pthread_t thread;
    image_checker_init(&checker);
    require(pthread_create(&thread, NULL, check_slowly, &large) == 0);
    await(slow.asked > 0);
    assert_true(check(small, &(watcher){0}));
    /* It is asked more often in the line than its decoding would ask. */
    assert_false(check(large, &(watcher){.patience = 10}));
    slow.stalls = false;
    pthread_join(thread, NULL);
    assert_true(check(large, &(watcher){.patience = 10}));
    image_checker_free(&checker);
    free((void *)large.bytes);
    free((void *)small.bytes);
}

/* ---- The cache ---- */

static digest key_of(uint32_t number)
{
    return digest_extend((digest){{0}}, &number, sizeof number);
}

static cached_image *hold(image_cache *images, uint32_t number, size_t row_floats)
{
    image_file file = {(const uint8_t *)"file", .length = 4};
    cached_image *made = cached_image_create(key_of(number), &file, &(image_rules){0},
                                             (image_layout){1, 1, 1, 1, 1}, row_floats);
    cached_image *item = made ? image_cache_hold(images, made) : NULL;
    require(item && memcmp(item->file, "file", 4) == 0);
    if (!item->pieces[0].values)
        item->pieces[0].values = malloc(1); /* Nothing reads them. */
    return item;
}

static void the_image_cache_keeps_the_latest_that_fit_however_small(void **state)
{
    (void)state;
    const size_t sizes[] = {sizeof(float), 1 << 20};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint32_t room = IMAGE_CACHE_IDLE_BYTES / MAX(sizes[i], CACHED_IMAGE_LEAST_BYTES),
                 count = 3 * room;
        size_t floats = sizes[i] / sizeof(float);
        image_cache cache;
        image_cache_init(&cache);
        cached_image *held = hold(&cache, 0, floats);
        for (uint32_t number = 2; number < count; number++) {
            image_cache_release(&cache, hold(&cache, number, floats));
            image_cache_release(&cache, hold(&cache, 1, floats));
        }
        for (uint32_t number = 0; number < count; number++)
            assert_int_equal(image_cache_has(&cache, key_of(number)),
                             number < 2 || number > count - room);
        image_cache_release(&cache, held);
        image_cache_free(&cache);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_and_resizing_ask_throughout_and_stop_when_told),
        cmocka_unit_test(a_large_image_holds_up_only_its_like_and_those_can_leave),
        cmocka_unit_test(the_image_cache_keeps_the_latest_that_fit_however_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
