#include "backend/host/compress.h"
#include "backend/reference/common/arithmetic.h"

static void mean_add(running_mean *mean, const float *inputs, const float *scores)
{
    for (size_t i = 0; i < COMPRESS_CHANNELS; i++) {
        double highest = mean->total[i] == 0 ? scores[i] : fmaxf(mean->highest[i], scores[i]);
        double kept = mean->total[i] == 0 ? 0 : exp(mean->highest[i] - highest);
        double share = exp(scores[i] - highest);
        mean->highest[i] = (float)highest;
        mean->total[i] = (float)(mean->total[i] * kept + share);
        mean->sum[i] = (float)(mean->sum[i] * kept + share * inputs[i]);
    }
}

static size_t scratch_floats(const tower *model, const op *current)
{
    return (size_t)current->compress.ratio * model->value_widths[current->compress.input];
}

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    const compress_op *compress = &current->compress;
    const uint32_t *widths = self->options.tower->value_widths;
    for (size_t row = 0; compress->biases && row < compress->ratio; row++)
        weight_decode(compress->biases, row, self->scratch + row * widths[compress->input]);
    compress_rows rows = {.op = compress,
                          .add = mean_add,
                          .biases = compress->biases ? self->scratch : NULL,
                          .input = value_row(self, compress->input, first_row),
                          .gates = value_row(self, compress->gates, first_row),
                          .input_stride = widths[compress->input],
                          .output = value_row(self, compress->output, first_row),
                          .output_stride = widths[compress->output],
                          .width = widths[compress->output]};
    recurrent_part part =
        recurrent_part_of(&self->host.store, self->work, span, reference_state(self, current));
    for (size_t head = 0; head * COMPRESS_CHANNELS < rows.width; head++)
        compress_span(&rows, span, part, head);
}

const reference_op reference_compress = {.run_span = run_span, .scratch_floats = scratch_floats};
