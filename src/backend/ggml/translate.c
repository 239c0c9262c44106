#include "backend/ggml/translate.h"

#include "backend/ggml/common/handover.h"
#include "backend/ggml/common/low_rank.h"
#include "backend/ggml/common/registry.h"

#define END_TENSORS (8 + 4 * TOWER_MAX_VALUES)

#define DECLARE(kind, name) extern const op_translator name##_translator;
#define LIST(kind, name) [kind] = &name##_translator,

OP_TABLE(DECLARE)
static const op_translator *const translators[] = {OP_TABLE(LIST)};

static void ops_declare(device_state *state, uint32_t layer_number, op_list list)
{
    for (uint32_t i = 0; i < list.count; i++) {
        const op_translator *kind = translators[list.ops[i].kind];
        if (kind->declare_state)
            kind->declare_state(state, layer_number, &list.ops[i]);
    }
}

void state_declare_all(device_state *state)
{
    const backend_options *options = state->options;
    for (uint32_t i = options->first_layer; i < options->end_layer; i++) {
        ops_declare(state, i, options->tower->layers[i].ops);
        ops_declare(state, i, options->tower->layers[i].guess_ops);
    }
}

bool batch_plan(batch *work, const step *source, const float *input)
{
    const backend_options *options = work->options;
    batch_start(work, source, input);
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        op_list list = step_layer_ops(source, &options->tower->layers[number]);
        for (uint32_t i = 0; i < list.count; i++) {
            const op_translator *kind = translators[list.ops[i].kind];
            if (kind->plan && step_runs(source, &list.ops[i]))
                kind->plan(work, number, &list.ops[i]);
        }
    }
    return !work->shape.failed;
}

bool batch_plan_head(batch *work, const step *origin, uint32_t rows, const float *input)
{
    batch_start_head(work, origin, rows, input);
    return !work->shape.failed;
}

static size_t most_tensors(const batch *work, op_list list)
{
    size_t count = 0;
    for (const op *current = list.ops; current < list.ops + list.count; current++) {
        const op_translator *kind = translators[current->kind];
        count += OP_TENSORS + (kind->more_tensors ? kind->more_tensors(work, current) : 0);
        if (op_declaration_of(current->kind)->applies_adapters)
            count += (size_t)TERM_TENSORS * (size_t)__builtin_popcountll(work->adapters);
    }
    return count;
}

static size_t most_graph_tensors(const batch *work)
{
    const backend_options *options = work->options;
    const tower *model = options->tower;
    size_t count = END_TENSORS + most_tensors(work, model->input) + most_tensors(work, model->head);
    for (uint32_t i = options->first_layer; work->work && i < options->end_layer; i++)
        count += most_tensors(work, step_layer_ops(work->work, &model->layers[i]));
    return count;
}

static void write_stream(const batch *work, const graph_input *input, void *bytes)
{
    memcpy(bytes, work->input, ggml_nbytes(input->tensor));
}

static void streams_read(translation *self, uint32_t next_layer)
{
    const tower *model = self->work->options->tower;
    node *all = input_of(self, (graph_input){.write = write_stream}, GGML_TYPE_F32,
                         tower_cut_width(model, next_layer), self->work->row_count);
    uint32_t count = tower_cut_values(model, next_layer);
    for (size_t value = 0, first = 0; value < count; first += model->value_widths[value++])
        self->values[value] =
            count > 1 ? columns_slice(self, all, first, model->value_widths[value]) : all;
}

static node *streams_joined(translation *self)
{
    node *all = self->values[VALUE_STREAM];
    for (value_id value = 1; value <= self->work->options->tower->side_streams; value++)
        all = ggml_concat(self->context, all, self->values[value], 0);
    return all;
}

static void write_output_rows(const batch *work, const graph_input *input, void *bytes)
{
    (void)input;
    uint32_t *number = bytes;
    for (uint32_t i = 0; i < work->row_count; i++) {
        if (work->rows[i].is_output)
            *number++ = i;
    }
}

static void keep_output_rows(translation *self)
{
    if (self->work->output_count == self->work->row_count)
        return;
    self->kept_rows = input_of(self, (graph_input){.write = write_output_rows}, GGML_TYPE_I32,
                               self->work->output_count, 1);
    for (node **value = self->values; value < self->values + TOWER_MAX_VALUES; value++)
        *value = *value ? ggml_get_rows(self->context, *value, self->kept_rows) : NULL;
}

static void ops_translate(translation *self, op_list list)
{
    for (const op *current = list.ops; current < list.ops + list.count; current++) {
        if (step_runs(self->work->work, current))
            translators[current->kind]->translate(self, current);
    }
}

static bool needs_all_rows(const tower *model, const op *item)
{
    return op_declaration_of(item->kind)->joins_rows ||
           state_exists(op_state_of(item, model->value_widths));
}

/* The ops at the end of the list that only the output rows need, which it takes off. */
static op_list take_tail(const tower *model, op_list *list)
{
    op_list tail = {NULL, 0};
    for (; list->count > 0 && !needs_all_rows(model, &list->ops[list->count - 1]); tail.count++)
        tail.ops = &list->ops[--list->count];
    return tail;
}

/* Gives the result, or NULL. */
static node *range_translate(translation *self)
{
    const batch *work = self->work;
    const backend_options *options = work->options;
    const tower *model = options->tower;
    if (work->work && options->first_layer == 0 && model->input.count > 0)
        ops_translate(self, model->input);
    else
        streams_read(self, work->work ? options->first_layer : model->layer_count);
    op_list tail = {NULL, 0};
    for (uint32_t i = options->first_layer; work->work && i < options->end_layer; i++) {
        op_list list = step_layer_ops(work->work, &model->layers[i]);
        if (i + 1 == model->layer_count)
            tail = take_tail(model, &list);
        self->layer_number = i;
        ops_translate(self, list);
    }
    if (work->work && options->end_layer < model->layer_count)
        return streams_joined(self);
    if (work->output_count == 0)
        return NULL;
    keep_output_rows(self);
    ops_translate(self, tail);
    if (work->work && options->head != HEAD_FOLLOWS)
        return self->values[VALUE_STREAM];
    ops_translate(self, model->head);
    return self->values[model->result];
}

static bool is_view(const node *item)
{
    return item->op == GGML_OP_VIEW || item->op == GGML_OP_RESHAPE || item->op == GGML_OP_PERMUTE ||
           item->op == GGML_OP_TRANSPOSE;
}

static bool refuse_node(ggml_backend_dev_t device, const node *refused, baton_error *error)
{
    buffer operands = {0};
    for (size_t i = 0; i < GGML_MAX_SRC && refused->src[i]; i++) {
        const node *operand = refused->src[i];
        buffer_printf(&operands, "%s%s ", i ? ", " : "", ggml_type_name(operand->type));
        for (int axis = 0; axis < ggml_n_dims(operand); axis++)
            buffer_printf(&operands, "%s%lld", axis ? "x" : "", (long long)operand->ne[axis]);
    }
    error_set(error, BATON_ERROR_UNSUPPORTED, "%s cannot run %s on %s", device_name(device),
              ggml_op_desc(refused), buffer_string(&operands));
    buffer_free(&operands);
    return false;
}

bool graph_translate(graph *made, const batch *work, device_weights *weights,
                     const device_state *state, baton_error *error)
{
    size_t tensors = most_graph_tensors(work);
    made->context = context_open(tensors, 2 * ggml_graph_overhead_custom(tensors, false) +
                                              ggml_graph_overhead_custom(1, false));
    if (!made->context)
        return error_no_memory(error);
    made->nodes = ggml_new_graph_custom(made->context, tensors, false);
    made->no_nodes = ggml_new_graph_custom(made->context, 1, false);
    translation self = {made, made->context, work, weights, .state = state};
    made->result = range_translate(&self);
    if (made->result) {
        /* The flag on a view would not keep the memory under it. */
        made->result =
            made->result->view_src ? ggml_cont(self.context, made->result) : made->result;
        ggml_set_output(made->result);
        run_now(&self, made->result);
    }
    handovers_settle(made);
    buffer_append(&made->shape, work->shape.bytes, work->shape.length);
    if (self.lacks_memory || made->shape.failed)
        return error_no_memory(error);
    if (weights->unknown)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "tensor %s is %s, which this ggml does not have; run the model on the CPU",
                         weights->unknown->name, type_name(weights->unknown->run_type));
    if (self.refusal)
        return error_set(error, BATON_ERROR_UNSUPPORTED, "%s cannot run %s",
                         device_name(weights->device), self.refusal);
    for (int i = 0; i < ggml_graph_n_nodes(made->nodes); i++) {
        const node *next = ggml_graph_node(made->nodes, i);
        if (!ggml_backend_dev_supports_op(weights->device, next))
            return refuse_node(weights->device, next, error);
        made->computing_nodes += !is_view(next);
    }
    return true;
}
