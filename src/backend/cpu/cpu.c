#include "backend/cpu/cpu.h"

#include <stdlib.h>

#include "backend/cpu/common/expert_cache.h"
#include "backend/cpu/shard_pages.h"
#include "base/os/pages.h"

enum {
    LINE_FLOATS = 16
};

typedef struct {
    host_backend host;
    backend_options options;
    workspace space;
    uint8_t *memory; /* Holds the values, the scratch and the arrays below. */
    size_t memory_bytes;
    step_row *rows;
    turn_cache turns;
    layer_op last_on_all_rows; /* Of this step, if its other rows can be dropped then. */
    shard_pages pages;         /* On a rank of a tensor split. */
} cpu_backend;

#define DECLARE(kind, name) extern const cpu_op cpu_##name;
#define LIST(kind, name) [kind] = &cpu_##name,

OP_TABLE(DECLARE)
static const cpu_op *const ops[] = {OP_TABLE(LIST)};

/* ---- Running a step ---- */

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
    if (kept < self->space.rows)
        self->turns.rotation = NULL;
    self->space.rows = kept;
}

/* A rank goes on after a failed read, since the others wait for its gathers. */
static bool is_abandoned(const cpu_backend *self)
{
    return (self->options.abandon && *self->options.abandon) ||
           (expert_cache_has_failed(&self->space) && !self->options.shard);
}

/* An op that was abandoned leaves its values unwritten, so no other may read them. */
static void run_ops(cpu_backend *self, op_list list)
{
    workspace *space = &self->space;
    for (uint32_t i = 0; i < list.count && space->rows > 0 && !is_abandoned(self); i++) {
        const op *current = &list.ops[i];
        if (!step_runs(space->work, current))
            continue;
        space->outputs_only =
            current == self->last_on_all_rows.item && space->layer == self->last_on_all_rows.layer;
        space->op_number++;
        ops[current->kind]->run(space, current);
        if (space->outputs_only)
            keep_output_rows(self);
        if (self->options.shard)
            values_gather(space, shard_gathers(self->options.shard, current));
    }
}

static void windows_place(cpu_backend *self)
{
    const tower_shard *shard = self->options.shard;
    for (uint32_t i = 0; shard && i < shard->window_count; i++) {
        value_rows whole = self->space.values[shard->windows[i].value];
        if (whole.floats)
            self->space.values[TOWER_MAX_VALUES + i] =
                (value_rows){whole.floats + shard->windows[i].first, whole.stride};
    }
}

static void streams_read(workspace *space, uint32_t count, const float *input)
{
    for (size_t row = 0; row < space->rows; row++) {
        for (value_id value = 0; value < count; input += space->widths[value++])
            memcpy(workspace_row(space, value, row), input, space->widths[value] * sizeof *input);
    }
}

static void streams_write(const workspace *space, uint32_t count, float *output)
{
    for (size_t row = 0; row < space->rows; row++) {
        for (value_id value = 0; value < count; output += space->widths[value++])
            memcpy(output, workspace_row(space, value, row), space->widths[value] * sizeof *output);
    }
}

static void head_finish(cpu_backend *self, float *output)
{
    const tower *model = self->options.tower;
    self->space.values[model->result] = (value_rows){output, tower_result_width(model)};
    windows_place(self);
    self->space.work = NULL;
    run_ops(self, model->head);
}

static bool run_head(backend *interface, const step *origin, uint32_t rows, const float *input,
                     float *output, baton_error *error)
{
    (void)error;
    cpu_backend *self = (cpu_backend *)interface;
    self->space.rows = rows;
    self->space.has_adapters = origin && step_adapters(origin);
    step_list_outputs(origin, rows, self->rows);
    streams_read(&self->space, 1, input);
    head_finish(self, output);
    return true;
}

static bool run(backend *interface, const step *work, const float *input, float *output,
                baton_error *error)
{
    cpu_backend *self = (cpu_backend *)interface;
    workspace *space = &self->space;
    const tower *model = self->options.tower;
    interface->unserved = (sequence_set){0};
    if (!step_check(work, model, self->options.limits, error))
        return false;
    space->rows = work->count.rows;
    space->work = work;
    space->has_adapters = step_adapters(work) != 0;
    self->turns.rotation = NULL;
    bool last = self->options.end_layer == model->layer_count;
    self->last_on_all_rows =
        last ? step_last_op_on_all_rows(work, model, self->options.first_layer) : (layer_op){0};
    step_list_rows(work, self->rows);
    page_store_begin_step(&self->host.store, work);
    expert_cache_begin_step(space, last ? self->last_on_all_rows.layer : self->options.end_layer);

    if (self->options.first_layer == 0 && model->input.count > 0)
        run_ops(self, model->input);
    else
        streams_read(space, tower_cut_values(model, self->options.first_layer), input);
    for (space->layer = self->options.first_layer; space->layer < self->options.end_layer;
         space->layer++)
        run_ops(self, step_layer_ops(work, &model->layers[space->layer]));
    if (last)
        keep_output_rows(self);
    if (last && self->options.head == HEAD_FOLLOWS)
        head_finish(self, output);
    else
        streams_write(space, tower_cut_values(model, self->options.end_layer), output);
    return expert_cache_end_step(space, interface, error);
}

/* No layer uses the tower's result, so that value can name the sum. */
static bool run_experts(backend *interface, const experts_op *experts, expert_rows rows,
                        baton_error *error)
{
    cpu_backend *self = (cpu_backend *)interface;
    workspace *space = &self->space;
    op own = {OP_EXPERTS, .experts = *experts};
    own.experts.output = self->options.tower->result;
    own.experts.accumulate = false;
    space->values[experts->input] = (value_rows){rows.input, space->widths[experts->input]};
    space->values[experts->ids] = (value_rows){rows.ids, experts->chosen};
    space->values[experts->shares] = (value_rows){rows.shares, experts->chosen};
    space->values[own.experts.output] = (value_rows){rows.sum, space->widths[experts->output]};
    space->rows = rows.count;
    space->places = rows.places;
    interface->unserved = (sequence_set){0};
    space->op_number++;
    expert_cache_begin_step(space, self->options.end_layer);
    cpu_experts.run(space, &own);
    return expert_cache_end_step(space, interface, error);
}

static void transfer_whole_pages(backend *interface, const page_transfer *list, size_t count)
{
    cpu_backend *self = (cpu_backend *)interface;
    for (size_t i = 0; i < count; i++)
        shard_pages_transfer(&self->pages, &self->space, &list[i]);
}

/* ---- Opening ---- */

static bool add_weights(void *context, const op *current)
{
    return weight_set_add(&((workspace *)context)->weights, current);
}

static bool add_scratch(void *context, const op *current)
{
    workspace *space = context;
    const cpu_op *kind = ops[current->kind];
    uint32_t rows = MAX(space->options->limits.rows, 1);
    scratch_size size = kind->scratch ? kind->scratch(space, current, rows) : (scratch_size){0};
    space->shared_bytes = MAX(space->shared_bytes, size.shared_bytes);
    space->private_bytes =
        MAX(space->private_bytes, CACHE_LINE + round_up(size.private_bytes, CACHE_LINE));
    return true;
}

static void *take_memory(cpu_backend *self, size_t bytes)
{
    void *taken = self->memory ? self->memory + self->memory_bytes : NULL;
    self->memory_bytes += round_up(bytes, CACHE_LINE);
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
    self->turns.floats = take_memory(self, rows * MAX_HEAD_SIZE * sizeof(float));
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

static size_t head_bytes(const void *context, kv_shape shape)
{
    return workspace_kv_layout(context, shape).bytes;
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
    if (!(self->options.experts_only ||
          page_store_open(&self->host.store, &self->options, head_bytes, space, error)) ||
        !(backend_visit_ops(&self->options, add_weights, space) || error_no_memory(error)) ||
        !expert_cache_open(space, error) ||
        !weight_set_load(&space->weights, space->kernels, self->options.weights_in_place,
                         space->threads, self->options.abandon, error) ||
        !term_set_load(&space->terms, &space->weights, space->kernels->panel_rows, &self->options,
                       error))
        return false;
    backend_visit_ops(&self->options, add_scratch, space);
    share_out_memory(self);
    self->memory = pages_reserve(self->memory_bytes);
    if (!self->memory)
        return error_no_memory(error);
    share_out_memory(self);
    windows_place(self);
    return !self->options.shard || shard_pages_open(&self->pages, space, error);
}

static void close_cpu(backend *interface)
{
    cpu_backend *self = (cpu_backend *)interface;
    if (!self->options.pool)
        thread_pool_close(self->space.threads);
    expert_cache_close(self->space.experts);
    weight_set_free(&self->space.weights);
    term_set_free(&self->space.terms);
    page_store_close(&self->host.store);
    shard_pages_free(&self->pages);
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
    self->space = (workspace){.options = &self->options,
                              .kernels = kernels,
                              .store = &self->host.store,
                              .widths = options->tower->value_widths,
                              .turns = &self->turns};
    self->host.interface = (backend){.description = description,
                                     .arithmetic = "cpu",
                                     .run = run,
                                     .run_head = run_head,
                                     .run_experts = run_experts,
                                     .close = close_cpu};
    if (!load(self, error)) {
        close_cpu(&self->host.interface);
        return NULL;
    }
    self->host.interface.weight_bytes = self->space.weights.bytes + self->space.terms.bytes;
    self->host.interface.weights_in_place = options->weights_in_place;
    host_backend_share_pages(&self->host);
    if (options->shard) {
        memcpy(self->host.interface.page_bytes, self->pages.page_bytes,
               sizeof self->pages.page_bytes);
        self->host.interface.transfer_pages = transfer_whole_pages;
    }
    return &self->host.interface;
}
