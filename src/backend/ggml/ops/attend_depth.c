#include <math.h>

#include "backend/ggml/common/graph.h"

static node *source_of(translation *self, void *argument, uint32_t index)
{
    const attend_depth_op *attend = argument;
    return heads_split(self, self->values[attend->sources[index]], 1);
}

/* The sources are the heads of one tensor. */
static void translate(translation *self, const op *current)
{
    attend_depth_op attend = current->attend_depth;
    struct ggml_context *context = self->context;
    node *sources = rows_join(self, source_of, &attend, (index_range){0, attend.source_count});
    sources = ggml_rms_norm(context, sources, attend.epsilon);
    int64_t width = sources->ne[0];
    int64_t rows = sources->ne[2];
    node *keys = ggml_reshape_2d(context, sources, width, attend.source_count * rows);
    for (uint32_t i = 0; i < attend.query_count; i++) {
        node *scores =
            ggml_mul_mat(context, weights_floats(self->weights, attend.queries[i].query), keys);
        scores = ggml_reshape_2d(context, scores, attend.source_count, rows);
        node *shares = ggml_soft_max_ext(context, scores, NULL, 1 / sqrtf((float)width), 0);
        self->values[attend.queries[i].output] = heads_sum(
            self, ggml_mul(context, sources, heads_split(self, shares, attend.source_count)));
    }
}

static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    return 2 * (size_t)(1 + DEPTH_MAX_QUERIES) * current->attend_depth.source_count;
}

const op_translator attend_depth_translator = {.translate = translate,
                                               .more_tensors = more_tensors};
