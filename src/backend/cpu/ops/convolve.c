/* A task is one strip of channels of one span. Its loops have no sum across channels and no fused
 * multiply-add, so they give the same bits however the compiler vectorises them. */
#include "backend/cpu/common/workspace.h"
#include "backend/host/recurrence.h"

#define RUN_POSITIONS 32

typedef float strip[CONVOLVE_STRIP];

typedef struct {
    const workspace *space;
    const convolve_op *op;
    size_t state_number;
    size_t width;
    uint32_t strips;
    const float *filters;
    const float *bias;
} convolve_call;

typedef struct {
    strip inputs[CONVOLVE_MAX_TAPS + RUN_POSITIONS]; /* The state's, and then the run's. */
    strip trial[CONVOLVE_MAX_TAPS];
    strip sums;
} strip_scratch;

typedef struct {
    const convolve_call *call;
    strip_scratch *scratch;
    uint32_t first_row;
    size_t first; /* Its channels. */
    size_t count;
} strip_task;

static void add_products(float *restrict sums, const float *restrict inputs,
                         const float *restrict filters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += inputs[i] * filters[i];
}

static float *strip_of(const strip_task *task, value_id value, uint32_t row)
{
    return workspace_row(task->call->space, value, task->first_row + row) + task->first;
}

static void input_gather(const strip_task *task, recurrent_place place, float *input)
{
    const convolve_op *convolve = task->call->op;
    if (place.replayed) {
        memcpy(input, place.replayed, sizeof(strip));
        return;
    }
    memcpy(input, strip_of(task, convolve->input, place.row), task->count * sizeof *input);
    memset(input + task->count, 0, (CONVOLVE_STRIP - task->count) * sizeof *input);
    if (convolve->gates_input)
        weigh_floats(input, strip_of(task, convolve->input_gate, place.row), task->count);
    if (place.record)
        memcpy(place.record, input, sizeof(strip));
}

static void add_row_filter(const strip_task *task, uint32_t row, size_t age,
                           const float *restrict inputs)
{
    const convolve_call *call = task->call;
    const float *filters = workspace_row(call->space, call->op->row_filters, task->first_row + row);
    float *restrict sums = task->scratch->sums;
    size_t size = call->width / call->op->heads;
    for (size_t at = 0, head = task->first / size; at < task->count; head++) {
        float filter = filters[head * call->op->taps + age];
        for (size_t end = MIN((head + 1) * size - task->first, task->count); at < end; at++)
            sums[at] += inputs[at] * filter;
    }
}

static void output_write(const strip_task *task, uint32_t row, size_t newest)
{
    const convolve_call *call = task->call;
    const convolve_op *convolve = call->op;
    size_t count = task->count;
    float *sums = memset(task->scratch->sums, 0, sizeof(strip));
    for (size_t age = convolve->taps; age-- > 0;) {
        const float *inputs = task->scratch->inputs[newest - age];
        add_products(sums, inputs,
                     call->filters + convolve_filter_row(convolve, age) * call->width + task->first,
                     count);
        if (convolve->heads)
            add_row_filter(task, row, age, inputs);
    }
    if (convolve->adds_input)
        add_floats(sums, task->scratch->inputs[newest], count);
    if (call->bias)
        add_floats(sums, call->bias + task->first, count);
    call->space->kernels->activate(convolve->activation, sums, round_up(count, PANEL_MAX_ROWS));
    if (convolve->gates_output)
        weigh_floats(sums, strip_of(task, convolve->output_gate, row), count);
    scale_floats(sums, convolve->scale, count);
    if (convolve->accumulate)
        add_floats(strip_of(task, convolve->output, row), sums, count);
    else
        memcpy(strip_of(task, convolve->output, row), sums, count * sizeof *sums);
}

static void places_run(const strip_task *task, const recurrence *walk)
{
    strip *inputs = task->scratch->inputs;
    size_t history = task->call->op->taps - 1;
    uint32_t count = walk->end - walk->first;
    memcpy(inputs, walk->state, history * sizeof(strip));
    for (uint32_t i = 0; i < count; i++) {
        recurrent_place place = recurrence_place(walk, walk->first + i);
        input_gather(task, place, inputs[history + i]);
        if (!place.replayed)
            output_write(task, place.row, history + i);
    }
    memcpy(walk->state, inputs + count, history * sizeof(strip));
}

/* Prompts come last in a step and take longest, so tasks go from the last span back. */
static void run_strip(void *context, uint32_t index, uint32_t worker)
{
    const convolve_call *call = context;
    const workspace *space = call->space;
    const step_span *spans = step_spans(space->work);
    const step_span *span = spans + (space->work->count.spans - 1 - index / call->strips);
    size_t number = index % call->strips;
    strip_task task = {.call = call,
                       .scratch = (strip_scratch *)workspace_private(space, worker),
                       .first = number * CONVOLVE_STRIP};
    task.count = MIN(call->width - task.first, CONVOLVE_STRIP);
    for (const step_span *earlier = spans; earlier < span; earlier++)
        task.first_row += earlier->rows;

    recurrent_part part = recurrent_part_of(space->store, space->work, span, call->state_number);
    recurrent_head head = {(size_t)(call->op->taps - 1) * CONVOLVE_STRIP, CONVOLVE_STRIP, number};
    recurrence walk = recurrence_start(part, head, span, (float *)task.scratch->trial);
    while (recurrence_next(&walk, RUN_POSITIONS))
        places_run(&task, &walk);
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)current;
    (void)rows;
    return (scratch_size){.private_bytes = sizeof(strip_scratch)};
}

static void run(const workspace *space, const op *current)
{
    const convolve_op *convolve = &current->convolve;
    size_t width = space->widths[convolve->input];
    convolve_call call = {.space = space,
                          .op = convolve,
                          .state_number = workspace_state(space, current),
                          .width = width,
                          .strips = (uint32_t)divide_up(width, CONVOLVE_STRIP),
                          .filters = weight_set_vector(&space->weights, convolve->filters),
                          .bias = weight_set_vector(&space->weights, convolve->bias)};
    thread_pool_run(space->threads, space->work->count.spans * call.strips, run_strip, &call);
}

const cpu_op cpu_convolve = {scratch, run};
