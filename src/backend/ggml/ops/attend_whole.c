#include "backend/ggml/common/attention.h"
#include "backend/ggml/common/rope.h"

static attention_pattern pattern_of(const attend_whole_op *attend)
{
    return (attention_pattern){.is_whole = true, .window = attend->window};
}

static node *rows_turned(translation *self, const attend_whole_op *attend, value_id value,
                         uint32_t heads)
{
    node *split = heads_split(self, self->values[value], heads);
    return heads_merge(self, turned(self, attend->rope, split), attend->key_size);
}

static void translate(translation *self, const op *current)
{
    const attend_whole_op *attend = &current->attend_whole;
    attention call = {.queries = rows_turned(self, attend, attend->query, attend->heads),
                      .keys = rows_turned(self, attend, attend->key, attend->kv_heads),
                      .values = self->values[attend->value],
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
