#include "model/builder/mixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"

#define MAX_STEM_BYTES 64
#define FUSED_IN_GGUF "ffn_gate_up_exps.weight"

const mixture_style usual_mixture = {
    .router = {"mlp.gate.weight", "ffn_gate_inp.weight"},
    .experts = "mlp.experts",
    .parts = {"gate_proj", "up_proj", "down_proj"},
    .hidden_width = {"moe_intermediate_size", "expert_feed_forward_length"},
    .renormalise = true,
    .shared = "mlp.shared_expert",
    .shared_is_gated = true,
};

const mixture_style sigmoid_mixture = {
    .router = {"mlp.gate.weight", "ffn_gate_inp.weight"},
    .experts = "mlp.experts",
    .parts = {"gate_proj", "up_proj", "down_proj"},
    .hidden_width = {"moe_intermediate_size", "expert_feed_forward_length"},
    .renormalise = true,
    .affinity = AFFINITY_SIGMOID,
    .epsilon = 1e-20f,
    .reads_routing = true,
    .choice_bias = {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    .shared = "mlp.shared_experts",
};

/* Where configs have two names for a setting. */
static names spelling(const source *files, names usual, const char *other)
{
    return source_setting(files, usual) || !source_setting(files, NAMES(other, NULL))
               ? usual
               : NAMES(other, NULL);
}

static affinity_kind read_affinity(source *files, affinity_kind usual)
{
    static const struct {
        const char *name;
        uint32_t number; /* GGUF's; 0 there leaves it to the family. */
    } kinds[] = {[AFFINITY_SOFTMAX] = {"softmax", 1},
                 [AFFINITY_SIGMOID] = {"sigmoid", 2},
                 [AFFINITY_ROOT_SOFTPLUS] = {"sqrtsoftplus", 4}};
    const char *name = source_string(files, NAMES("scoring_func", NULL), "");
    uint32_t number = source_count(files, NAMES(NULL, "expert_gating_func"), 0, 0, UINT32_MAX);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (number == kinds[i].number || strcmp(name, kinds[i].name) == 0)
            return (affinity_kind)i;
    }
    names key = NAMES("scoring_func", "expert_gating_func");
    if (number != 0 || *name)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "%s is %.60s, and baton routes by softmax, sigmoid or sqrtsoftplus",
                    source_name(files, key), json_object_get_string(source_setting(files, key)));
    return usual;
}

static void read_routing(source *files, route_op *route)
{
    route->affinity = read_affinity(files, route->affinity);
    route->renormalise =
        source_flag(files, NAMES("norm_topk_prob", "expert_weights_norm"), route->renormalise);
    route->scale = (float)source_number(
        files, NAMES("routed_scaling_factor", "expert_weights_scale"), 0, 0, 1e6);
    uint32_t groups =
        source_count(files, NAMES("n_group", "expert_group_count"), 1, 0, route->count);
    uint32_t chosen =
        source_count(files, NAMES("topk_group", "expert_group_used_count"), groups, 0, MAX_EXPERTS);
    if (groups <= 1 || chosen == groups)
        return;
    if (route->count % groups != 0 || chosen > groups ||
        route->count / groups * chosen < route->chosen)
        source_fail(files, BATON_ERROR_MODEL,
                    "%u of %u experts cannot be chosen from %u of %u equal groups", route->chosen,
                    route->count, chosen, groups);
    route->groups = groups;
    route->groups_chosen = chosen;
}

static route_op read_route(builder *b, const mixture_style *style)
{
    source *files = b->files;
    names count = spelling(files, NAMES("num_local_experts", "expert_count"), "num_experts");
    count = spelling(files, count, "n_routed_experts");
    names chosen =
        spelling(files, NAMES("num_experts_per_tok", "expert_used_count"), "top_k_experts");
    route_op route = {.count = source_count(files, count, 0, 1, MAX_EXPERTS),
                      .affinity = style->affinity,
                      .renormalise = style->renormalise};
    route.chosen = source_count(files, chosen, 0, 1, route.count);
    if (style->reads_routing)
        read_routing(files, &route);
    if (route.affinity == AFFINITY_SOFTMAX)
        return route;
    route.epsilon = style->epsilon;
    if (source_name(files, style->choice_bias) && builder_has_tensor(b, style->choice_bias))
        route.bias = builder_tensor(b, style->choice_bias, 1, route.count);
    return route;
}

/* As floats, for an OP_EMBED. */
static const weight *read_token_routes(const decoder *d, names name, const route_op *route)
{
    builder *b = d->builder;
    size_t count = (size_t)d->table->rows * route->chosen;
    int64_t *experts =
        b->files->failed ? NULL : source_need(b->files, calloc(count, sizeof *experts));
    if (experts)
        builder_integers(b, name, d->table->rows, route->chosen, experts);
    float *values;
    const weight *table = builder_derive(b, "token routes", d->table->rows, route->chosen, &values);
    for (size_t i = 0; experts && values && i < count && !b->files->failed; i++) {
        bool is_valid = experts[i] >= 0 && experts[i] < route->count;
        for (size_t other = i - i % route->chosen; other < i; other++)
            is_valid &= experts[other] != experts[i];
        if (!is_valid)
            source_fail(b->files, BATON_ERROR_MODEL,
                        "%s does not give token %zu different experts below %u",
                        source_name(b->files, name), i / route->chosen, route->count);
        values[i] = (float)experts[i];
    }
    free(experts);
    return table;
}

/* The router is never quantised on load: a small error there changes which experts run. */
mixture_ops mixture_emit_router(const decoder *d, const mixture_style *style, row_norm norm,
                                names bias)
{
    builder *b = d->builder;
    source *files = b->files;
    route_op route = read_route(b, style);
    route.scores = builder_scratch(b, "scores", route.count);
    route.ids = builder_scratch(b, "expert ids", route.chosen);
    route.shares = builder_scratch(b, "expert shares", route.chosen);
    route.ids_are_given = source_name(files, style->token_routes) != NULL;
    if (route.ids_are_given) {
        embed_op ids = {.table = read_token_routes(d, style->token_routes, &route),
                        .output = route.ids};
        builder_emit(b, (op){.kind = OP_EMBED, .embed = ids});
    }
    projection scores = {.matrix = builder_router(b, style->router, route.count, d->width),
                         .output = route.scores};
    if (source_name(files, bias))
        scores.bias = builder_tensor(b, bias, 1, route.count);
    project_op router = {.input = d->input, .norm = norm, .part_count = 1, .parts = {scores}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = router});
    experts_op experts = {.input = d->input,
                          .norm = norm,
                          .ids = route.ids,
                          .shares = route.shares,
                          .count = route.count,
                          .chosen = route.chosen,
                          .activation = d->activation,
                          .output = d->output,
                          .accumulate = d->output == VALUE_STREAM};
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

static stack_layout layout_of(builder *b, const mixture_style *style, const char *name,
                              uint32_t columns)
{
    const tensor *found = style->may_be_transposed ? builder_peek(b, NAMES(name, NULL)) : NULL;
    return found && found->shape[0] != columns ? STACK_TRANSPOSED : STACK_PLAIN;
}

/* MLX stacks each part, in a module that takes the place of the experts', lies in it, or is it. */
static bool read_mlx_stacks(const decoder *d, const mixture_style *style, experts_op *experts,
                            uint32_t hidden)
{
    static const char *const parts[] = {"gate_proj", "up_proj", "down_proj"};
    static const char *const modules[] = {"switch_mlp.", ".switch_glu.", "."};
    expert_stack *stacks[] = {&experts->gate, &experts->up, &experts->down};
    const char *dot = strrchr(style->experts, '.');
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        size_t kept = i > 0 ? strlen(style->experts) : dot ? (size_t)(dot + 1 - style->experts) : 0;
        char found[COUNT_OF(parts)][MAX_STEM_BYTES];
        for (size_t part = 0; part < COUNT_OF(parts); part++)
            snprintf(found[part], sizeof found[part], "%.*s%s%s.weight", (int)kept, style->experts,
                     modules[i], parts[part]);
        if (!builder_has_tensor(d->builder, NAMES(found[0], NULL)))
            continue;
        for (size_t part = 0; part < COUNT_OF(parts); part++) {
            bool is_down = stacks[part] == &experts->down;
            stacks[part]->matrices =
                builder_stack(d->builder, NAMES(found[part], NULL), STACK_PLAIN, experts->count,
                              is_down ? d->width : hidden, is_down ? hidden : d->width);
        }
        return true;
    }
    return false;
}

void mixture_read_experts(const decoder *d, const mixture_style *style, experts_op *experts)
{
    builder *b = d->builder;
    uint32_t count = experts->count;
    uint32_t hidden = mixture_hidden_width(d, style);
    if (read_mlx_stacks(d, style, experts, hidden))
        return;
    char gate_up[MAX_STEM_BYTES];
    char down[MAX_STEM_BYTES];
    snprintf(gate_up, sizeof gate_up, "%s.gate_up_proj", style->experts);
    snprintf(down, sizeof down, "%s.down_proj", style->experts);
    if (builder_has_tensor(b, NAMES(gate_up, FUSED_IN_GGUF))) {
        const weight *both =
            builder_stack(b, NAMES(gate_up, FUSED_IN_GGUF), layout_of(b, style, gate_up, d->width),
                          count, 2 * hidden, d->width);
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
        builder_stack(b, NAMES(down, "ffn_down_exps.weight"), layout_of(b, style, down, hidden),
                      count, d->width, hidden);
}

static const weight *read_part(builder *b, const mixture_style *style, size_t part,
                               const char *in_gguf, uint32_t count, uint32_t rows, uint32_t columns)
{
    char stacked[MAX_STEM_BYTES];
    snprintf(stacked, sizeof stacked, "%s.%s", style->experts, style->parts[part]);
    return b->files->is_gguf || builder_has_tensor(b, NAMES(stacked, NULL))
               ? builder_stack(b, NAMES(stacked, in_gguf), STACK_PLAIN, count, rows, columns)
               : read_one_by_one(b, style, part, count, rows, columns);
}

void mixture_read_ungated(const decoder *d, const mixture_style *style, experts_op *experts)
{
    builder *b = d->builder;
    uint32_t count = experts->count;
    uint32_t hidden = mixture_hidden_width(d, style);
    uint32_t width = b->model->tower.value_widths[experts->input];
    experts->up.matrices = read_part(b, style, 1, "ffn_up_exps.weight", count, hidden, width);
    experts->down.matrices = read_part(b, style, 2, "ffn_down_exps.weight", count, width, hidden);
}

/* The settings give its width, or how many experts' worth it is. */
static uint32_t shared_width(const decoder *d, const mixture_style *style)
{
    source *files = d->builder->files;
    names width = NAMES("shared_expert_intermediate_size", "expert_shared_feed_forward_length");
    uint64_t count =
        source_count(files, NAMES("n_shared_experts", "expert_shared_count"), 1, 0, MAX_EXPERTS);
    uint64_t usual = MIN(count * mixture_hidden_width(d, style), BUILDER_MAX_WIDTH);
    return source_count(files, width, (uint32_t)usual, 1, BUILDER_MAX_WIDTH);
}

static void emit_shared_gate(const decoder *d, row_norm norm, value_id hidden)
{
    builder *b = d->builder;
    names name = NAMES("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight");
    projection share = {.matrix = builder_router(b, name, 1, d->width),
                        .output = builder_scratch(b, "share", 1),
                        .activation = {.kind = ACTIVATION_SIGMOID}};
    project_op score = {.input = d->input, .norm = norm, .part_count = 1, .parts = {share}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = score});
    combine_op weigh = {
        .input = hidden, .join = JOIN_MULTIPLY, .operand = share.output, .output = hidden};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = weigh});
}

/* The shared expert's way down has to wait until the others have read the stream. */
void mixture_emit(const decoder *d, const mixture_style *style, row_norm norm)
{
    char stems[COUNT_OF(style->parts)][MAX_STEM_BYTES];
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        snprintf(stems[i], sizeof stems[i], "%s.%s", style->shared ? style->shared : "",
                 style->parts[i]);
    feed_forward_names parts = {
        {stems[0], "ffn_gate_shexp"}, {stems[1], "ffn_up_shexp"}, {stems[2], "ffn_down_shexp"}};
    mixture_ops ops = mixture_emit_router(d, style, norm, NAMES(NULL, NULL));
    mixture_read_experts(d, style, &ops.experts);
    bool has_shared = style->shared && builder_has(d->builder, parts.gate);
    value_id shared = has_shared ? decoder_emit_gated(d, &parts, norm, shared_width(d, style)) : 0;
    if (has_shared && style->shared_is_gated)
        emit_shared_gate(d, norm, shared);
    mixture_emit_ops(d, ops);
    if (!has_shared)
        return;
    project_op down = {.input = shared,
                       .part_count = 1,
                       .parts = {decoder_projection(d, parts.down, shared, d->output, false)}};
    down.parts[0].accumulate = true;
    builder_emit(d->builder, (op){.kind = OP_PROJECT, .project = down});
}
