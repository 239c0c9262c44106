/* Matrices that a folder keeps in several tensors, such as codes in one and scales in another.
 *
 * Each such storage is a row of the table in storage.c: its parts, and a function that assembles
 * ordinary blocks from them. Only that function knows what a part means. Backends and hashes see
 * the blocks alone, so all that decides a value must end up in them. */
#pragma once

#include "base/error.h"
#include "format/tensor.h"

#define STORAGE_MAX_PARTS 4

typedef struct {
    const char *suffix; /* Its tensor is called as the matrix is, with this for an ending. */
    tensor_type type;
    /* It has an element for each tile of so many of the matrix's rows and columns. */
    uint32_t tile_rows;
    uint32_t tile_columns;
} storage_part;

typedef struct stored_matrix stored_matrix;

typedef struct {
    const char *method; /* The quant_method of a config's quantization_config. */
    tensor_type type;   /* Of the blocks. */
    /* Writes `count` values of a row from `column` on. Both are whole numbers of blocks. */
    void (*assemble)(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                     uint8_t *blocks);
    uint32_t part_count;
    storage_part parts[STORAGE_MAX_PARTS];
} weight_storage;

struct stored_matrix {
    const weight_storage *storage;
    uint32_t rows; /* A stack of matrices is one, with all their rows. */
    uint32_t columns;
    const tensor *parts[STORAGE_MAX_PARTS]; /* In the order of the storage's. */
};

/* Goes through the storages of a method, or with NULL through all. Start with NULL for `previous`;
 * NULL is also the end. */
const weight_storage *storage_next(const char *method, const weight_storage *previous);

/* Whether the parts have the types and sizes that the matrix needs. The functions below, and
 * `assemble`, rely on it. */
bool stored_matrix_check(const stored_matrix *matrix, baton_error *error);
/* Of all its parts. */
size_t stored_matrix_bytes(const stored_matrix *matrix);
/* Drops these rows' share of each part's pages, which must be those of a mapped file. */
void stored_matrix_forget(const stored_matrix *matrix, size_t first_row, size_t end_row);
