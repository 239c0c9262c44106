/* The ops that take each row by itself. */
#include <math.h>

#include "backend/ggml/ops.h"
#include "backend/ggml/common/registry.h"

#define FUSED_SWISH_LIMIT 7 /* Fused with a product, CUDA's uses this whatever it is given. */

static node *activated(struct ggml_context *context, activation function, node *x)
{
    switch (function.kind) {
    case ACTIVATION_NONE:
        break;
    case ACTIVATION_SILU:
        return ggml_silu(context, x);
    case ACTIVATION_GELU:
        return ggml_gelu_erf(context, x);
    case ACTIVATION_GELU_TANH:
        return ggml_gelu(context, x);
    case ACTIVATION_RELU:
        return ggml_relu(context, x);
    case ACTIVATION_TANH:
        return ggml_tanh(context, x);
    case ACTIVATION_SIGMOID:
        return ggml_sigmoid(context, x);
    case ACTIVATION_SOFT_CAP:
        x = ggml_tanh(context, ggml_scale(context, x, 1 / function.limit));
        return ggml_scale(context, x, function.limit);
    case ACTIVATION_CLAMPED_SWISH:
        x = ggml_scale(context, x, (float)CLAMPED_SWISH_SLOPE);
        x = ggml_clamp(context, x, -INFINITY, (float)CLAMPED_SWISH_SLOPE * function.limit);
        return ggml_scale(context, ggml_silu(context, x), (float)(1 / CLAMPED_SWISH_SLOPE));
    }
    return x;
}

static node *gate_applied(struct ggml_context *context, activation function, node *gate, node *up)
{
    switch (function.kind) {
    case ACTIVATION_SILU:
        return ggml_swiglu_split(context, gate, up);
    case ACTIVATION_GELU:
        return ggml_geglu_erf_split(context, gate, up);
    case ACTIVATION_GELU_TANH:
        return ggml_geglu_split(context, gate, up);
    case ACTIVATION_RELU:
        return ggml_reglu_split(context, gate, up);
    case ACTIVATION_CLAMPED_SWISH:
        if (function.limit == FUSED_SWISH_LIMIT)
            return ggml_swiglu_oai(context, gate, up, (float)CLAMPED_SWISH_SLOPE, function.limit);
        up = ggml_clamp(context, up, -function.limit, function.limit);
        return ggml_mul(context, activated(context, function, gate),
                        ggml_scale_bias(context, up, 1, 1));
    default:
        return ggml_mul(context, activated(context, function, gate), up);
    }
}

static void value_write(translation *self, value_id output, node *result, bool accumulate)
{
    self->values[output] =
        accumulate ? ggml_add(self->context, result, self->values[output]) : result;
}

/* ---- Embedding ---- */

/* A step reads so little of a table that it stays in its file. */
static void write_embedding(const batch *work, const graph_input *input, void *bytes)
{
    const embed_op *embed = input->subject;
    size_t width = embed->table->columns;
    for (uint32_t i = 0; i < work->row_count; i++) {
        float *row = (float *)bytes + i * width;
        const float *given = embed_given(embed, &work->rows[i]);
        if (given)
            memcpy(row, given, width * sizeof *row);
        else
            weight_decode(embed->table, embed_table_row(embed, &work->rows[i]), row);
        for (size_t at = 0; !given && embed->scale != 0 && at < width; at++)
            row[at] *= embed->scale;
    }
}

/* An earlier op that looks up the same rows, or this one. */
static const embed_op *first_alike(const graph *made, const embed_op *embed)
{
    for (size_t i = 0; i < made->input_count; i++) {
        const embed_op *other = made->inputs[i].subject;
        if (made->inputs[i].write == write_embedding && other->table == embed->table &&
            other->index == embed->index && other->first_row == embed->first_row &&
            other->scale == embed->scale && other->output == embed->output)
            return other;
    }
    return embed;
}

void embed_translate(translation *self, const op *current)
{
    const embed_op *embed = &current->embed;
    if (embed->accumulate && embed->output == VALUE_STREAM && embed->index == EMBED_TOKEN &&
        self->work->work->count.given_floats > 0)
        self->refusal = "given rows where tokens are added to the stream";
    graph_input wanted = {write_embedding, .subject = first_alike(self->made, embed)};
    node *rows =
        input_of(self, wanted, GGML_TYPE_F32, embed->table->columns, self->work->row_count);
    if (self->kept_rows)
        rows = ggml_get_rows(self->context, rows, self->kept_rows);
    value_write(self, embed->output, rows, embed->accumulate);
}

/* ---- Products ---- */

static node *product(translation *self, const weight *matrix, const weight *bias, node *input)
{
    node *output = ggml_mul_mat(self->context, weights_matrices(self->weights, matrix, 1), input);
    return bias ? ggml_add(self->context, output, weights_floats(self->weights, bias)) : output;
}

void project_translate(translation *self, const op *current)
{
    const project_op *project = &current->project;
    node *input = normalised(self, project->norm, self->values[project->input]);
    for (uint32_t i = 0; i < project->part_count; i++) {
        const projection *part = &project->parts[i];
        node *output = product(self, part->matrix, part->bias, input);
        value_write(self, part->output, activated(self->context, part->activation, output),
                    part->accumulate);
    }
}

void gated_translate(translation *self, const op *current)
{
    const gated_op *gated = &current->gated;
    node *input = normalised(self, gated->norm, self->values[gated->input]);
    node *gate = product(self, gated->gate, gated->gate_bias, input);
    node *up = product(self, gated->up, gated->up_bias, input);
    self->values[gated->output] = gate_applied(self->context, gated->activation, gate, up);
}

void combine_translate(translation *self, const op *current)
{
    const combine_op *combine = &current->combine;
    node *x = normalised(self, combine->norm, self->values[combine->input]);
    x = activated(self->context, combine->activation, x);
    if (combine->join == JOIN_ADD)
        x = ggml_add(self->context, x, self->values[combine->operand]);
    if (combine->join == JOIN_MULTIPLY)
        x = ggml_mul(self->context, x, self->values[combine->operand]);
    self->values[combine->output] =
        combine->scale != 0 ? ggml_scale(self->context, x, combine->scale) : x;
}

/* ---- Experts ---- */

/* From a number for each expert of each row, to [1, chosen, rows]. */
static node *of_chosen(struct ggml_context *context, node *numbers, node *choices)
{
    numbers = ggml_reshape_3d(context, numbers, 1, numbers->ne[0], numbers->ne[1]);
    return ggml_get_rows(context, numbers, choices);
}

static node *shares_of(translation *self, const experts_op *experts, node *choices)
{
    struct ggml_context *context = self->context;
    node *scores = self->values[experts->scores];
    node *shares;
    if (experts->renormalise) {
        shares = of_chosen(context, scores, choices);
        shares = ggml_reshape_2d(context, shares, experts->chosen, scores->ne[1]);
        shares = ggml_soft_max(context, shares);
        shares = ggml_reshape_3d(context, shares, 1, experts->chosen, scores->ne[1]);
    } else {
        shares = of_chosen(context, ggml_soft_max(context, scores), choices);
    }
    if (!experts->scales)
        return shares;
    node *scales = ggml_repeat(context, weights_floats(self->weights, experts->scales), scores);
    return ggml_mul(context, shares, of_chosen(context, scales, choices));
}

static node *stack_product(translation *self, const experts_op *experts, expert_stack stack,
                           node *input, node *choices)
{
    node *matrices = weights_matrices(self->weights, stack.matrices, experts->count);
    node *output = ggml_mul_mat_id(self->context, matrices, input, choices);
    if (!stack.biases)
        return output;
    return ggml_add_id(self->context, output, weights_floats(self->weights, stack.biases), choices);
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

/* Which expert wins a tie is up to the device. */
void experts_translate(translation *self, const op *current)
{
    const experts_op *experts = &current->experts;
    struct ggml_context *context = self->context;
    if (device_is_metal(self->weights->device) && !metal_can_choose(experts->chosen))
        self->refusal = "that number of experts for each token";
    node *choices =
        ggml_argsort_top_k(context, self->values[experts->scores], (int)experts->chosen);
    node *shares = shares_of(self, experts, choices);
    run_now(self, shares); /* Straight after the choice, with which GPUs fuse it. */
    node *input =
        heads_split(self, normalised(self, experts->norm, self->values[experts->input]), 1);
    node *gate = stack_product(self, experts, experts->gate, input, choices);
    node *up = stack_product(self, experts, experts->up, input, choices);
    node *hidden = gate_applied(context, experts->activation, gate, up);
    node *each = stack_product(self, experts, experts->down, hidden, choices);
    each = ggml_mul(context, each, shares);
    value_write(self, experts->output, heads_sum(self, each), experts->accumulate);
}
