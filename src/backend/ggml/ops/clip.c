#include <math.h>

#include "backend/ggml/common/graph.h"

static void write_growths(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++)
        ((float *)bytes)[i] = clip_growth(input->subject, work->rows[i].position);
}

static void translate(translation *self, const op *current)
{
    const clip_op *clip = &current->clip;
    struct ggml_context *context = self->context;
    node *x = heads_split(self, self->values[clip->value], clip->heads);
    if (clip->scales)
        x = ggml_mul(context, x, weights_floats(self->weights, clip->scales));
    node *lengths = ggml_sqrt(context, ggml_sum_rows(context, ggml_sqr(context, x)));
    node *excess = ggml_scale_bias(context, lengths, 1 / clip->limit, CLIP_EPSILON / clip->limit);
    x = ggml_div(context, x, ggml_clamp(context, excess, 1, INFINITY));
    x = heads_merge(self, x, (size_t)x->ne[0]);
    if (clip->growth != 0) {
        node *growths = input_of(self, (graph_input){.write = write_growths, .subject = clip},
                                 GGML_TYPE_F32, 1, self->work->row_count);
        if (self->kept_rows)
            growths = ggml_get_rows(context, growths, self->kept_rows);
        x = ggml_mul(context, x, growths);
    }
    self->values[clip->value] = x;
}

const op_translator clip_translator = {.translate = translate};
