/* A view of what a file holds, or of a part of it, as a matrix. The model owns it. */
#pragma once

#include "format/storage.h"

typedef struct weight_terms weight_terms;

/* Which of a whole's rows, or columns, a view has. */
typedef struct {
    uint32_t first;
    uint32_t step;
} index_stride;

typedef struct weight weight;

/* What a matrix that was quantised in another basis takes in place of an input x:
 *
 *     H * (signs . x[order])
 *
 * where H turns each block by Hadamard's matrix. The whole keeps lengths and angles. The vectors
 * are rows of aligned F32, and either may be NULL. */
typedef struct {
    const weight *order;
    const weight *signs;
    uint32_t block; /* A power of two that divides the width. 1 turns nothing. */
} input_basis;

/* A matrix with one row for each output, or a vector as a single row. Ops that name the same
 * weight share one copy of it in the backend. */
struct weight {
    const char *name;
    const void *data; /* In `type`; perhaps not aligned. NULL if it is `stored`. */
    bool mapped;      /* It lies in a mapped file, whose pages may be dropped once read. */
    tensor_type type;
    tensor_type run_type; /* When it differs from `type`, the backend converts as it loads. */
    uint32_t rows;
    uint32_t columns;

    /* With both of these zero, the rows of `data` lie end to end. */
    size_t row_stride;    /* Bytes from one row to the next. */
    size_t column_stride; /* Bytes from one element to the next, in a float type. */

    /* Or it is a part of a matrix that is kept in several tensors. */
    const stored_matrix *stored;
    uint32_t first_row;
    uint32_t row_step;
    uint32_t first_column;

    /* Or it is the whole transpose of this matrix, decoded to F32, and has no views. */
    const weight *transpose;

    /* Added to each element; some norms store their gain less one. Not in products. */
    float offset;
    float scale; /* Multiplies each element. 0 for none, as it must be if `run_type` differs. */
    /* That of its rows, or NULL. A product gets its input from a basis_op, so backends need this
     * only in weight_look_up. */
    const input_basis *basis;

    /* What adapters add to the whole that this is a view of, or NULL; see low_rank.h. */
    const weight_terms *terms;
    index_stride term_rows;
    index_stride term_columns;
};

static inline const float *basis_floats(const weight *vector)
{
    return vector ? vector->data : NULL;
}

void basis_apply(const input_basis *basis, const float *restrict input, float *restrict output,
                 size_t width);

/* A view of `count` rows, `step` apart. */
weight weight_rows(const weight *whole, uint32_t first, uint32_t count, uint32_t step);
/* The same of columns. Only floats in `data` may be apart; any others are neighbours, in whole
 * blocks. */
weight weight_columns(const weight *whole, uint32_t first, uint32_t count, uint32_t step);
/* Whether `data` has all of it as its `type` has it, row after row. */
bool weight_is_contiguous(const weight *source);
/* What it takes up in its file. */
size_t weight_file_bytes(const weight *source);

/* Part of a row, a whole number of blocks, as its `type` has it: where it lies if it can be read
 * there, or else gathered into `spare`, which has room for `count` floats. */
const uint8_t *weight_read(const weight *source, size_t row, size_t column, size_t count,
                           uint8_t *spare);
/* At the cost of decoding its block, with the scale but not the offset. */
float weight_element(const weight *source, size_t row, size_t column);
/* A whole row as floats, with the scale and the offset. */
void weight_decode(const weight *source, size_t row, float *values);
/* The same, turned back from its basis, which has no order. */
void weight_look_up(const weight *table, size_t row, float *values);
/* Drops the file's pages under rows that have been loaded, so that they are not in memory twice. */
void weight_forget_rows(const weight *source, uint32_t first, uint32_t end);
