#include "model/builder/mixture.h"

#include <stdio.h>

#define MAX_STEM_BYTES 64
#define FUSED_IN_GGUF "ffn_gate_up_exps.weight"

const mixture_style usual_mixture = {
    .router = {"mlp.gate.weight", "ffn_gate_inp.weight"},
    .experts = "mlp.experts",
    .parts = {"gate_proj", "up_proj", "down_proj"},
    .hidden_width = {"moe_intermediate_size", "expert_feed_forward_length"},
    .renormalise = true,
};

/* Where configs have two names for a setting. */
static names spelling(const source *files, names usual, const char *other)
{
    return source_setting(files, usual) || !source_setting(files, NAMES(other, NULL))
               ? usual
               : NAMES(other, NULL);
}

/* The router is never quantised on load: a small error there changes which experts run. */
mixture_ops mixture_emit_router(const decoder *d, const mixture_style *style, row_norm norm,
                                names bias)
{
    builder *b = d->builder;
    source *files = b->files;
    names count = spelling(files, NAMES("num_local_experts", "expert_count"), "num_experts");
    names chosen =
        spelling(files, NAMES("num_experts_per_tok", "expert_used_count"), "top_k_experts");
    route_op route = {.count = source_count(files, count, 0, 1, MAX_EXPERTS),
                      .renormalise = style->renormalise};
    route.chosen = source_count(files, chosen, 0, 1, route.count);
    route.scores = builder_scratch(b, "scores", route.count);
    route.ids = builder_scratch(b, "expert ids", route.chosen);
    route.shares = builder_scratch(b, "expert shares", route.chosen);
    projection scores = {.matrix = builder_tensor(b, style->router, route.count, d->width),
                         .output = route.scores};
    if (source_name(files, bias))
        scores.bias = builder_tensor(b, bias, 1, route.count);
    project_op router = {.input = VALUE_STREAM, .norm = norm, .part_count = 1, .parts = {scores}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = router});
    experts_op experts = {.input = VALUE_STREAM,
                          .norm = norm,
                          .ids = route.ids,
                          .shares = route.shares,
                          .count = route.count,
                          .chosen = route.chosen,
                          .activation = d->activation,
                          .output = VALUE_STREAM,
                          .accumulate = true};
    return (mixture_ops){route, experts};
}

void mixture_emit_ops(const decoder *d, mixture_ops ops)
{
    builder_emit(d->builder, (op){.kind = OP_ROUTE, .route = ops.route});
    builder_emit(d->builder, (op){.kind = OP_EXPERTS, .experts = ops.experts});
}

uint32_t mixture_hidden_width(const decoder *d, const mixture_style *style)
{
    return source_count(d->builder->files, style->hidden_width, 0, 1, BUILDER_MAX_WIDTH);
}

static const weight *read_one_by_one(builder *b, const mixture_style *style, size_t part,
                                     uint32_t count, uint32_t rows, uint32_t columns)
{
    weight *stack = source_need(b->files, arena_alloc(&b->files->memory, count, sizeof *stack));
    for (uint32_t i = 0; stack && i < count; i++) {
        char stem[MAX_STEM_BYTES];
        snprintf(stem, sizeof stem, "%s.%u.%s", style->experts, i, style->parts[part]);
        const weight *matrix = builder_matrix(b, NAMES(stem, NULL), rows, columns);
        if (!matrix)
            return NULL;
        stack[i] = *matrix;
        if (matrix->type != stack->type)
            source_fail(b->files, BATON_ERROR_UNSUPPORTED, "tensor %s is %s, but %s is %s",
                        matrix->name, type_name(matrix->type), stack->name, type_name(stack->type));
    }
    return stack;
}

void mixture_read_experts(const decoder *d, const mixture_style *style, experts_op *experts)
{
    builder *b = d->builder;
    uint32_t count = experts->count;
    uint32_t hidden = mixture_hidden_width(d, style);
    char gate_up[MAX_STEM_BYTES];
    char down[MAX_STEM_BYTES];
    snprintf(gate_up, sizeof gate_up, "%s.gate_up_proj", style->experts);
    snprintf(down, sizeof down, "%s.down_proj", style->experts);
    if (builder_has_tensor(b, NAMES(gate_up, FUSED_IN_GGUF))) {
        const weight *both = builder_stack(b, NAMES(gate_up, FUSED_IN_GGUF), STACK_PLAIN, count,
                                           2 * hidden, d->width);
        experts->gate.matrices = builder_stack_rows(b, both, count, 0, hidden, 1);
        experts->up.matrices = builder_stack_rows(b, both, count, hidden, hidden, 1);
    } else if (b->files->is_gguf) {
        experts->gate.matrices = builder_stack(b, NAMES(NULL, "ffn_gate_exps.weight"), STACK_PLAIN,
                                               count, hidden, d->width);
        experts->up.matrices = builder_stack(b, NAMES(NULL, "ffn_up_exps.weight"), STACK_PLAIN,
                                             count, hidden, d->width);
    } else {
        experts->gate.matrices = read_one_by_one(b, style, 0, count, hidden, d->width);
        experts->up.matrices = read_one_by_one(b, style, 1, count, hidden, d->width);
        experts->down.matrices = read_one_by_one(b, style, 2, count, d->width, hidden);
        return;
    }
    experts->down.matrices =
        builder_stack(b, NAMES(down, "ffn_down_exps.weight"), STACK_PLAIN, count, d->width, hidden);
}

static const feed_forward_names shared_parts = {{"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                                                {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                                                {"mlp.shared_expert.down_proj", "ffn_down_shexp"}};

/* All but its way down, which has to wait until the others have read the stream. */
static value_id emit_shared_expert(const decoder *d, row_norm norm)
{
    builder *b = d->builder;
    names width = NAMES("shared_expert_intermediate_size", "expert_shared_feed_forward_length");
    value_id hidden = decoder_emit_gated(d, &shared_parts, norm,
                                         source_count(b->files, width, 0, 1, BUILDER_MAX_WIDTH));
    names name = NAMES("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight");
    projection share = {.matrix = builder_tensor(b, name, 1, d->width),
                        .output = builder_scratch(b, "share", 1),
                        .activation = {.kind = ACTIVATION_SIGMOID}};
    project_op score = {.input = VALUE_STREAM, .norm = norm, .part_count = 1, .parts = {share}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = score});
    combine_op weigh = {
        .input = hidden, .join = JOIN_MULTIPLY, .operand = share.output, .output = hidden};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = weigh});
    return hidden;
}

void mixture_emit(const decoder *d, const mixture_style *style, row_norm norm)
{
    mixture_ops ops = mixture_emit_router(d, style, norm, NAMES(NULL, NULL));
    mixture_read_experts(d, style, &ops.experts);
    bool has_shared = builder_has(d->builder, shared_parts.gate);
    value_id shared = has_shared ? emit_shared_expert(d, norm) : 0;
    mixture_emit_ops(d, ops);
    if (has_shared)
        decoder_emit_projection(d, shared_parts.down, shared, VALUE_STREAM, false);
}
