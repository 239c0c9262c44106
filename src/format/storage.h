/* Matrices that a folder keeps in several tensors, such as codes in one and scales in another.
 *
 * Each such storage is a row of the table in storage.c: what its parts are called, and the layout
 * that assembles ordinary blocks from them. The widths of codes and the sizes of groups follow from
 * the parts' shapes, so a model may choose them for each matrix. Backends and hashes see the blocks
 * alone, so all that decides a value must end up in them, but for the factor. */
#pragma once

#include "base/os/file_range.h"
#include "format/tensor_set.h"

typedef enum {
    STORED_CODES,
    STORED_SCALES,
    STORED_ZEROS,   /* The code that stands for zero; or in MLX, the value of code 0. */
    STORED_GROUPS,  /* Which group each column is in. */
    STORED_FACTOR,  /* A float for the whole matrix, or for each of a stack. Not in the blocks. */
    STORED_SHAPE,   /* Says again what the settings do. */
    STORED_DIVISOR, /* One float, which divides every factor. */
    STORED_PARTS,
} stored_part;

typedef struct stored_matrix stored_matrix;

typedef struct {
    /* Checks the parts, and fills in the rest of the matrix. */
    bool (*measure)(stored_matrix *matrix, baton_error *error);
    /* Writes `count` values of a row from `column` on. Both are whole numbers of blocks. */
    void (*assemble)(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                     uint8_t *blocks);
} storage_layout;

/* How integers lie in a storage's 32-bit words. */
typedef enum {
    PACKED_BY_ROW, /* A row's codes are neighbours, and so are a group's zeros. */
    PACKED_MLX,    /* The same codes. Zeros are floats. */
    PACKED_BYTES,  /* Signed bytes. */
    PACKED_GPTQ,   /* Words hold neighbouring columns, and every part is transposed. */
    PACKED_GPTQ_1, /* The same, with zeros stored less one. */
    PACKED_AWQ,    /* Words hold eight rows, the even ones first, and every part is transposed. */
} integer_packing;

typedef struct {
    const storage_layout *layout;
    tensor_type code_type;
    /* An ending with a dot takes the place of ".weight", and any other follows the whole name. NULL
     * for a part that it never has. */
    const char *endings[STORED_PARTS];
    integer_packing packing;
    bool factor_divides;
    const char *method; /* For one that only the config tells from another. */
} weight_storage;

struct stored_matrix {
    const weight_storage *storage;
    const tensor *parts[STORED_PARTS]; /* NULL for one that it lacks. */
    uint32_t rows;                     /* A stack of matrices is one, with all their rows. */
    uint32_t columns;

    /* Of the blocks. F32 if no block holds its values. */
    tensor_type type;
    uint32_t code_bits;
    /* A scale covers a tile, and the tiles start afresh with each matrix of a stack. */
    uint32_t member_rows;
    uint32_t tile_rows;
    uint32_t tile_columns;
    uint32_t row_tiles; /* Of one member. */
    uint32_t column_tiles;
    bool is_scattered;     /* The columns of a group are not neighbours. */
    const uint32_t *order; /* Once they have been sorted: the file's column for each of ours. */
};

/* Finds the parts of the matrix whose plain tensor would have this name. `method` is that of
 * source.h. False if it is not kept in a storage. */
bool stored_matrix_find(stored_matrix *matrix, const tensor_set *tensors, const char *method,
                        const char *name);
/* As its parts claim. */
uint64_t stored_matrix_rows(const stored_matrix *matrix);
/* Whether a matrix that was found has the parts, types and sizes that this shape needs. The
 * functions below, and `assemble`, rely on it. */
bool stored_matrix_measure(stored_matrix *matrix, uint32_t rows, uint32_t columns,
                           baton_error *error);
/* Makes the columns of a scattered matrix come group after group, so that blocks hold them. `order`
 * has room for a number a column, and must last. False, with the matrix as it was, if they would
 * still not. */
bool stored_matrix_sort(stored_matrix *matrix, uint32_t *order);

/* Whether each row has bytes all over its parts. */
bool stored_matrix_is_transposed(const stored_matrix *matrix);
/* All of a part that `assemble` reads for these rows. It may be empty. */
file_range stored_matrix_locate(const stored_matrix *matrix, stored_part part, size_t first_row,
                                size_t end_row);

/* Of all its parts. */
size_t stored_matrix_bytes(const stored_matrix *matrix);
/* Drops these rows' share of each part's pages, which must be those of a mapped file. */
void stored_matrix_forget(const stored_matrix *matrix, size_t first_row, size_t end_row);
