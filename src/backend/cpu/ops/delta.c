/* A task is one value head of one span. It takes its places in runs. */
#include <math.h>

#include "backend/cpu/common/rows.h"
#include "backend/host/recurrence.h"
#include "base/exp.h"

#define RUN_POSITIONS 32

typedef struct {
    const workspace *space;
    const delta_op *op;
    size_t state_number;
    delta_layout layout;
    const float *filters[DELTA_PARTS];
    const float *rates;
    const float *decay_biases;
    loaded_norm norm;
} delta_call;

typedef struct {
    const delta_call *call;
    uint32_t first_row;
    uint32_t head;
    delta_part parts[DELTA_PARTS];
    delta_starts columns;
    float rate;
    float *inputs; /* The state's recent ones, and then the run's. */
    float *gates;
    float strengths[RUN_POSITIONS];
    float decays[RUN_POSITIONS];
    delta_job job;
} head_task;

static void key_decays_find(const head_task *task, const float *restrict inputs,
                            float *restrict logarithms)
{
    const delta_call *call = task->call;
    size_t size = call->op->key_size;
    size_t floats = call->layout.key_floats;
    const float *restrict biases = call->decay_biases + task->head * size;
    memset(logarithms + size, 0, (floats - size) * sizeof(float));
    if (call->op->least_decay == 0) {
        for (size_t i = 0; i < size; i++)
            logarithms[i] = task->rate * softplus_f32(inputs[i] + biases[i]);
        return;
    }
    for (size_t i = 0; i < size; i++)
        logarithms[i] = -task->rate * (inputs[i] + biases[i]);
    call->space->kernels->activate((activation){.kind = ACTIVATION_SIGMOID}, logarithms, floats);
    scale_floats(logarithms, call->op->least_decay, floats);
}

static void input_gather(head_task *task, recurrent_place place, uint32_t index)
{
    const delta_call *call = task->call;
    size_t width = call->layout.input_floats;
    float *input = task->inputs + (call->op->taps - 1 + index) * width;
    size_t decay_count = delta_decay_count(call->op);
    float strength;
    const float *decays;
    if (place.replayed) {
        memcpy(input, place.replayed, width * sizeof *input);
        strength = place.replayed[width];
        decays = place.replayed + width + 1;
    } else {
        size_t row = task->first_row + place.row;
        for (const delta_part *part = task->parts; part < task->parts + DELTA_PARTS; part++) {
            const float *mixed = workspace_row(call->space, part->value, row);
            memcpy(input + part->offset, mixed + part->column, part->size * sizeof *input);
            memset(input + part->offset + part->size, 0,
                   (round_up(part->size, DELTA_PADDING) - part->size) * sizeof *input);
        }
        strength = workspace_row(call->space, call->op->strengths, row)[task->columns.strengths];
        decays = workspace_row(call->space, call->op->decays, row) + task->columns.decays;
    }
    if (place.record) {
        memcpy(place.record, input, width * sizeof *input);
        place.record[width] = strength;
        memcpy(place.record + width + 1, decays, decay_count * sizeof *decays);
    }
    task->strengths[index] = 1 / (1 + exp_f32(-strength));
    if (task->job.key_decays)
        key_decays_find(task, decays, task->job.key_decays + index * call->layout.key_floats);
    else
        task->decays[index] =
            exp_f32(task->rate * softplus_f32(*decays + call->decay_biases[task->head]));
}

static void output_write(const head_task *task, size_t row, uint32_t index)
{
    const delta_call *call = task->call;
    const workspace *space = call->space;
    size_t size = call->op->value_size;
    float *result = task->job.results + index * call->layout.value_floats;
    memcpy(task->gates, workspace_row(space, call->op->gate, row) + task->columns.gate,
           size * sizeof(float));
    space->kernels->normalise(&call->norm, result, (uint32_t)size, result);
    space->kernels->gate(delta_gate_function(call->op), task->gates, result,
                         call->layout.value_floats);
    memcpy(workspace_row(space, call->op->output, row) + task->head * size, result,
           size * sizeof(float));
}

static void places_run(head_task *task, const recurrence *walk)
{
    const delta_layout *layout = &task->call->layout;
    size_t recent_bytes = layout->matrix * sizeof(float);
    task->job.matrix = walk->state + layout->matrix;
    task->job.count = walk->end - walk->first;
    memcpy(task->inputs, walk->state, recent_bytes);
    for (uint32_t i = 0; i < task->job.count; i++)
        input_gather(task, recurrence_place(walk, walk->first + i), i);
    task->call->space->kernels->delta(&task->job);
    memcpy(walk->state, task->inputs + task->job.count * layout->input_floats, recent_bytes);
    for (uint32_t i = 0; i < task->job.count; i++) {
        recurrent_place place = recurrence_place(walk, walk->first + i);
        if (!place.replayed)
            output_write(task, task->first_row + place.row, i);
    }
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
                   call->filters[part - task->parts] + tap * part->filters->columns + part->channel,
                   part->size * sizeof *filters);
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)rows;
    const delta_op *delta = &current->delta;
    delta_layout layout = delta_layout_of(delta);
    size_t floats = (2 * delta->taps + 2 * RUN_POSITIONS) * layout.input_floats +
                    (RUN_POSITIONS + 1) * layout.value_floats +
                    2 * RUN_POSITIONS * layout.key_floats + layout.state_floats;
    return (scratch_size){.private_bytes = floats * sizeof(float)};
}

/* Shares out the worker's scratch, and returns what is left: room for one state. */
static float *task_prepare(head_task *task, float *memory)
{
    const delta_call *call = task->call;
    const delta_layout *layout = &call->layout;
    size_t taps = call->op->taps;
    float *filters = memory;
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
    task->columns = delta_starts_of(call->op, task->head);
    filters_gather(task, filters);
    float rate = call->rates[task->head];
    task->rate = call->op->rates_are_logs ? -exp_f32(rate) : rate;
    float *rest = task->gates + layout->value_floats;
    if (!call->op->decays_by_key)
        return rest;
    task->job.key_decays = rest;
    task->job.decayed_keys = rest + RUN_POSITIONS * layout->key_floats;
    return task->job.decayed_keys + RUN_POSITIONS * layout->key_floats;
}

/* Prompts come last in a step and take longest, so tasks go from the last span back. */
static void run_head(void *context, uint32_t index, uint32_t worker)
{
    const delta_call *call = context;
    const workspace *space = call->space;
    const step_span *spans = step_spans(space->work);
    const step_span *span = spans + (space->work->count.spans - 1 - index / call->op->value_heads);
    head_task task = {call, .head = index % call->op->value_heads};
    for (const step_span *earlier = spans; earlier < span; earlier++)
        task.first_row += earlier->rows;
    float *trial = task_prepare(&task, workspace_private(space, worker));

    recurrent_part part = recurrent_part_of(space->store, space->work, span, call->state_number);
    recurrent_head head = {call->layout.state_floats, call->layout.record_floats, task.head};
    recurrence walk = recurrence_start(part, head, span, trial);
    while (recurrence_next(&walk, RUN_POSITIONS))
        places_run(&task, &walk);
}

static void run(const workspace *space, const op *current)
{
    const delta_op *delta = &current->delta;
    delta_call call = {.space = space,
                       .op = delta,
                       .state_number = workspace_state(space, current),
                       .layout = delta_layout_of(delta),
                       .rates = weight_set_vector(&space->weights, delta->rates),
                       .decay_biases = weight_set_vector(&space->weights, delta->decay_biases),
                       .norm = norm_load(space, delta->norm)};
    delta_part parts[DELTA_PARTS];
    delta_parts(delta, 0, parts);
    for (size_t i = 0; i < DELTA_PARTS; i++)
        call.filters[i] = weight_set_vector(&space->weights, parts[i].filters);
    thread_pool_run(space->threads, space->work->count.spans * delta->value_heads, run_head, &call);
}

const cpu_op cpu_delta = {scratch, run};
