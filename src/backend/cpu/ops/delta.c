/* A task is one value head of one span. It takes its positions in runs, which also end where the
 * state is saved and where the guesses start. */
#include "backend/cpu/ops/delta.h"

#include <math.h>

#include "backend/cpu/ops/combine.h"
#include "base/exp.h"

#define RUN_POSITIONS 32

typedef struct {
    const workspace *space;
    const delta_op *op;
    const step *work;
    const page_store *store;
    uint32_t layer_number;
    delta_layout layout;
    const float *filters;
    const float *rates;
    const float *decay_biases;
    loaded_norm norm;
} delta_call;

typedef struct {
    const delta_call *call;
    const step_span *span;
    uint32_t first_row;
    uint32_t head;
    delta_part parts[DELTA_PARTS];
    float *journal;
    float rate;
    float *inputs; /* The state's recent ones, and then the run's. */
    float *gates;
    float strengths[RUN_POSITIONS];
    float decays[RUN_POSITIONS];
    delta_job job;
} head_task;

/* log(1 + exp(x)), by the series of atanh, since the C library's logarithm varies. */
static float softplus(float x)
{
    float small = exp_f32(-fabsf(x));
    float ratio = small / (2 + small);
    float sum = 0;
    for (int power = 15; power > 0; power -= 2)
        sum = sum * ratio * ratio + 1 / (float)power;
    return (x > 0 ? x : 0) + 2 * ratio * sum;
}

/* From the journal or from the step's rows; a guess's goes to the journal as well. */
static void input_gather(head_task *task, uint32_t position, uint32_t index)
{
    const delta_call *call = task->call;
    const step_span *span = task->span;
    size_t width = call->layout.input_floats;
    float *input = task->inputs + (call->op->taps - 1 + index) * width;
    uint32_t firm = span->position + span->rows - span->guessed;
    float gates[2];
    if (position < span->position) {
        const float *record = task->journal + (position + span->accepted - span->position) *
                                                  call->layout.record_floats;
        memcpy(input, record, width * sizeof *input);
        memcpy(gates, record + width, sizeof gates);
    } else {
        size_t row = task->first_row + (position - span->position);
        const float *mixed = workspace_row(call->space, call->op->mixed, row);
        for (const delta_part *part = task->parts; part < task->parts + DELTA_PARTS; part++) {
            memcpy(input + part->offset, mixed + part->channel, part->size * sizeof *input);
            memset(input + part->offset + part->size, 0,
                   (round_up(part->size, DELTA_PADDING) - part->size) * sizeof *input);
        }
        gates[0] = workspace_row(call->space, call->op->strengths, row)[task->head];
        gates[1] = workspace_row(call->space, call->op->decays, row)[task->head];
    }
    if (position >= firm) {
        float *record = task->journal + (position - firm) * call->layout.record_floats;
        memcpy(record, input, width * sizeof *input);
        memcpy(record + width, gates, sizeof gates);
    }
    task->strengths[index] = 1 / (1 + exp_f32(-gates[0]));
    task->decays[index] = exp_f32(task->rate * softplus(gates[1] + call->decay_biases[task->head]));
}

static void output_write(const head_task *task, uint32_t position, uint32_t index)
{
    const delta_call *call = task->call;
    const workspace *space = call->space;
    size_t row = task->first_row + (position - task->span->position);
    size_t size = call->op->value_size;
    float *result = task->job.results + index * call->layout.value_floats;
    memcpy(task->gates, workspace_row(space, call->op->gate, row) + task->head * size,
           size * sizeof(float));
    space->kernels->normalise(&call->norm, result, (uint32_t)size, result);
    space->kernels->gate((activation){.kind = ACTIVATION_SILU}, task->gates, result,
                         call->layout.value_floats);
    memcpy(workspace_row(space, call->op->output, row) + task->head * size, result,
           size * sizeof(float));
}

static void positions_run(head_task *task, float *state, uint32_t first, uint32_t end)
{
    const delta_layout *layout = &task->call->layout;
    size_t recent_bytes = layout->matrix * sizeof(float);
    task->job.matrix = state + layout->matrix;
    task->job.count = end - first;
    memcpy(task->inputs, state, recent_bytes);
    for (uint32_t position = first; position < end; position++)
        input_gather(task, position, position - first);
    task->call->space->kernels->delta(&task->job);
    memcpy(state, task->inputs + task->job.count * layout->input_floats, recent_bytes);
    for (uint32_t position = MAX(first, task->span->position); position < end; position++)
        output_write(task, position, position - first);
}

/* The head's own, as [tap][input]. */
static void filters_gather(const head_task *task, float *filters)
{
    const delta_call *call = task->call;
    size_t taps = call->op->taps;
    size_t width = call->layout.input_floats;
    memset(filters, 0, taps * width * sizeof *filters);
    for (const delta_part *part = task->parts; part < task->parts + DELTA_PARTS; part++) {
        for (size_t tap = 0; tap < taps; tap++)
            memcpy(filters + tap * width + part->offset,
                   call->filters + tap * call->op->filters->columns + part->channel,
                   part->size * sizeof *filters);
    }
}

scratch_size delta_scratch(const delta_op *delta)
{
    delta_layout layout = delta_layout_of(delta);
    size_t floats = (2 * delta->taps + 2 * RUN_POSITIONS) * layout.input_floats +
                    (RUN_POSITIONS + 1) * layout.value_floats + layout.state_floats;
    return (scratch_size){.private_bytes = floats * sizeof(float)};
}

/* Shares out the worker's scratch, and returns what is left: room for one state. */
static float *task_prepare(head_task *task, float *scratch)
{
    const delta_call *call = task->call;
    const delta_layout *layout = &call->layout;
    size_t taps = call->op->taps;
    float *filters = scratch;
    task->inputs = filters + taps * layout->input_floats;
    task->job = (delta_job){.layout = *layout,
                            .key_size = call->op->key_size,
                            .taps = call->op->taps,
                            .filters = filters,
                            .inputs = task->inputs,
                            .strengths = task->strengths,
                            .decays = task->decays,
                            .mixed = task->inputs + (taps + RUN_POSITIONS) * layout->input_floats};
    task->job.results = task->job.mixed + RUN_POSITIONS * layout->input_floats;
    task->gates = task->job.results + RUN_POSITIONS * layout->value_floats;
    memset(task->gates, 0, layout->value_floats * sizeof(float));
    delta_parts(call->op, task->head, task->parts);
    filters_gather(task, filters);
    float rate = call->rates[task->head];
    task->rate = call->op->rates_are_logs ? -exp_f32(rate) : rate;
    return task->gates + layout->value_floats;
}

/* Prompts come last in a step and take longest, so tasks go from the last span back. */
static void run_head(void *context, uint32_t index, uint32_t worker)
{
    const delta_call *call = context;
    const delta_layout *layout = &call->layout;
    const step_span *spans = step_spans(call->work);
    const step_span *span = spans + (call->work->count.spans - 1 - index / call->op->value_heads);
    head_task task = {call, span, .head = index % call->op->value_heads};
    for (const step_span *earlier = spans; earlier < span; earlier++)
        task.first_row += earlier->rows;
    float *trial = task_prepare(&task, workspace_private(call->space, worker));

    recurrent_part part = page_store_recurrence(call->store, call->work, span, call->layer_number);
    size_t state_bytes = layout->state_floats * sizeof(float);
    float *state = part.state + task.head * layout->state_floats;
    task.journal = part.journal + task.head * layout->record_floats * RECURRENT_MAX_GUESSES;
    uint32_t at = span->position - span->accepted;
    uint32_t firm = span->position + span->rows - span->guessed;
    if (at == 0)
        memset(state, 0, state_bytes);
    while (at < firm) {
        uint32_t end = MIN(at + RUN_POSITIONS, at < span->save_at ? span->save_at : firm);
        positions_run(&task, state, at, end);
        at = end;
        if (at == span->save_at)
            memcpy(part.saved + task.head * layout->state_floats, state, state_bytes);
    }
    if (span->guessed > 0)
        positions_run(&task, memcpy(trial, state, state_bytes), firm, firm + span->guessed);
}

void delta_run(const workspace *space, const delta_op *delta, const step *work,
               const page_store *store, uint32_t layer_number)
{
    delta_call call = {.space = space,
                       .op = delta,
                       .work = work,
                       .store = store,
                       .layer_number = layer_number,
                       .layout = delta_layout_of(delta),
                       .filters = weight_set_vector(&space->weights, delta->filters),
                       .rates = weight_set_vector(&space->weights, delta->rates),
                       .decay_biases = weight_set_vector(&space->weights, delta->decay_biases),
                       .norm = norm_load(space, delta->norm)};
    thread_pool_run(space->threads, work->count.spans * delta->value_heads, run_head, &call);
}
