#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/attention.h"
#include "backend/ggml/common/rope.h"

static attention_pattern pattern_of(const attend_whole_op *attend)
{
    return (attention_pattern){.is_whole = true, .window = attend->window};
}

static node *heads_prepared(translation *self, value_id value, uint32_t heads, row_norm norm,
                            const rope *rotation)
{
    node *split = normalised(self, norm, heads_split(self, self->values[value], heads));
    return heads_merge(self, turned(self, rotation, split), (size_t)split->ne[0]);
}

static void translate(translation *self, const op *current)
{
    const attend_whole_op *attend = &current->attend_whole;
    attention call = {
        .queries =
            heads_prepared(self, attend->query, attend->heads, attend->query_norm, attend->rope),
        .keys = heads_prepared(self, attend->key, attend->kv_heads, attend->key_norm, attend->rope),
        .values = heads_prepared(self, attend->value, attend->kv_heads, attend->value_norm, NULL),
        .heads = attend->heads,
        .kv_heads = attend->kv_heads,
        .scale = attend->scale,
        .bias = &attend->bias};
    self->values[attend->output] = attended(self, call, pattern_of(attend));
}

static void plan(batch *work, uint32_t layer_number, const op *current)
{
    (void)layer_number;
    batch_add_blocks(work, pattern_of(&current->attend_whole));
}

const op_translator attend_whole_translator = {
    .translate = translate, .plan = plan, .more_tensors = attention_tensors};
