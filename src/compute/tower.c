#include "compute/backend.h"

const attend_op *layer_attention(const layer *source)
{
    for (uint32_t i = 0; i < source->ops.count; i++) {
        if (source->ops.ops[i].kind == OP_ATTEND)
            return &source->ops.ops[i].attend;
    }
    return NULL;
}

size_t tower_token_bytes(const tower *model)
{
    size_t values = 0;
    for (uint32_t i = 0; i < model->layer_count; i++) {
        const attend_op *attention = layer_attention(&model->layers[i]);
        values += attention ? 2 * (size_t)attention->kv_heads * attention->head_size : 0;
    }
    return values * sizeof(uint16_t);
}
