#include "backend/cpu/kernels/kv_page.h"

#include "format/blocks.h"
#include "format/half.h"

static uint32_t element_bytes(kv_type type)
{
    return type == KV_F32 ? 4 : type == KV_F16 ? 2 : 1;
}

static uint32_t scales_bytes(kv_type type, uint32_t size)
{
    return type == KV_Q8_0 ? (uint32_t)divide_up(size, KV_SCALE_VALUES) * PAGE_TOKENS * 2 : 0;
}

kv_layout kv_layout_of(kv_shape shape, uint32_t width, kv_type key_type, kv_type value_type)
{
    kv_layout layout = {.key_type = key_type,
                        .value_type = value_type,
                        .width = width,
                        .key_size = shape.key_size,
                        .value_size = shape.value_size,
                        .padded_size = (uint32_t)round_up(shape.value_size, width)};
    layout.key_scales = shape.key_size * PAGE_TOKENS * element_bytes(key_type);
    layout.values = layout.key_scales + scales_bytes(key_type, shape.key_size);
    layout.value_scales =
        layout.values + layout.padded_size * PAGE_TOKENS * element_bytes(value_type);
    layout.bytes = layout.value_scales + scales_bytes(value_type, shape.value_size);
    return layout;
}

typedef union {
    uint16_t halves[MAX_HEAD_SIZE];
    uint8_t bytes[MAX_HEAD_SIZE];
} stored_head;

/* Converts a head, padded with zeros, and writes its scales if it has any. */
static void convert(kv_type type, const float *restrict head, size_t size, size_t padded_size,
                    stored_head *restrict stored, uint8_t *slot_scales)
{
    if (type == KV_F16) {
        for (size_t i = 0; i < size; i++)
            stored->halves[i] = float_to_half(float_saturate_as_half(head[i]));
        memset(stored->halves + size, 0, (padded_size - size) * 2);
        return;
    }
    for (size_t at = 0; at < size; at += KV_SCALE_VALUES) {
        float values[KV_SCALE_VALUES] = {0};
        uint8_t block[2 + KV_SCALE_VALUES];
        memcpy(values, head + at, MIN(size - at, KV_SCALE_VALUES) * sizeof(float));
        for (size_t i = 0; i < KV_SCALE_VALUES; i++)
            values[i] = float_saturate_as_half(values[i]);
        encode_q8_0(values, block);
        memcpy(slot_scales + at / KV_SCALE_VALUES * PAGE_TOKENS * 2, block, 2);
        memcpy(stored->bytes + at, block + 2, KV_SCALE_VALUES);
    }
}

void kv_page_write(const kv_layout *layout, uint8_t *part, uint32_t slot, const float *key,
                   const float *value)
{
    size_t width = layout->width;
    size_t size = layout->key_size;
    stored_head stored;

    convert(layout->key_type, key, size, size, &stored, part + layout->key_scales + 2 * slot);
    size_t lane = slot / width * size * width + slot % width;
    for (size_t i = 0; i < size; i++) {
        if (layout->key_type == KV_F16)
            memcpy(part + 2 * (lane + i * width), &stored.halves[i], 2);
        else
            part[lane + i * width] = stored.bytes[i];
    }

    convert(layout->value_type, value, layout->value_size, layout->padded_size, &stored,
            part + layout->value_scales + 2 * slot);
    size_t bytes = element_bytes(layout->value_type);
    for (size_t at = 0; at < layout->padded_size; at += width)
        memcpy(part + layout->values + (at * PAGE_TOKENS + slot * width) * bytes,
               (const uint8_t *)&stored + at * bytes, width * bytes);
}
