#include "format/recode.h"

#include "format/blocks.h"
#include "format/half.h"

static uint8_t *put_half(uint8_t *to, float value)
{
    uint16_t half = float_to_half(value);
    memcpy(to, &half, sizeof half);
    return to + sizeof half;
}

static uint8_t *put_fifth_bits(uint8_t *to, const uint8_t *codes)
{
    uint32_t bits = 0;
    for (int i = 0; i < 32; i++)
        bits |= (uint32_t)(codes[i] >> 4) << i;
    memcpy(to, &bits, sizeof bits);
    return to + sizeof bits;
}

void block_write(tensor_type type, float scale, float minimum, const uint8_t *restrict codes,
                 uint8_t *restrict block)
{
    block_coding coding = block_coding_of(type);
    block = put_half(block, scale);
    if (coding.minimum_is_f32) {
        minimum -= scale * (float)coding.offset;
        memcpy(block, &minimum, sizeof minimum);
        memcpy(block + sizeof minimum, codes, (size_t)coding.values);
    } else if (type == TYPE_Q8_0) {
        for (int i = 0; i < 32; i++)
            block[i] = codes[i] ^ 0x80;
    } else if (type == TYPE_Q2_0) {
        for (int i = 0; i < 16; i++, codes += 4)
            block[i] = (uint8_t)(codes[0] | codes[1] << 2 | codes[2] << 4 | codes[3] << 6);
    } else {
        block = coding.has_minimum ? put_half(block, -minimum) : block;
        block = type == TYPE_Q5_1 ? put_fifth_bits(block, codes) : block;
        for (int i = 0; i < 16; i++)
            block[i] = (uint8_t)((codes[i] & 15) | codes[i + 16] << 4);
    }
}

tensor_type type_stand_in(tensor_type type)
{
    block_coding coding = block_coding_of(type);
    if (type == TYPE_F8_E4M3)
        return TYPE_F16;
    if (coding.scales_are_e4m3)
        return TYPE_Q8_0;
    if (coding.minimum_is_f32)
        return coding.code_bits <= 4 ? TYPE_Q4_1 : coding.code_bits == 5 ? TYPE_Q5_1 : TYPE_Q8_0;
    if (coding.offset == 1)
        return type == TYPE_Q2_0 ? TYPE_Q4_0 : TYPE_Q2_0;
    return type;
}

/* One block into several that are no larger. */
static void block_recode(tensor_type from, const uint8_t *block, tensor_type to, uint8_t *converted)
{
    block_parts parts = {0};
    type_traits_of(from)->split(block, &parts);
    uint32_t values = type_traits_of(from)->block_values;
    int raised = block_coding_of(to).offset - block_coding_of(from).offset;
    for (uint32_t i = 0; i < values; i++)
        parts.codes[i] = (uint8_t)(parts.codes[i] + raised);
    for (uint32_t at = 0; at < values; at += type_traits_of(to)->block_values)
        block_write(to, float_from_half(parts.scale), parts.f32_minimum, parts.codes + at,
                    converted + type_bytes(to, at));
}

/* Integers of six or eight bits go into Q8_0 as they are only if they have no minimum. */
static bool block_fits(tensor_type from, const uint8_t *block, tensor_type to)
{
    if (!block_coding_of(from).minimum_is_f32)
        return block_coding_of(from).offset == 1;
    float minimum;
    memcpy(&minimum, block + 2, sizeof minimum);
    return to != TYPE_Q8_0 || minimum == 0;
}

void type_convert(tensor_type from, const uint8_t *bytes, tensor_type to, uint8_t *converted,
                  size_t count)
{
    if (from == to) {
        memcpy(converted, bytes, type_bytes(from, count));
        return;
    }
    const type_traits *traits = type_traits_of(from);
    size_t step = traits->split ? traits->block_values : count;
    for (size_t at = 0; at < count; at += step) {
        const uint8_t *block = bytes + type_bytes(from, at);
        uint8_t *out = converted + type_bytes(to, at);
        if (block_fits(from, block, to)) {
            block_recode(from, block, to, out);
            continue;
        }
        float values[BLOCK_MAX_VALUES];
        type_decode(from, block, values, step);
        if (to != TYPE_F16)
            type_encode(to, values, out, step);
        for (size_t i = 0; to == TYPE_F16 && i < step; i++)
            out = put_half(out, values[i]);
    }
}
