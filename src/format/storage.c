#include "format/storage.h"

#include <stdio.h>

#include "base/numeric.h"
#include "base/os/file_map.h"
#include "format/half.h"
#include "format/storage_layouts.h"

#define MAX_NAME_BYTES 256
#define WEIGHT ".weight"

#define TRANSPOSED_PARTS ".qweight", ".scales", ".qzeros"

static const weight_storage storages[] = {
    /* gpt-oss */
    {&fp4_layout, TYPE_U8, .endings = {"_blocks", "_scales"}},
    /* Inkling */
    {&fp4_layout, TYPE_U8,
     .endings =
         {"", "_scale", [STORED_FACTOR] = "_amax", [STORED_DIVISOR] = "_outer_scale_denominator"}},
    /* ModelOpt, and compressed-tensors' FP8 */
    {&fp4_layout, TYPE_U8, .endings = {"", "_scale", [STORED_FACTOR] = "_scale_2"}},
    {&fp8_layout, TYPE_F8_E4M3, .endings = {"", "_scale"}},
    /* compressed-tensors */
    {&fp4_layout,
     TYPE_U8,
     {"_packed", "_scale", [STORED_FACTOR] = "_global_scale", "_shape"},
     .factor_divides = true},
    {&integer_layout, TYPE_I32,
     .endings = {"_packed", "_scale", "_zero_point", "_g_idx", [STORED_SHAPE] = "_shape"}},
    {&integer_layout, TYPE_I8, {"", "_scale", "_zero_point"}, .packing = PACKED_BYTES},
    /* transformers' FP8. Despite their name, these scales multiply. */
    {&fp8_layout, TYPE_F8_E4M3, .endings = {"", "_scale_inv"}},
    {&fp4_layout, TYPE_I8, .endings = {"", "_scale_inv"}},
    /* DeepSeek-V4 */
    {&fp8_layout, TYPE_F8_E4M3, .endings = {"", ".scale"}},
    {&fp4_layout, TYPE_I8, .endings = {"", ".scale"}},

    {&mlx_layout, TYPE_U32, {"", ".scales", ".biases"}, .packing = PACKED_MLX},
    {&integer_layout, TYPE_I32, {TRANSPOSED_PARTS, ".g_idx"}, PACKED_GPTQ_1, .method = "gptq"},
    {&integer_layout, TYPE_I32, {TRANSPOSED_PARTS, ".g_idx"}, PACKED_GPTQ, .method = "gptq_v2"},
    {&integer_layout, TYPE_I32, {TRANSPOSED_PARTS}, PACKED_AWQ, .method = "awq"},
};

/* ---- Finding ---- */

static size_t stem_length(const char *name, const char *ending)
{
    size_t length = strlen(name);
    size_t cut = strlen(ending);
    return length >= cut && strcmp(name + length - cut, ending) == 0 ? length - cut : length;
}

static const tensor *find_part(const tensor_set *tensors, const char *name, const char *ending)
{
    if (!ending)
        return NULL;
    char full[MAX_NAME_BYTES];
    snprintf(full, sizeof full, "%.*s%s", (int)stem_length(name, *ending == '.' ? WEIGHT : ""),
             name, ending);
    return tensor_set_find(tensors, full);
}

/* Codes that are called as a plain matrix would be do not tell, without their scales. */
bool stored_matrix_find(stored_matrix *matrix, const tensor_set *tensors, const char *method,
                        const char *name)
{
    for (const weight_storage *each = storages; each < storages + COUNT_OF(storages); each++) {
        if (each->method && (!method || strcmp(method, each->method) != 0))
            continue;
        const tensor *codes = find_part(tensors, name, each->endings[STORED_CODES]);
        if (!codes || codes->type != each->code_type)
            continue;
        *matrix = (stored_matrix){.storage = each};
        for (stored_part part = 0; part < STORED_PARTS; part++)
            matrix->parts[part] = find_part(tensors, name, each->endings[part]);
        if (each->endings[STORED_DIVISOR] && !matrix->parts[STORED_DIVISOR])
            continue;
        if (matrix->parts[STORED_SCALES] || *each->endings[STORED_CODES])
            return true;
    }
    return false;
}

uint64_t stored_matrix_rows(const stored_matrix *matrix)
{
    const uint64_t *shape = matrix->parts[STORED_CODES]->shape;
    integer_packing packing = matrix->storage->packing;
    return packing == PACKED_AWQ            ? 8 * shape[0]
           : packing_is_transposed(packing) ? shape[0]
                                            : shape[1];
}

/* ---- Checking ---- */

bool stored_part_missing(const stored_matrix *matrix, stored_part part, baton_error *error)
{
    const char *name = matrix->parts[STORED_CODES]->name;
    const char *own = matrix->storage->endings[STORED_CODES];
    const char *ending = matrix->storage->endings[part];
    return error_set(error, BATON_ERROR_MODEL, "the model has no tensor %.*s%s",
                     (int)stem_length(name, !*own && *ending == '.' ? WEIGHT : own), name, ending);
}

bool stored_part_misfits(const stored_matrix *matrix, stored_part part, baton_error *error)
{
    return error_set(error, BATON_ERROR_MODEL,
                     "tensor %s does not fit the matrix of %u x %u that the settings call for",
                     matrix->parts[part]->name, matrix->rows, matrix->columns);
}

bool stored_part_mistyped(const stored_matrix *matrix, stored_part part, baton_error *error)
{
    const tensor *found = matrix->parts[part];
    return error_set(error, BATON_ERROR_UNSUPPORTED,
                     "tensor %s is %s, which baton does not read beside codes in %s", found->name,
                     type_name(found->type), type_name(matrix->storage->code_type));
}

bool stored_part_check(const stored_matrix *matrix, stored_part part, size_t rows, size_t columns,
                       baton_error *error)
{
    const tensor *found = matrix->parts[part];
    return (found->shape[0] == columns && tensor_values(found) == rows * columns) ||
           stored_part_misfits(matrix, part, error);
}

/* The side of the tiles that `size` is cut into, where the last may be short; 0 if there is none.
 * At most one power of two gives that count, and other sides are refused with the config. */
static uint32_t tile_side(uint32_t size, uint64_t tiles)
{
    for (uint64_t side = 1; tiles > 1 && side < size; side *= 2) {
        if (divide_up(size, side) == tiles)
            return (uint32_t)side;
    }
    return tiles == 1 ? size : 0;
}

/* Scales may be one number, one for each member or row, or a matrix of tiles for each member.
 * ModelOpt puts a dimension of 1 after each of a matrix's own. */
bool stored_tiles_measure(stored_matrix *matrix, baton_error *error)
{
    const tensor *codes = matrix->parts[STORED_CODES];
    const tensor *scales = matrix->parts[STORED_SCALES];
    uint64_t count = tensor_values(scales);
    uint64_t members = count > 1 && codes->dimension_count == 3 ? codes->shape[2] : 1;
    bool is_matrix = scales->dimension_count >= MIN(codes->dimension_count, 3);
    bool is_padded = scales->dimension_count == 2 * codes->dimension_count;
    bool is_transposed = packing_is_transposed(matrix->storage->packing);
    uint64_t across = is_matrix ? scales->shape[is_padded || is_transposed] : 1;
    if (count == 0 || members == 0 || count % (members * across) || matrix->rows % members)
        return stored_part_misfits(matrix, STORED_SCALES, error);
    uint64_t down = count / members / across;
    matrix->member_rows = (uint32_t)(matrix->rows / members);
    matrix->tile_rows = tile_side(matrix->member_rows, down);
    matrix->tile_columns = tile_side(matrix->columns, across);
    matrix->row_tiles = (uint32_t)down;
    matrix->column_tiles = (uint32_t)across;
    return (matrix->tile_rows && matrix->tile_columns &&
            (is_matrix || down == 1 || matrix->tile_rows == 1)) ||
           stored_part_misfits(matrix, STORED_SCALES, error);
}

bool stored_matrix_measure(stored_matrix *matrix, uint32_t rows, uint32_t columns,
                           baton_error *error)
{
    matrix->rows = rows;
    matrix->columns = columns;
    if (!matrix->parts[STORED_SCALES])
        return stored_part_missing(matrix, STORED_SCALES, error);
    return matrix->storage->layout->measure(matrix, error);
}

/* ---- Reading ---- */

size_t stored_tile_index(const stored_matrix *matrix, size_t row, size_t tile)
{
    if (packing_is_transposed(matrix->storage->packing))
        return tile * matrix->rows + row;
    size_t down = matrix->tile_rows == 1 ? row
                                         : row / matrix->member_rows * matrix->row_tiles +
                                               row % matrix->member_rows / matrix->tile_rows;
    return down * matrix->column_tiles + tile;
}

float stored_number(const tensor *part, size_t index)
{
    const uint8_t *bytes = (const uint8_t *)part->data + type_bytes(part->type, index);
    float number;
    if (type_traits_of(part->type))
        type_decode(part->type, bytes, &number, 1);
    else
        number = float_from_e8m0(*bytes);
    return number;
}

static size_t part_bytes(const tensor *part)
{
    return part ? type_bytes(part->type, tensor_values(part)) : 0;
}

bool stored_matrix_is_transposed(const stored_matrix *matrix)
{
    return packing_is_transposed(matrix->storage->packing);
}

file_range stored_matrix_locate(const stored_matrix *matrix, stored_part part, size_t first_row,
                                size_t end_row)
{
    const tensor *found = matrix->parts[part];
    if (!found || (part == STORED_GROUPS ? !matrix->is_scattered : part > STORED_ZEROS))
        return (file_range){0};
    if (part == STORED_GROUPS || stored_matrix_is_transposed(matrix))
        return (file_range){found->data, part_bytes(found)};
    size_t first, end; /* In elements. */
    if (part == STORED_CODES) {
        first = tensor_values(found) / matrix->rows * first_row;
        end = tensor_values(found) / matrix->rows * end_row;
    } else if (part == STORED_ZEROS && matrix->storage->packing == PACKED_BY_ROW) {
        first = first_row * matrix->code_bits / 32 * matrix->column_tiles;
        end = divide_up(end_row * matrix->code_bits, 32) * matrix->column_tiles;
    } else {
        first = stored_tile_index(matrix, first_row, 0);
        end = stored_tile_index(matrix, end_row - 1, matrix->column_tiles);
    }
    return (file_range){(const uint8_t *)found->data + type_bytes(found->type, first),
                        type_bytes(found->type, end - first)};
}

size_t stored_matrix_bytes(const stored_matrix *matrix)
{
    size_t bytes = 0;
    for (stored_part part = 0; part < STORED_PARTS; part++)
        bytes += part_bytes(matrix->parts[part]);
    return bytes;
}

/* In a part that is not laid out by row, the share holds other rows' bytes. They stay readable,
 * and the shares of all the rows are still the whole part. */
void stored_matrix_forget(const stored_matrix *matrix, size_t first_row, size_t end_row)
{
    for (stored_part part = 0; part < STORED_PARTS; part++) {
        double bytes = (double)part_bytes(matrix->parts[part]);
        size_t start = (size_t)(bytes * ((double)first_row / matrix->rows));
        size_t end = (size_t)(bytes * ((double)end_row / matrix->rows));
        if (start < end)
            file_map_forget((const uint8_t *)matrix->parts[part]->data + start, end - start);
    }
}
