#include "compute/weight.h"

#include "base/numeric.h"
#include "base/os/file_map.h"

enum {
    STRIP_VALUES = 256, /* A whole number of blocks of every type. */
    MXFP4_VALUES = 32,
    MXFP4_CODE_BYTES = MXFP4_VALUES / 2,
};

static size_t row_start(const weight *source, size_t row)
{
    return row *
           (source->row_stride ? source->row_stride : type_bytes(source->type, source->columns));
}

const uint8_t *weight_row(const weight *source, size_t row)
{
    return (const uint8_t *)source->data + row_start(source, row);
}

/* Safetensors has neighbours in one byte; a block has value i with value i + 16. */
static void gather_mxfp4(const weight *source, size_t first_block, size_t blocks,
                         uint8_t *restrict to)
{
    for (size_t block = first_block; block < first_block + blocks; block++) {
        const uint8_t *codes = (const uint8_t *)source->data + block * MXFP4_CODE_BYTES;
        *to++ = source->block_scales[block];
        for (size_t i = 0; i < MXFP4_CODE_BYTES / 2; i++) {
            uint8_t early = codes[i];
            uint8_t late = codes[i + MXFP4_CODE_BYTES / 2];
            *to++ = (uint8_t)((early & 15) | late << 4);
            *to++ = (uint8_t)(early >> 4 | (late & 0xF0));
        }
    }
}

static inline void gather_elements(const uint8_t *from, size_t stride, size_t count, size_t size,
                                   uint8_t *restrict to)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * size, from + i * stride, size);
}

const uint8_t *weight_read(const weight *source, size_t row, size_t column, size_t count,
                           uint8_t *spare)
{
    const uint8_t *start = weight_row(source, row);
    size_t stride = source->column_stride;
    if (source->block_scales)
        gather_mxfp4(source, row_start(source, row) / MXFP4_CODE_BYTES + column / MXFP4_VALUES,
                     count / MXFP4_VALUES, spare);
    else if (!stride)
        return start + type_bytes(source->type, column);
    else if (source->type == TYPE_F32)
        gather_elements(start + column * stride, stride, count, sizeof(float), spare);
    else
        gather_elements(start + column * stride, stride, count, sizeof(uint16_t), spare);
    return spare;
}

void weight_decode(const weight *source, size_t row, float *values)
{
    for (size_t at = 0; at < source->columns; at += STRIP_VALUES) {
        uint8_t spare[STRIP_VALUES * sizeof(float)];
        size_t count = MIN(source->columns - at, STRIP_VALUES);
        type_decode(source->type, weight_read(source, row, at, count, spare), values + at, count);
    }
    for (size_t i = 0; source->offset != 0 && i < source->columns; i++)
        values[i] += source->offset;
}

void weight_advance(weight *view, size_t bytes)
{
    view->data = (const uint8_t *)view->data + bytes;
    if (view->block_scales)
        view->block_scales += bytes / MXFP4_CODE_BYTES;
}

void weight_forget_rows(const weight *source, uint32_t first, uint32_t end)
{
    const uint8_t *start = weight_row(source, first);
    size_t last_row_bytes = source->column_stride  ? (source->columns - 1) * source->column_stride
                            : source->block_scales ? source->columns / 2
                                                   : type_bytes(source->type, source->columns);
    if (source->mapped)
        file_map_forget(start, (size_t)(weight_row(source, end - 1) - start) + last_row_bytes);
}
