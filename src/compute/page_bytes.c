#include "compute/page_bytes.h"

static size_t head_bytes(kv_type type, size_t size)
{
    return kv_element_bytes(type, size) + kv_scale_bytes(type, size);
}

size_t ranks_page_bytes(const tower *model, uint32_t first_layer, uint32_t end_layer,
                        pool_kind pool, kv_type key_type, kv_type value_type, uint32_t ranks)
{
    size_t bytes = 0;
    for (const layer *item = model->layers + first_layer; item < model->layers + end_layer;
         item++) {
        for (uint32_t index = 0; index < LAYER_MAX_STATES; index++) {
            op_state state = layer_state(model, item, index);
            if (pool == POOL_PAGED)
                bytes += ranks * entries_page_bytes(state.entries);
            if (pool == POOL_RECURRENT)
                bytes += ranks * recurrent_bytes(state.floats);
            else if (state.kv.heads > 0 && group_pool(&model->groups[item->group]) == pool)
                bytes += (size_t)PAGE_TOKENS * MAX(state.kv.heads, ranks) *
                         (head_bytes(key_type, state.kv.key_size) +
                          head_bytes(value_type, state.kv.value_size));
        }
    }
    return bytes;
}

size_t tower_page_bytes(const tower *model, uint32_t first_layer, uint32_t end_layer,
                        pool_kind pool, kv_type key_type, kv_type value_type)
{
    return ranks_page_bytes(model, first_layer, end_layer, pool, key_type, value_type, 1);
}
