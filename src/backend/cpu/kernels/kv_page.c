#include "backend/cpu/kernels/kv_page.h"

#include "format/blocks.h"
#include "format/half.h"

kv_layout kv_layout_of(kv_shape shape, kv_type key_type, kv_type value_type)
{
    kv_layout layout = {.key_type = key_type,
                        .value_type = value_type,
                        .key_size = shape.key_size,
                        .value_size = shape.value_size,
                        .padded_size = (uint32_t)round_up(shape.value_size, STRIP_LANES)};
    layout.key_scales = PAGE_TOKENS * (uint32_t)kv_element_bytes(key_type, shape.key_size);
    layout.values =
        layout.key_scales + PAGE_TOKENS * (uint32_t)kv_scale_bytes(key_type, shape.key_size);
    layout.value_scales =
        layout.values + PAGE_TOKENS * (uint32_t)kv_element_bytes(value_type, layout.padded_size);
    layout.bytes =
        layout.value_scales + PAGE_TOKENS * (uint32_t)kv_scale_bytes(value_type, shape.value_size);
    return layout;
}

typedef union {
    float floats[MAX_HEAD_SIZE];
    uint16_t halves[MAX_HEAD_SIZE];
    uint8_t bytes[MAX_HEAD_SIZE];
} stored_head;

/* Converts a head, padded with zeros, and writes its scales if it has any. */
static void convert(kv_type type, const float *restrict head, size_t size, size_t padded_size,
                    stored_head *restrict stored, uint8_t *slot_scales)
{
    if (type == KV_F32) {
        memcpy(stored->floats, head, size * sizeof *head);
        memset(stored->floats + size, 0, (padded_size - size) * sizeof *head);
        return;
    }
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
        (type == KV_Q8_0 ? encode_q8_0 : encode_q4_0)(values, block);
        memcpy(slot_scales + at / KV_SCALE_VALUES * PAGE_TOKENS * 2, block, 2);
        if (type == KV_Q8_0)
            memcpy(stored->bytes + at, block + 2, KV_SCALE_VALUES);
        for (size_t i = 0; type == KV_Q4_0 && i < KV_SCALE_VALUES / 2; i++)
            stored->bytes[at / 2 + i] = block[2 + i] ^ 0x88; /* From an offset to a sign. */
    }
}

/* Both take the size of an element, the head and its size in bytes, and the page's strips. */
INLINE void key_scatter(size_t unit, const uint8_t *restrict key, size_t bytes,
                        uint8_t *restrict strips, size_t slot)
{
    uint8_t *lane = strips + slot / STRIP_LANES * STRIP_LANES * bytes + slot % STRIP_LANES * unit;
    for (size_t at = 0; at < bytes; at += unit)
        memcpy(lane + at * STRIP_LANES, key + at, unit);
}

INLINE void value_cut(size_t unit, const uint8_t *restrict value, size_t bytes,
                      uint8_t *restrict strips, size_t slot)
{
    for (size_t at = 0; at < bytes; at += STRIP_LANES * unit)
        memcpy(strips + at * PAGE_TOKENS + slot * STRIP_LANES * unit, value + at,
               STRIP_LANES * unit);
}

/* Calls `function` with the size of the type's elements as a constant. */
#define WITH_UNIT(type, function, ...)             \
    ((type) == KV_F32   ? function(4, __VA_ARGS__) \
     : (type) == KV_F16 ? function(2, __VA_ARGS__) \
                        : function(1, __VA_ARGS__))

void kv_page_write(const kv_layout *layout, uint8_t *part, uint32_t slot, const float *key,
                   const float *value)
{
    stored_head stored;
    const uint8_t *bytes = (const uint8_t *)&stored;
    convert(layout->key_type, key, layout->key_size, layout->key_size, &stored,
            part + layout->key_scales + 2 * slot);
    WITH_UNIT(layout->key_type, key_scatter, bytes, layout->key_scales / PAGE_TOKENS, part, slot);
    convert(layout->value_type, value, layout->value_size, layout->padded_size, &stored,
            part + layout->value_scales + 2 * slot);
    WITH_UNIT(layout->value_type, value_cut, bytes,
              (layout->value_scales - layout->values) / PAGE_TOKENS, part + layout->values, slot);
}
