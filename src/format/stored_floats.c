/* Storages whose codes are floats of four or eight bits. */
#include "base/numeric.h"
#include "base/specialise.h"
#include "format/storage_layouts.h"

enum {
    MXFP4_GROUP = 32,
    NVFP4_GROUP = 16,
    NVFP4_BLOCK_GROUPS = 4,
};

/* Some formats count the codes in bytes, some in words, and gpt-oss a block at a time. */
static bool codes_check(const stored_matrix *matrix, baton_error *error)
{
    const tensor *codes = matrix->parts[STORED_CODES];
    uint64_t row = codes->shape[0] * (codes->dimension_count == 4 ? codes->shape[1] : 1);
    return (8 * type_bytes(codes->type, row) == (size_t)matrix->columns * matrix->code_bits &&
            tensor_values(codes) == row * matrix->rows) ||
           stored_part_misfits(matrix, STORED_CODES, error);
}

/* ---- Four bits ---- */

static bool fp4_measure(stored_matrix *matrix, baton_error *error)
{
    const tensor *scales = matrix->parts[STORED_SCALES];
    if (scales->type != TYPE_U8 && scales->type != TYPE_F8_E4M3 && scales->type != TYPE_F8_E8M0)
        return stored_part_mistyped(matrix, STORED_SCALES, error);
    bool is_nvfp4 = scales->type == TYPE_F8_E4M3 ||
                    (scales->type == TYPE_U8 && scales->shape[0] * NVFP4_GROUP == matrix->columns);
    matrix->type = is_nvfp4 ? TYPE_NVFP4 : TYPE_MXFP4;
    matrix->code_bits = 4;
    matrix->tile_rows = 1;
    matrix->tile_columns = is_nvfp4 ? NVFP4_GROUP : MXFP4_GROUP;
    matrix->column_tiles = matrix->columns / matrix->tile_columns;
    if (!codes_check(matrix, error) ||
        !stored_part_check(matrix, STORED_SCALES, matrix->rows, matrix->column_tiles, error))
        return false;
    if (is_nvfp4 && matrix->storage->endings[STORED_FACTOR] && !matrix->parts[STORED_FACTOR])
        return stored_part_missing(matrix, STORED_FACTOR, error);
    return matrix->columns % type_traits_of(matrix->type)->block_values == 0 ||
           error_set(error, BATON_ERROR_UNSUPPORTED,
                     "tensor %s has rows of %u values, which %s cannot hold",
                     matrix->parts[STORED_CODES]->name, matrix->columns, type_name(matrix->type));
}

/* A folder has neighbours in one byte, where a block has a value with the one half a group on. */
INLINE uint8_t *pair_halves(const uint8_t *restrict codes, size_t group_values,
                            uint8_t *restrict to)
{
    for (size_t i = 0; i < group_values / 4; i++) {
        uint8_t early = codes[i];
        uint8_t late = codes[i + group_values / 4];
        *to++ = (uint8_t)((early & 15) | late << 4);
        *to++ = (uint8_t)(early >> 4 | (late & 0xF0));
    }
    return to;
}

/* In both types, a block is its scales and then its groups. */
INLINE void fp4_blocks(const stored_matrix *matrix, size_t group_values, size_t block_groups,
                       size_t first, size_t count, uint8_t *blocks)
{
    const uint8_t *codes = (const uint8_t *)matrix->parts[STORED_CODES]->data + first / 2;
    const uint8_t *scales =
        (const uint8_t *)matrix->parts[STORED_SCALES]->data + first / group_values;
    for (size_t group = 0; group < count / group_values; group++) {
        if (group % block_groups == 0) {
            memcpy(blocks, scales + group, block_groups);
            blocks += block_groups;
        }
        blocks = pair_halves(codes + group * group_values / 2, group_values, blocks);
    }
}

static void fp4_assemble(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                         uint8_t *blocks)
{
    size_t first = row * matrix->columns + column;
    if (matrix->type == TYPE_NVFP4)
        fp4_blocks(matrix, NVFP4_GROUP, NVFP4_BLOCK_GROUPS, first, count, blocks);
    else
        fp4_blocks(matrix, MXFP4_GROUP, 1, first, count, blocks);
}

const storage_layout fp4_layout = {fp4_measure, fp4_assemble};

/* ---- Eight bits ---- */

static bool fp8_measure(stored_matrix *matrix, baton_error *error)
{
    tensor_type scale_type = matrix->parts[STORED_SCALES]->type;
    matrix->type = TYPE_F32;
    matrix->code_bits = 8;
    if (!type_traits_of(scale_type) && scale_type != TYPE_U8 && scale_type != TYPE_F8_E8M0)
        return stored_part_mistyped(matrix, STORED_SCALES, error);
    return codes_check(matrix, error) && stored_tiles_measure(matrix, error);
}

static void fp8_assemble(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                         uint8_t *bytes)
{
    const uint8_t *codes =
        (const uint8_t *)matrix->parts[STORED_CODES]->data + row * matrix->columns;
    for (size_t end = column + count; column < end; column += count) {
        size_t tile = column / matrix->tile_columns;
        count = MIN(MIN(end, (tile + 1) * matrix->tile_columns) - column, BLOCK_MAX_VALUES);
        float scale =
            stored_number(matrix->parts[STORED_SCALES], stored_tile_index(matrix, row, tile));
        float values[BLOCK_MAX_VALUES];
        type_decode(TYPE_F8_E4M3, codes + column, values, count);
        for (size_t i = 0; i < count; i++)
            values[i] *= scale;
        memcpy(bytes, values, count * sizeof *values);
        bytes += count * sizeof *values;
    }
}

const storage_layout fp8_layout = {fp8_measure, fp8_assemble};

/* ---- MLX, whose modes all have the same names ---- */

static const storage_layout *mlx_mode(const stored_matrix *matrix)
{
    if (matrix->parts[STORED_SCALES]->type != TYPE_U8 || matrix->parts[STORED_ZEROS])
        return &integer_layout;
    return matrix->parts[STORED_CODES]->shape[0] * 4 == matrix->columns ? &fp8_layout : &fp4_layout;
}

static bool mlx_measure(stored_matrix *matrix, baton_error *error)
{
    return mlx_mode(matrix)->measure(matrix, error);
}

static void mlx_assemble(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                         uint8_t *blocks)
{
    mlx_mode(matrix)->assemble(matrix, row, column, count, blocks);
}

const storage_layout mlx_layout = {mlx_measure, mlx_assemble};
