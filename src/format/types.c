#include "format/tensor.h"

#include "format/blocks.h"
#include "format/half.h"

/* A row with only a name is a type that baton does not run. */
static const type_traits types[] = {
    [TYPE_F32] = {"F32", 1, 4, NULL, NULL},
    [TYPE_F16] = {"F16", 1, 2, NULL, NULL},
    [TYPE_BF16] = {"BF16", 1, 2, NULL, NULL},
    [TYPE_Q4_0] = {"Q4_0", 32, 18, split_q4_0, encode_q4_0},
    [TYPE_Q4_1] = {"Q4_1", 32, 20, split_q4_1, NULL},
    [TYPE_Q5_0] = {"Q5_0", 32, 22, split_q5_0, NULL},
    [TYPE_Q5_1] = {"Q5_1", 32, 24, split_q5_1, NULL},
    [TYPE_Q8_0] = {"Q8_0", 32, 34, split_q8_0, encode_q8_0},
    [TYPE_IQ4_NL] = {"IQ4_NL", 32, 18, split_q4_0, NULL},
    [TYPE_MXFP4] = {"MXFP4", 32, 17, split_mxfp4, NULL},
    [TYPE_Q2_K] = {"Q2_K", 256, 84, split_q2_k, NULL},
    [TYPE_Q3_K] = {"Q3_K", 256, 110, split_q3_k, NULL},
    [TYPE_Q4_K] = {"Q4_K", 256, 144, split_q4_k, NULL},
    [TYPE_Q5_K] = {"Q5_K", 256, 176, split_q5_k, NULL},
    [TYPE_Q6_K] = {"Q6_K", 256, 210, split_q6_k, NULL},
    [TYPE_IQ4_XS] = {"IQ4_XS", 256, 136, split_iq4_xs, NULL},
    [TYPE_IQ3_S] = {"IQ3_S", 256, 110, split_iq3_s, NULL},
    [TYPE_IQ3_XXS] = {"IQ3_XXS", 256, 98, split_iq3_xxs, NULL},
    [TYPE_IQ2_S] = {"IQ2_S", 256, 82, split_iq2_s, NULL},
    [TYPE_IQ2_XS] = {"IQ2_XS", 256, 74, split_iq2_xs, NULL},
    [TYPE_IQ2_XXS] = {"IQ2_XXS", 256, 66, split_iq2_xxs, NULL},
    [TYPE_IQ1_M] = {"IQ1_M", 256, 56, split_iq1_m, NULL},
    [TYPE_IQ1_S] = {"IQ1_S", 256, 50, split_iq1_s, NULL},
    [9] = {.name = "Q8_1"},
    [15] = {.name = "Q8_K"},
    [24] = {.name = "I8"},
    [25] = {.name = "I16"},
    [26] = {.name = "I32"},
    [27] = {.name = "I64"},
    [28] = {.name = "F64"},
    [31] = {.name = "Q4_0_4_4"},
    [32] = {.name = "Q4_0_4_8"},
    [33] = {.name = "Q4_0_8_8"},
    [34] = {.name = "TQ1_0"},
    [35] = {.name = "TQ2_0"},
    [40] = {.name = "NVFP4"},
    [41] = {.name = "Q1_0"},
    [TYPE_U8] = {.name = "U8"},
    [TYPE_OTHER] = {.name = "of an integer, boolean or F64 dtype"},
};

const type_traits *type_traits_of(uint32_t type)
{
    return type < COUNT_OF(types) && types[type].block_values ? &types[type] : NULL;
}

const char *type_name(uint32_t type)
{
    return type < COUNT_OF(types) ? types[type].name : NULL;
}

size_t type_bytes(tensor_type type, size_t count)
{
    return count / types[type].block_values * types[type].block_bytes;
}

static void decode_halves(bool bf16, const uint8_t *restrict bytes, float *restrict values,
                          size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, bytes + 2 * i, sizeof bits);
        values[i] = bf16 ? float_from_bf16(bits) : float_from_half(bits);
    }
}

static void join_parts(const block_coding *coding, const block_parts *parts, float *values)
{
    float scale =
        coding->scale_is_bf16 ? float_from_bf16(parts->scale) : float_from_half(parts->scale);
    for (int group = 0; group * coding->group_values < coding->values; group++) {
        float step = scale * block_unit(*coding) * (float)parts->group_scales[group];
        float minimum = float_from_half(parts->minimum) * (float)parts->group_minimums[group];
        for (int i = group * coding->group_values; i < (group + 1) * coding->group_values; i++) {
            int level = coding->levels ? coding->levels[parts->codes[i]] : parts->codes[i];
            values[i] = step * (float)(level - coding->offset) - minimum;
        }
    }
}

void type_decode(tensor_type type, const void *bytes, float *values, size_t count)
{
    const type_traits *traits = &types[type];
    if (type == TYPE_F32) {
        memcpy(values, bytes, count * sizeof *values);
    } else if (!traits->split) {
        decode_halves(type == TYPE_BF16, bytes, values, count);
    } else {
        block_coding coding = block_coding_of(type);
        block_parts parts = {.group_scales = {1}, .group_minimums = {1}};
        for (size_t i = 0; i < count / traits->block_values; i++) {
            traits->split((const uint8_t *)bytes + i * traits->block_bytes, &parts);
            join_parts(&coding, &parts, values + i * traits->block_values);
        }
    }
}

void type_encode(tensor_type type, const float *values, void *bytes, size_t count)
{
    const type_traits *traits = &types[type];
    for (size_t i = 0; i < count / traits->block_values; i++)
        traits->encode(values + i * traits->block_values,
                       (uint8_t *)bytes + i * traits->block_bytes);
}
