/* A task is one head of one span. */
#include "backend/host/compress.h"

#include <math.h>

#include "backend/cpu/common/workspace.h"
#include "base/exp.h"

typedef struct {
    const workspace *space;
    const op *current;
    const float *biases;
    uint32_t heads;
} compress_call;

/* Of the two factors, one is always 1. */
static void mean_add(running_mean *restrict mean, const float *restrict inputs,
                     const float *restrict scores)
{
    for (size_t i = 0; i < COMPRESS_CHANNELS; i++) {
        float highest = mean->total[i] == 0 ? scores[i] : mean->highest[i];
        float lesser = exp_f32(-fabsf(scores[i] - highest));
        float kept = scores[i] > highest ? lesser : 1;
        float share = scores[i] > highest ? 1 : lesser;
        mean->highest[i] = MAX(highest, scores[i]);
        mean->total[i] = mean->total[i] * kept + share;
        mean->sum[i] = mean->sum[i] * kept + share * inputs[i];
    }
}

static void run_head(void *context, uint32_t index, uint32_t worker)
{
    (void)worker;
    const compress_call *call = context;
    const workspace *space = call->space;
    const compress_op *compress = &call->current->compress;
    const step_span *span = step_spans(space->work);
    size_t first_row = 0;
    for (uint32_t earlier = 0; earlier < index / call->heads; earlier++)
        first_row += span++->rows;
    compress_rows rows = {.op = compress,
                          .add = mean_add,
                          .biases = call->biases,
                          .input = workspace_row(space, compress->input, first_row),
                          .gates = workspace_row(space, compress->gates, first_row),
                          .input_stride = space->values[compress->input].stride,
                          .output = workspace_row(space, compress->output, first_row),
                          .output_stride = space->values[compress->output].stride,
                          .width = space->widths[compress->output]};
    size_t state = workspace_state(space, call->current);
    compress_span(&rows, span, recurrent_part_of(space->store, space->work, span, state),
                  index % call->heads);
}

static void run(const workspace *space, const op *current)
{
    const compress_op *compress = &current->compress;
    compress_call call = {space, current, weight_set_vector(&space->weights, compress->biases),
                          (uint32_t)divide_up(space->widths[compress->output], COMPRESS_CHANNELS)};
    thread_pool_run(space->threads, space->work->count.spans * call.heads, run_head, &call);
}

const cpu_op cpu_compress = {.run = run};
