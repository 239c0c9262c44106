/* The tape has the inputs and gates of as many positions as an entry takes in. So that the graph
 * does not depend on where groups end, each span pools as many as it could complete, and those that
 * it does not complete repeat its last place. */
#include <math.h>

#include "backend/ggml/common/tape.h"

static uint32_t history_of(const compress_op *compress)
{
    return MAX((uint32_t)compress_means(compress) * compress->ratio - 1, 1);
}

static size_t span_pools(const step_span *span, uint32_t ratio)
{
    return divide_up(rollback_plan_of(span).cuts.places, ratio);
}

static size_t count_pools(const batch *work, uint32_t ratio)
{
    size_t count = 0;
    for (uint32_t i = 0; i < work->work->count.spans; i++)
        count += span_pools(&step_spans(work->work)[i], ratio);
    return count;
}

/* For each pool, the rows of the timelines that its own group has, or with `number` the one before.
 * Inputs are shared by their numbers alone, so the ratio and the history are both in `detail`. */
static void write_members(const batch *work, const graph_input *input, void *bytes)
{
    uint32_t ratio = input->detail % (MAX_GROUP_RATIO + 1);
    uint32_t history = input->detail / (MAX_GROUP_RATIO + 1);
    uint32_t *numbers = bytes;
    const step_span *spans = step_spans(work->work);
    const step_span *end = spans + work->work->count.spans;
    uint32_t first_read = 0;
    uint32_t first_row = 0;
    for (const step_span *span = spans; span < end; span++)
        first_row += history + span->accepted;
    for (const step_span *span = spans; span < end; span++) {
        uint32_t read = history + span->accepted;
        for (uint32_t pool = 0; pool < span_pools(span, ratio); pool++) {
            uint32_t rows = MIN((pool + 1) * ratio - span->position % ratio, span->rows);
            uint32_t first = read + rows - (1 + input->number) * ratio;
            for (uint32_t at = first; at < first + ratio; at++)
                *numbers++ = at < read ? first_read + at : first_row + at - read;
        }
        first_read += read;
        first_row += span->rows;
    }
}

/* A sequence's first group has none before it. */
static void write_absences(const batch *work, const graph_input *input, void *bytes)
{
    float *offsets = bytes;
    for (uint32_t i = 0; i < work->work->count.spans; i++) {
        const step_span *span = &step_spans(work->work)[i];
        for (size_t pool = 0; pool < span_pools(span, input->detail); pool++)
            *offsets++ = pool == 0 && span->position < input->detail ? -INFINITY : 0;
    }
}

/* For each row, its span's pool of its group; or the span's last. */
static void write_row_pools(const batch *work, const graph_input *input, void *bytes)
{
    uint32_t ratio = input->detail;
    uint32_t *numbers = bytes;
    uint32_t first = 0;
    for (uint32_t i = 0; i < work->work->count.spans; i++) {
        const step_span *span = &step_spans(work->work)[i];
        uint32_t pools = (uint32_t)span_pools(span, ratio);
        for (uint32_t row = 0; row < span->rows; row++)
            *numbers++ = first + MIN((span->position % ratio + row) / ratio, pools - 1);
        first += pools;
    }
}

/* Both are [width, members, pools]. */
typedef struct {
    node *inputs;
    node *scores;
} pool_members;

static pool_members members_of(translation *self, const compress_op *compress, node *timelines,
                               size_t width, bool earlier)
{
    struct ggml_context *context = self->context;
    uint32_t ratio = compress->ratio;
    size_t pools = count_pools(self->work, ratio);
    graph_input wanted = {write_members, .number = earlier,
                          .detail = history_of(compress) * (MAX_GROUP_RATIO + 1) + ratio};
    node *rows =
        ggml_get_rows(context, timelines, input_of(self, wanted, GGML_TYPE_I32, pools * ratio, 1));
    rows = ggml_reshape_3d(context, rows, rows->ne[0], ratio, (int64_t)pools);
    size_t first = compress->overlaps && !earlier ? width : 0;
    pool_members found = {columns_slice(self, rows, first, width), NULL};
    if (!compress->biases) {
        found.scores = ggml_scale(context, found.inputs, 0);
    } else {
        node *biases = weights_floats(self->weights, compress->biases);
        node *gates = columns_slice(self, rows, compress_means(compress) * width + first, width);
        found.scores = ggml_add(context, gates, columns_slice(self, biases, first, width));
    }
    if (earlier) {
        node *absences =
            input_of(self, (graph_input){write_absences, .detail = ratio}, GGML_TYPE_F32, 1, pools);
        found.scores = ggml_add(context, found.scores, heads_split(self, absences, 1));
    }
    return found;
}

static void translate(translation *self, const op *current)
{
    const compress_op *compress = &current->compress;
    struct ggml_context *context = self->context;
    size_t width = self->work->options->tower->value_widths[compress->output];
    node *rows = self->values[compress->input];
    if (compress->biases)
        rows = ggml_concat(context, rows, self->values[compress->gates], 0);
    node *timelines =
        tape_advance(self, parts_of(self, current)->tensor, rows, history_of(compress));
    pool_members all = members_of(self, compress, timelines, width, false);
    if (compress->overlaps) {
        pool_members earlier = members_of(self, compress, timelines, width, true);
        all = (pool_members){ggml_concat(context, earlier.inputs, all.inputs, 1),
                             ggml_concat(context, earlier.scores, all.scores, 1)};
    }
    node *shares = ggml_soft_max(context, ggml_cont(context, ggml_transpose(context, all.scores)));
    node *inputs = ggml_cont(context, ggml_transpose(context, all.inputs));
    node *pools = ggml_sum_rows(context, ggml_mul(context, inputs, shares));
    node *numbers = input_of(self, (graph_input){write_row_pools, .detail = compress->ratio},
                             GGML_TYPE_I32, self->work->row_count, 1);
    self->values[compress->output] = ggml_get_rows(context, heads_merge(self, pools, 1), numbers);
}

static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    const compress_op *compress = &current->compress;
    size_t width = state->options->tower->value_widths[compress->input];
    *state_parts(state, layer_number, current) =
        tape_declare(state, compress->biases ? 2 * width : width, history_of(compress));
}

static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    (void)current;
    return PIECE_TENSORS;
}

const op_translator compress_translator = {translate, tape_plan, declare_state, more_tensors};
