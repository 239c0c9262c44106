#include "backend/ggml/common/streams.h"

static void translate(translation *self, const op *current)
{
    const collapse_op *collapse = &current->collapse;
    struct ggml_context *context = self->context;
    const uint32_t *widths = self->work->options->tower->value_widths;
    size_t count = widths[collapse->input] / widths[collapse->output];
    node *streams = heads_split(self, self->values[collapse->input], count);
    if (collapse->kind == COLLAPSE_MEAN) {
        streams = ggml_scale(context, streams, 1 / (float)count);
    } else if (collapse->kind == COLLAPSE_GATED) {
        streams =
            ggml_mul(context, streams, heads_split(self, self->values[collapse->gates], count));
    } else {
        node *shares = ggml_sigmoid(context, scores_part(self, &collapse->scores, 0, 0, count));
        shares = ggml_scale_bias(context, shares, 1, collapse->scores.epsilon);
        streams = ggml_mul(context, streams, as_shares(self, shares));
    }
    self->values[collapse->output] = heads_sum(self, streams);
}

static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    (void)current;
    return 2 * (size_t)MAX_STREAMS;
}

const op_translator collapse_translator = {.translate = translate, .more_tensors = more_tensors};
