#include "backend/reference/reference.h"

#include <stdlib.h>

#include "backend/reference/common/workspace.h"

#define DECLARE(kind, name) extern const reference_op reference_##name;
#define LIST(kind, name) [kind] = &reference_##name,

OP_TABLE(DECLARE)
static const reference_op *const ops[] = {OP_TABLE(LIST)};

/* A state's part of a page is [head][position][key, value], as floats that have been through the KV
 * type. */
static size_t head_bytes(const void *context, kv_shape shape)
{
    (void)context;
    return (size_t)PAGE_TOKENS * (shape.key_size + shape.value_size) * sizeof(float);
}

static void run_op(reference *self, const op *current, uint32_t rows)
{
    const reference_op *kind = ops[current->kind];
    const atomic_bool *abandon = self->options.abandon;
    for (uint32_t row = 0; kind->prepare_row && row < rows; row++)
        kind->prepare_row(self, current, row);
    for (uint32_t row = 0; row < rows && !(abandon && *abandon); row++) {
        if (kind->run_row)
            kind->run_row(self, current, row);
        if (kind->run_span && self->rows[row].position == self->rows[row].span->position)
            kind->run_span(self, current, self->rows[row].span, row);
    }
}

static void run_ops(reference *self, op_list list, uint32_t rows)
{
    for (uint32_t i = 0; i < list.count; i++) {
        if (step_runs(self->work, &list.ops[i]))
            run_op(self, &list.ops[i], rows);
    }
}

static bool run_head(backend *interface, const step *origin, uint32_t rows, const float *input,
                     float *output, baton_error *error)
{
    (void)error;
    reference *self = (reference *)interface;
    const tower *model = self->options.tower;
    memmove(self->values[VALUE_STREAM], input, rows * tower_stream_width(model) * sizeof *input);
    self->values[model->result] = output;
    self->work = NULL;
    step_list_outputs(origin, rows, self->rows);
    run_ops(self, model->head, rows);
    return true;
}

static void streams_read(reference *self, uint32_t rows, const float *input)
{
    const tower *model = self->options.tower;
    uint32_t count = tower_cut_values(model, self->options.first_layer);
    for (uint32_t row = 0; row < rows; row++) {
        for (value_id value = 0; value < count; input += model->value_widths[value++])
            memcpy(value_row(self, value, row), input, model->value_widths[value] * sizeof *input);
    }
}

static void streams_write(const reference *self, uint32_t rows, float *output)
{
    const tower *model = self->options.tower;
    uint32_t count = tower_cut_values(model, self->options.end_layer);
    for (uint32_t row = 0; row < rows; row++) {
        for (value_id value = 0; value < count; output += model->value_widths[value++])
            memcpy(output, value_row(self, value, row),
                   model->value_widths[value] * sizeof *output);
    }
}

static bool run(backend *interface, const step *work, const float *input, float *output,
                baton_error *error)
{
    reference *self = (reference *)interface;
    const tower *model = self->options.tower;
    if (!step_check(work, model, self->options.limits, error))
        return false;
    uint32_t rows = work->count.rows;
    size_t row_bytes = model->value_widths[VALUE_STREAM] * sizeof(float);
    self->work = work;
    step_list_rows(work, self->rows);
    page_store_begin_step(&self->host.store, work);

    if (self->options.first_layer == 0 && model->input.count > 0)
        run_ops(self, model->input, rows);
    else
        streams_read(self, rows, input);
    for (self->layer = self->options.first_layer; self->layer < self->options.end_layer;
         self->layer++)
        run_ops(self, step_layer_ops(work, &model->layers[self->layer]), rows);
    if (self->options.end_layer < model->layer_count) {
        streams_write(self, rows, output);
        return true;
    }

    uint32_t outputs = 0;
    for (uint32_t row = 0; row < rows; row++) {
        if (!self->rows[row].is_output)
            continue;
        memmove(value_row(self, VALUE_STREAM, outputs), value_row(self, VALUE_STREAM, row),
                row_bytes);
        self->rows[outputs++] = self->rows[row];
    }
    if (self->options.head == HEAD_FOLLOWS)
        return run_head(interface, work, outputs, self->values[VALUE_STREAM], output, error);
    memcpy(output, self->values[VALUE_STREAM], outputs * row_bytes);
    return true;
}

static void close_reference(backend *interface)
{
    reference *self = (reference *)interface;
    page_store_close(&self->host.store);
    arena_free(&self->memory);
    free(self);
}

typedef struct {
    const tower *model;
    size_t widest; /* An expert's hidden row is no value of the tower, so weights count too. */
    size_t scratch_floats;
} memory_needs;

static bool add_needs(void *context, const op *current)
{
    memory_needs *needs = context;
    weight_use uses[OP_MAX_WEIGHTS];
    for (uint32_t i = 0, count = op_list_weights(current, uses); i < count; i++)
        needs->widest = MAX(needs->widest, uses[i].items->columns);
    const reference_op *kind = ops[current->kind];
    size_t floats = kind->scratch_floats ? kind->scratch_floats(needs->model, current) : 0;
    needs->scratch_floats = MAX(needs->scratch_floats, floats);
    return true;
}

static bool allocate(reference *self)
{
    const tower *model = self->options.tower;
    size_t rows = self->options.limits.rows;
    memory_needs needs = {.model = model};
    backend_visit_ops(&self->options, add_needs, &needs);
    size_t widest = needs.widest;
    for (value_id value = 0; value < model->value_count; value++) {
        size_t width = model->value_widths[value];
        widest = MAX(widest, width);
        self->values[value] =
            arena_alloc(&self->memory, value == model->result ? 0 : rows * width, sizeof(float));
        if (!self->values[value])
            return false;
    }
    self->rows = arena_alloc(&self->memory, rows, sizeof *self->rows);
    self->normed = arena_alloc(&self->memory, widest, sizeof(float));
    self->weights = arena_alloc(&self->memory, widest, sizeof(float));
    self->hidden = arena_alloc(&self->memory, widest, sizeof(float));
    self->cosines = arena_alloc(&self->memory, widest, sizeof(float));
    self->sines = arena_alloc(&self->memory, widest, sizeof(float));
    self->sums = arena_alloc(&self->memory, widest, sizeof(double));
    self->terms[0] = arena_alloc(&self->memory, widest, sizeof(double));
    self->terms[1] = arena_alloc(&self->memory, widest, sizeof(double));
    self->encoded = arena_alloc(&self->memory, widest, sizeof(float));
    self->scratch = arena_alloc(&self->memory, needs.scratch_floats, sizeof(float));
    return self->scratch && self->rows && self->normed && self->weights && self->hidden &&
           self->cosines && self->sines && self->sums && self->terms[0] && self->terms[1] &&
           self->encoded;
}

backend *reference_open(const backend_options *options, baton_error *error)
{
    reference *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->options = *options;
    self->host.interface = (backend){.description = "reference",
                                     .arithmetic = "reference",
                                     .weights_in_place = true,
                                     .run = run,
                                     .run_head = run_head,
                                     .close = close_reference};
    if (!page_store_open(&self->host.store, options, head_bytes, NULL, error) ||
        !(allocate(self) || error_no_memory(error))) {
        close_reference(&self->host.interface);
        return NULL;
    }
    host_backend_share_pages(&self->host);
    return &self->host.interface;
}
