/* A task is one head of one span. It takes its places in runs. */
#include "backend/host/scan.h"

#include "backend/cpu/common/rows.h"
#include "base/exp.h"

enum {
    NORM_ROWS = 8
};

typedef struct {
    const workspace *space;
    const scan_op *op;
    size_t state_number;
    scan_layout layout;
    const float *step_biases;
    const float *rates;
    const float *skips;
    loaded_norm norm;
} scan_call;

typedef struct {
    const scan_call *call;
    uint32_t first_row;
    uint32_t head;
    float *gates; /* Laid out as the job's `x`. */
    scan_job job;
} head_task;

static float *head_part(const head_task *task, value_id value, size_t row)
{
    const scan_call *call = task->call;
    return workspace_row(call->space, value, row) + (size_t)task->head * call->op->head_size;
}

static void head_pad(const head_task *task, float *to, const float *from)
{
    size_t size = task->call->op->head_size;
    copy_floats(to, from, size);
    for (size_t at = size; at < task->job.head_floats; at++)
        to[at] = 0;
}

static void inputs_gather(head_task *task, recurrent_place place, size_t index)
{
    const scan_call *call = task->call;
    const scan_op *scan = call->op;
    size_t row = task->first_row + place.row;
    scan_inputs in =
        place.replayed
            ? scan_inputs_replayed(scan, place.replayed)
            : scan_inputs_taken(scan, task->head, workspace_row(call->space, scan->mixed, row),
                                workspace_row(call->space, scan->steps, row), place.record);
    head_pad(task, task->job.x + index * task->job.head_floats, in.x);
    head_pad(task, task->gates + index * task->job.head_floats, head_part(task, scan->gate, row));
    prefetch_to_write(head_part(task, scan->output, row), scan->head_size * sizeof(float));
    task->job.b[index] = in.b;
    task->job.c[index] = in.c;
    task->job.steps[index] = in.step + call->step_biases[task->head];
}

static void places_run(head_task *task, const recurrence *walk)
{
    const scan_call *call = task->call;
    scan_job *job = &task->job;
    job->matrix = walk->state;
    job->count = walk->end - walk->first;
    for (uint32_t i = 0; i < job->count; i++)
        inputs_gather(task, recurrence_place(walk, walk->first + i), i);
    call->space->kernels->scan(job);
    call->space->kernels->gate((activation){.kind = ACTIVATION_SILU}, task->gates, job->x,
                               job->count * job->head_floats);
    for (uint32_t i = 0; i < job->count; i++) {
        recurrent_place place = recurrence_place(walk, walk->first + i);
        if (!place.replayed)
            copy_floats(head_part(task, call->op->output, task->first_row + place.row),
                        job->x + i * job->head_floats, call->op->head_size);
    }
}

/* Prompts come last in a step and take longest, so tasks go from the last span back. */
static void run_head(void *context, uint32_t index, uint32_t worker)
{
    const scan_call *call = context;
    const workspace *space = call->space;
    const scan_op *scan = call->op;
    const step_span *spans = step_spans(space->work);
    const step_span *span = spans + (space->work->count.spans - 1 - index / scan->heads);
    head_task task = {call, .head = index % scan->heads};
    for (const step_span *earlier = spans; earlier < span; earlier++)
        task.first_row += earlier->rows;
    float rate = call->rates[task.head];
    task.job.rate = scan->rates_are_logs ? -exp_f32(rate) : rate;
    task.job.skip = call->skips[task.head];
    task.job.head_floats = call->layout.head_floats;
    task.job.state_size = scan->state_size;
    task.job.x = workspace_private(space, worker);
    task.gates = task.job.x + SCAN_RUN * task.job.head_floats;

    recurrent_part part = recurrent_part_of(space->store, space->work, span, call->state_number);
    recurrent_head head = {call->layout.state_floats, call->layout.record_floats, task.head};
    recurrence walk =
        recurrence_start(part, head, span, task.gates + SCAN_RUN * task.job.head_floats);
    while (recurrence_next(&walk, SCAN_RUN))
        places_run(&task, &walk);
}

static void groups_normalise(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const scan_call *call = context;
    uint32_t size = (uint32_t)scan_width(call->op) / call->op->groups;
    float *output = workspace_row(call->space, call->op->output, row);
    loaded_norm norm = call->norm;
    for (uint32_t group = 0; group < call->op->groups; group++, output += size, norm.gain += size)
        call->space->kernels->normalise(&norm, output, size, output);
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)rows;
    scan_layout layout = scan_layout_of(&current->scan);
    size_t floats = 2 * layout.head_floats * SCAN_RUN + layout.state_floats;
    return (scratch_size){.private_bytes = floats * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    const scan_op *scan = &current->scan;
    scan_call call = {.space = space,
                      .op = scan,
                      .state_number = workspace_state(space, current),
                      .layout = scan_layout_of(scan),
                      .step_biases = weight_set_vector(&space->weights, scan->step_biases),
                      .rates = weight_set_vector(&space->weights, scan->rates),
                      .skips = weight_set_vector(&space->weights, scan->skips),
                      .norm = norm_load(space, scan->norm)};
    thread_pool_run(space->threads, space->work->count.spans * scan->heads, run_head, &call);
    if (scan->norm.kind != NORM_NONE)
        rows_run(space, NORM_ROWS, groups_normalise, &call);
}

const cpu_op cpu_scan = {scratch, run};
