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
    float floats[MAX_KEY_SIZE];
    uint16_t halves[MAX_KEY_SIZE];
    uint8_t bytes[MAX_KEY_SIZE];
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

/* `bytes` of each of some lines, which are `stride` apart on both sides. */
INLINE void lines_copy(size_t bytes, const uint8_t *restrict from, uint8_t *restrict to,
                       size_t lines, size_t stride)
{
    for (size_t at = 0; at < lines * stride; at += stride)
        memcpy(to + at, from + at, bytes);
}

/* The same, with the sizes that groups of four positions have as constants. */
static void stretches_copy(size_t bytes, const uint8_t *from, uint8_t *to, size_t lines,
                           size_t stride)
{
    if (bytes == 4)
        lines_copy(4, from, to, lines, stride);
    else if (bytes == 8)
        lines_copy(8, from, to, lines, stride);
    else if (bytes == 128)
        lines_copy(128, from, to, lines, stride);
    else
        lines_copy(bytes, from, to, lines, stride);
}

static size_t unit_of(kv_type type)
{
    return type == KV_F32 ? 4 : type == KV_F16 ? 2 : 1;
}

static size_t key_lane(const kv_layout *layout, size_t slot)
{
    return slot / STRIP_LANES * STRIP_LANES * (layout->key_scales / PAGE_TOKENS) +
           slot % STRIP_LANES * unit_of(layout->key_type);
}

void kv_page_copy(const kv_layout *layout, const uint8_t *from, uint32_t from_slot, uint8_t *to,
                  uint32_t to_slot, uint32_t count)
{
    size_t unit = unit_of(layout->key_type);
    stretches_copy(count * unit, from + key_lane(layout, from_slot), to + key_lane(layout, to_slot),
                   layout->key_scales / PAGE_TOKENS / unit, STRIP_LANES * unit);
    /* The keys' scales, the values and their scales are all lines of so many bytes a slot. */
    const size_t starts[] = {layout->key_scales, layout->values, layout->value_scales,
                             layout->bytes};
    const size_t sizes[] = {2, STRIP_LANES * unit_of(layout->value_type), 2};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        stretches_copy(count * sizes[i], from + starts[i] + from_slot * sizes[i],
                       to + starts[i] + to_slot * sizes[i],
                       (starts[i + 1] - starts[i]) / PAGE_TOKENS / sizes[i],
                       PAGE_TOKENS * sizes[i]);
}

typedef uint8_t byte_vector __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (byte_vector){__VA_ARGS__})
#endif

/* Takes the elements of `a` and `b` in turn. */
INLINE void interleave(size_t unit, byte_vector a, byte_vector b, byte_vector both[2])
{
    if (unit == 1) {
        both[0] = SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        both[1] = SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else {
        both[0] = SHUFFLE(a, b, 0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23);
        both[1] = SHUFFLE(a, b, 8, 9, 24, 25, 10, 11, 26, 27, 12, 13, 28, 29, 14, 15, 30, 31);
    }
}

/* A square that is one vector wide, within a strip. Each round of interleaving moves one bit of an
 * element's row number into its column number. */
INLINE void square_transpose(size_t unit, const uint8_t *restrict from, uint8_t *restrict to)
{
    size_t side = sizeof(byte_vector) / unit;
    byte_vector rows[2][STRIP_LANES];
    UNROLLED
    for (size_t i = 0; i < side; i++)
        memcpy(&rows[0][i], from + i * STRIP_LANES * unit, sizeof(byte_vector));
    size_t rounds = unit == 1 ? 4 : 3;
    UNROLLED
    for (size_t round = 0; round < rounds; round++) {
        const byte_vector *before = rows[round % 2];
        UNROLLED
        for (size_t i = 0; i < side / 2; i++)
            interleave(unit, before[i], before[side / 2 + i], &rows[1 - round % 2][2 * i]);
    }
    UNROLLED
    for (size_t i = 0; i < side; i++)
        memcpy(to + i * STRIP_LANES * unit, &rows[rounds % 2][i], sizeof(byte_vector));
}

/* From the keys to the values, or the other way. */
INLINE void strips_transpose(size_t unit, bool to_keys, const kv_layout *layout,
                             const uint8_t *from, uint8_t *to)
{
    size_t side = sizeof(byte_vector) / unit;
    size_t key_steps = layout->key_scales / PAGE_TOKENS / unit;
    size_t steps = (layout->value_scales - layout->values) / PAGE_TOKENS / unit;
    for (size_t strip = 0; strip < PAGE_TOKENS / STRIP_LANES; strip++) {
        for (size_t at = 0; at < steps; at += side) {
            size_t keys = (strip * key_steps + at) * STRIP_LANES * unit;
            size_t line = at / STRIP_LANES * PAGE_TOKENS + strip * STRIP_LANES;
            size_t values = (line * STRIP_LANES + at % STRIP_LANES) * unit;
            for (size_t lane = 0; lane < STRIP_LANES; lane += side) {
                size_t key = keys + lane * unit;
                size_t value = values + lane * STRIP_LANES * unit;
                square_transpose(unit, from + (to_keys ? value : key),
                                 to + (to_keys ? key : value));
            }
        }
    }
}

void kv_values_from_keys(const kv_layout *layout, const uint8_t *keys, uint8_t *values)
{
    if (layout->key_type == KV_F16) {
        strips_transpose(2, false, layout, keys, values);
        return;
    }
    strips_transpose(1, false, layout, keys, values);
    memcpy(values + (layout->value_scales - layout->values), keys + layout->key_scales,
           layout->bytes - layout->value_scales);
}

void kv_page_write_halves(const kv_layout *layout, uint8_t *part, uint32_t slot,
                          const uint16_t *value)
{
    value_cut(2, (const uint8_t *)value, layout->value_size * sizeof *value, part + layout->values,
              slot);
}

void kv_keys_from_values(const kv_layout *layout, uint8_t *part)
{
    strips_transpose(2, true, layout, part + layout->values, part);
}
