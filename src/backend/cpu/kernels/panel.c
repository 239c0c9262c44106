#include "backend/cpu/kernels/panel.h"

#include "base/numeric.h"

/* One row's four bytes of a word. */
typedef uint32_t quad;

size_t panel_bytes(tensor_type type, uint32_t columns, uint32_t width)
{
    if (!type_traits_of(type)->split)
        return type_bytes(type, columns) * width;
    block_coding coding = block_coding_of(type);
    return columns / (uint32_t)coding.values * panel_block_bytes(coding) * width;
}

INLINE quad in_each_byte(int value)
{
    return (quad)value * 0x01010101U;
}

/* Packs up to eight quads of one row, whose words are `word_bytes` apart. */
INLINE void pack_quads(const void *fields, int count, int bits, uint8_t *to, size_t word_bytes)
{
    quad quads[RUN_QUADS];
    quad words[RUN_QUADS] = {0};
    memcpy(quads, fields, (size_t)count * sizeof *quads);
    int low_bits = bits & ~1;
    UNROLLED
    for (int q = 0; q < count; q++) {
        if (bits == 1) {
            words[0] |= quads[q] >> 1 << q;
        } else if (bits != 6) {
            quad low = quads[q] & in_each_byte((1 << low_bits) - 1);
            words[q % low_bits] |= low << (q / low_bits * low_bits);
            if (bits != low_bits)
                words[low_bits] |= (quads[q] >> low_bits & in_each_byte(1)) << q;
        } else if (q % 4 < 3) {
            const quad *four = quads + (q & ~3);
            quad lacking = four[3] ^ four[0] >> 2 ^ four[1] >> 4 ^ four[2] >> 6;
            quad fourth = lacking << (2 + q % 4 * 2) & in_each_byte(0xC0);
            words[q / 4 * 3 + q % 4] = quads[q] | fourth;
        }
    }
    UNROLLED
    for (int word = 0; word < count * bits / 8; word++)
        memcpy(to + (size_t)word * word_bytes, &words[word], sizeof(quad));
}

static void pack_ternary(const uint8_t *codes, size_t row, size_t width, uint8_t *block)
{
    for (size_t word = 0; word < TERNARY_WORDS; word++, codes += TERNARY_DIGITS * sizeof(quad)) {
        uint8_t *to = block + ((word + 1) * width + row) * sizeof(quad);
        for (size_t byte = 0; byte < sizeof(quad); byte++) {
            unsigned number = 0;
            for (size_t digit = 0; digit < TERNARY_DIGITS; digit++)
                number = number * 3 + codes[digit * sizeof(quad) + byte];
            to[byte] = (uint8_t)((number * 256 + 242) / 243 - 128);
        }
    }
    for (size_t i = 0; i < 2; i++)
        block[2 * (width + row) + i] =
            (uint8_t)(codes[i] | codes[i + 4] << 2 | codes[i + 2] << 4 | codes[i + 6] << 6);
}

/* Packs the kernels' block that starts at value `first` of the file's. */
INLINE void pack_block(block_coding coding, const block_parts *parts, size_t first, size_t row,
                       size_t width, uint8_t *block)
{
    size_t word_bytes = width * sizeof(quad);
    if (coding.scales_are_e4m3)
        memcpy(block + 2 * row, parts->group_scales + first / (size_t)coding.group_values, 2);
    else
        memcpy(block + 2 * row, &parts->scale, 2);
    if (coding.is_ternary) {
        pack_ternary(parts->codes + first, row, width, block);
        return;
    }
    if (coding.minimum_is_f32)
        memcpy(block + 2 * width + 4 * row, &parts->f32_minimum, 4);
    else if (coding.has_minimum)
        memcpy(block + 2 * (width + row), &parts->minimum, 2);
    if (coding.group_bits) {
        int8_t numbers[2 * BLOCK_MAX_GROUPS];
        size_t groups = (size_t)(coding.values / coding.group_values);
        memcpy(numbers, parts->group_scales, groups);
        memcpy(numbers + groups, parts->group_minimums, groups);
        pack_quads(numbers, (int)panel_group_quads(coding), coding.group_bits,
                   block + panel_groups_offset(coding) * width + row * sizeof(quad), word_bytes);
    }
    uint8_t *codes = block + panel_codes_offset(coding) * width + row * sizeof(quad);
    for (int at = 0; at < coding.values; at += RUN_VALUES) {
        pack_quads(parts->codes + first + at, RUN_QUADS, coding.code_bits, codes, word_bytes);
        codes += (size_t)coding.code_bits * word_bytes;
    }
}

/* The bytes of `count` values of a row, in the run type. They may be in `converted`. A panel's
 * rows are too many streams for the hardware to follow, so the row's next strip is prefetched. */
static const uint8_t *read_values(const weight *source, uint32_t row, size_t column, size_t count,
                                  uint8_t *converted)
{
    const uint8_t *bytes =
        weight_read(source, MIN(row, source->rows - 1), column, count, converted);
    size_t strip_bytes = type_bytes(source->type, count);
    for (size_t line = 0; line < strip_bytes; line += LINE_BYTES)
        __builtin_prefetch(bytes + strip_bytes + line);
    if (source->run_type == source->type)
        return bytes;
    float values[BLOCK_MAX_VALUES];
    type_decode(source->type, bytes, values, count);
    type_encode(source->run_type, values, converted, count);
    return converted;
}

/* Goes in strips of 256 columns, so that the scattered writes stay in the cache. The first three
 * arguments are the run type and the size of its block in a file. */
INLINE void pack_rows(tensor_type type, size_t values, size_t bytes, const weight *source,
                      uint32_t first_row, uint32_t width, uint8_t *panel)
{
    const type_traits *traits = type_traits_of(type);
    block_coding coding = block_coding_of(type);
    size_t pieces = values / (size_t)coding.values;
    size_t piece_bytes = values == 1 ? bytes : panel_block_bytes(coding);
    block_parts parts = {0};
    for (size_t column = 0; column < source->columns; column += BLOCK_MAX_VALUES) {
        size_t count = MIN(source->columns - column, BLOCK_MAX_VALUES);
        size_t blocks = count / values;
        for (uint32_t row = 0; row < width; row++) {
            uint8_t converted[BLOCK_MAX_VALUES * sizeof(float)];
            const uint8_t *from = read_values(source, first_row + row, column, count, converted);
            for (size_t i = 0; i < blocks; i++) {
                uint8_t *to = panel + i * pieces * piece_bytes * width;
                if (values == 1) {
                    memcpy(to + row * bytes, from + i * bytes, bytes);
                    continue;
                }
                traits->split(from + i * bytes, &parts);
                for (size_t piece = 0; piece < pieces; piece++)
                    pack_block(coding, &parts, piece * (size_t)coding.values, row, width,
                               to + piece * piece_bytes * width);
            }
        }
        panel += blocks * pieces * piece_bytes * width;
    }
}

void panel_pack(const weight *source, uint32_t first_row, uint32_t width, uint8_t *panel)
{
#define BLOCK_CASE(name, id, values, bytes, ...)                                \
    case TYPE_##name:                                                           \
        pack_rows(TYPE_##name, values, bytes, source, first_row, width, panel); \
        break;
#define FLOAT_CASE(name, id, bytes, decoder) BLOCK_CASE(name, id, 1, bytes, decoder)

    switch (source->run_type) {
        TENSOR_TYPES(FLOAT_CASE, BLOCK_CASE, BLOCK_CASE, NO_ROW, NO_ROW)
    default:
        break;
    }
}
