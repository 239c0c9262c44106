#include "format/storage.h"

#include "base/numeric.h"
#include "base/os/file_map.h"

/* The codes have neighbours in one byte, where a block has value i with value i + 16. */
static void assemble_mxfp4(const stored_matrix *matrix, size_t row, size_t column, size_t count,
                           uint8_t *restrict blocks)
{
    size_t first = row * matrix->columns + column;
    const uint8_t *codes = (const uint8_t *)matrix->parts[0]->data + first / 2;
    const uint8_t *scales = (const uint8_t *)matrix->parts[1]->data + first / 32;
    for (size_t block = 0; block < count / 32; block++) {
        *blocks++ = scales[block];
        for (size_t i = 0; i < 8; i++) {
            uint8_t early = codes[16 * block + i];
            uint8_t late = codes[16 * block + i + 8];
            *blocks++ = (uint8_t)((early & 15) | late << 4);
            *blocks++ = (uint8_t)(early >> 4 | (late & 0xF0));
        }
    }
}

static const weight_storage storages[] = {
    {.method = "mxfp4",
     .type = TYPE_MXFP4,
     .assemble = assemble_mxfp4,
     .part_count = 2,
     .parts = {{"_blocks", TYPE_U8, 1, 2}, {"_scales", TYPE_U8, 1, 32}}},
};

const weight_storage *storage_next(const char *method, const weight_storage *previous)
{
    for (size_t i = previous ? (size_t)(previous - storages) + 1 : 0; i < COUNT_OF(storages); i++) {
        if (!method || strcmp(method, storages[i].method) == 0)
            return &storages[i];
    }
    return NULL;
}

/* Of the matrix's first `rows` rows. */
static size_t part_bytes(const stored_matrix *matrix, uint32_t index, size_t rows)
{
    const storage_part *part = &matrix->storage->parts[index];
    return type_bytes(part->type, divide_up(rows, part->tile_rows) *
                                      divide_up(matrix->columns, part->tile_columns));
}

bool stored_matrix_check(const stored_matrix *matrix, baton_error *error)
{
    const type_traits *traits = type_traits_of(matrix->storage->type);
    if (matrix->columns % traits->block_values != 0)
        return error_set(error, BATON_ERROR_MODEL, "%s cannot hold rows of %u values", traits->name,
                         matrix->columns);
    for (uint32_t i = 0; i < matrix->storage->part_count; i++) {
        const tensor *part = matrix->parts[i];
        size_t count = part->shape[0] * part->shape[1] * part->shape[2] * part->shape[3];
        size_t needed = part_bytes(matrix, i, matrix->rows);
        if (part->type != matrix->storage->parts[i].type || type_bytes(part->type, count) != needed)
            return error_set(error, BATON_ERROR_MODEL,
                             "tensor %s is not the %zu bytes of %s that the settings call for",
                             part->name, needed, traits->name);
    }
    return true;
}

size_t stored_matrix_bytes(const stored_matrix *matrix)
{
    size_t bytes = 0;
    for (uint32_t i = 0; i < matrix->storage->part_count; i++)
        bytes += part_bytes(matrix, i, matrix->rows);
    return bytes;
}

/* In a part that is not laid out by row, the share holds other rows' bytes. They stay readable,
 * and the shares of all the rows are still the whole part. */
void stored_matrix_forget(const stored_matrix *matrix, size_t first_row, size_t end_row)
{
    for (uint32_t i = 0; i < matrix->storage->part_count; i++) {
        size_t start = part_bytes(matrix, i, first_row);
        file_map_forget((const uint8_t *)matrix->parts[i]->data + start,
                        part_bytes(matrix, i, end_row) - start);
    }
}
