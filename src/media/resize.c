/* A separable filter, widened when it shrinks: along one side, back to bytes, then the other. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/elementary.h"
#include "base/numeric.h"
#include "media/bitmap.h"
#include "media/pace.h"

enum {
    FRACTION_BITS = 22
};

static double bilinear(double x)
{
    return MAX(1 - fabs(x), 0);
}

static double bicubic(double x)
{
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

static double sinc(double x)
{
    return x == 0 ? 1 : sincos_f64(x * M_PI).sine / (x * M_PI);
}

static double lanczos(double x)
{
    return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct {
    double (*weigh)(double distance);
    double reach;
} filters[] = {[FILTER_BILINEAR] = {bilinear, 1},
               [FILTER_BICUBIC] = {bicubic, 2},
               [FILTER_LANCZOS] = {lanczos, 3}};

/* What one position of the result is made of. */
typedef struct {
    size_t first;
    size_t count;
    int32_t *shares;
} blend;

static void blend_find(blend *out, resize_filter filter, size_t from, size_t to, size_t position)
{
    double scale = (double)from / (double)to, spread = MAX(scale, 1);
    double centre = ((double)position + 0.5) * scale, reach = filters[filter].reach * spread;
    out->first = (size_t)MAX(centre - reach + 0.5, 0);
    out->count = MIN((size_t)(centre + reach + 0.5), from) - out->first;
    double start = (double)out->first - centre + 0.5, total = 0;
    for (size_t i = 0; i < out->count; i++)
        total += filters[filter].weigh((start + (double)i) / spread);
    for (size_t i = 0; i < out->count; i++)
        out->shares[i] = (int32_t)lround(filters[filter].weigh((start + (double)i) / spread) /
                                         total * (1 << FRACTION_BITS));
}

static uint8_t blend_apply(const blend *parts, const uint8_t *line, size_t stride)
{
    int32_t sum = 1 << (FRACTION_BITS - 1);
    for (size_t i = 0; i < parts->count; i++)
        sum += line[(parts->first + i) * stride] * parts->shares[i];
    return (uint8_t)MIN(MAX(sum, 0) >> FRACTION_BITS, 255);
}

/* From `groups` arrays of `from` runs of `run` bytes, to as many with `to` runs each. */
typedef struct {
    size_t groups;
    size_t from;
    size_t to;
    size_t run;
} resampling;

static bool blends_apply(const blend *blends, resampling shape, const uint8_t *in, uint8_t *out,
                         pace *going)
{
    for (size_t group = 0; group < shape.groups; group++, in += shape.from * shape.run) {
        for (const blend *parts = blends; parts < blends + shape.to; parts++) {
            if (!pace_allows(going, shape.run * parts->count))
                return false;
            for (size_t i = 0; i < shape.run; i++)
                *out++ = blend_apply(parts, in + i, shape.run);
        }
    }
    return true;
}

static bool resample(const uint8_t *in, resize_filter filter, resampling shape, uint8_t *out,
                     pace *going)
{
    if (shape.from == shape.to) {
        memcpy(out, in, shape.groups * shape.to * shape.run);
        return true;
    }
    size_t most = 2 * (size_t)filters[filter].reach * divide_up(shape.from, shape.to) + 1;
    blend *blends = calloc(shape.to, sizeof *blends);
    int32_t *shares = calloc(shape.to * most, sizeof *shares);
    bool ok = (blends && shares) || error_no_memory(going->error);
    for (size_t at = 0; ok && at < shape.to; at++) {
        blends[at].shares = shares + at * most;
        blend_find(&blends[at], filter, shape.from, shape.to, at);
    }
    ok = ok && blends_apply(blends, shape, in, out, going);
    free(blends);
    free(shares);
    return ok;
}

/* `out` comes with its size, which differs in that side alone. Free its pixels either way. */
static bool resample_side(const bitmap *in, resize_filter filter, bool down, bitmap *out,
                          pace *going)
{
    size_t row_bytes = (size_t)out->width * BITMAP_CHANNELS;
    resampling shape = down ? (resampling){1, in->height, out->height, row_bytes}
                            : (resampling){in->height, in->width, out->width, BITMAP_CHANNELS};
    out->pixels = malloc(out->height * row_bytes);
    return out->pixels ? resample(in->pixels, filter, shape, out->pixels, going)
                       : error_no_memory(going->error);
}

bool bitmap_resize(const bitmap *in, resize_filter filter, bitmap *out, baton_monitor monitor,
                   baton_error *error)
{
    /* The order changes the rounding. This is the one that Pillow 13 takes. */
    int64_t lost_rows = (int64_t)in->height - out->height;
    bool down_first = lost_rows > 0 && lost_rows > 2 * ((int64_t)in->width - out->width);
    bitmap half = down_first ? (bitmap){in->width, out->height, NULL}
                             : (bitmap){out->width, in->height, NULL};
    pace going = {monitor, error, 0};
    out->pixels = NULL;
    bool ok = resample_side(in, filter, down_first, &half, &going) &&
              resample_side(&half, filter, !down_first, out, &going);
    free(half.pixels);
    return ok;
}
