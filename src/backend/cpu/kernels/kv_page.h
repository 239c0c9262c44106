/* One KV head's part of a page. Both halves are laid out as float panels are, `width` wide:
 *
 *     keys     [position / width][element][position % width]    a lane is a position
 *     values   [element / width][position][element % width]     a lane is an element
 *
 * so attention, too, never sums across lanes. Elements are F16, or for Q8_0 are bytes followed by
 * F16 scales, [element / 32][position]. */
#pragma once

#include "compute/backend.h"

typedef struct {
    kv_type key_type;
    kv_type value_type;
    uint32_t width;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t padded_size; /* Of a value: a whole number of widths. */
    uint32_t key_scales;  /* These three are offsets in bytes. The keys are at 0. */
    uint32_t values;
    uint32_t value_scales;
    uint32_t bytes;
} kv_layout;

kv_layout kv_layout_of(kv_shape shape, uint32_t width, kv_type key_type, kv_type value_type);

/* `slot` is the position within the page. Neither type is KV_F32. */
void kv_page_write(const kv_layout *layout, uint8_t *part, uint32_t slot, const float *key,
                   const float *value);
