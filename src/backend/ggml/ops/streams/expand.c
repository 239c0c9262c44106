#include <math.h>

#include "backend/ggml/common/streams.h"

enum {
    TURN_TENSORS = 5,
    STREAM_TENSORS = 8,
};

/* [from, to, rows]. Each turn transposes the shares, and then balances them along their rows. */
static node *shares_of(translation *self, const expand_op *expand, size_t count)
{
    struct ggml_context *context = self->context;
    float epsilon = expand->scores.epsilon;
    node *scores = scores_part(self, &expand->scores, 2, 2 * count, count * count);
    node *shares = ggml_soft_max(context, heads_split(self, scores, count));
    shares = ggml_scale_bias(context, shares, 1, epsilon);
    for (uint32_t turn = 1; turn < 2 * expand->rounds; turn++) {
        shares = ggml_cont(context, ggml_transpose(context, shares));
        node *sums = ggml_scale_bias(context, ggml_sum_rows(context, shares), 1, epsilon);
        shares = ggml_div(context, shares, sums);
    }
    return shares;
}

static node *match_gates(translation *self, node *products)
{
    struct ggml_context *context = self->context;
    node *match =
        ggml_scale(context, ggml_sum_rows(context, products), 1 / sqrtf((float)products->ne[0]));
    node *size = ggml_clamp(context, ggml_abs(context, match), EXPAND_LEAST_MATCH, INFINITY);
    return ggml_sigmoid(context,
                        ggml_mul(context, ggml_sqrt(context, size), ggml_sgn(context, match)));
}

/* From [width, 1, rows] to [width, count, rows]. */
static node *repeated(translation *self, node *stream, size_t count)
{
    return ggml_repeat_4d(self->context, stream, stream->ne[0], (int64_t)count, stream->ne[2], 1);
}

static node *streams_mixed(translation *self, const expand_op *expand, node *added, size_t count)
{
    struct ggml_context *context = self->context;
    size_t width = (size_t)added->ne[0];
    node *shares = shares_of(self, expand, count);
    for (size_t from = 0; from < count; from++) {
        node *stream = columns_slice(self, self->values[expand->output], from * width, width);
        node *all = repeated(self, heads_split(self, stream, 1), count);
        added =
            ggml_add(context, added, ggml_mul(context, all, columns_slice(self, shares, from, 1)));
    }
    return added;
}

static void translate(translation *self, const op *current)
{
    const expand_op *expand = &current->expand;
    struct ggml_context *context = self->context;
    const uint32_t *widths = self->work->options->tower->value_widths;
    size_t count = widths[expand->output] / widths[expand->input];
    node *streams = repeated(self, heads_split(self, self->values[expand->input], 1), count);
    node *gates = self->values[expand->gates];
    if (expand->kind == EXPAND_SCORED)
        gates = ggml_sigmoid(context, scores_part(self, &expand->scores, 1, count, count));
    if (expand->kind == EXPAND_MATCHED)
        streams = ggml_mul(context, streams, match_gates(self, heads_split(self, gates, count)));
    else if (expand->kind != EXPAND_COPIED)
        streams = ggml_mul(context, streams, as_shares(self, ggml_scale(context, gates, 2)));
    if (expand->kind == EXPAND_SCORED)
        streams = streams_mixed(self, expand, streams, count);
    value_write(self, expand->output, heads_merge(self, streams, widths[expand->input]),
                expand->kind == EXPAND_GATED);
}

static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    return 2 * (size_t)current->expand.rounds * TURN_TENSORS + (size_t)MAX_STREAMS * STREAM_TENSORS;
}

const op_translator expand_translator = {.translate = translate, .more_tensors = more_tensors};
