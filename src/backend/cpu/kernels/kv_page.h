/* One KV head's part of a page. It is the same on every CPU, so it is saved as it is. Both halves
 * lie in strips of 16 lanes:
 *
 *     keys     [position / 16][element][position % 16]    a lane is a position
 *     values   [element / 16][position][element % 16]     a lane is an element
 *
 * so attention, too, never sums across lanes. Elements are F16, or for Q8_0 are signed bytes
 * followed by F16 scales, [element / 32][position]. Q4_0 has half as many bytes: each holds one of
 * a block's first 16 elements in its low bits, and the one 16 later in its high bits.
 *
 * Latent attention stores only the keys, and makes the values from them as it reads a page. */
#pragma once

#include "compute/backend.h"

#define STRIP_LANES 16

typedef struct {
    kv_type key_type;
    kv_type value_type;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t padded_size; /* Of a value: a whole number of strips. */
    uint32_t key_scales;  /* These three are offsets in bytes. The keys are at 0. */
    uint32_t values;
    uint32_t value_scales;
    uint32_t bytes;
} kv_layout;

kv_layout kv_layout_of(kv_shape shape, kv_type key_type, kv_type value_type);

/* `slot` is the position within the page. */
void kv_page_write(const kv_layout *layout, uint8_t *part, uint32_t slot, const float *key,
                   const float *value);

/* Copies `count` neighbouring slots, which lie within one strip in each part. */
void kv_page_copy(const kv_layout *layout, const uint8_t *from, uint32_t from_slot, uint8_t *to,
                  uint32_t to_slot, uint32_t count);

/* Where the values are the first elements of the keys, of the same type and a whole number of
 * blocks: writes what the layout has from `values` on, given what it has before that. */
void kv_values_from_keys(const kv_layout *layout, const uint8_t *keys, uint8_t *values);

/* For a layout of halves whose keys are its values: the first writes one slot's value, and the
 * second then makes all the part's keys. */
void kv_page_write_halves(const kv_layout *layout, uint8_t *part, uint32_t slot,
                          const uint16_t *value);
void kv_keys_from_values(const kv_layout *layout, uint8_t *part);
