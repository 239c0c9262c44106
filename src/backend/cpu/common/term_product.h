/* The adapters' part of a product. Each row's input is first reduced to the ranks of its adapters,
 * and those are then expanded into the sums of each panel. A row's bits depend on no other's, and
 * the sums of a row without adapters are not touched. */
#pragma once

#include "backend/cpu/common/matrix_product.h"

typedef struct {
    const matrix_terms *terms; /* NULL when there is nothing to add. */
    float *reduced;            /* By row of the step... */
    size_t stride;             /* ...with so many floats from each to the next. */
} term_product;

static inline size_t term_product_stride(const matrix_terms *terms)
{
    return round_up(terms->mix_ranks, LINE_BYTES / sizeof(float));
}

/* One of `slices` parts of a row's work, which different threads may do. */
void term_product_reduce(const workspace *space, const term_product *product, uint32_t row,
                         const float *input, uint32_t slice, uint32_t slices);
/* Starts to fetch what term_product_expand will read. */
void term_product_fetch(const workspace *space, const term_product *product, band part,
                        panel_numbers group);
/* Adds to sums that are laid out as product_multiply leaves them. */
void term_product_expand(const workspace *space, const term_product *product, band part,
                         panel_numbers group, float *sums);
