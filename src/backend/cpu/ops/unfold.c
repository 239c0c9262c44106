#include "backend/cpu/common/rows.h"

enum {
    TASK_ROWS = 16
};

typedef struct {
    const workspace *space;
    const unfold_op *op;
} unfold_call;

static void unfold_row(const void *context, uint32_t row, uint32_t worker)
{
    const unfold_call *call = context;
    const workspace *space = call->space;
    size_t channels = call->op->channels;
    const float *inputs[UNFOLD_TAPS];
    for (size_t i = 0; i < UNFOLD_TAPS; i++) {
        unfold_tap tap = call->op->taps[i];
        inputs[i] = unfold_tap_is_inside(tap, &space->places[row])
                        ? workspace_row(space, tap.value, row + tap.shift) + tap.first_column
                        : memset(workspace_private(space, worker), 0, channels * sizeof(float));
    }
    float *restrict output = workspace_row(space, call->op->output, row);
    for (size_t channel = 0; channel < channels; channel++) {
        for (size_t i = 0; i < UNFOLD_TAPS; i++)
            output[channel * UNFOLD_TAPS + i] = inputs[i][channel];
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)rows;
    return (scratch_size){.private_bytes = current->unfold.channels * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    rows_run(space, TASK_ROWS, unfold_row, &(unfold_call){space, &current->unfold});
}

const cpu_op cpu_unfold = {scratch, run};
