#include "backend/cpu/cpu.h"

#include <stdlib.h>

#include "backend/cpu/ops/attend.h"
#include "backend/cpu/ops/delta.h"
#include "backend/cpu/ops/experts.h"
#include "backend/cpu/ops/project.h"
#include "backend/cpu/ops/combine.h"
#include "backend/cpu/ops/attend_whole.h"
#include "backend/host/carry.h"
#include "base/numeric.h"
#include "base/os/pages.h"

enum {
    LINE_FLOATS = 16,
    LINE_PAIR_BYTES = 128
};

typedef struct {
    host_backend host;
    backend_options options;
    workspace space;
    uint8_t *memory; /* Holds the values, the scratch and the two arrays below. */
    size_t memory_bytes;
    step_row *rows;
    float *turns;
    const rope *turned; /* Whose angles `turns` holds for this step, if anyone's. */
} cpu_backend;

/* The ops that need nothing but the workspace. */
static const struct {
    scratch_size (*scratch)(const workspace *space, const op *current, uint32_t rows);
    void (*run)(const workspace *space, const op *current);
} stateless_ops[] = {
    [OP_EMBED] = {rowwise_scratch, rowwise_run},
    [OP_PROJECT] = {products_scratch, products_run},
    [OP_GATED] = {products_scratch, products_run},
    [OP_ATTEND_WHOLE] = {attend_whole_scratch, attend_whole_run},
    [OP_POOL] = {pool_scratch, pool_run},
    [OP_EXPERTS] = {experts_scratch, experts_run},
    [OP_COMBINE] = {rowwise_scratch, rowwise_run},
};

static kv_layout layout_of(const cpu_backend *self, const attend_op *attend)
{
    return kv_layout_of(attend->head_size, self->space.kernels->panel_rows, self->options.key_type,
                        self->options.value_type);
}

/* ---- Running a step ---- */

static void find_turns(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const cpu_backend *self = context;
    float *cosines = self->turns + (size_t)row * 2 * self->turned->pairs;
    rope_turns_by_axis(span_rope(self->rows[row].span, self->turned), self->rows[row].place.axes,
                       cosines, cosines + self->turned->pairs);
}

/* Drops the rows that nobody asked for. Nothing may store state after this. */
static void keep_output_rows(cpu_backend *self)
{
    const tower *model = self->options.tower;
    uint32_t kept = 0;
    for (uint32_t row = 0; row < self->space.rows; row++) {
        if (!self->rows[row].is_output)
            continue;
        for (value_id value = 0; kept < row && value < model->value_count; value++) {
            if (value != model->result)
                memcpy(workspace_row(&self->space, value, kept),
                       workspace_row(&self->space, value, row),
                       model->value_widths[value] * sizeof(float));
        }
        self->rows[kept++] = self->rows[row];
    }
    self->turned = kept < self->space.rows ? NULL : self->turned;
    self->space.rows = kept;
}

static bool layer_shares_kv(const layer *source)
{
    for (const op *item = source->ops.ops; item < source->ops.ops + source->ops.count; item++) {
        if (item->kind == OP_ATTEND)
            return item->attend.shares_kv;
    }
    return false;
}

/* Whether no later layer, on this stage or another, has any use for the rows that are not outputs.
 */
static bool stores_last(const cpu_backend *self, uint32_t number)
{
    const tower *model = self->options.tower;
    uint32_t later = number + 1;
    while (later < self->options.end_layer && layer_shares_kv(&model->layers[later]))
        later++;
    return later == model->layer_count;
}

/* Once the last keys and values are stored, only the output rows matter. */
static void run_attend(cpu_backend *self, const attend_op *attend, const step *work,
                       uint32_t number)
{
    const tower *model = self->options.tower;
    if (attend->rope && attend->rope != self->turned) {
        self->turned = attend->rope;
        thread_pool_run(self->space.threads, self->space.rows, find_turns, self);
    }
    uint32_t group = model->layers[number].group;
    attention_call call = {
        .space = &self->space,
        .op = attend,
        .layout = layout_of(self, attend),
        .work = work,
        .rows = self->rows,
        .turns = self->turns,
        .store = &self->host.store,
        .layer_offset = self->host.store.layer_offsets[attend->shares_kv ? attend->kv_layer : number],
        .group = group,
        .state = model->groups[group],
        .outputs_only = stores_last(self, number)};
    attention_run(&call);
    if (call.outputs_only)
        keep_output_rows(self);
}

static void run_carry(cpu_backend *self, const carry_op *carry, const step *work, uint32_t number)
{
    const value_rows *values = self->space.values;
    carry_run(&self->host.store, work, number, carry,
              (carry_rows){values[carry->input].floats, values[carry->output].floats,
                           values[carry->input].stride, self->space.widths[carry->input]});
}

static void run_ops(cpu_backend *self, op_list list, const step *work, uint32_t layer_number)
{
    for (uint32_t i = 0; i < list.count && self->space.rows > 0; i++) {
        const op *current = &list.ops[i];
        if (!step_runs(work, current))
            continue;
        switch (current->kind) {
        case OP_ATTEND:
            run_attend(self, &current->attend, work, layer_number);
            break;
        case OP_DELTA:
            delta_run(&self->space, &current->delta, work, &self->host.store, layer_number);
            break;
        case OP_CARRY:
            run_carry(self, &current->carry, work, layer_number);
            break;
        default:
            stateless_ops[current->kind].run(&self->space, current);
        }
    }
}

static void stream_read(workspace *space, const float *input, size_t width)
{
    for (size_t row = 0; row < space->rows; row++)
        memcpy(workspace_row(space, VALUE_STREAM, row), input + row * width, width * sizeof *input);
}

static void head_finish(cpu_backend *self, float *output)
{
    const tower *model = self->options.tower;
    self->space.values[model->result] = (value_rows){output, tower_result_width(model)};
    run_ops(self, model->head, NULL, 0);
}

static bool run_head(backend *interface, uint32_t rows, const float *input, float *output,
                     baton_error *error)
{
    (void)error;
    cpu_backend *self = (cpu_backend *)interface;
    self->space.rows = rows;
    stream_read(&self->space, input, tower_stream_width(self->options.tower));
    head_finish(self, output);
    return true;
}

static bool run(backend *interface, const step *work, const float *input, float *output,
                baton_error *error)
{
    cpu_backend *self = (cpu_backend *)interface;
    workspace *space = &self->space;
    const tower *model = self->options.tower;
    if (!step_check(work, model, self->options.limits, error))
        return false;
    size_t width = model->value_widths[VALUE_STREAM];
    space->rows = work->count.rows;
    self->turned = NULL;
    step_list_rows(work, self->rows);
    page_store_begin_step(&self->host.store, work);

    if (self->options.first_layer == 0 && model->input.count > 0)
        run_ops(self, model->input, work, 0);
    else
        stream_read(space, input, width);
    for (uint32_t i = self->options.first_layer; i < self->options.end_layer; i++)
        run_ops(self, step_layer_ops(work, &model->layers[i]), work, i);
    bool last = self->options.end_layer == model->layer_count;
    if (last)
        keep_output_rows(self);
    if (last && self->options.head == HEAD_FOLLOWS) {
        head_finish(self, output);
        return true;
    }
    for (size_t row = 0; row < space->rows; row++)
        memcpy(output + row * width, workspace_row(space, VALUE_STREAM, row),
               width * sizeof *output);
    return true;
}

/* ---- Opening ---- */

/* Calls `visit` on each op that this backend runs, in order, while it returns true. */
static bool visit_ops(cpu_backend *self, bool (*visit)(cpu_backend *self, const op *current))
{
    const tower *model = self->options.tower;
    bool ok = true;
    for (uint32_t i = 0; self->options.first_layer == 0 && i < model->input.count; i++)
        ok = ok && visit(self, &model->input.ops[i]);
    for (uint32_t number = self->options.first_layer; number < self->options.end_layer; number++) {
        for (uint32_t i = 0; i < model->layers[number].ops.count; i++)
            ok = ok && visit(self, &model->layers[number].ops.ops[i]);
        for (uint32_t i = 0; i < model->layers[number].guess_ops.count; i++)
            ok = ok && visit(self, &model->layers[number].guess_ops.ops[i]);
    }
    for (uint32_t i = 0; backend_holds_head(&self->options) && i < model->head.count; i++)
        ok = ok && visit(self, &model->head.ops[i]);
    return ok;
}

static bool add_weights(cpu_backend *self, const op *current)
{
    return weight_set_add(&self->space.weights, current);
}

static bool add_scratch(cpu_backend *self, const op *current)
{
    workspace *space = &self->space;
    uint32_t rows = MAX(self->options.limits.rows, 1);
    scratch_size size;
    switch (current->kind) {
    case OP_ATTEND:
        size = attention_scratch(&current->attend, rows);
        break;
    case OP_DELTA:
        size = delta_scratch(&current->delta);
        break;
    case OP_CARRY:
        return true;
    default:
        size = stateless_ops[current->kind].scratch(space, current, rows);
    }
    space->shared_bytes = MAX(space->shared_bytes, size.shared_bytes);
    space->private_bytes = MAX(space->private_bytes, round_up(size.private_bytes, LINE_PAIR_BYTES));
    return true;
}

static void *take_memory(cpu_backend *self, size_t bytes)
{
    void *taken = self->memory ? self->memory + self->memory_bytes : NULL;
    self->memory_bytes += round_up(bytes, LINE_PAIR_BYTES);
    return taken;
}

/* Before the memory exists, this only adds up its size. */
static void share_out_memory(cpu_backend *self)
{
    const tower *model = self->options.tower;
    workspace *space = &self->space;
    size_t rows = self->options.limits.rows;
    self->memory_bytes = 0;
    self->rows = take_memory(self, rows * sizeof *self->rows);
    space->places = self->rows;
    self->turns = take_memory(self, rows * MAX_HEAD_SIZE * sizeof(float));
    for (value_id value = 0; value < model->value_count; value++) {
        /* An odd number of cache lines, so that a column does not fall in a single cache set. */
        size_t stride = (divide_up(model->value_widths[value], LINE_FLOATS) | 1) * LINE_FLOATS;
        if (value != model->result)
            space->values[value] =
                (value_rows){take_memory(self, rows * stride * sizeof(float)), stride};
    }
    space->private = take_memory(self, thread_pool_size(space->threads) * space->private_bytes);
    space->shared = take_memory(self, space->shared_bytes);
}

static size_t head_bytes(const void *context, const attend_op *attend)
{
    return layout_of(context, attend).bytes;
}

static bool load(cpu_backend *self, baton_error *error)
{
    workspace *space = &self->space;
    thread_pool *lent = self->options.pool;
    space->threads = lent ? lent : thread_pool_open(self->options.threads, error);
    if (!space->threads)
        return false;
    if (!lent)
        thread_pool_obey(space->threads, self->options.abandon);
    if (!page_store_open(&self->host.store, &self->options, head_bytes, self, error) ||
        !(visit_ops(self, add_weights) || error_no_memory(error)) ||
        !weight_set_load(&space->weights, space->kernels->panel_rows,
                         self->options.weights_in_place, space->threads, error))
        return false;
    visit_ops(self, add_scratch);
    share_out_memory(self);
    self->memory = pages_reserve(self->memory_bytes);
    if (!self->memory)
        return error_no_memory(error);
    share_out_memory(self);
    return true;
}

static void close_cpu(backend *interface)
{
    cpu_backend *self = (cpu_backend *)interface;
    if (!self->options.pool)
        thread_pool_close(self->space.threads);
    weight_set_free(&self->space.weights);
    page_store_close(&self->host.store);
    pages_free(self->memory, self->memory_bytes);
    free(self);
}

backend *cpu_open(const cpu_kernels *kernels, const char *description,
                  const backend_options *options, baton_error *error)
{
    cpu_backend *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->options = *options;
    self->space.kernels = kernels;
    self->space.widths = options->tower->value_widths;
    self->host.interface =
        (backend){.description = description, .run = run, .run_head = run_head, .close = close_cpu};
    if (!load(self, error)) {
        close_cpu(&self->host.interface);
        return NULL;
    }
    self->host.interface.weight_bytes = self->space.weights.bytes;
    self->host.interface.weights_in_place = options->weights_in_place;
    host_backend_share_pages(&self->host);
    return &self->host.interface;
}
