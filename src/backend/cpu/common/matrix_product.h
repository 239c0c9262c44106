/* One matrix of a product, or an array of them: preparing activations for its type, and multiplying
 * a band of them by one of its panels. */
#pragma once

#include "backend/cpu/common/workspace.h"

enum {
    /* Tokens go through a panel in bands whose activations fit the second-level cache. */
    BAND_TOKENS = 96,
    BAND_STEP = 12, /* A whole number of tiles, of floats and of blocks. */
};

typedef struct {
    const loaded_weight *matrix;
    const float *bias; /* A row for each matrix of the array, or NULL. */
    const product_kernel *kernel;
    uint32_t rows;
    uint32_t columns;
    uint32_t panels;
    size_t chunk_bytes;
    size_t token_bytes; /* Of one token's prepared activations. */
} matrix_product;

/* Neighbouring tokens, whose prepared activations lie together as [chunk][token]. */
typedef struct {
    uint32_t first;
    uint32_t tokens;
    uint32_t member; /* The matrix of the array that they go through. */
} band;

matrix_product product_load(const workspace *space, const weight *matrix, const weight *bias);
/* A worker's scratch: it starts with room for a row of inputs, or for two bands of sums. */
size_t product_private_bytes(const matrix_product *product);
/* The size of the bands that `tokens` are cut into. */
uint32_t band_size(uint32_t tokens);

/* `prepared` has room for every band. `token` is one of this band's. */
void product_prepare(const matrix_product *product, uint8_t *prepared, band part, uint32_t token,
                     const float *values);
/* Copies a token's prepared activations to a place in another band. */
void product_repeat(const matrix_product *product, uint8_t *prepared, band from, uint32_t token,
                    band to, uint32_t place);

/* How a range of panels is dealt into groups, which are multiplied side by side. It is cut in slabs
 * of `width` stretches, each `length` panels long, and a group has a panel from each stretch of a
 * slab. A thread that takes the groups in turn then reads memory as `width` streams. */
typedef struct {
    uint32_t width;
    uint32_t length;
} panel_grouping;

/* For bands of at most that many tokens, where a thread will get about `own_panels` in a row. */
panel_grouping grouping_choose(const matrix_product *product, uint32_t tokens, size_t own_panels);

static inline uint32_t grouping_count(panel_grouping grouping, uint32_t panels)
{
    return (uint32_t)divide_up(panels, grouping.width);
}

typedef struct {
    uint32_t first;
    uint32_t step;
    uint32_t count;
    /* The first of the group that this thread will probably take next. It counts on into the later
     * matrices of an array. */
    size_t next;
} panel_numbers;

/* One group of the `panels` from `first` on. */
panel_numbers grouping_find(panel_grouping grouping, uint32_t first, uint32_t panels,
                            uint32_t index);

/* sums[panel of the group][token of the band][row of the panel] = panel * activations + bias */
void product_multiply(const workspace *space, const matrix_product *product,
                      const uint8_t *prepared, band part, panel_numbers group, uint32_t worker,
                      float *sums);
