#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/handover.h"
#include "backend/ggml/common/registry.h"

static node *stack_product(translation *self, const experts_op *experts, expert_stack stack,
                           node *input, node *ids)
{
    node *matrices = weights_matrices(self->weights, stack.matrices, experts->count);
    node *output = ggml_mul_mat_id(self->context, matrices, input, ids);
    node *scales = weights_scales(self->weights, stack.matrices, experts->count);
    if (scales) {
        scales = ggml_repeat_4d(self->context, scales, 1, experts->count, ids->ne[1], 1);
        output = ggml_mul(self->context, output, ggml_get_rows(self->context, scales, ids));
    }
    if (!stack.biases)
        return output;
    return ggml_add_id(self->context, output, weights_floats(self->weights, stack.biases), ids);
}

/* It accepts any count, and crashes on one for which it has no kernel. */
static bool metal_can_choose(uint32_t chosen)
{
    static const uint32_t counts[] = {1, 2, 4, 5, 6, 8, 10, 16, 22};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (counts[i] == chosen)
            return true;
    }
    return false;
}

static void translate(translation *self, const op *current)
{
    const experts_op *experts = &current->experts;
    struct ggml_context *context = self->context;
    if (backend_has_cpu_experts(self->work->options, self->layer_number)) {
        handover_translate(self, experts);
        return;
    }
    if (device_is_metal(self->weights->device) && !metal_can_choose(experts->chosen))
        self->refusal = "that number of experts for each token";
    node *ids = self->values[experts->ids];
    node *shares = heads_split(self, self->values[experts->shares], experts->chosen);
    run_now(self, shares); /* Straight after the choice, with which GPUs fuse it. */
    node *input =
        heads_split(self, normalised(self, experts->norm, self->values[experts->input]), 1);
    node *gate =
        experts->gate.matrices ? stack_product(self, experts, experts->gate, input, ids) : NULL;
    node *up = stack_product(self, experts, experts->up, input, ids);
    up = activated(context, soft_cap(experts->up_cap), up);
    node *hidden = gate ? gate_applied(context, experts->activation, gate, up)
                        : activated(context, experts->activation, up);
    node *each = stack_product(self, experts, experts->down, hidden, ids);
    each = ggml_mul(context, each, shares);
    value_write(self, experts->output, heads_sum(self, each), experts->accumulate);
}

static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    return 2 * (size_t)current->experts.chosen;
}

const op_translator experts_translator = {.translate = translate, .more_tensors = more_tensors};
