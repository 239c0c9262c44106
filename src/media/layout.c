#include "media/layout.h"

#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"

enum {
    MOST_ASPECT = 200,
    COARSE_PIXELS = 512 * 512, /* As with OpenAI's low detail. */
};

static uint32_t cell_side(const image_rules *rules)
{
    return rules->patch * rules->merge;
}

uint32_t layout_most_rows(const image_rules *rules)
{
    bool has_tiles = rules->kind == CUT_TILES || rules->kind == CUT_SQUARE;
    uint32_t pixels = has_tiles ? rules->tile * rules->tile : rules->most_pixels;
    return pixels / cell_side(rules) / cell_side(rules);
}

image_rules layout_coarse_rules(const image_rules *rules)
{
    image_rules coarse = *rules;
    uint32_t cell = cell_side(rules) * cell_side(rules);
    coarse.longest_edge = MIN(rules->longest_edge, rules->tile);
    coarse.most_pixels = MIN(rules->most_pixels, MAX(COARSE_PIXELS, cell));
    coarse.least_pixels = MIN(rules->least_pixels, coarse.most_pixels);
    return coarse;
}

/* ---- Sizes. The order of the operations decides which way a side rounds. ---- */

/* The size with the same shape whose longer side is `edge`, rounded down. */
static bitmap stretch(const bitmap *picture, uint32_t edge)
{
    double aspect = (double)picture->width / picture->height;
    return picture->width >= picture->height ? (bitmap){edge, (uint32_t)(edge / aspect), NULL}
                                             : (bitmap){(uint32_t)(edge * aspect), edge, NULL};
}

/* What a picture is resized to on its way to becoming tiles. */
static bitmap first_size(const image_rules *rules, const bitmap *picture)
{
    bitmap size = stretch(picture, rules->longest_edge);
    uint32_t *shorter = picture->width >= picture->height ? &size.height : &size.width;
    *shorter = MAX(*shorter + *shorter % 2, 1);
    return size;
}

static image_layout choose_tiles(const image_rules *rules, const bitmap *picture)
{
    bitmap first = first_size(rules, picture);
    bitmap size = stretch(&first, (uint32_t)round_up(rules->longest_edge, rules->tile));
    uint32_t across = (uint32_t)divide_up(MAX(size.width, 1), rules->tile);
    uint32_t down = (uint32_t)divide_up(MAX(size.height, 1), rules->tile);
    uint32_t cells = rules->tile / cell_side(rules);
    return (image_layout){across * down + (across * down > 1), across, down, cells, cells};
}

static image_layout choose_whole(const image_rules *rules, const bitmap *picture)
{
    double side = cell_side(rules), width = picture->width, height = picture->height;
    double across = rint(width / side), down = rint(height / side);
    if (across * down * side * side > rules->most_pixels) {
        double shrink = sqrt(height * width / rules->most_pixels);
        across = MAX(floor(width / shrink / side), 1);
        down = MAX(floor(height / shrink / side), 1);
    } else if (across * down * side * side < rules->least_pixels) {
        double grow = sqrt(rules->least_pixels / (height * width));
        across = ceil(width * grow / side);
        down = ceil(height * grow / side);
    }
    /* Rounding up can pass a small limit. */
    while (across * down > layout_most_rows(rules))
        *(across > down ? &across : &down) -= 1;
    return (image_layout){1, 1, 1, (uint32_t)across, (uint32_t)down};
}

static image_layout choose_square(const image_rules *rules, const bitmap *picture)
{
    (void)picture;
    uint32_t cells = rules->tile / cell_side(rules);
    return (image_layout){1, 1, 1, cells, cells};
}

/* A picture too thin for one cell gets one all the same, and is as long as is allowed. */
static image_layout choose_fill(const image_rules *rules, const bitmap *picture)
{
    double side = cell_side(rules), width = picture->width, height = picture->height;
    uint32_t most = layout_most_rows(rules);
    double grow = sqrt(most * side * side / (height * width));
    uint32_t across = (uint32_t)floor(grow * width / side);
    uint32_t down = (uint32_t)floor(grow * height / side);
    return (image_layout){1, 1, 1, MIN(MAX(across, 1), most), MIN(MAX(down, 1), most)};
}

bool layout_choose(const image_rules *rules, const bitmap *picture, image_layout *layout,
                   baton_error *error)
{
    uint32_t width = picture->width, height = picture->height;
    if (rules->kind == CUT_WHOLE && MAX(width, height) > MOST_ASPECT * MIN(width, height))
        return error_invalid(error, NULL,
                             "the image is %u x %u pixels, and this model takes none with one side "
                             "over %d times the other",
                             width, height, MOST_ASPECT);
    static image_layout (*const choosers[])(const image_rules *,
                                            const bitmap *) = {[CUT_TILES] = choose_tiles,
                                                               [CUT_WHOLE] = choose_whole,
                                                               [CUT_SQUARE] = choose_square,
                                                               [CUT_FILL] = choose_fill};
    *layout = choosers[rules->kind](rules, picture);
    return true;
}

/* ---- Pixels ---- */

bool image_prepare(const image_rules *rules, const image_layout *layout, const bitmap *picture,
                   prepared_image *out, baton_monitor monitor, baton_error *error)
{
    uint32_t width = layout->cells_across * cell_side(rules);
    uint32_t height = layout->cells_down * cell_side(rules);
    *out = (prepared_image){{layout->tiles_across * width, layout->tiles_down * height, NULL},
                            {width, height, NULL}};
    if (rules->kind != CUT_TILES)
        return bitmap_resize(picture, rules->kind == CUT_SQUARE ? FILTER_BILINEAR : FILTER_BICUBIC,
                             &out->tiles, monitor, error);
    bitmap first = first_size(rules, picture);
    bool ok = bitmap_resize(picture, FILTER_LANCZOS, &first, monitor, error) &&
              bitmap_resize(&first, FILTER_LANCZOS, &out->tiles, monitor, error) &&
              (layout->pieces == 1 ||
               bitmap_resize(&out->tiles, FILTER_LANCZOS, &out->overview, monitor, error));
    free(first.pixels);
    return ok;
}

void prepared_image_free(prepared_image *image)
{
    free(image->tiles.pixels);
    free(image->overview.pixels);
    *image = (prepared_image){0};
}

patch_place layout_patch_place(const image_rules *rules, const image_layout *layout, uint32_t patch)
{
    uint32_t merge = rules->merge, cell = patch / (merge * merge), within = patch % (merge * merge);
    return (patch_place){cell % layout->cells_across * merge + within % merge,
                         cell / layout->cells_across * merge + within / merge};
}

void image_read_patches(const image_rules *rules, const image_layout *layout,
                        const prepared_image *image, uint32_t piece, float *patches)
{
    bool is_tile = piece < layout->tiles_across * layout->tiles_down;
    const bitmap *source = is_tile ? &image->tiles : &image->overview;
    uint32_t tile = is_tile ? piece : 0;
    size_t left = (size_t)(tile % layout->tiles_across) * layout->cells_across * cell_side(rules);
    size_t top = (size_t)(tile / layout->tiles_across) * layout->cells_down * cell_side(rules);
    size_t side = rules->patch;
    for (uint32_t i = 0; i < layout_piece_rows(layout) * rules->merge * rules->merge; i++) {
        patch_place place = layout_patch_place(rules, layout, i);
        for (size_t channel = 0; channel < BITMAP_CHANNELS; channel++) {
            for (size_t at = 0; at < side * side; at++) {
                size_t x = left + place.x * side + at % side, y = top + place.y * side + at / side;
                float level = source->pixels[(y * source->width + x) * BITMAP_CHANNELS + channel];
                size_t index = rules->channels_last ? at * BITMAP_CHANNELS + channel
                                                    : channel * side * side + at;
                patches[index] = (level / 255 - rules->means[channel]) / rules->deviations[channel];
            }
        }
        patches += side * side * BITMAP_CHANNELS;
    }
}
