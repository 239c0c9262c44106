#include "backend/cpu/common/repack.h"

#include "base/numeric.h"

enum {
    QUAD_BYTES = 4,
    STRIP_ROW_BYTES = 2 * BLOCK_MAX_VALUES, /* No block type takes as much as two bytes a value. */
};

/* ---- Blocks that are split first ---- */

static void pack_ternary(const uint8_t *codes, size_t row, size_t width, uint8_t *block)
{
    for (size_t word = 0; word < TERNARY_WORDS; word++, codes += TERNARY_DIGITS * QUAD_BYTES) {
        uint8_t *to = block + ((word + 1) * width + row) * QUAD_BYTES;
        for (size_t byte = 0; byte < QUAD_BYTES; byte++) {
            unsigned number = 0;
            for (size_t digit = 0; digit < TERNARY_DIGITS; digit++)
                number = number * 3 + codes[digit * QUAD_BYTES + byte];
            to[byte] = (uint8_t)((number * 256 + 242) / 243 - 128);
        }
    }
    for (size_t i = 0; i < 2; i++)
        block[2 * (width + row) + i] =
            (uint8_t)(codes[i] | codes[i + 4] << 2 | codes[i + 2] << 4 | codes[i + 6] << 6);
}

/* Packs the kernels' block that starts at value `first` of the file's. */
static void pack_parts(const cpu_kernels *kernels, const block_coding *coding,
                       const block_parts *rows, size_t first, uint8_t *block)
{
    size_t width = kernels->panel_rows;
    int8_t numbers[PANEL_MAX_ROWS][2 * BLOCK_MAX_GROUPS];
    for (size_t row = 0; row < width; row++) {
        const block_parts *parts = &rows[row];
        if (coding->scales_are_e4m3)
            memcpy(block + 2 * row, parts->group_scales + first / (size_t)coding->group_values, 2);
        else
            memcpy(block + 2 * row, &parts->scale, 2);
        if (coding->is_ternary)
            pack_ternary(parts->codes + first, row, width, block);
        else if (coding->minimum_is_f32)
            memcpy(block + 2 * width + 4 * row, &parts->f32_minimum, 4);
        else if (coding->has_minimum)
            memcpy(block + 2 * (width + row), &parts->minimum, 2);
        if (coding->group_bits) {
            memcpy(numbers[row], parts->group_scales, BLOCK_MAX_GROUPS);
            memset(numbers[row] + BLOCK_MAX_GROUPS, 0, BLOCK_MAX_GROUPS);
            memcpy(numbers[row] + coding->values / coding->group_values, parts->group_minimums,
                   BLOCK_MAX_GROUPS);
        }
    }
    if (coding->group_bits)
        kernels->pack_quads(coding->group_bits, (const uint8_t *)numbers, sizeof *numbers,
                            panel_group_quads(*coding),
                            block + panel_groups_offset(*coding) * width);
    if (!coding->is_ternary)
        kernels->pack_quads(coding->code_bits, rows->codes + first, sizeof *rows,
                            (size_t)coding->values / QUAD_BYTES,
                            block + panel_codes_offset(*coding) * width);
}

static void pack_blocks(const cpu_kernels *kernels, tensor_type type, const uint8_t *from,
                        size_t stride, size_t columns, uint8_t *panel)
{
    const type_traits *traits = type_traits_of(type);
    size_t blocks = columns / traits->block_values;
    if (kernels->pack_blocks(type, from, stride, blocks, panel))
        return;
    block_coding coding = block_coding_of(type);
    block_parts rows[PANEL_MAX_ROWS] = {0};
    for (size_t i = 0; i < blocks; i++, from += traits->block_bytes) {
        for (size_t row = 0; row < kernels->panel_rows; row++)
            traits->split(from + row * stride, &rows[row]);
        for (size_t first = 0; first < traits->block_values; first += (size_t)coding.values) {
            pack_parts(kernels, &coding, rows, first, panel);
            panel += panel_block_bytes(coding) * kernels->panel_rows;
        }
    }
}

/* ---- Rows that must be gathered or converted ---- */

/* The bytes of `count` values of a row, in the run type. They may be in `converted`. A panel's
 * rows are too many streams for the hardware to follow, so the row's next strip is prefetched. */
static const uint8_t *read_values(const weight *source, uint32_t row, size_t column, size_t count,
                                  uint8_t *converted)
{
    const uint8_t *bytes =
        weight_read(source, MIN(row, source->rows - 1), column, count, converted);
    size_t strip_bytes = type_bytes(source->type, count);
    prefetch_to_read(bytes + strip_bytes, strip_bytes);
    if (source->run_type == source->type)
        return bytes;
    float values[BLOCK_MAX_VALUES];
    type_decode(source->type, bytes, values, count);
    type_encode(source->run_type, values, converted, count);
    return converted;
}

INLINE void scatter(const uint8_t *from, size_t count, size_t size, size_t stride, uint8_t *to)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * stride, from + i * size, size);
}

/* A strip has few enough columns that the scattered writes stay in the cache. */
static void pack_strip(const cpu_kernels *kernels, const weight *source, uint32_t first_row,
                       size_t column, size_t count, uint8_t *panel)
{
    size_t width = kernels->panel_rows;
    size_t row_bytes = type_bytes(source->run_type, count);
    bool has_blocks = type_traits_of(source->run_type)->split != NULL;
    uint8_t strip[PANEL_MAX_ROWS][STRIP_ROW_BYTES];
    for (uint32_t row = 0; row < width; row++) {
        uint8_t converted[BLOCK_MAX_VALUES * sizeof(float)];
        const uint8_t *from = read_values(source, first_row + row, column, count, converted);
        if (has_blocks)
            memcpy(strip[row], from, row_bytes);
        else if (row_bytes == 4 * count) /* A constant size makes each copy one instruction. */
            scatter(from, count, 4, 4 * width, panel + 4 * (size_t)row);
        else if (row_bytes == 2 * count)
            scatter(from, count, 2, 2 * width, panel + 2 * (size_t)row);
        else
            scatter(from, count, 1, width, panel + row);
    }
    if (has_blocks)
        pack_blocks(kernels, source->run_type, strip[0], sizeof *strip, count, panel);
}

void panel_pack(const cpu_kernels *kernels, const weight *source, uint32_t first_row,
                uint8_t *panel)
{
    uint32_t width = kernels->panel_rows;
    tensor_type type = source->run_type;
    if (source->data && type == source->type && type_traits_of(type)->split &&
        first_row + width <= source->rows) {
        weight rows = weight_rows(source, first_row, width, 1);
        for (uint32_t row = 0; source->mapped && row < width; row++)
            prefetch_to_read((const uint8_t *)rows.data + row * rows.row_stride,
                             type_bytes(type, rows.columns));
        pack_blocks(kernels, type, rows.data, rows.row_stride, rows.columns, panel);
        return;
    }
    size_t strip_bytes = panel_bytes(type, BLOCK_MAX_VALUES, width);
    for (size_t at = 0; at < source->columns; at += BLOCK_MAX_VALUES, panel += strip_bytes)
        pack_strip(kernels, source, first_row, at, MIN(source->columns - at, BLOCK_MAX_VALUES),
                   panel);
}
