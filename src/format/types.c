#include "format/types.h"

#include "format/blocks.h"
#include "format/half.h"

static void decode_f32(const uint8_t *bytes, float *values, size_t count)
{
    memcpy(values, bytes, count * sizeof *values);
}

static void decode_f16(const uint8_t *restrict bytes, float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, bytes + 2 * i, sizeof bits);
        values[i] = float_from_half(bits);
    }
}

static void decode_bf16(const uint8_t *restrict bytes, float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, bytes + 2 * i, sizeof bits);
        values[i] = float_from_bf16(bits);
    }
}

static void decode_e4m3(const uint8_t *restrict bytes, float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = float_from_e4m3(bytes[i]);
}

#define FLOAT_ROW(type, id, bytes, decoder) [id] = {#type, 1, bytes, .decode = (decoder)},
#define BLOCK_ROW(type, id, values, bytes, splitter, encoder, ...) \
    [id] = {#type, values, bytes, .split = (splitter), .encode = (encoder)},
#define SHARED_ROW(type, id, values, bytes, splitter, coded_as) \
    [id] = {#type, values, bytes, .split = (splitter)},
#define RAW_ROW(type, id, bytes) [id] = {#type, 1, .block_bytes = (bytes)},
#define REFUSED_ROW(type, id) [id] = {.name = #type},

static const type_traits types[] = {
    TENSOR_TYPES(FLOAT_ROW, BLOCK_ROW, SHARED_ROW, RAW_ROW, REFUSED_ROW)};

/* A row that the kernels could not follow does not compile. */
#define CHECK_SIZE(type, id, values, ...)                                  \
    _Static_assert((values) % 32 == 0 && BLOCK_MAX_VALUES % (values) == 0, \
                   #type ": a block must have 32, 64, 128 or 256 values");
#define CHECK_CODING(type, id, values, bytes, splitter, encoder, group_values, code_bits,     \
                     group_bits, ...)                                                         \
    CHECK_SIZE(type, id, values, bytes)                                                       \
    _Static_assert((code_bits) >= 1 && (code_bits) <= 8 && (code_bits) != 7,                  \
                   #type ": a code must have 1 to 6 bits, or 8");                             \
    _Static_assert((group_values) == 32 || (group_values) == 16,                              \
                   #type ": a group must have 16 or 32 values");                              \
    _Static_assert((group_bits) == 0 || ((values) == BLOCK_MAX_VALUES && (group_bits) >= 4 && \
                                         (group_bits) <= 8 && (group_bits) % 2 == 0),         \
                   #type ": groups' scales must have 4, 6 or 8 bits, in a block of 256 values");
TENSOR_TYPES(NO_ROW, CHECK_CODING, CHECK_SIZE, NO_ROW, NO_ROW)

const type_traits *type_traits_of(tensor_type type)
{
    return types[type].decode || types[type].split ? &types[type] : NULL;
}

const char *type_name(tensor_type type)
{
    return types[type].name;
}

bool type_from_gguf(uint32_t id, tensor_type *type)
{
    if (id >= BEYOND_GGUF || !types[id].name)
        return false;
    *type = id;
    return true;
}

bool type_from_safetensors(const char *dtype, tensor_type *type)
{
    for (uint32_t id = 0; id < COUNT_OF(types); id++) {
        if (types[id].block_values == 1 && strcmp(dtype, types[id].name) == 0) {
            *type = id;
            return true;
        }
    }
    return false;
}

size_t type_bytes(tensor_type type, size_t count)
{
    return count / types[type].block_values * types[type].block_bytes;
}

static void join_parts(const block_coding *coding, const block_parts *parts, int count,
                       float *values)
{
    float scale =
        coding->scale_is_bf16 ? float_from_bf16(parts->scale) : float_from_half(parts->scale);
    for (int group = 0; group * coding->group_values < count; group++) {
        float group_scale = coding->group_bits ? (float)parts->group_scales[group] : 1;
        float group_minimum = coding->group_bits ? (float)parts->group_minimums[group] : 1;
        if (coding->scales_are_e4m3)
            scale = float_from_e4m3((uint8_t)parts->group_scales[group]);
        float step = scale * block_unit(*coding) * group_scale;
        float minimum = coding->minimum_is_f32 ? parts->f32_minimum
                                               : float_from_half(parts->minimum) * group_minimum;
        for (int i = group * coding->group_values; i < (group + 1) * coding->group_values; i++) {
            int level = coding->levels ? coding->levels[parts->codes[i]] : parts->codes[i];
            values[i] = step * (float)(level - coding->offset) - minimum;
        }
    }
}

void type_decode(tensor_type type, const void *bytes, float *values, size_t count)
{
    const type_traits *traits = &types[type];
    if (traits->decode) {
        traits->decode(bytes, values, count);
        return;
    }
    block_coding coding = block_coding_of(type);
    block_parts parts = {0};
    for (size_t i = 0; i < count / traits->block_values; i++) {
        traits->split((const uint8_t *)bytes + i * traits->block_bytes, &parts);
        join_parts(&coding, &parts, (int)traits->block_values, values + i * traits->block_values);
    }
}

void type_encode(tensor_type type, const float *values, void *bytes, size_t count)
{
    const type_traits *traits = &types[type];
    for (size_t i = 0; i < count / traits->block_values; i++)
        traits->encode(values + i * traits->block_values,
                       (uint8_t *)bytes + i * traits->block_bytes);
}
