#include "compute/backend.h"

#include "compute/recurrent.h"

const attend_op *layer_attention(const layer *source)
{
    for (uint32_t i = 0; i < source->ops.count; i++) {
        if (source->ops.ops[i].kind == OP_ATTEND && !source->ops.ops[i].attend.shares_kv)
            return &source->ops.ops[i].attend;
    }
    return NULL;
}

static size_t head_bytes(kv_type type, size_t size)
{
    return type == KV_F16 ? size * sizeof(uint16_t)
                          : size + divide_up(size, KV_SCALE_VALUES) * sizeof(uint16_t);
}

size_t tower_page_bytes(const tower *model, uint32_t first_layer, uint32_t end_layer,
                        pool_kind pool, kv_type key_type, kv_type value_type)
{
    size_t bytes = 0;
    for (const layer *item = model->layers + first_layer; item < model->layers + end_layer;
         item++) {
        const attend_op *attention = layer_attention(item);
        if (pool == POOL_RECURRENT)
            bytes += layer_recurrence(model, item).state_bytes;
        else if (attention && group_pool(&model->groups[item->group]) == pool)
            bytes += (size_t)PAGE_TOKENS * attention->kv_heads *
                     (head_bytes(key_type, attention->head_size) +
                      head_bytes(value_type, attention->head_size));
    }
    return bytes;
}
