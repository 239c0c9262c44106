/* How a picture is resized and cut for a vision model, as its processor in transformers does.
 *
 * A piece is what the model encodes at once. It is a grid of cells, each of which becomes one row
 * of the prompt, and a cell is a square of `merge` x `merge` patches. */
#pragma once

#include "media/bitmap.h"

typedef enum {
    CUT_TILES,  /* Square tiles and then, if they are several, the whole in one more. */
    CUT_WHOLE,  /* One piece, of about the picture's own shape and size. */
    CUT_SQUARE, /* One tile, whatever the picture's shape. */
    CUT_FILL,   /* One piece of about its shape, as large as `most_pixels` allows. */
} cut_kind;

/* It has no padding, so its bytes may be hashed. */
typedef struct {
    cut_kind kind;
    uint32_t patch; /* A side, in pixels. */
    uint32_t merge;
    uint32_t tile; /* These two are for the kinds with tiles... */
    uint32_t longest_edge;
    uint32_t least_pixels; /* ...and these for the others. */
    uint32_t most_pixels;
    uint32_t channels_last; /* Not 0 if a patch goes by row, then column, then channel. */
    float means[BITMAP_CHANNELS];
    float deviations[BITMAP_CHANNELS];
} image_rules;

typedef struct {
    uint32_t pieces;
    uint32_t tiles_across;
    uint32_t tiles_down;
    uint32_t cells_across; /* In each piece. */
    uint32_t cells_down;
} image_layout;

static inline uint32_t layout_piece_rows(const image_layout *layout)
{
    return layout->cells_across * layout->cells_down;
}

/* The most cells that a piece can have. */
uint32_t layout_most_rows(const image_rules *rules);
/* The rules for an image of which little detail is wanted. */
image_rules layout_coarse_rules(const image_rules *rules);
/* Reads only the picture's size. */
bool layout_choose(const image_rules *rules, const bitmap *picture, image_layout *layout,
                   baton_error *error);

typedef struct {
    bitmap tiles;
    bitmap overview; /* Empty when there is one piece. */
} prepared_image;

/* Free it even after a failure. */
bool image_prepare(const image_rules *rules, const image_layout *layout, const bitmap *picture,
                   prepared_image *out, baton_monitor monitor, baton_error *error);
void prepared_image_free(prepared_image *image);

typedef struct {
    uint32_t x;
    uint32_t y;
} patch_place;

/* Patches are numbered cell after cell, and by rows both among the cells and within each. */
patch_place layout_patch_place(const image_rules *rules, const image_layout *layout,
                               uint32_t patch);
/* Writes each of the piece's patches as normalised floats: by channel, then row, then column,
 * unless the rules say otherwise. */
void image_read_patches(const image_rules *rules, const image_layout *layout,
                        const prepared_image *image, uint32_t piece, float *patches);
